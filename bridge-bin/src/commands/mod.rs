//! One module for each command.

mod approvals;
pub mod call;
pub mod diff;
pub mod log;
mod prompt;
mod report;
pub mod run;
pub mod search;
pub mod serve;
pub mod sessions;
mod status;
mod stop;
pub mod tasks;
mod ui;
pub mod wait;

use std::{path::PathBuf, process::ExitCode};

use bridge_core::Failure;
use tokio::runtime::Builder;

use crate::{
    cli::{Cli, Command},
    failure,
    output::Output,
    settings::Config,
};

const INSTALLING: &str = "Installing DeepSeek Harness. This happens once, and can take a few minutes.";

type Outcome = Result<ExitCode, Failure>;

pub fn execute(cli: Cli, output: Output) -> Outcome {
    let config = Config::load(cli.config.as_deref())?;
    // One thread for the server too: its own work per call is less than waking another thread costs.
    // Whatever can take long runs on the blocking pool.
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failure::system("starting the runtime"))?;
    let outcome = runtime.block_on(async {
        match cli.command {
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
            "invalid-argument",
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
        Failure::new("invalid-input", "cannot read", "standard input", error, "send UTF-8 text")
    })
}
