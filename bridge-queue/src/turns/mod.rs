//! Reads a task's share out of its session's events. Pure, so live following and recovery are one fold.
//!
//! Every message that a task sends has a request id that starts with the task's id. The task owns the
//! turn that claims its first message and all later turns, until one opens with someone else's prompt.

mod approvals;
mod background;
mod summary;

use std::{collections::HashSet, mem, ops::Range};

use bridge_api::AgentSummary;
use bridge_core::{Digest, Event, EventKind, Figures, InboxItem, InboxQueue, Source, TurnEnd};

pub use self::approvals::REFUSED_SIZE;
use self::{approvals::Approvals, background::BackgroundWork};

/// Ends the request id of a message that takes the task up after an interruption.
pub const RESUME_MARK: &str = ":resume";
/// Ends the request id of a message that hands a failed check back.
pub const REPAIR_MARK: &str = ":repair";
/// Ends the request id of a caller's message to the running agent.
pub const STEER_MARK: &str = ":steer";

#[derive(Debug)]
pub struct Turns {
    /// How the request ids of the task's messages begin.
    prefix: String,
    pub figures: Figures,
    pub digest: Digest,
    pub summary: AgentSummary,
    /// Whether any turn is running, the task's or not.
    pub turn_open: bool,
    pub last_seq: u64,
    /// How the task's newest finished turn ended.
    pub last_end: Option<TurnEnd>,
    pub interruptions: usize,
    /// The request ids of the task's messages that have reached the session.
    pub arrived: HashSet<String>,
    /// Those of them that have entered the model's context.
    pub seen: HashSet<String>,
    /// Whether the task itself has entered the model's context.
    pub prompted: bool,
    /// Whether someone else prompted or changed the session.
    pub used_by_others: bool,
    pub background: BackgroundWork,
    pub approvals: Approvals,
    /// What the agent had answered before each repair.
    before_repairs: Vec<EarlierAnswer>,
    ownership: Ownership,
    /// Whether the open turn has held a message of the task or of the model, after which a prompt by someone else
    /// only joins it.
    turn_has_owner: bool,
    inbox: Vec<Waiting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ownership {
    NotYet,
    Ours,
    TakenOver,
}

#[derive(Debug)]
struct EarlierAnswer {
    text: String,
    changes: String,
}

/// An inbox item and its present place. Items from before the task are not known, and need not be.
#[derive(Debug)]
struct Waiting {
    item: InboxItem,
    target: InboxQueue,
    index: usize,
}

impl Turns {
    pub fn new(prefix: String) -> Self {
        Self {
            prefix,
            figures: Figures::default(),
            digest: Digest::default(),
            summary: AgentSummary::default(),
            turn_open: false,
            last_seq: 0,
            last_end: None,
            interruptions: 0,
            arrived: HashSet::new(),
            seen: HashSet::new(),
            prompted: false,
            used_by_others: false,
            background: BackgroundWork::default(),
            approvals: Approvals::default(),
            before_repairs: Vec::new(),
            ownership: Ownership::NotYet,
            turn_has_owner: false,
            inbox: Vec::new(),
        }
    }

    /// The agent's answer, and then that of each repair.
    pub fn whole_answer(&self) -> String {
        let earlier = self.before_repairs.iter().map(|answer| &answer.text);
        join(earlier.chain([&self.digest.text]), "\n\n[After a failed check]\n\n")
    }

    /// The agent's last summary, with the changes that it named before each repair too.
    pub fn whole_summary(&self) -> AgentSummary {
        let earlier = self.before_repairs.iter().map(|answer| &answer.changes);
        AgentSummary { changes: join(earlier.chain([&self.summary.changes]), "\n"), ..self.summary.clone() }
    }

    /// The id for the task's next message.
    pub fn next_request_id(&self) -> String {
        format!("{}{}", self.prefix, self.arrived.len())
    }

    /// How many of its messages have this mark.
    pub fn sent(&self, mark: &str) -> usize {
        self.arrived.iter().filter(|id| id.ends_with(mark)).count()
    }

    /// Whether any turn has taken a message of the task.
    pub fn was_claimed(&self) -> bool {
        self.ownership != Ownership::NotYet
    }

    /// Whether a turn of the task is running.
    pub fn is_working(&self) -> bool {
        self.turn_open && self.ownership == Ownership::Ours
    }

    /// Whether someone else has taken the session over since the task's last turn.
    pub fn is_taken_over(&self) -> bool {
        self.ownership == Ownership::TakenOver
    }

    /// The task's messages that no turn has claimed.
    pub fn unclaimed(&self) -> impl Iterator<Item = &InboxItem> {
        self.inbox.iter().map(|waiting| &waiting.item).filter(|item| self.is_ours(&item.source))
    }

    /// Whether a message waits that will start a turn.
    pub fn turn_is_due(&self) -> bool {
        self.inbox.iter().any(|waiting| waiting.target == InboxQueue::NextTurn)
    }

    fn is_ours(&self, source: &Source) -> bool {
        source.request_id.as_ref().is_some_and(|id| id.starts_with(&self.prefix))
    }

    pub fn push(&mut self, event: &Event) {
        self.last_seq = event.seq;
        match &event.kind {
            EventKind::TurnStart { .. } => (self.turn_open, self.turn_has_owner) = (true, false),
            EventKind::TurnEnd { .. } => self.turn_open = false,
            EventKind::InboxSpliced { target, start, removed, inserted, withdrawn } => {
                self.splice(target, *start..start.saturating_add(*removed), inserted, *withdrawn);
            }
            EventKind::UserMessage { source, .. } if self.is_ours(source) => {
                self.turn_has_owner = true;
                self.prompted |= source.request_id.as_ref().is_some_and(|id| !id.ends_with(STEER_MARK));
                self.seen.extend(source.request_id.clone());
                self.ownership = Ownership::Ours;
            }
            EventKind::UserMessage { source, .. } if source.is_prompt() => {
                self.used_by_others = true;
                if self.ownership == Ownership::Ours && !self.turn_has_owner {
                    self.ownership = Ownership::TakenOver;
                }
            }
            EventKind::AssistantMessage { .. } => self.turn_has_owner = true,
            kind => self.used_by_others |= reconfigures(kind),
        }
        if self.ownership == Ownership::Ours {
            self.push_own(event);
        }
    }

    fn push_own(&mut self, event: &Event) {
        self.figures.push(event);
        self.digest.push(event);
        self.background.push(&event.kind);
        self.approvals.push(event);
        match &event.kind {
            EventKind::TurnEnd { reason, .. } => {
                if *reason == TurnEnd::Interrupted {
                    self.interruptions += 1;
                }
                self.last_end = Some(reason.clone());
            }
            // What it said before a later turn no longer tells whether it has finished.
            EventKind::TurnStart { .. } => self.summary.finished = None,
            EventKind::AssistantMessage { text, .. } => {
                if let Some(summary) = summary::find(text) {
                    self.summary = summary;
                }
            }
            EventKind::UserMessage { source: Source { request_id: Some(id), .. }, .. }
                if id.ends_with(REPAIR_MARK) =>
            {
                self.before_repairs.push(EarlierAnswer {
                    text: mem::take(&mut self.digest.text),
                    changes: mem::take(&mut self.summary.changes),
                });
            }
            EventKind::UserMessage { source: Source { request_id: Some(id), .. }, .. }
                if id.ends_with(RESUME_MARK) =>
            {
                // Harness leaves no trace of a stop that comes between two turns.
                self.interruptions += usize::from(self.last_end == Some(TurnEnd::Completed));
                self.background.forget_processes();
            }
            _ => {}
        }
    }

    fn splice(&mut self, target: &InboxQueue, gone: Range<usize>, inserted: &[InboxItem], withdrawn: bool) {
        let taken: Vec<_> = self
            .inbox
            .extract_if(.., |waiting| waiting.target == *target && gone.contains(&waiting.index))
            .collect();
        // A cancel or crash right after the claim leaves no `user/message` to tell whose turn it was.
        if !withdrawn && taken.iter().any(|waiting| self.is_ours(&waiting.item.source)) {
            (self.ownership, self.turn_has_owner) = (Ownership::Ours, true);
        }
        for waiting in
            self.inbox.iter_mut().filter(|waiting| waiting.target == *target && waiting.index >= gone.end)
        {
            waiting.index = (waiting.index - gone.len()).saturating_add(inserted.len());
        }
        for (offset, item) in inserted.iter().enumerate() {
            if self.is_ours(&item.source) {
                self.arrived.extend(item.source.request_id.clone());
            }
            let index = gone.start.saturating_add(offset);
            self.inbox.push(Waiting { item: item.clone(), target: target.clone(), index });
        }
    }
}

fn join<'a>(texts: impl Iterator<Item = &'a String>, between: &str) -> String {
    texts.filter(|text| !text.is_empty()).map(String::as_str).collect::<Vec<_>>().join(between)
}

/// Whether a message has a request id of the form that tasks give theirs, such as `t01ab:0`.
pub fn is_from_a_task(source: &Source) -> bool {
    let task = source.request_id.as_ref().and_then(|id| Some(id.strip_prefix('t')?.split_once(':')?.0));
    task.is_some_and(|task| task.chars().all(|letter| letter.is_ascii_hexdigit()))
}

/// Whether an event changes what a session's next turn would run with.
pub fn reconfigures(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::Command { .. }
            | EventKind::Sandbox(_)
            | EventKind::ModelSelected(_)
            | EventKind::PresetSelected(_)
    )
}

#[cfg(test)]
pub mod tests {
    use bridge_core::StepId;

    use super::*;

    fn source(request_id: &str) -> Source {
        let kind = if request_id == "job" { "tool-jobs" } else { "user" };
        Source { kind: kind.to_owned().into(), request_id: Some(request_id.into()), sender: None }
    }

    fn splice(start: usize, removed: usize, inserted: Option<&str>) -> EventKind {
        let inserted =
            inserted.map(|id| InboxItem { id: id.into(), source: source(id) }).into_iter().collect();
        EventKind::InboxSpliced { target: InboxQueue::NextTurn, start, removed, inserted, withdrawn: false }
    }

    /// A turn that claims the first waiting message, and answers unless it is cut short first.
    fn turn(request_id: &str, answer: Option<&str>, reason: TurnEnd) -> Vec<EventKind> {
        let step = StepId { turn: request_id.len() as u64, step: 1 };
        let mut events = vec![EventKind::TurnStart { turn: step.turn }, splice(0, 1, None)];
        if let Some(text) = answer {
            events.push(EventKind::UserMessage { source: source(request_id), text: String::new() });
            events.push(EventKind::AssistantMessage {
                step,
                text: text.into(),
                model: None,
                usage: None,
                first_token_at: None,
            });
            events.push(EventKind::StepEnd(step));
        }
        events.push(EventKind::TurnEnd { turn: step.turn, reason });
        events
    }

    fn fold(parts: impl IntoIterator<Item = Vec<EventKind>>) -> Turns {
        let mut turns = Turns::new("task:".into());
        parts.into_iter().flatten().for_each(|kind| turns.push(&Event { seq: 0, time: 0, kind }));
        turns
    }

    pub fn one_turn(answer: &str, reason: TurnEnd) -> Turns {
        fold([vec![splice(0, 0, Some("task:0"))], turn("task:0", Some(answer), reason)])
    }

    #[test]
    fn a_turn_ahead_of_ours_is_not_ours() {
        let turns =
            fold([vec![splice(1, 0, Some("task:0"))], turn("other", Some("theirs"), TurnEnd::Completed)]);
        assert_eq!((turns.unclaimed().count(), turns.last_end, turns.digest.text.as_str()), (1, None, ""));
    }

    #[test]
    fn later_turns_are_ours_until_someone_else_prompts() {
        let turns = fold([
            vec![splice(0, 0, Some("task:0"))],
            turn("task:0", Some(r#"{"changes":"x"}"#), TurnEnd::Completed),
            vec![splice(0, 0, Some("job"))],
            turn("job", Some("last"), TurnEnd::Completed),
            vec![splice(0, 0, Some("other"))],
            turn("other", Some("theirs"), TurnEnd::Aborted),
        ]);
        assert!(turns.is_taken_over() && turns.used_by_others);
        assert_eq!((turns.digest.text.as_str(), turns.summary.changes.as_str()), ("last", "x"));
        assert_eq!((turns.figures.counters().steps, turns.last_end), (2, Some(TurnEnd::Completed)));
    }

    #[test]
    fn a_crash_right_after_the_claim_leaves_the_prompt_unseen() {
        let turns = fold([vec![splice(0, 0, Some("task:0"))], turn("task:0", None, TurnEnd::Interrupted)]);
        assert!(!turns.prompted && turns.unclaimed().count() == 0);
        assert_eq!((turns.interruptions, turns.next_request_id().as_str()), (1, "task:1"));
    }
}
