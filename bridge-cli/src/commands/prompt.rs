//! Asks the user at a terminal about a task's approvals and questions.

use std::{
    io::{IsTerminal, Write, stderr, stdin},
    time::Duration,
};

use bridge_api::{
    Failure, Pending, PendingId,
    tools::{AnswerReply, ApprovalRespond, Decision, QuestionRespond},
};
use bridge_core::{
    TaskId,
    harness::{Question, Reply},
};
use rustix::termios::{QueueSelector, tcflush};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{approvals, pending_text};
use crate::{client::Client, output};

const POLL: Duration = Duration::from_millis(200);
/// The longest line that a terminal delivers.
const LINE_BYTES: usize = 4096;

pub struct Prompt {
    /// The terminal. A read of it can be cancelled, which one of standard input cannot.
    keyboard: pipe::Receiver,
    /// The last request went away unanswered, so the next line may have been meant for it.
    lapsed: bool,
}

/// How asking about a request ended.
#[derive(PartialEq, Eq)]
pub enum Asked {
    /// The user answered, or the request went away.
    Settled,
    /// The user closed the input, so nothing more can be asked.
    InputClosed,
}

enum Answer {
    Approval(Decision),
    Questions(Vec<Reply>),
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

    /// Asks about one of a task's requests, for as long as that is pending.
    pub async fn settle(
        &mut self,
        client: &Client<'_>,
        task: &TaskId,
        request: &Pending,
    ) -> Result<Asked, Failure> {
        let answer = tokio::select! {
            answer = self.ask(client, request) => answer?,
            gone = until_gone(client, task, &request.id) => {
                gone?;
                self.lapsed = true;
                self.discard_typed();
                output::note("\nThat request expired or was answered elsewhere.");
                return Ok(Asked::Settled);
            }
        };
        let Some(answer) = answer else { return Ok(Asked::InputClosed) };
        // A request that is still pending is asked again, so a failure here does not end the command.
        if let Err(failure) | Ok(AnswerReply { failure: Some(failure), .. }) =
            send(client, request, answer).await
        {
            output::note(&format!("error: {failure}"));
        }
        Ok(Asked::Settled)
    }

    /// `None` if the input has ended.
    async fn ask(&mut self, client: &Client<'_>, request: &Pending) -> Result<Option<Answer>, Failure> {
        if self.lapsed && self.line("There is a new request. Press Enter to see it. ").await.is_none() {
            return Ok(None);
        }
        self.lapsed = false;
        if let PendingId::Question(_) = request.id {
            return Ok(self.ask_questions(&request.questions).await);
        }
        match approvals::with_whole_args(client, request.clone()).await? {
            Some(approval) => Ok(self.ask_approval(&approval).await),
            // It has gone, which `until_gone` is about to report.
            None => std::future::pending().await,
        }
    }

    async fn ask_approval(&mut self, approval: &Pending) -> Option<Answer> {
        let shown = pending_text::approval(approval);
        output::note(&shown);
        let typed =
            self.line(&format!("Allow this once ({} lines above)? [y/N] ", shown.lines().count())).await?;
        Some(Answer::Approval(match &*typed.to_lowercase() {
            "y" | "yes" => Decision::AllowedOnce,
            _ => Decision::Rejected,
        }))
    }

    async fn ask_questions(&mut self, questions: &[Question]) -> Option<Answer> {
        let mut replies = Vec::new();
        for question in questions {
            output::note(&pending_text::question(question));
            let label = if question.options.is_empty() {
                "Your answer: "
            } else if question.multi_select {
                "Numbers, or your own answer: "
            } else {
                "A number, or your own answer: "
            };
            let mut typed = String::new();
            while typed.is_empty() {
                typed = self.line(label).await?;
            }
            replies.push(reply(question, &typed));
        }
        Some(Answer::Questions(replies))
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

async fn send(client: &Client<'_>, request: &Pending, answer: Answer) -> Result<AnswerReply, Failure> {
    let (id, session_id) = (request.id.as_str().to_owned(), request.session_id.clone());
    match answer {
        Answer::Approval(outcome) => {
            client.call(ApprovalRespond { approval_id: id, session_id, outcome, wait_ms: None }).await
        }
        Answer::Questions(answers) => {
            client.call(QuestionRespond { question_id: id, answers, wait_ms: None }).await
        }
    }
}

async fn until_gone(client: &Client<'_>, task: &TaskId, id: &PendingId) -> Result<(), Failure> {
    while client.task(task, Duration::ZERO).await?.task.pending.iter().any(|request| request.id == *id) {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Numbers of options select them. Anything else is the user's own answer.
fn reply(question: &Question, typed: &str) -> Reply {
    let label = |word: &str| {
        let index = word.parse::<usize>().ok()?.checked_sub(1)?;
        Some(question.options.get(index)?.label.clone())
    };
    let words = typed.split([',', ' ']).filter(|word| !word.is_empty());
    let selected = words.map(label).collect::<Option<Vec<_>>>().unwrap_or_default();
    let custom = selected.is_empty().then(|| typed.to_owned());
    Reply { id: question.id.clone(), selected, custom }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_numbers_of_options_select() {
        let question = json!({"id": "q", "question": "Which?", "options": [{"label": "a"}, {"label": "b"}]});
        let question = serde_json::from_value(question).unwrap();
        assert_eq!(json!(reply(&question, "2, 1")), json!({"id": "q", "selected": ["b", "a"]}));
        for typed in ["0", "3", "1 please", ","] {
            assert_eq!(json!(reply(&question, typed)), json!({"id": "q", "selected": [], "custom": typed}));
        }
    }
}
