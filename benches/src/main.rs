//! Times the built bridge beside its peers, in one run, and prints the tables of `docs/PERFORMANCE.md`.
//! Run it as `cargo xtask bench`.

mod measure;
mod tasks;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    #[arg(long, hide = true)]
    bridge: PathBuf,
    /// What to time [default: everything]
    groups: Vec<Group>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    /// Tasks through the bridge, beside the same turns sent straight to Harness
    Tasks,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Args { bridge, groups } = Args::parse();
    for group in if groups.is_empty() { Group::value_variants() } else { &groups } {
        match group {
            Group::Tasks => tasks::run(&bridge).await,
        }
    }
}
