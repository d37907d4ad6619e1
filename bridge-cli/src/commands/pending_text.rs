//! Approvals and questions as people read them.

use bridge_api::{Pending, PendingId};
use bridge_core::harness::Question;
use serde_json::{Value, json};

use crate::{
    escape,
    layout::{self, plain, quoted},
};

/// An approval or a question, and how to answer it from a shell.
pub fn with_commands(request: &Pending) -> String {
    match &request.id {
        PendingId::Approval(id) => format!(
            "{}To allow:  hermes-dsh-bridge approve {id}\nTo reject: hermes-dsh-bridge reject {id}",
            approval(request)
        ),
        PendingId::Question(id) => {
            let blanks: Value =
                request.questions.iter().map(|it| json!({"id": it.id, "custom": "ANSWER"})).collect();
            // The agent chose the ids, so none may close the shell's quotes.
            let arguments = json!({"questionId": id, "answers": blanks}).to_string().replace('\'', "\\u0027");
            format!(
                "{}{}To answer: hermes-dsh-bridge call question_respond '{arguments}'",
                heading("question", request),
                request.questions.iter().map(question).collect::<String>(),
            )
        }
    }
}

/// The call that an approval would allow. The command comes last, so that no other field scrolls it away.
pub fn approval(request: &Pending) -> String {
    let mut arguments: Vec<_> = request.args.iter().filter_map(Value::as_object).flatten().collect();
    arguments.sort_by_key(|(name, _)| *name == "command");
    let mut text = heading("approval", request);
    text.extend(request.reason.as_ref().map(|reason| quoted("reason", reason)));
    text.extend(arguments.into_iter().map(|(name, value)| quoted(name, &plain(value))));
    if request.args_truncated {
        text += "The arguments are cut. To see them whole: hermes-dsh-bridge approvals\n";
    }
    text
}

/// One question, with its options numbered from 1.
pub fn question(question: &Question) -> String {
    let mut text = String::new();
    text.extend(question.header.as_ref().map(|header| quoted("header", header)));
    text.extend(question.detail.as_ref().map(|detail| quoted("detail", detail)));
    text += &quoted("question", &question.question);
    for (number, option) in (1..).zip(&question.options) {
        let meaning = option.description.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        text += &format!("  {number}. {}\n", escape::one_line(&format!("{}{meaning}", option.label)));
    }
    text
}

fn heading(kind: &str, request: &Pending) -> String {
    let asker = match &request.task_id {
        Some(task) => ("task", escape::one_line(task.as_str())),
        None => ("session", escape::one_line(request.session_id.as_str())),
    };
    layout::fields(&[
        (kind, request.id.as_str().into()),
        asker,
        ("expires", plain(&request.expires_at)),
        ("tool", escape::one_line(&plain(&request.tool_name))),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending(mut fields: Value) -> Pending {
        fields["sessionId"] = "s".into();
        fields["requestedAt"] = "2027-01-01T00:00:00Z".into();
        fields["waitedMs"] = 0.into();
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_command_comes_last_and_hides_nothing() {
        let args = json!({"command": "a\r\nb\u{202e}\u{200b} '汉'", "x\ncommand": "ls"});
        assert_eq!(
            approval(&pending(json!({"approvalId": "1", "args": args}))),
            "approval  1\nsession   s\nx\\u000acommand:\n  | ls\ncommand:\n  | a\\u000d\n  | b\\u202e\\u200b '汉'\n"
        );
    }

    #[test]
    fn an_id_cannot_leave_the_quotes_of_the_suggested_command() {
        let questions = json!([{"id": "'; ls '", "question": "Which?"}]);
        let shown = with_commands(&pending(json!({"questionId": "1", "questions": questions})));
        let [_, arguments, ""] = shown.split('\'').collect::<Vec<_>>()[..] else { panic!("{shown}") };
        assert_eq!(serde_json::from_str::<Value>(arguments).unwrap()["answers"][0]["id"], "'; ls '");
    }
}
