use std::collections::VecDeque;

use crate::{Event, EventKind, text, tool_call};

const KEPT_CALLS: usize = 64;
const ARGUMENTS_SIZE: usize = 400;
const RESULT_SIZE: usize = 800;

/// What the agent said last and did lately, in bounded memory.
#[derive(Clone, Debug, Default)]
pub struct Digest {
    /// The newest text that the model wrote.
    pub text: String,
    /// Whether that text is from the model's newest message, and so is an answer.
    pub answered: bool,
    /// The newest tool calls, oldest first.
    pub calls: VecDeque<Call>,
    /// How many tool calls there were in all.
    pub call_count: usize,
    /// The files that it has handed to the user, as it named them.
    pub presented: Vec<String>,
}

/// A tool call, with long text cut.
#[derive(Clone, Debug)]
pub struct Call {
    id: String,
    /// The files that it presents, if it succeeds.
    presents: Vec<String>,
    /// The tool.
    pub name: String,
    /// Its arguments, as JSON text.
    pub arguments: String,
    /// Its output, once it has ended.
    pub result: Option<String>,
}

impl Digest {
    /// Takes the next event.
    pub fn push(&mut self, event: &Event) {
        match &event.kind {
            EventKind::AssistantMessage { text, .. } => {
                self.answered = !text.trim().is_empty();
                if self.answered {
                    self.text.clone_from(text);
                }
            }
            EventKind::ToolCall { call_id, name, arguments }
            | EventKind::NestedCall { call_id, name, arguments } => {
                if self.calls.len() == KEPT_CALLS {
                    self.calls.pop_front();
                }
                let presents = tool_call::presented_files(name, arguments);
                let [name, arguments] =
                    [name, arguments].map(|part| text::cut(part, ARGUMENTS_SIZE).into_owned());
                self.calls.push_back(Call { id: call_id.clone(), presents, name, arguments, result: None });
                self.call_count += 1;
            }
            EventKind::ToolResult { call_id, text, is_error }
            | EventKind::NestedResult { call_id, text, is_error } => {
                if let Some(call) = self.calls.iter_mut().rfind(|call| call.id == *call_id) {
                    call.result = Some(text::cut_middle(text, RESULT_SIZE).into_owned());
                    call.presents.retain(|file| !is_error && !self.presented.contains(file));
                    self.presented.append(&mut call.presents);
                }
            }
            _ => {}
        }
    }
}
