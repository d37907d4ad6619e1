//! Repository chores, run as `cargo xtask COMMAND`.

mod cargo;
mod ci;
mod prerequisites;
mod shell;
mod tidy;

use clap::Parser;

/// Repository chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Install what is missing, then check format, lints and layout, and run every test
    Ci,
    /// Check each crate's dependencies and lint table
    Tidy,
}

fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Ci => ci::run(),
        Chore::Tidy => tidy::run(),
    }
}
