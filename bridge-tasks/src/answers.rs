//! Answering approvals and questions.

use bridge_approvals::{Answer, Receipt, Refusal};
use bridge_core::{ErrorCode, Failure, SessionId, TaskId, harness::Reply};

use crate::{Pending, PendingId, Tasks, relay};

/// What came of an answer.
#[derive(Clone, Debug)]
pub struct Answered {
    /// Whether Harness's log shows it as the decision. If not, the request was no longer pending.
    pub accepted: bool,
    /// The task that asked, if the request was known.
    pub task: Option<TaskId>,
}

impl Tasks {
    /// The approvals and questions that can be answered now, oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        self.shared.relay.pending()
    }

    /// Allows or rejects one tool call of `session`.
    pub async fn answer_approval(
        &self,
        id: &str,
        session: &SessionId,
        allow: bool,
    ) -> Result<Answered, Failure> {
        let pending = self.shared.relay.get(id);
        if let Some(pending) = &pending {
            if matches!(pending.id, PendingId::Question(_)) {
                return Err(wrong_kind(id));
            }
            pending.escalates_to.filter(|_| allow).map_or(Ok(()), |tier| self.shared.check_ceiling(tier))?;
        }
        self.answer(id, Some(session), pending, if allow { Answer::Allow } else { Answer::Refuse }).await
    }

    /// Replies to an agent's questions.
    pub async fn answer_question(&self, id: &str, replies: Vec<Reply>) -> Result<Answered, Failure> {
        let pending = self.shared.relay.get(id);
        if let Some(pending) = pending.as_ref().filter(|pending| matches!(pending.id, PendingId::Question(_)))
        {
            check_replies(pending, &replies)?;
        }
        self.answer(id, None, pending, Answer::Reply(replies)).await
    }

    async fn answer(
        &self,
        id: &str,
        session: Option<&SessionId>,
        pending: Option<Pending>,
        answer: Answer<Vec<Reply>>,
    ) -> Result<Answered, Failure> {
        // Only a request that has been checked may be answered, not one that came in since.
        let Some(pending) = pending else {
            return Ok(Answered { accepted: false, task: self.shared.relay.asker(id) });
        };
        let accepted = match relay::answer(&self.shared, id, session, answer).await {
            Ok(Receipt::Accepted) => true,
            Ok(Receipt::NotPending) | Err(Refusal::NotPending) => false,
            Ok(Receipt::Unconfirmed) => {
                let (why, fix) =
                    ("Harness has shown no decision", "see approval_list, and answer again if it is there");
                return Err(Failure::new(ErrorCode::Unconfirmed, "answer unconfirmed", id, why, fix));
            }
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
        Ok(Answered { accepted, task: pending.task_id })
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
    if let Some(stray) =
        replies.iter().find(|reply| !pending.questions.iter().any(|question| question.id == reply.id))
    {
        let ids: Vec<_> = pending.questions.iter().map(|question| question.id.as_str()).collect();
        return invalid(&stray.id, "no question has this id", &format!("use {}", ids.join(", ")));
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
