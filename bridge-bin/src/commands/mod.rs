//! One module for each command.

mod approvals;
pub mod call;
pub mod diff;
mod doctor;
pub mod log;
pub mod page;
mod prompt;
mod report;
pub mod run;
pub mod search;
pub mod serve;
pub mod sessions;
pub mod setup;
mod status;
mod stdio;
mod stop;
pub mod tasks;
mod ui;
pub mod wait;

use std::{path::PathBuf, process::ExitCode};

use bridge_core::{ErrorCode, Failure};
use serde_json::json;
use tokio::runtime::Builder;

use crate::{
    cli::{Cli, Command},
    failure,
    output::Output,
    settings::{Config, Settings},
};

type Outcome = Result<ExitCode, Failure>;

pub fn execute(cli: Cli, output: Output) -> Outcome {
    let config = Config::load(cli.config.as_deref());
    // One thread for the server too: its own work per call is less than waking another thread costs.
    // Whatever can take long runs on the blocking pool.
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failure::system("starting the runtime"))?;
    let outcome = runtime.block_on(async {
        let config = match cli.command {
            Command::Doctor => return doctor::execute(config, output).await,
            Command::Reference => {
                let reference =
                    json!({"tools": bridge_mcp::listing(), "settings": bridge_mcp::schema_of::<Settings>()});
                Output { json: true }.show(&reference, |_| String::new());
                return Ok(exit_code(true));
            }
            Command::Completions { shell } => return completions(shell),
            _ => config?,
        };
        match cli.command {
            Command::Doctor | Command::Reference | Command::Completions { .. } => {
                unreachable!("they need no settings, and have returned")
            }
            Command::Setup(args) => setup::execute(args, &config, output).await,
            Command::Stdio => stdio::execute(&config).await,
            Command::Serve(args) => serve::execute(args, config).await,
            Command::Stop => stop::execute(&config, output).await,
            Command::Status => status::execute(&config, output).await,
            Command::Run(args) => run::execute(args, &config, output).await,
            Command::Wait(args) => wait::execute(args, &config, output).await,
            Command::Tasks(args) => tasks::list(args, &config, output).await,
            Command::Diff(args) => diff::execute(args, &config, output).await,
            Command::Cancel { task_id } => tasks::cancel(&task_id, &config, output).await,
            Command::Approvals => approvals::list(&config, output).await,
            Command::Approve { approval_id } => approvals::answer(&approval_id, true, &config, output).await,
            Command::Reject { approval_id } => approvals::answer(&approval_id, false, &config, output).await,
            Command::Sessions(args) => sessions::execute(args, &config, output).await,
            Command::Search(args) => search::execute(args, &config, output).await,
            Command::Log(args) => log::execute(args, &config, output).await,
            Command::Ui => ui::execute(&config, output).await,
            Command::Call(args) => call::execute(args, &config, output).await,
        }
    });
    runtime.shutdown_background();
    outcome
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let (mut command, mut script) = (<Cli as clap::CommandFactory>::command(), Vec::new());
    clap_complete::generate(shell, &mut command, env!("CARGO_BIN_NAME"), &mut script);
    // A reader that has gone has all that it wants.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), &script);
    Ok(exit_code(true))
}

fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A folder as the server needs it: that would read a relative path from its default folder, but expands `~`.
fn folder(mut path: PathBuf) -> Result<String, Failure> {
    if !path.starts_with("~") {
        path = std::path::absolute(&path).map_err(failure::file("cannot find the folder", &path))?;
    }
    path.into_os_string().into_string().map_err(|path| {
        Failure::new(
            ErrorCode::InvalidArgument,
            "invalid folder",
            path.display(),
            "its name is not UTF-8",
            "rename it",
        )
    })
}

/// The argument itself, or standard input for `-`, since an argument can hold only 128 KiB.
fn text_or_stdin(argument: String) -> Result<String, Failure> {
    if argument != "-" {
        return Ok(argument);
    }
    let input = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(std::io::stdin());
    std::io::read_to_string(input).map_err(|error| {
        Failure::new(ErrorCode::InvalidInput, "cannot read", "standard input", error, "send UTF-8 text")
    })
}
