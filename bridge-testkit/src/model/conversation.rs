//! Reads a request body of either API and decides which step it gets.

use serde_json::Value;

use super::placeholder::fill;
use super::script::{Step, find_script};

/// The answer to every call that offers no tools, which is how titles and summaries are asked for.
pub const TITLE: &str = "Scripted title";

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn offers_tools(request: &Value) -> bool {
    !items(&request["tools"]).is_empty()
}

/// The text of a message or of a tool result block.
pub(crate) fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::String(text) => text.clone(),
        blocks => {
            items(blocks).iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
        }
    }
}

/// The messages of one role, oldest first.
pub(crate) fn messages<'a>(request: &'a Value, role: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&request["messages"]).iter().filter(move |message| message["role"] == role)
}

fn newest_tool_result(messages: &[Value]) -> Option<String> {
    messages.iter().rev().find_map(|message| {
        if message["role"] == "tool" {
            return Some(text_of(message));
        }
        items(&message["content"]).iter().rfind(|block| block["type"] == "tool_result").map(text_of)
    })
}

/// The newest script decides, and the replies since then count the steps already played.
pub(super) fn next_step(request: &Value) -> Step {
    if !offers_tools(request) {
        return Step::say(TITLE);
    }
    let messages = items(&request["messages"]);
    let scripted =
        messages.iter().enumerate().rev().filter(|(_, message)| message["role"] == "user").find_map(
            |(at, message)| {
                let steps = find_script(&text_of(message))?;
                let played = messages[at..].iter().filter(|later| later["role"] == "assistant").count();
                Some(steps.into_iter().nth(played))
            },
        );
    let mut step = scripted.flatten().unwrap_or_else(|| Step::say("ok"));
    if let Some(call) = &mut step.tool
        && let Some(result) = newest_tool_result(messages)
    {
        fill(&mut call.args, &result);
    }
    step
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::script;

    fn step_after(messages: &[(&str, &str)]) -> Step {
        let messages: Vec<_> =
            messages.iter().map(|(role, text)| json!({"role": role, "content": text})).collect();
        next_step(&json!({"tools": [{}], "messages": messages}))
    }

    #[test]
    fn the_newest_script_plays_in_order_wherever_it_stands() {
        let old = script([Step::say("old")]);
        let framed = format!("{old} <task>{}</task> @@ more", script([Step::bash("a"), Step::say("b")]));
        let mut messages =
            vec![("user", &*old), ("assistant", "old"), ("user", &framed), ("user", "context")];
        for expected in [Step::bash("a"), Step::say("b"), Step::say("ok")] {
            assert_eq!(step_after(&messages), expected);
            messages.push(("assistant", ""));
        }
    }

    #[test]
    fn a_step_can_carry_a_script() {
        let delegate = Step::tool("subagent", json!({"prompt": script([Step::say("inner")])}));
        assert_eq!(step_after(&[("user", &script([delegate.clone()]))]), delegate);
    }
}
