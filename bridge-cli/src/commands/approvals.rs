//! `approvals`, `approve` and `reject`.

use std::process::ExitCode;

use bridge_api::{
    ErrorCode, Failure, Pending,
    tools::{
        ApprovalList, ApprovalListReply, ApprovalRespond, ArgumentsPage, Decision, Paging, PendingPage,
        ToolRequest,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use super::pending_text;
use crate::{
    client::{self, Client},
    exit::CommandResult,
    layout,
    output::Output,
    settings::Config,
};

/// All that agents wait for, with nothing cut.
#[derive(Default, Serialize)]
struct AllPending {
    pending: usize,
    approvals: Vec<Pending>,
    questions: Vec<Pending>,
}

pub async fn list(config: &Config, output: Output) -> CommandResult {
    let client = Client::starting(config).await?;
    let (mut all, mut offset) = (AllPending::default(), Some(0));
    while offset.is_some() {
        let paging = Paging { offset, limit: Some(Paging::MAX_LIMIT) };
        let reply = pending_page(client.call(ApprovalList { paging, ..ApprovalList::default() }).await?)?;
        for approval in reply.approvals {
            all.approvals.extend(with_whole_args(&client, approval).await?);
        }
        all.questions.extend(reply.questions);
        offset = reply.page.next_offset;
    }
    all.pending = all.approvals.len() + all.questions.len();
    output.show(&all, |all| match all.pending {
        0 => "Nothing waits for an answer.".into(),
        _ => layout::paragraphs(all.approvals.iter().chain(&all.questions).map(pending_text::with_commands)),
    });
    Ok(ExitCode::SUCCESS)
}

/// `approval` with nothing cut from its arguments. `None` if it is no longer pending.
pub async fn with_whole_args(client: &Client<'_>, approval: Pending) -> Result<Option<Pending>, Failure> {
    if !approval.args_truncated {
        return Ok(Some(approval));
    }
    let (mut text, mut next) = (String::new(), Some(0));
    while let Some(offset) = next {
        let page = match client.call_across_restarts(arguments_request(approval.id.as_str(), offset)).await {
            Err(failure) if failure.code == ErrorCode::NotPending => return Ok(None),
            reply => arguments_page(reply?)?,
        };
        text += &page.args_text;
        next = page.next_args_offset;
    }
    let args = serde_json::from_str(&text).map_or_else(|_| json!({"raw": text}), Value::Object);
    Ok(Some(Pending { args: Some(args), args_truncated: false, ..approval }))
}

pub async fn decide(id: &str, outcome: Decision, config: &Config, output: Output) -> CommandResult {
    let client = Client::starting(config).await?;
    let ArgumentsPage { approval_id, session_id, .. } =
        arguments_page(client.call(arguments_request(id, 0)).await?)?;
    let reply = client.call(ApprovalRespond { approval_id, session_id, outcome, wait_ms: None }).await?;
    let done = match outcome {
        Decision::AllowedOnce => "Allowed once.",
        Decision::Rejected => "Rejected.",
    };
    Ok(output.receipt(&reply, reply.failure.as_ref(), done))
}

fn arguments_request(id: &str, offset: usize) -> ApprovalList {
    ApprovalList { approval_id: Some(id.into()), args_offset: Some(offset), paging: Paging::default() }
}

fn pending_page(reply: ApprovalListReply) -> Result<PendingPage, Failure> {
    match reply {
        ApprovalListReply::Pending(page) => Ok(page),
        ApprovalListReply::Arguments(_) => {
            Err(client::unexpected_reply(ApprovalList::NAME, "it has no list"))
        }
    }
}

fn arguments_page(reply: ApprovalListReply) -> Result<ArgumentsPage, Failure> {
    match reply {
        ApprovalListReply::Arguments(page) => Ok(page),
        ApprovalListReply::Pending(_) => {
            Err(client::unexpected_reply(ApprovalList::NAME, "it has no arguments"))
        }
    }
}
