//! `approvals`, `approve` and `reject`.

use bridge_core::{ErrorCode, Failure};
use serde_json::{Value, json};

use super::{Outcome, exit_code, report};
use crate::{
    client::Client,
    output::{self, Output, items, plain},
    settings::Config,
};

pub async fn list(config: &Config, output: Output) -> Outcome {
    let client = Client::starting(config).await?;
    let (mut approvals, mut questions, mut offset) = (Vec::new(), Vec::new(), Some(0));
    while offset.is_some() {
        let page = client.call("approval_list", json!({"offset": offset, "limit": 100})).await?;
        for approval in items(&page["approvals"]) {
            approvals.extend(whole(&client, approval).await?);
        }
        questions.extend_from_slice(items(&page["questions"]));
        offset = page["nextOffset"].as_u64();
    }
    let pending = approvals.len() + questions.len();
    output.show(&json!({"pending": pending, "approvals": approvals, "questions": questions}), |_| {
        match pending {
            0 => "Nothing waits for an answer.".into(),
            _ => output::paragraphs(approvals.iter().chain(&questions).map(report::request_with_commands)),
        }
    });
    Ok(exit_code(true))
}

/// `approval` with nothing cut from its arguments, unless it is no longer pending.
pub async fn whole(client: &Client<'_>, approval: &Value) -> Result<Option<Value>, Failure> {
    let mut approval = approval.clone();
    if approval["argsTruncated"] == true {
        let (mut text, mut offset) = (String::new(), Some(0));
        while offset.is_some() {
            let place = json!({"approvalId": approval["approvalId"], "argsOffset": offset});
            let page = match client.read("approval_list", place).await {
                Err(failure) if failure.code == ErrorCode::NotPending => return Ok(None),
                page => page?,
            };
            text += &plain(&page["argsText"]);
            offset = page["nextArgsOffset"].as_u64();
        }
        approval["args"] = serde_json::from_str(&text).map_or_else(|_| json!({"raw": text}), Value::Object);
        approval["argsTruncated"] = false.into();
    }
    Ok(Some(approval))
}

pub async fn answer(id: &str, allow: bool, config: &Config, output: Output) -> Outcome {
    let client = Client::starting(config).await?;
    let approval = client.call("approval_list", json!({"approvalId": id})).await?;
    let reply = respond(&client, &approval, allow).await?;
    Ok(output.receipt(&reply, if allow { "Allowed once." } else { "Rejected." }))
}

pub async fn respond(client: &Client<'_>, approval: &Value, allow: bool) -> Result<Value, Failure> {
    let (id, session) = (&approval["approvalId"], &approval["sessionId"]);
    let outcome = if allow { "allowed-once" } else { "rejected" };
    client.call("approval_respond", json!({"approvalId": id, "sessionId": session, "outcome": outcome})).await
}
