//! The `hermes-dsh-bridge` command: the command line of `bridge-cli`, and the wiring of the server.

mod hidden_env;
mod logging;
mod serve;
mod wiring;

use std::process::ExitCode;

fn main() -> ExitCode {
    bridge_sandbox::run_helper().unwrap_or_else(|| bridge_cli::main(serve::serve))
}
