//! Reads the command line and the settings, and runs the command.

use std::process::ExitCode;

use bridge_api::{Failure, tools::Decision};
use clap::{CommandFactory, Parser};
use serde_json::json;
use tokio::runtime::Builder;

use crate::{
    command_line::{Cli, Command, ServeArgs},
    commands::{
        approvals, call, diff, doctor, log, run, search, sessions, setup, status, stdio, stop, tasks, ui,
        wait,
    },
    detach,
    exit::CommandResult,
    failure,
    output::{self, Output},
    settings::{Config, Settings},
};

/// Runs the command that this process was started with. `serve` is the server, which returns once it has stopped.
pub fn main(serve: impl AsyncFnOnce(ServeArgs, Config) -> Result<(), Failure>) -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    block_on(execute(cli, output, serve)).unwrap_or_else(|failure| {
        output.failure(&failure);
        ExitCode::FAILURE
    })
}

fn block_on(command: impl Future<Output = CommandResult>) -> CommandResult {
    // The server gets one thread too: its own work per call costs less than waking another thread.
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failure::system("starting the runtime"))?;
    let result = runtime.block_on(command);
    // A blocking thread may never return, if it reads standard input or a mount that hangs.
    runtime.shutdown_background();
    result
}

async fn execute(
    cli: Cli,
    output: Output,
    serve: impl AsyncFnOnce(ServeArgs, Config) -> Result<(), Failure>,
) -> CommandResult {
    let config = Config::load(cli.config.as_deref());
    match cli.command {
        Command::Setup(args) => setup::execute(args, &config?, output).await,
        Command::Doctor => doctor::execute(config, output).await,
        Command::Stdio => stdio::execute(&config?).await,
        Command::Completions { shell } => Ok(print_completions(shell)),
        Command::Reference => Ok(print_reference()),
        Command::Serve(args) => {
            let config = config?;
            if args.detached {
                detach::leave_terminal()?;
            }
            serve(args, config).await?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Stop => stop::execute(&config?, output).await,
        Command::Status => status::execute(&config?, output).await,
        Command::Run(args) => run::execute(*args, &config?, output).await,
        Command::Wait(args) => wait::execute(args, &config?, output).await,
        Command::Tasks(args) => tasks::list(args, &config?, output).await,
        Command::Diff(args) => diff::execute(args, &config?, output).await,
        Command::Cancel { task_id } => tasks::cancel(task_id.into(), &config?, output).await,
        Command::Approvals => approvals::list(&config?, output).await,
        Command::Approve { approval_id } => {
            approvals::decide(&approval_id, Decision::AllowedOnce, &config?, output).await
        }
        Command::Reject { approval_id } => {
            approvals::decide(&approval_id, Decision::Rejected, &config?, output).await
        }
        Command::Sessions(args) => sessions::execute(args, &config?, output).await,
        Command::Search(args) => search::execute(args, &config?, output).await,
        Command::Log(args) => log::execute(args, &config?, output).await,
        Command::Ui => ui::execute(&config?, output).await,
        Command::Call(args) => call::execute(args, &config?, output).await,
    }
}

fn print_completions(shell: clap_complete::Shell) -> ExitCode {
    let (mut command, mut script) = (Cli::command(), Vec::new());
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    output::write_result(script);
    ExitCode::SUCCESS
}

fn print_reference() -> ExitCode {
    output::json(&json!({"tools": bridge_mcp::listing(), "settings": bridge_mcp::schema_of::<Settings>()}));
    ExitCode::SUCCESS
}
