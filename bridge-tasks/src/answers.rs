//! Answering approvals and questions.

use std::sync::Arc;

use bridge_api::{ErrorCode, Failure, Pending, PendingId};
use bridge_approvals::{Receipt, Refusal};
use bridge_core::{SandboxMode, SessionId, TaskId, harness::Reply};
use bridge_queue::WriteGrant;

use crate::{
    bounds::Bounds,
    relay::{Answer, Relay},
    write_access::WriteAccess,
};

/// Shows and answers what agents wait for.
pub struct Answers {
    pub(crate) relay: Arc<Relay>,
    pub(crate) bounds: Arc<Bounds>,
    pub(crate) write_access: Arc<WriteAccess>,
}

/// What came of an answer.
#[derive(Clone, Debug)]
pub struct Answered {
    /// Whether Harness's log shows it as the decision. If not, the request was no longer pending.
    pub accepted: bool,
    /// The task that asked, if the request was known.
    pub task: Option<TaskId>,
}

impl Answers {
    /// The approvals and questions that can be answered now, oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        self.relay.pending(|_| true)
    }

    /// Allows or rejects one tool call of `session`.
    pub async fn answer_approval(
        &self,
        id: &str,
        session: &SessionId,
        allow: bool,
    ) -> Result<Answered, Failure> {
        let Some(pending) = self.relay.get(id) else { return Ok(self.too_late(id)) };
        if matches!(pending.id, PendingId::Question(_)) {
            return Err(wrong_kind(id));
        }
        if allow && let Some(tier) = pending.escalates_to() {
            self.bounds.check_tier(tier)?;
            if let Some(task) = &pending.task_id
                && tier > SandboxMode::ReadOnly
                && pending.session_id == *session
                && !self.relay.pending(|it| it.id == pending.id).is_empty()
            {
                self.write_access.grant(task, WriteGrant::OneCall).await?;
            }
        }
        self.answer(pending, Some(session), if allow { Answer::Allow } else { Answer::Refuse }).await
    }

    /// Replies to an agent's questions.
    pub async fn answer_question(&self, id: &str, replies: Vec<Reply>) -> Result<Answered, Failure> {
        let Some(pending) = self.relay.get(id) else { return Ok(self.too_late(id)) };
        if matches!(pending.id, PendingId::Question(_)) {
            check_replies(&pending, &replies)?;
        }
        self.answer(pending, None, Answer::Reply(replies)).await
    }

    fn too_late(&self, id: &str) -> Answered {
        Answered { accepted: false, task: self.relay.asker(id) }
    }

    async fn answer(
        &self,
        pending: Pending,
        session: Option<&SessionId>,
        answer: Answer,
    ) -> Result<Answered, Failure> {
        let id = pending.id.as_str();
        let receipt = match self.relay.answer(id, session, answer).await {
            Ok(receipt) => receipt?,
            Err(Refusal::NotPending) => Receipt::NotPending,
            Err(Refusal::WrongKind) => return Err(wrong_kind(id)),
            Err(Refusal::WrongSession) => {
                let (given, fix) =
                    (session.map_or("", SessionId::as_str), "use the sessionId listed with the approval");
                return Err(Failure::new(
                    ErrorCode::WrongSession,
                    "wrong session",
                    given,
                    "another session asked this",
                    fix,
                ));
            }
        };
        if receipt == Receipt::Unconfirmed {
            let (why, fix) =
                ("Harness has shown no decision", "see approval_list, and answer again if it is there");
            return Err(Failure::new(ErrorCode::Unconfirmed, "answer unconfirmed", id, why, fix));
        }
        Ok(Answered { accepted: receipt == Receipt::Accepted, task: pending.task_id })
    }
}

fn wrong_kind(id: &str) -> Failure {
    let fix = "use approval_respond for an approvalId and question_respond for a questionId";
    Failure::new(ErrorCode::WrongKind, "wrong tool for", id, "the answer does not fit the request", fix)
}

fn check_replies(pending: &Pending, replies: &[Reply]) -> Result<(), Failure> {
    let invalid = |id: &str, why: &str, fix: &str| {
        Err(Failure::new(ErrorCode::InvalidAnswer, "invalid answer", id, why, fix))
    };
    if let Some(unknown) =
        replies.iter().find(|reply| !pending.questions.iter().any(|question| question.id == reply.id))
    {
        let ids: Vec<_> = pending.questions.iter().map(|question| question.id.as_str()).collect();
        return invalid(&unknown.id, "no question has this id", &format!("use {}", ids.join(", ")));
    }
    for question in &pending.questions {
        let [reply] = replies.iter().filter(|reply| reply.id == question.id).collect::<Vec<_>>()[..] else {
            return invalid(&question.id, "each question needs one answer", "give exactly one");
        };
        let labels: Vec<_> = question.options.iter().map(|choice| choice.label.as_str()).collect();
        if let Some(label) = reply.selected.iter().find(|label| !labels.contains(&label.as_str())) {
            return invalid(
                label,
                &format!("the options are: {}", labels.join(", ")),
                "select one, or write in custom",
            );
        }
        if reply.selected.len() > 1 && !question.multi_select {
            return invalid(&question.id, "it takes one option", "select one");
        }
    }
    Ok(())
}
