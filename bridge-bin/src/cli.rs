//! The command line. Doc comments here are the help text.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::{call, run, serve};

/// Lets Hermes hand coding tasks to DeepSeek Harness, over MCP
#[derive(Parser)]
#[command(name = "hermes-dsh-bridge", version)]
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
    /// Run the server in the foreground
    Serve(serve::Args),
    /// Stop the server, and the Harness that it started
    Stop,
    /// Show how the server and Harness are doing; exits 1 if no server runs
    Status,
    /// Run a task in this folder and wait for its end; exits 1 if it failed
    Run(run::Args),
    /// Call any tool; exits 1 if the reply has an error
    Call(call::Args),
}
