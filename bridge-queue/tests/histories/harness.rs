//! A model of Harness: sessions with an inbox, turns, background commands, and a log that lags behind.

use std::path::PathBuf;

use bridge_core::{
    Event, EventKind, InboxItem, InboxQueue, SandboxMode, SessionId, Source, SourceKind, StepId, TurnEnd,
    harness::{Job, SessionState},
};
use fastrand::Rng;

const STEP: StepId = StepId { turn: 1, step: 1 };

pub struct Session {
    pub id: SessionId,
    pub folder: PathBuf,
    pub tier: SandboxMode,
    pub log: Vec<Event>,
    /// How much of the log is on disk. With none, a crash loses the session.
    on_disk: usize,
    pub is_lost: bool,
    inbox: Vec<InboxItem>,
    /// After a turn that did not complete, waiting messages stay until the next prompt.
    is_stalled: bool,
    pub turn: Option<Turn>,
    pub job: Option<Job>,
    /// The request ids of the messages that the model has been called with.
    pub seen_by_model: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    /// It has taken this message from the inbox, and not yet called the model.
    Claimed(InboxItem),
    Working,
    Asking,
    /// It runs a call that an approval has let out of its tier.
    Escalated,
}

impl Session {
    pub fn new(id: SessionId, folder: PathBuf, tier: SandboxMode) -> Self {
        let (log, inbox, seen_by_model) = Default::default();
        let mut session = Self {
            id,
            folder,
            tier,
            log,
            on_disk: 0,
            is_lost: false,
            inbox,
            is_stalled: false,
            turn: None,
            job: None,
            seen_by_model,
        };
        session.push(EventKind::Sandbox(Some(tier)));
        session
    }

    pub fn state(&self) -> SessionState {
        SessionState {
            context_tokens: 0,
            cwd: self.folder.clone(),
            working_dir: self.folder.clone(),
            sandbox: Some(self.tier),
            preset: None,
            model: None,
            last_seq: self.log.len() as u64 - 1,
            turn_open: self.turn.is_some(),
            inbox: self.inbox.clone(),
        }
    }

    pub fn can_write(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| *turn == Turn::Escalated || self.tier != SandboxMode::ReadOnly)
    }

    pub fn can_advance(&self) -> bool {
        match &self.turn {
            Some(turn) => *turn != Turn::Asking,
            None => !self.inbox.is_empty() && !self.is_stalled,
        }
    }

    /// An idle session's log catches up, unless the session is new.
    pub fn write_log(&mut self) {
        if self.on_disk > 0 {
            self.on_disk = self.log.len();
        }
    }

    pub fn prompt(&mut self, request_id: String) {
        self.is_stalled = false;
        self.enqueue(Source { kind: SourceKind::User, request_id: Some(request_id), sender: None });
    }

    pub fn withdraw(&mut self, item_id: &str) {
        if let Some(index) = self.inbox.iter().position(|item| item.id == item_id) {
            self.splice(index, 1, Vec::new(), true);
        }
    }

    pub fn cancel(&mut self) {
        if self.turn.is_some() {
            self.end_turn(TurnEnd::Aborted);
        }
    }

    pub fn set_tier(&mut self, tier: SandboxMode) {
        self.tier = tier;
        self.push(EventKind::Sandbox(Some(tier)));
        self.on_disk = self.log.len();
    }

    /// Ends the background command. Unless that is done quietly, Harness starts a turn to tell the agent.
    pub fn end_job(&mut self, quietly: bool, rng: &mut Rng) {
        if let Some(job) = self.job.take() {
            self.push(EventKind::JobSettled { job_id: job.id });
            if !quietly {
                self.is_stalled = false;
                self.enqueue(Source::default());
                self.advance(rng);
            }
        }
    }

    /// Takes the agent one move on.
    pub fn advance(&mut self, rng: &mut Rng) {
        match self.turn.clone() {
            _ if !self.can_advance() => {}
            None => {
                self.push(EventKind::TurnStart { turn: 1 });
                self.turn = Some(Turn::Claimed(self.inbox[0].clone()));
                self.splice(0, 1, Vec::new(), false);
            }
            Some(Turn::Claimed(item)) => {
                self.seen_by_model.extend(item.source.request_id.clone());
                self.push(EventKind::UserMessage { source: item.source, text: String::new() });
                self.push(EventKind::StepStart(STEP));
                // Harness writes its log before each call of the model.
                self.on_disk = self.log.len();
                self.turn = Some(Turn::Working);
            }
            Some(_) => match rng.u8(..8) {
                0 | 1 => self.turn = Some(Turn::Asking),
                2 if self.job.is_none() => {
                    let id = self.log.len().to_string();
                    self.push(EventKind::JobStarted { job_id: id.clone() });
                    self.push(EventKind::StepEnd(STEP));
                    self.job = Some(Job { id, command: String::new() });
                }
                _ => {
                    self.push(EventKind::AssistantMessage {
                        model: None,
                        step: STEP,
                        text: "ok".into(),
                        usage: None,
                        first_token_at: None,
                    });
                    self.end_turn(TurnEnd::Completed);
                }
            },
        }
    }

    /// Loses some of what is not on disk, and loads the session again from the rest.
    pub fn crash(&mut self, rng: &mut Rng) {
        let kept = rng.usize(self.on_disk..=self.log.len());
        self.is_lost |= kept == 0;
        self.log.truncate(kept.max(1));
        self.inbox.clear();
        (self.turn, self.job, self.is_stalled) = (None, None, true);
        let mut is_turn_open = false;
        for event in &self.log {
            match &event.kind {
                EventKind::TurnStart { .. } => is_turn_open = true,
                EventKind::TurnEnd { .. } => is_turn_open = false,
                EventKind::InboxSpliced { start, removed, inserted, .. } => {
                    self.inbox.splice(*start..start + removed, inserted.clone());
                }
                _ => {}
            }
        }
        // A notice of a command's end is no task's message, so this model does not bring it back.
        while let Some(notice) = self.inbox.iter().find(|item| !item.source.is_prompt()).cloned() {
            self.withdraw(&notice.id);
        }
        if is_turn_open {
            self.end_turn(TurnEnd::Interrupted);
        }
        self.on_disk = self.log.len();
    }

    fn end_turn(&mut self, reason: TurnEnd) {
        self.is_stalled = reason != TurnEnd::Completed;
        self.turn = None;
        self.push(EventKind::TurnEnd { turn: 1, reason });
    }

    fn enqueue(&mut self, source: Source) {
        let item = InboxItem { id: self.log.len().to_string(), source };
        self.splice(self.inbox.len(), 0, vec![item], false);
    }

    fn splice(&mut self, start: usize, removed: usize, inserted: Vec<InboxItem>, withdrawn: bool) {
        self.inbox.splice(start..start + removed, inserted.clone());
        self.push(EventKind::InboxSpliced {
            target: InboxQueue::NextTurn,
            start,
            removed,
            inserted,
            withdrawn,
        });
    }

    fn push(&mut self, kind: EventKind) {
        self.log.push(Event { seq: self.log.len() as u64, time: 0, kind });
    }
}
