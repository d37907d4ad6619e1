//! Asks the user at a terminal about a task's approvals and questions.

use std::{
    io::{IsTerminal, Write, stderr, stdin},
    time::Duration,
};

use bridge_core::Failure;
use rustix::termios::{QueueSelector, tcflush};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{approvals, report};
use crate::{
    client::Client,
    output::{self, items, plain},
};

const POLL: Duration = Duration::from_millis(200);
/// The longest line that a terminal delivers.
const LINE_BYTES: usize = 4096;

pub struct Prompt {
    /// Unlike one of standard input, a read of this can be given up.
    keyboard: pipe::Receiver,
    /// The last prompt lapsed, so the next line may have been meant for it.
    lapsed: bool,
}

impl Prompt {
    /// A prompt, if someone can see it and type.
    pub fn open() -> Option<Self> {
        if !(stdin().is_terminal() && stderr().is_terminal()) {
            return None;
        }
        let keyboard = pipe::OpenOptions::new().unchecked(true).open_receiver("/dev/tty").ok()?;
        Some(Self { keyboard, lapsed: false })
    }

    /// Asks about the task's oldest request, for as long as that is pending. False if the input has ended.
    pub async fn settle(&mut self, client: &Client<'_>, task: &Value) -> Result<bool, Failure> {
        let request = &task["pending"][0];
        let is_approval = request.get("approvalId").is_some();
        let answer = tokio::select! {
            answer = self.ask(client, request) => answer?,
            lapse = until_gone(client, &task["taskId"], request) => {
                lapse?;
                self.lapsed = true;
                self.discard_typed();
                output::note("\nThat request expired or was answered elsewhere.");
                return Ok(true);
            }
        };
        let Some(answer) = answer else { return Ok(false) };
        let receipt = if is_approval {
            approvals::respond(client, request, answer == true).await
        } else {
            client
                .call("question_respond", json!({"questionId": request["questionId"], "answers": answer}))
                .await
        };
        // A request that is still pending is asked again.
        if let Some(error) = receipt.unwrap_or_else(|failure| json!(failure)).get("error") {
            output::note(&format!("error: {}", plain(error)));
        }
        Ok(true)
    }

    /// Whether to allow an approval, or the answers to questions.
    async fn ask(&mut self, client: &Client<'_>, request: &Value) -> Result<Option<Value>, Failure> {
        if self.lapsed && self.line("There is a new request. Press Enter to see it. ").await.is_none() {
            return Ok(None);
        }
        self.lapsed = false;
        if request.get("approvalId").is_some() {
            // If it has gone, `until_gone` says so.
            let Some(approval) = approvals::whole(client, request).await? else {
                return std::future::pending().await;
            };
            let shown = report::approval(&approval);
            output::note(&shown);
            let typed =
                self.line(&format!("Allow this once ({} lines above)? [y/N] ", shown.lines().count())).await;
            return Ok(typed.map(|typed| matches!(&*typed.to_lowercase(), "y" | "yes").into()));
        }
        let mut answers = Vec::new();
        for question in items(&request["questions"]) {
            output::note(&report::question(question));
            let label = match (items(&question["options"]), question["multiSelect"] == true) {
                ([], _) => "Your answer: ",
                (_, false) => "A number, or your own answer: ",
                (_, true) => "Numbers, or your own answer: ",
            };
            answers.push(loop {
                match self.line(label).await {
                    None => return Ok(None),
                    Some(typed) if typed.is_empty() => {}
                    Some(typed) => break reply(question, &typed),
                }
            });
        }
        Ok(Some(answers.into()))
    }

    /// A line that was typed after `label` was shown.
    async fn line(&mut self, label: &str) -> Option<String> {
        self.discard_typed();
        stderr().write_all(label.as_bytes()).ok()?;
        let mut line = [0; LINE_BYTES];
        let length = self.keyboard.read(&mut line).await.ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&line[..length]).trim().into())
    }

    fn discard_typed(&self) {
        // It fails only on a terminal that has gone, which the next read reports.
        let _ = tcflush(&self.keyboard, QueueSelector::IFlush);
    }
}

async fn until_gone(client: &Client<'_>, task: &Value, request: &Value) -> Result<(), Failure> {
    let is_it = |other: &Value| report::request_id(other) == report::request_id(request);
    while items(&client.task(task, 0).await?["pending"]).iter().any(is_it) {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Numbers of options select them. Anything else is the user's own answer.
fn reply(question: &Value, typed: &str) -> Value {
    let label =
        |word: &str| question["options"].get(word.parse::<usize>().ok()?.checked_sub(1)?)?.get("label");
    match typed.split([',', ' ']).filter(|word| !word.is_empty()).map(label).collect::<Option<Vec<_>>>() {
        Some(selected) if !selected.is_empty() => json!({"id": question["id"], "selected": selected}),
        _ => json!({"id": question["id"], "custom": typed}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_of_options_select() {
        let question = json!({"id": "q", "options": [{"label": "a"}, {"label": "b"}]});
        assert_eq!(reply(&question, "2, 1"), json!({"id": "q", "selected": ["b", "a"]}));
        for typed in ["0", "3", "1 please", ","] {
            assert_eq!(reply(&question, typed), json!({"id": "q", "custom": typed}));
        }
    }
}
