//! What an agent starts that outlasts its step, and can make Harness start a turn by itself.

use std::collections::{HashMap, HashSet};

use bridge_core::{
    EventKind, SessionId, SourceKind,
    tool_call::{self, Starts},
};

#[derive(Debug, Default)]
pub struct BackgroundWork {
    /// Whether there ever was any, so that the end of a turn may not be the end of the task.
    pub ever_started: bool,
    /// The commands that have not ended.
    pub open_jobs: HashSet<String>,
    /// Those of them that the agent did not ask to run in the background. Harness makes a job of a command that
    /// takes long, and the agent may end its turn to wait for it.
    pub foreground_jobs: HashSet<String>,
    /// All the sub-agents that the agent has started.
    pub subagents: Vec<SessionId>,
    /// Those of earlier tasks that it has set to work again.
    pub continued_subagents: Vec<SessionId>,
    /// Sub-agents that were set to work, and of whose end the agent has not heard.
    pub awaited_subagents: HashSet<SessionId>,
    /// How the agent's goal stands, if it has set one and not completed it.
    pub open_goal: Option<String>,
    /// Whether the agent has scheduled a prompt for later.
    pub scheduled: bool,
    /// What each unfinished call starts if it succeeds.
    starting: HashMap<String, Starts>,
    /// The unfinished calls that ask for the background, and whose job has yet to start.
    background_calls: Vec<String>,
}

impl BackgroundWork {
    pub fn push(&mut self, event: &EventKind) {
        match event {
            EventKind::JobStarted { job_id } => {
                self.open_jobs.insert(job_id.clone());
                if self.background_calls.pop().is_none() {
                    self.foreground_jobs.insert(job_id.clone());
                }
            }
            EventKind::JobSettled { job_id } => {
                self.open_jobs.remove(job_id);
                self.foreground_jobs.remove(job_id);
            }
            // Every command is a job. Only one that outlasts its step is in the background.
            EventKind::StepEnd(_) => self.ever_started |= !self.open_jobs.is_empty(),
            EventKind::SubagentStarted { child, background } => {
                self.subagents.push(child.clone());
                if *background {
                    self.start(Starts::Subagent(child.clone()));
                }
            }
            EventKind::WorkflowAgent { child } => _ = self.awaited_subagents.remove(child),
            EventKind::UserMessage { source, .. } if source.kind == SourceKind::SubagentEnded => {
                self.awaited_subagents.retain(|child| source.sender.as_ref() != Some(child));
            }
            EventKind::Goal { unfinished } => {
                self.ever_started = true;
                self.open_goal.clone_from(unfinished);
            }
            EventKind::ToolCall { call_id, name, arguments }
            | EventKind::NestedCall { call_id, name, arguments } => {
                if tool_call::runs_in_background(arguments) {
                    self.background_calls.push(call_id.clone());
                }
                if let Some(starts) = tool_call::starts(name, arguments) {
                    self.starting.insert(call_id.clone(), starts);
                }
            }
            EventKind::ToolResult { call_id, is_error, .. }
            | EventKind::NestedResult { call_id, is_error, .. } => {
                self.background_calls.retain(|call| call != call_id);
                if let Some(starts) = self.starting.remove(call_id)
                    && !is_error
                {
                    self.start(starts);
                }
            }
            _ => {}
        }
    }

    /// Sub-agents and commands end with the Harness that ran them.
    pub fn forget_processes(&mut self) {
        self.awaited_subagents.clear();
        self.open_jobs.clear();
        self.foreground_jobs.clear();
    }

    fn start(&mut self, starts: Starts) {
        match starts {
            Starts::Subagent(child) => {
                self.ever_started = true;
                if !self.subagents.contains(&child) && !self.continued_subagents.contains(&child) {
                    self.continued_subagents.push(child.clone());
                }
                self.awaited_subagents.insert(child);
            }
            Starts::Schedule => self.scheduled = true,
        }
    }
}
