//! What the calls of Harness's own tools mean. `arguments` is always a call's JSON text.

use serde_json::Value;

use crate::{SandboxMode, SessionId, text};

/// Work that a successful call sets going, and that can make Harness start a turn later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Starts {
    /// A sub-agent gets a message, and goes back to work.
    Subagent(SessionId),
    /// A prompt is scheduled.
    Schedule,
}

fn parse(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap_or_default()
}

/// What a call sets going, if anything.
pub fn starts(tool: &str, arguments: &str) -> Option<Starts> {
    match tool {
        "schedule_create" | "schedule_update" => Some(Starts::Schedule),
        "send_message" => Some(Starts::Subagent(parse(arguments)["agent_id"].as_str()?.into())),
        _ => None,
    }
}

/// Whether a call asks for its command to run in the background, as for a server.
pub fn runs_in_background(arguments: &str) -> bool {
    arguments.contains("run_in_background") && parse(arguments)["run_in_background"] == true
}

/// The tier that an approval would let a call run in: the wider of those that its arguments and the approval's
/// reason name. A tier that this version does not know counts as the widest.
pub fn escalation(arguments: &str, reason: Option<&str>) -> Option<SandboxMode> {
    let arguments = parse(arguments);
    let in_reason = reason.and_then(|reason| reason.strip_prefix("escalate sandbox to ")?.split(':').next());
    let named = in_reason.into_iter().chain(arguments["sandbox_permissions"].as_str());
    named.map(|tier| tier.parse().unwrap_or(SandboxMode::DangerFullAccess)).max()
}

/// The files that a call hands to the user as the result of the work.
pub fn presented_files(tool: &str, arguments: &str) -> Vec<String> {
    let arguments = if tool == "present" { parse(arguments) } else { Value::Null };
    let files = arguments["files"].as_array().into_iter().flatten();
    files.filter_map(|file| file["path"].as_str()).map(Into::into).collect()
}

/// Whether this is the tool that does nothing but ask the user questions.
pub fn is_question_tool(tool: &str) -> bool {
    tool == "ask_user_question"
}

/// The text of the first question that a call asks.
pub fn first_question(arguments: &str) -> Option<String> {
    parse(arguments)["questions"][0]["question"].as_str().map(Into::into)
}

/// A call in at most `size` characters: its command, or else the tool with its file or its arguments.
pub fn describe(tool: &str, arguments: &str, size: usize) -> String {
    let parsed = parse(arguments);
    let what = match (parsed["command"].as_str(), parsed["file_path"].as_str()) {
        (Some(command), _) => command.to_owned(),
        (None, Some(file)) => format!("{tool} {file}"),
        (None, None) => format!("{tool} {}", text::prefix(arguments, size)),
    };
    text::cut(&what, size).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wider_tier_counts_and_an_unknown_one_is_the_widest() {
        let narrow = r#"{"sandbox_permissions": "workspace-write"}"#;
        assert_eq!(escalation(narrow, Some("why")), Some(SandboxMode::WorkspaceWrite));
        assert_eq!(
            escalation(narrow, Some("escalate sandbox to root: why")),
            Some(SandboxMode::DangerFullAccess)
        );
        assert_eq!(escalation("{}", Some("why")), None);
    }
}
