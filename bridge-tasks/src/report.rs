//! A task's result, fitted into a size that is cheap for the caller to read.

use bridge_core::{SessionId, Stats, harness::Job, text};
use serde::{Deserialize, Serialize};

use crate::{Account, turns::Turns};

const REPORT_SIZE: usize = 12_000;
const ANSWER_SIZE: usize = 8_000;
const LISTED_COMMANDS: usize = 5;
const COMMAND_SIZE: usize = 150;

/// What a task did. As JSON, it is under 12,000 characters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The session that has the whole story.
    pub session_id: SessionId,
    /// The agent's answer; for a task that ended early, the last thing that it said.
    pub assistant_text: String,
    /// The agent's own account.
    #[serde(flatten)]
    pub account: Account,
    /// How often Harness stopped in the middle of the task.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub interrupted: usize,
    /// Commands that the task left running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<String>,
    /// The figures of this task alone.
    pub stats: Stats,
    /// The newest tool calls that fit, oldest first.
    pub tool_calls: Vec<ToolCall>,
    /// The output of each of `tool_calls`; empty for one that never ended.
    pub tool_results: Vec<String>,
    /// How many earlier calls are left out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_tool_calls: usize,
}

/// A call of one of the agent's tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    /// The tool.
    pub name: String,
    /// Its arguments, as JSON text.
    pub args: String,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_string(value).map_or(0, |json| json.chars().count())
}

impl Report {
    /// What the agent says that it changed, or else its answer.
    pub fn summary(&self) -> &str {
        if self.account.changes.is_empty() { &self.assistant_text } else { &self.account.changes }
    }

    pub(crate) fn new(session_id: SessionId, turns: &Turns, commands: &[Job]) -> Self {
        let mut background: Vec<_> = commands
            .iter()
            .take(LISTED_COMMANDS)
            .map(|job| text::cut(&job.command, COMMAND_SIZE).into_owned())
            .collect();
        if commands.len() > LISTED_COMMANDS {
            background.push(format!("…[{} more commands]", commands.len() - LISTED_COMMANDS));
        }
        let mut report = Self {
            session_id,
            assistant_text: text::cut(&turns.digest.text, ANSWER_SIZE).into_owned(),
            account: Account::default(),
            interrupted: turns.interruptions,
            background,
            stats: turns.figures.counters().into(),
            tool_calls: Vec::new(),
            tool_results: Vec::new(),
            omitted_tool_calls: turns.digest.call_count,
        };
        let mut room = (REPORT_SIZE - 1).saturating_sub(json_size(&report));

        // Shortest first, so that a short field leaves its unused share to the long ones.
        report.account = turns.account.clone();
        let Account { changes, verification, leftovers } = &mut report.account;
        let mut fields = [changes, verification, leftovers];
        fields.sort_by_key(|field| field.len());
        for (field, sharers) in fields.into_iter().zip([3, 2, 1]) {
            *field = text::cut(field, room / sharers).into_owned();
            room = room.saturating_sub(text::size(field));
        }

        for call in turns.digest.calls.iter().rev() {
            let result = call.result.clone().unwrap_or_default();
            let call = ToolCall { name: call.name.clone(), args: call.arguments.clone() };
            let Some(left) = room.checked_sub(json_size(&(&call, &result))) else { break };
            room = left;
            report.tool_calls.insert(0, call);
            report.tool_results.insert(0, result);
            report.omitted_tool_calls -= 1;
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use bridge_core::{Event, EventKind};

    use super::*;

    #[test]
    fn a_huge_task_fits_and_keeps_its_newest_calls() {
        let long = "\"汉\n".repeat(20_000);
        for account_size in [10, 20_000] {
            let mut turns = Turns::new("t".into());
            turns.digest.text.clone_from(&long);
            turns.account = Account {
                changes: "x".repeat(account_size),
                verification: "ok".into(),
                leftovers: "".into(),
            };
            for number in 0..500 {
                let kind = EventKind::ToolCall {
                    call_id: "c".into(),
                    name: format!("n{number}"),
                    arguments: long.clone(),
                };
                turns.digest.push(&Event { seq: 0, time: 0, kind });
            }
            let report =
                Report::new("s".into(), &turns, &vec![Job { id: "j".into(), command: long.clone() }; 9]);
            assert!(json_size(&report) < REPORT_SIZE);
            assert_eq!(report.account.verification, "ok");
            assert_eq!(report.tool_calls.len() + report.omitted_tool_calls, 500);
            assert!(account_size > 10 || report.tool_calls.last().unwrap().name == "n499");
        }
    }
}
