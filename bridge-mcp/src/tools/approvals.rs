//! Tools that show and answer what agents wait for.

use std::{sync::Arc, time::Duration};

use bridge_core::{ErrorCode, Failure, SessionId, harness::Reply, text};
use bridge_tasks::{Answered, Pending, PendingId, Wait};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Bridge, Tool, waiting};
use crate::{
    page::{ITEMS_SIZE, Paging, fitting, merged},
    registry::Effect::{Acts, Reads},
};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("approval_list", Reads, approval_list, "The approvals and questions that agents wait for."),
        Tool::new(
            "approval_respond",
            Acts,
            approval_respond,
            "Lets one call leave the sandbox, or rejects it. Judge by args, the real command, not by \
             reason; ask the user if in doubt. Silence rejects.",
        ),
        Tool::new(
            "question_respond",
            Acts,
            question_respond,
            "Answers an agent's questions, one answer each.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ApprovalList {
    /// Page this approval's whole args, if argsTruncated.
    approval_id: Option<String>,
    args_offset: Option<usize>,
    #[serde(flatten)]
    paging: Paging,
}

async fn approval_list(bridge: Arc<Bridge>, call: ApprovalList) -> Result<Value, Failure> {
    let (pending, settings) = (bridge.tasks.pending(), bridge.tasks.settings());
    if let Some(id) = call.approval_id {
        let found =
            pending.iter().find(|pending| pending.id.as_str() == id).ok_or_else(|| not_pending(&id))?;
        return Ok(arguments_page(found, call.args_offset.unwrap_or(0)));
    }
    let from_offset = || pending.iter().skip(call.paging.offset());
    let (count, _) = fitting(from_offset().take(call.paging.limit()));
    let (approvals, questions): (Vec<_>, Vec<_>) =
        from_offset().take(count).partition(|pending| matches!(pending.id, PendingId::Approval(_)));
    let page = merged(
        call.paging.fields(pending.len(), count),
        json!({"approvals": approvals, "questions": questions}),
    );
    let timeout_ms = settings.approval_timeout.as_millis() as u64;
    Ok(merged(json!({"bridge": settings.approvals, "timeoutMs": timeout_ms, "pending": pending.len()}), page))
}

/// `offset` counts characters.
fn arguments_page(pending: &Pending, offset: usize) -> Value {
    let rest = text::skip(&pending.whole_args, offset);
    // The text is escaped once in the reply and once more by the client.
    let shown = text::prefix(rest, ITEMS_SIZE / 2);
    let truncated = shown.len() < rest.len();
    json!({
        "approvalId": pending.id.as_str(),
        "sessionId": pending.session_id,
        "argsOffset": offset,
        "truncated": truncated,
        "nextArgsOffset": truncated.then(|| offset + shown.chars().count()),
        "argsText": shown,
    })
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    AllowedOnce,
    Rejected,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ApprovalRespond {
    approval_id: String,
    session_id: SessionId,
    outcome: Outcome,
    /// Then wait this long for the task, and return it.
    wait_ms: Option<u64>,
}

async fn approval_respond(bridge: Arc<Bridge>, call: ApprovalRespond) -> Result<Value, Failure> {
    let allow = call.outcome == Outcome::AllowedOnce;
    let answered = bridge.tasks.answer_approval(&call.approval_id, &call.session_id, allow).await?;
    receipt(&bridge, &call.approval_id, answered, call.wait_ms).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct QuestionRespond {
    question_id: String,
    answers: Vec<Reply>,
    wait_ms: Option<u64>,
}

async fn question_respond(bridge: Arc<Bridge>, call: QuestionRespond) -> Result<Value, Failure> {
    let answered = bridge.tasks.answer_question(&call.question_id, call.answers).await?;
    receipt(&bridge, &call.question_id, answered, call.wait_ms).await
}

async fn receipt(
    bridge: &Bridge,
    id: &str,
    answered: Answered,
    wait_ms: Option<u64>,
) -> Result<Value, Failure> {
    let mut reply = match answered.accepted {
        true => json!({"ok": true, "receipt": "accepted"}),
        false => merged(json!({"ok": false, "receipt": "not-pending"}), json!(not_pending(id))),
    };
    if let Some(task) = answered.task.filter(|_| wait_ms.is_some()) {
        reply["task"] =
            waiting::task(bridge, task, Wait::default(), waiting::limit(wait_ms, Duration::ZERO)).await?;
    }
    Ok(reply)
}

fn not_pending(id: &str) -> Failure {
    let why = "it was answered elsewhere, withdrawn or timed out, or the id is unknown";
    Failure::new(ErrorCode::NotPending, "not pending", id, why, "see approval_list or task_result")
}
