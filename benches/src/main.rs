//! Times the built bridge beside its peers, in one run, and prints the tables of `docs/PERFORMANCE.md`.
//! Run it as `cargo xtask bench`.

#![expect(clippy::unwrap_used, reason = "a benchmark that goes wrong must stop, not report")]

mod endurance;
mod files;
mod locomo;
mod measure;
mod queue;
mod sandbox;
mod server;
mod sessions;
mod snapshots;
mod tasks;
mod tools;
mod wire;
mod worktrees;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    #[arg(long, hide = true)]
    bridge: PathBuf,
    /// What to time [default: everything]
    groups: Vec<Group>,
    /// The folder with LoCoMo's conversations, one JSON file each, for `quality`
    #[arg(long, value_name = "DIR")]
    locomo: Option<PathBuf>,
    #[command(flatten)]
    sessions: sessions::Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    /// Tasks through the bridge, beside the same turns sent straight to Harness
    Tasks,
    /// Starting commands and sandboxes, beside Harness, Codex and srt; and the proxy. srt needs socat and rg
    Sandbox,
    /// How soon a waiter wakes, and how listing tasks scales
    Queue,
    /// Listing and searching history, beside Harness, rg and zstd
    Sessions,
    /// Ranked search beside SQLite's FTS5, and a regex beside rg
    Ranked,
    /// How often ranked search finds the right session; needs --locomo
    Quality,
    /// The file tools, beside the reference filesystem server
    Files,
    /// Snapshots of a large repository, beside git status
    Snapshots,
    /// The diff of 4,000 files, beside git diff
    Diff,
    /// From a call to the first command in its worktree, beside git worktree add
    Worktrees,
    /// Calls a second, memory and start, beside the TypeScript SDK; and latency under load
    Server,
    /// Every tool over HTTP, stdio and the command line
    Tools,
    /// Memory and descriptors over 5,000 tasks
    Soak,
    /// Up to 1,000 agents at once
    Agents,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Args { bridge, groups, locomo, sessions } = Args::parse();
    for group in if groups.is_empty() { Group::value_variants() } else { &groups } {
        match group {
            Group::Agents => endurance::agents(&bridge).await,
            Group::Sandbox => sandbox::run(&bridge),
            Group::Server => server::run(&bridge).await,
            Group::Soak => endurance::soak(&bridge).await,
            Group::Tools => tools::run(&bridge).await,
            Group::Files => files::run(&bridge).await,
            Group::Queue => queue::run(&bridge).await,
            Group::Sessions => sessions::run(&bridge, &sessions).await,
            Group::Ranked => sessions::ranked::run(&bridge, &sessions).await,
            Group::Quality => match &locomo {
                Some(folder) => locomo::run(&bridge, folder).await,
                None => eprintln!("Leaving out quality, which needs --locomo"),
            },
            Group::Snapshots => snapshots::run(),
            Group::Diff => snapshots::diff(&bridge).await,
            Group::Worktrees => worktrees::run(&bridge).await,
            Group::Tasks => tasks::run(&bridge).await,
        }
    }
}
