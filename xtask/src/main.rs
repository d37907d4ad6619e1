//! Repository chores, run as `cargo xtask COMMAND`.

mod bench;
mod cargo;
mod ci;
mod demo;
mod docs;
mod licences;
mod prerequisites;
mod release;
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
    /// Fix a failing test through the bridge and a real Harness, with a scripted model
    Demo,
    /// Write the reference pages from the code
    Docs,
    /// Build, pack and try the release archive
    Release,
    /// Time the bridge beside its peers
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Ci => ci::run(),
        Chore::Tidy => tidy::run(),
        Chore::Docs => docs::run(false),
        Chore::Release => release::run(),
        Chore::Demo => demo::run(),
        Chore::Bench { args } => bench::run(&args),
    }
}
