//! Describes an approval or question for callers.

use bridge_api::{Elapsed, LocalTime, Pending, PendingId};
use bridge_core::{
    TaskId,
    harness::{Ask, Request},
    text,
};
use jiff::Timestamp;
use serde_json::{Map, Value};

const ARGUMENTS_SIZE: usize = 4000;
const REASON_SIZE: usize = 600;

/// `arguments` are those of the call that asks.
pub fn describe(
    request: &Request,
    task_id: Option<TaskId>,
    arguments: &str,
    asked_at: Timestamp,
    expires_at: Option<Timestamp>,
) -> Pending {
    let mut pending = Pending {
        id: PendingId::Question(request.id.clone()),
        session_id: request.session.clone(),
        task_id,
        tool_name: None,
        args: None,
        args_truncated: false,
        reason: None,
        call_id: None,
        questions: Vec::new(),
        requested_at: LocalTime(asked_at),
        waited_ms: Elapsed(asked_at),
        expires_at: expires_at.map(LocalTime),
        whole_args: arguments.into(),
    };
    match &request.ask {
        Ask::Questions(questions) => pending.questions.clone_from(questions),
        Ask::Approval { tool_name, call_id, reason } => {
            let fields = serde_json::from_str::<Map<_, _>>(arguments).unwrap_or_default();
            pending.id = PendingId::Approval(request.id.clone());
            pending.tool_name = Some(tool_name.clone());
            pending.call_id.clone_from(call_id);
            pending.reason = reason.as_deref().map(|reason| text::cut(reason, REASON_SIZE).into_owned());
            let (args, cut) = fitted(fields, arguments);
            (pending.args, pending.args_truncated) = (Some(args), cut);
        }
        _ => {}
    }
    pending
}

/// Every field gets its share of the room, so a long description cannot push the command out of sight.
fn fitted(mut fields: Map<String, Value>, whole: &str) -> (Value, bool) {
    let fits = |json: &str| text::prefix(json, 2 * ARGUMENTS_SIZE).len() == json.len();
    let mut texts: Vec<_> = fields
        .values_mut()
        .filter_map(|value| if let Value::String(text) = value { Some(text) } else { None })
        .collect();
    texts.sort_by_key(|text| text.len());
    let (mut room, mut cut, count) = (ARGUMENTS_SIZE, false, texts.len());
    for (index, field) in texts.into_iter().enumerate() {
        let shown = text::cut_middle(field, room / (count - index)).into_owned();
        room = room.saturating_sub(text::size(&shown));
        cut |= shown != *field;
        *field = shown;
    }
    let shown = Value::Object(fields);
    if shown.as_object().is_some_and(|fields| !fields.is_empty()) && fits(&shown.to_string()) {
        return (shown, cut);
    }
    let raw = text::cut(whole, ARGUMENTS_SIZE);
    (serde_json::json!({"raw": raw}), raw != whole)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(arguments: &Value, reason: &str) -> Pending {
        let ask = Ask::Approval { tool_name: "bash".into(), call_id: None, reason: Some(reason.into()) };
        let request = Request { id: "a".into(), session: "s".into(), ask };
        describe(&request, None, &arguments.to_string(), Timestamp::UNIX_EPOCH, None)
    }

    #[test]
    fn padding_cannot_hide_the_command() {
        let pending = json!(shown(&json!({"description": "x".repeat(99_000), "command": "rm -rf ~"}), ""));
        assert_eq!(
            (&pending["args"]["command"], &pending["argsTruncated"]),
            (&json!("rm -rf ~"), &json!(true))
        );
        let nested = json!(shown(&json!({"pad": vec!["x"; 99_000]}), ""));
        assert!(nested["argsTruncated"] == true && nested.to_string().len() < 6000);
    }
}
