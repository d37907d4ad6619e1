//! The `hermes-dsh-bridge` command: settings, the server's wiring, and thin clients of its private socket.

mod cli;
mod client;
mod commands;
mod detach;
mod env_file;
mod failure;
mod home_files;
mod output;
mod settings;
mod socket;
mod state;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    if let Some(code) = bridge_sandbox::run_helper() {
        return code;
    }
    let cli = cli::Cli::parse();
    let output = output::Output { json: cli.json };
    commands::execute(cli, output).unwrap_or_else(|failure| {
        output.failure(&failure);
        ExitCode::FAILURE
    })
}
