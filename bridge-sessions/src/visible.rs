//! Which text of an event a person can see, and so search for.

use std::borrow::Cow;

use bridge_core::EventKind;
use serde_json::Value;

/// A kind of text in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Its present title.
    Title,
    /// What a person or a calling agent wrote.
    Prompt,
    /// What the model wrote, without its reasoning.
    Answer,
    /// The names, arguments and output of tools.
    Tool,
    /// What Harness injected, such as instructions, notices and summaries.
    Context,
}

impl Part {
    pub(crate) const COUNT: usize = 5;

    /// The part that an event belongs to. A title event belongs to none, since only the last one counts.
    pub(crate) fn of(event: &EventKind) -> Option<Self> {
        match event {
            EventKind::UserMessage { source, .. } if source.is_prompt() => Some(Self::Prompt),
            EventKind::UserMessage { .. } | EventKind::Compaction { .. } | EventKind::Command { .. } => {
                Some(Self::Context)
            }
            EventKind::AssistantMessage { text, .. } if !text.is_empty() => Some(Self::Answer),
            EventKind::ToolCall { .. }
            | EventKind::ToolResult { .. }
            | EventKind::NestedCall { .. }
            | EventKind::NestedResult { .. } => Some(Self::Tool),
            _ => None,
        }
    }
}

/// The parts that a search looks in, one bit each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts(u8);

impl Default for Parts {
    fn default() -> Self {
        Self::from_iter([Part::Title, Part::Prompt, Part::Answer, Part::Tool])
    }
}

impl FromIterator<Part> for Parts {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        Self(parts.into_iter().fold(0, |bits, part| bits | 1 << part as u8))
    }
}

impl Parts {
    /// `part` is a [`Part`], as a number.
    pub fn has(self, part: u8) -> bool {
        self.0 >> part & 1 == 1
    }

    pub fn has_content(self) -> bool {
        self.0 & !(1 << Part::Title as u8) != 0
    }
}

/// The text that a search looks at.
pub(crate) fn searchable(event: &EventKind) -> Cow<'_, str> {
    match event {
        EventKind::UserMessage { text, .. }
        | EventKind::AssistantMessage { text, .. }
        | EventKind::ToolResult { text, .. }
        | EventKind::NestedResult { text, .. }
        | EventKind::Compaction { summary: text, .. }
        | EventKind::Command { line: text } => text.into(),
        // People search for the command or the code, not for its spelling in JSON.
        EventKind::ToolCall { name, arguments, .. } | EventKind::NestedCall { name, arguments, .. } => {
            let mut text = name.clone();
            push_values(
                &serde_json::from_str(arguments).unwrap_or_else(|_| arguments.as_str().into()),
                &mut text,
            );
            text.into()
        }
        _ => "".into(),
    }
}

fn push_values(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend(["\n", string]),
        Value::Number(number) => text.extend(["\n", &number.to_string()]),
        Value::Array(items) => items.iter().for_each(|item| push_values(item, text)),
        Value::Object(fields) => fields.values().for_each(|field| push_values(field, text)),
        Value::Null | Value::Bool(_) => {}
    }
}
