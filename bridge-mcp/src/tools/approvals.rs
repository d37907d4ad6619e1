//! Tools that show and answer what agents wait for.

use std::{sync::Arc, time::Duration};

use bridge_api::{
    ErrorCode, Failure, Pending, PendingId,
    tools::{
        AnswerReply, ApprovalList, ApprovalListReply, ApprovalRespond, ArgumentsPage, Decision, PendingPage,
        QuestionRespond, Receipt,
    },
};
use bridge_core::text;
use bridge_tasks::{Answered, Wait};

use super::waiting;
use crate::{
    Bridge,
    page::{self, ROWS_SIZE},
    tool::{
        Effect::{Acts, Reads},
        Tool,
    },
};

pub(super) fn tools() -> Vec<Tool<Bridge>> {
    vec![
        Tool::new(Reads, approval_list, "The approvals and questions that agents wait for."),
        Tool::new(
            Acts,
            approval_respond,
            "Lets one call leave the sandbox, or rejects it. Judge by args, the real command, not by \
             reason; ask the user if in doubt. Silence rejects.",
        ),
        Tool::new(Acts, question_respond, "Answers an agent's questions, one answer each."),
    ]
}

async fn approval_list(bridge: Arc<Bridge>, request: ApprovalList) -> Result<ApprovalListReply, Failure> {
    let (all, settings) = (bridge.tasks.answers.pending(), &bridge.tasks.settings);
    if let Some(id) = request.approval_id {
        let found = all.iter().find(|pending| pending.id.as_str() == id).ok_or_else(|| not_pending(&id))?;
        return Ok(ApprovalListReply::Arguments(arguments_page(found, request.args_offset.unwrap_or(0))));
    }
    let (paging, total) = (request.paging, all.len());
    let mut rows: Vec<_> = all.into_iter().skip(paging.offset()).take(paging.limit()).collect();
    rows.truncate(page::count_fitting(&rows));
    let page = paging.page(rows.len(), total);
    let (approvals, questions) =
        rows.into_iter().partition(|pending| matches!(pending.id, PendingId::Approval(_)));
    Ok(ApprovalListReply::Pending(PendingPage {
        bridge: settings.approvals,
        timeout_ms: settings.approval_timeout.as_millis() as u64,
        pending: total,
        page,
        approvals,
        questions,
    }))
}

/// `offset` counts characters.
fn arguments_page(pending: &Pending, offset: usize) -> ArgumentsPage {
    let rest = text::skip(&pending.whole_args, offset);
    // The text is escaped once in the reply and once more by the client.
    let shown = text::prefix(rest, ROWS_SIZE / 2);
    let truncated = shown.len() < rest.len();
    ArgumentsPage {
        approval_id: pending.id.as_str().into(),
        session_id: pending.session_id.clone(),
        args_offset: offset,
        truncated,
        next_args_offset: truncated.then(|| offset + shown.chars().count()),
        args_text: shown.into(),
    }
}

async fn approval_respond(bridge: Arc<Bridge>, request: ApprovalRespond) -> Result<AnswerReply, Failure> {
    let allow = request.outcome == Decision::AllowedOnce;
    let answered =
        bridge.tasks.answers.answer_approval(&request.approval_id, &request.session_id, allow).await?;
    answer_reply(&bridge, &request.approval_id, answered, request.wait_ms).await
}

async fn question_respond(bridge: Arc<Bridge>, request: QuestionRespond) -> Result<AnswerReply, Failure> {
    let answered = bridge.tasks.answers.answer_question(&request.question_id, request.answers).await?;
    answer_reply(&bridge, &request.question_id, answered, request.wait_ms).await
}

async fn answer_reply(
    bridge: &Bridge,
    id: &str,
    answered: Answered,
    wait_ms: Option<u64>,
) -> Result<AnswerReply, Failure> {
    let task = match answered.task {
        Some(task) if wait_ms.is_some() => {
            let limit = waiting::limit(wait_ms, Duration::ZERO);
            Some(waiting::for_task(bridge, task, Wait::default(), limit).await?)
        }
        _ => None,
    };
    Ok(if answered.accepted {
        AnswerReply { ok: true, receipt: Receipt::Accepted, failure: None, task }
    } else {
        AnswerReply { ok: false, receipt: Receipt::NotPending, failure: Some(not_pending(id)), task }
    })
}

fn not_pending(id: &str) -> Failure {
    let why = "it was answered elsewhere, withdrawn or timed out, or the id is unknown";
    Failure::new(ErrorCode::NotPending, "not pending", id, why, "see approval_list or task_result")
}
