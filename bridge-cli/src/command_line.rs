//! The command line. Doc comments here are the help text.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::{call, diff, log, run, search, sessions, setup, tasks, wait};

const EXAMPLES: &str = "\
Examples:
  hermes-dsh-bridge setup hermes                              Connect Hermes
  hermes-dsh-bridge doctor                                    Find what is wrong
  hermes-dsh-bridge run 'Fix the parser' --check 'make test'  Run a task in this folder
  hermes-dsh-bridge search timeout --since 7d                 Search Harness's history
  hermes-dsh-bridge call task_list '{\"limit\": 5}'             Call any tool";

/// Lets Hermes hand coding tasks to DeepSeek Harness, over MCP
#[derive(Parser)]
#[command(name = "hermes-dsh-bridge", version, after_help = EXAMPLES)]
pub struct Cli {
    /// The settings file [default: $DSH_BRIDGE_CONFIG, else hermes-dsh-bridge/config.yaml in your config folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Connect Hermes, or write a systemd unit
    Setup(setup::Args),
    /// Check the whole chain, and say how to fix each fault; exits 1 if a check fails
    Doctor,
    /// Speak MCP on standard input and output, for a client that starts its servers itself
    Stdio,
    /// Print completions for a shell
    #[command(after_help = "Example, for ~/.bashrc:\n  source <(hermes-dsh-bridge completions bash)")]
    Completions {
        /// Your shell
        shell: clap_complete::Shell,
    },
    /// Print the tools and the settings as JSON Schema, for the generated docs
    #[command(hide = true)]
    Reference,
    /// Run the server in the foreground
    Serve(ServeArgs),
    /// Stop the server, and the Harness that it started
    Stop,
    /// Show how the server and Harness are doing; exits 1 if no server runs
    Status,
    /// Run a task in this folder and wait for its end; exits 1 if it failed, 3 if it needs input
    ///
    /// On a terminal it shows progress and asks about approvals and questions. Ctrl-C cancels the task.
    #[command(after_help = "Examples:\n  \
        hermes-dsh-bridge run 'Fix the parser' --check 'make test'\n  \
        hermes-dsh-bridge run - --sandbox read-only < question.md")]
    Run(Box<run::Args>),
    /// Wait until a task ends or needs input; exits 1 if it failed or was cancelled, 3 if it needs input or an apply
    #[command(after_help = "Examples:\n  \
        hermes-dsh-bridge wait TASK_ID\n  \
        hermes-dsh-bridge wait --all --json TASK_ID OTHER_ID")]
    Wait(wait::Args),
    /// List tasks, newest first
    Tasks(tasks::Args),
    /// Show what a task has changed, as a patch that `git apply` takes
    ///
    /// On a terminal it is coloured, unless NO_COLOR is set.
    Diff(diff::Args),
    /// Stop a task; its changes and its session stay
    Cancel {
        /// As `tasks` shows it
        task_id: String,
    },
    /// Show the approvals and questions that agents wait for
    Approvals,
    /// Allow one call to leave the sandbox; exits 1 if it is no longer pending
    Approve {
        /// As `approvals` shows it
        approval_id: String,
    },
    /// Refuse a call; exits 1 if it is no longer pending
    Reject {
        /// As `approvals` shows it
        approval_id: String,
    },
    /// List Harness's sessions, newest first
    Sessions(sessions::Args),
    /// Search the history of all sessions; exits 1 if nothing matches
    ///
    /// On a terminal the matches are highlighted, unless NO_COLOR is set.
    #[command(after_help = "Examples:\n  \
        hermes-dsh-bridge search timeout --since 7d\n  \
        hermes-dsh-bridge search 'time(out|r)' --regex --in prompt,answer")]
    Search(search::Args),
    /// Show a session's prompts, answers and tool calls
    Log(log::Args),
    /// Print the link to Harness's Web UI; keep it secret, since it gives control of Harness
    Ui,
    /// Call any tool; exits 1 if the reply has an error
    #[command(after_help = "Examples:\n  \
        hermes-dsh-bridge call status_get\n  \
        hermes-dsh-bridge call task_list '{\"limit\": 5}'")]
    Call(call::Args),
}

/// The options of `serve`.
#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address to listen on [default: the setting, else 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// The port; 0 picks a free one [default: the setting, else 8090]
    #[arg(long)]
    pub port: Option<u16>,
    /// Set by the commands that start a server
    #[arg(long, hide = true)]
    pub(crate) detached: bool,
}
