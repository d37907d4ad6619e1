//! Repository chores, run as `cargo xtask COMMAND`.

mod bench;
mod cargo;
mod chaos;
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
    /// Install what is missing, then check format, lints, layout, docs and dependencies, and run every test
    Ci,
    /// Check the table of crates, rings of files, lint tables and the size of the binary's crate
    Tidy,
    /// Fix a failing test through the bridge and a real Harness, with a scripted model
    Demo,
    /// Write the reference pages from the code
    Docs,
    /// Build, pack and try the release archive
    Release,
    /// Run tasks while the bridge and Harness are killed, sockets are cut, the disk fills and the model fails
    Chaos {
        /// How many tasks
        #[arg(long, default_value_t = 500)]
        tasks: usize,
        /// Decides the tasks and the order of the faults
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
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
        Chore::Docs => docs::run(docs::Mode::Write),
        Chore::Release => release::run(),
        Chore::Chaos { tasks, seed } => chaos::run(tasks, seed),
        Chore::Demo => demo::run(),
        Chore::Bench { args } => bench::run(&args),
    }
}
