//! Sends one prompt to a Harness of its own, read-only in the current folder, and prints the answer.
//!
//! ```text
//! DEEPSEEK_API_KEY=… cargo run -p hermes-dsh-harness --example ask -- "What does this project do?" [PATH_TO_DSH]
//! ```

use anyhow::{Context, bail};
use bridge_core::{
    EventKind, SandboxMode, TurnEnd,
    harness::{Agents, Answer, Ask, Delivery, RequestEvent, Requests, Sessions, Wording},
};
use bridge_harness::{Connect, Dsh, Launch};
use futures::StreamExt;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let prompt = args.next().context("usage: ask PROMPT [PATH_TO_DSH]")?;
    let scratch = tempfile::tempdir()?;
    let launch = Launch {
        command: args.next().map(Into::into),
        home: scratch.path().join("home"),
        state_dir: scratch.path().join("state"),
        install: true,
        ..Launch::default()
    };
    let dsh = Dsh::start(Connect::Managed(launch), Wording::default()).await;
    let result = tokio::select! {
        result = ask(&dsh, &prompt) => result,
        interrupted = tokio::signal::ctrl_c() => interrupted.map_err(Into::into),
    };
    dsh.stop().await;
    result
}

async fn ask(dsh: &Dsh, prompt: &str) -> anyhow::Result<()> {
    let session = dsh.create_session(&std::env::current_dir()?, None).await?;
    dsh.set_sandbox(&session, SandboxMode::ReadOnly).await?;
    let (mut events, mut requests) = (dsh.follow(&session, None).await?.live, dsh.requests());
    dsh.prompt(&session, "ask", prompt, Delivery::NewTurn).await?;
    loop {
        tokio::select! {
            event = events.next() => match event.context("lost the connection to Harness")?.kind {
                EventKind::AssistantMessage { text, .. } if !text.is_empty() => println!("{text}"),
                EventKind::ToolCall { name, .. } => eprintln!("[{name}]"),
                EventKind::TurnEnd { reason: TurnEnd::Completed, .. } => return Ok(()),
                EventKind::TurnEnd { reason, .. } => bail!("the turn ended with {reason:?}"),
                _ => {}
            },
            Some(RequestEvent::Opened(request)) = requests.next() => {
                let answer = match request.ask {
                    Ask::Approval { .. } => Answer::Reject,
                    _ => Answer::Decline("nobody is here to answer".into()),
                };
                dsh.answer(&request.id, &answer).await?;
            }
        }
    }
}
