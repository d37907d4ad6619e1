//! Tasks and their requests as people read them, and the exit code that they stand for.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::exit_code;
use crate::output::{self, exact, items, plain};

const INPUT_NEEDED: u8 = 3;

pub fn has_ended(task: &Value) -> bool {
    matches!(task["status"].as_str(), Some("done" | "error" | "cancelled"))
}

pub fn needs_input(task: &Value) -> bool {
    task["status"] == "needs_input"
}

/// A need for input comes first, since it expires.
pub fn exit(tasks: &[Value]) -> ExitCode {
    if tasks.iter().any(needs_input) {
        return INPUT_NEEDED.into();
    }
    exit_code(tasks.iter().filter(|task| has_ended(task)).all(|task| task["status"] == "done"))
}

/// `task` has the fields of its result at the top level.
pub fn task(task: &Value) -> String {
    let field = |name: &str| plain(&task[name]);
    let usage = task.get("stats").map(|stats| {
        let (steps, input, output) = (&stats["steps"], &stats["inputTokens"], &stats["outputTokens"]);
        format!("{steps} steps, {input} tokens in, {output} out")
    });
    let summary = output::fields(&[
        ("status", field("status")),
        ("error", field("error")),
        ("refused", lines(&task["refused"], |it| format!("{}: {}", plain(&it["what"]), plain(&it["why"])))),
        ("disarmed", lines(&task["disarmed"], plain)),
        ("discarded", lines(&task["discarded"], plain)),
        ("progress", progress(task)),
        ("changes", field("changes")),
        ("verification", field("verification")),
        ("leftovers", field("leftovers")),
        ("files", files(task)),
        ("checks", items(&task["checks"]).iter().map(verdict).collect()),
        ("repairs", field("repairs")),
        (
            "background",
            lines(&task["background"], |it| format!("{} {}", plain(&it["command"]), plain(&it["url"]))),
        ),
        ("worktree", field("worktree")),
        ("kept", field("worktreeKept")),
        ("usage", usage.unwrap_or_default()),
        ("task", field("taskId")),
        ("session", field("sessionId")),
    ]);
    let mut parts = vec![field("assistantText"), summary];
    let failed =
        items(&task["checks"]).iter().filter(|check| check["exitCode"] != 0 && check["output"] != "");
    parts.extend(failed.map(|check| {
        quoted(&format!("output of {}", plain(&check["command"])), &plain(&check["output"]).trim_end().into())
    }));
    if has_ended(task) && task["worktree"].is_string() {
        let id = json!({"taskId": task["taskId"]});
        parts.push(format!(
            "Ignored files were absent from the worktree.\n\
             To apply:   hermes-dsh-bridge call task_apply '{id}'\n\
             To discard: hermes-dsh-bridge call task_undo '{id}'"
        ));
    }
    parts.extend(items(&task["pending"]).iter().map(request_with_commands));
    if needs_input(task) {
        parts.push(format!("After answering: hermes-dsh-bridge wait {}", field("taskId")));
    }
    output::paragraphs(parts)
}

fn lines(list: &Value, describe: impl Fn(&Value) -> String) -> String {
    items(list).iter().map(|item| format!("{}\n", output::one_line(describe(item).trim_end()))).collect()
}

/// What the bridge saw change, a file a line.
fn files(task: &Value) -> String {
    if let Some(why) = task["filesUnknown"].as_str() {
        return format!("unknown: {why}");
    }
    if task["files"] == json!([]) && task["omittedFiles"].is_null() {
        return "none changed".into();
    }
    let line = |file: &Value| {
        let counts = file["added"].as_u64().map(|added| format!(" (+{added} -{})", file["removed"]));
        let path = output::one_line(&plain(&file["path"]));
        format!("{} {path}{}\n", plain(&file["status"]), counts.unwrap_or_default())
    };
    let more = task["omittedFiles"].as_u64().map(|count| format!("and {count} more"));
    items(&task["files"]).iter().map(line).chain(more).collect()
}

fn verdict(check: &Value) -> String {
    let how = match check["exitCode"].as_i64() {
        Some(0) => "passed".into(),
        Some(code) => format!("failed with exit code {code}"),
        None => "timed out".into(),
    };
    format!("{how}: {}\n", output::one_line(&plain(&check["command"])))
}

/// One line on what an unfinished task is doing.
pub fn progress(task: &Value) -> String {
    let progress = &task["progress"];
    if let Some(cause) = progress["waitingFor"].as_str() {
        return output::one_line(&format!("waiting for {cause}"));
    }
    let Some(steps) = progress["steps"].as_u64() else { return String::new() };
    let tool = output::one_line(progress["tool"].as_str().unwrap_or("model"));
    format!("step {}, {} tokens: {tool}", steps + 1, progress["tokens"])
}

/// The id of an approval or of a question.
pub fn request_id(request: &Value) -> String {
    plain(request.get("approvalId").unwrap_or(&request["questionId"]))
}

/// An approval or a question, and how to answer it from a shell.
pub fn request_with_commands(request: &Value) -> String {
    let id = request_id(request);
    if request.get("approvalId").is_some() {
        let commands =
            format!("To allow:  hermes-dsh-bridge approve {id}\nTo reject: hermes-dsh-bridge reject {id}");
        return approval(request) + &commands;
    }
    let questions = items(&request["questions"]);
    let blanks: Value = questions.iter().map(|it| json!({"id": it["id"], "custom": "ANSWER"})).collect();
    // The agent chose the ids, so none may close the shell's quotes.
    let arguments = json!({"questionId": id, "answers": blanks}).to_string().replace('\'', "\\u0027");
    format!(
        "{}{}To answer: hermes-dsh-bridge call question_respond '{arguments}'",
        heading("question", request),
        questions.iter().map(question).collect::<String>(),
    )
}

/// The call that an approval would allow. The command comes last, so that no other field scrolls it away.
pub fn approval(request: &Value) -> String {
    let mut arguments: Vec<_> = request["args"].as_object().into_iter().flatten().collect();
    arguments.sort_by_key(|(name, _)| *name == "command");
    let mut text = heading("approval", request);
    text.extend(request.get("reason").map(|reason| quoted("reason", reason)));
    text.extend(arguments.into_iter().map(|(name, value)| quoted(name, value)));
    if request["argsTruncated"] == true {
        text += "The arguments are cut. To see them whole: hermes-dsh-bridge approvals\n";
    }
    text
}

/// One question, with its options numbered from 1.
pub fn question(question: &Value) -> String {
    let parts = ["header", "detail", "question"].into_iter();
    let mut text: String = parts.filter_map(|name| Some(quoted(name, question.get(name)?))).collect();
    for (number, option) in (1..).zip(items(&question["options"])) {
        let meaning = option["description"].as_str().map(|it| format!(" ({it})")).unwrap_or_default();
        text += &format!("  {number}. {}\n", output::one_line(&(plain(&option["label"]) + &meaning)));
    }
    text
}

fn heading(kind: &str, request: &Value) -> String {
    let field = |name: &str| output::one_line(&plain(&request[name]));
    output::fields(&[
        (kind, request_id(request)),
        if request.get("taskId").is_some() {
            ("task", field("taskId"))
        } else {
            ("session", field("sessionId"))
        },
        ("expires", field("expiresAt")),
        ("tool", field("toolName")),
    ])
}

/// Each line of the agent's text is marked, so that none passes for one of ours.
fn quoted(name: &str, value: &Value) -> String {
    let lines: String = plain(value).split('\n').map(|line| format!("  | {}\n", exact(line))).collect();
    format!("{}:\n{lines}", exact(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_comes_last_and_hides_nothing() {
        let args = json!({"command": "a\r\nb\u{202e}\u{200b} '汉'", "x\ncommand": "ls"});
        let shown = approval(&json!({"approvalId": "1", "args": args}));
        assert_eq!(
            shown,
            "approval  1\nx\\u000acommand:\n  | ls\ncommand:\n  | a\\u000d\n  | b\\u202e\\u200b '汉'\n"
        );
    }

    #[test]
    fn an_id_cannot_leave_the_quotes_of_the_suggested_command() {
        let shown = request_with_commands(&json!({"questionId": "1", "questions": [{"id": "'; ls '"}]}));
        let [_, arguments, ""] = shown.split('\'').collect::<Vec<_>>()[..] else { panic!("{shown}") };
        assert_eq!(serde_json::from_str::<Value>(arguments).unwrap()["answers"][0]["id"], "'; ls '");
    }
}
