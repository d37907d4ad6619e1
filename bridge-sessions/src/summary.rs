use bridge_core::{Counters, Event, EventKind, Figures, SandboxMode};
use serde::{Deserialize, Serialize};

use crate::{Header, Part};

/// What a session's events add up to. Like Harness's own, a fork's figures include what it inherited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// The log's first row.
    pub header: Header,
    /// Its last title.
    pub title: Option<String>,
    /// The time of its last prompt, or else of its creation, in Unix milliseconds.
    pub updated_at: i64,
    /// Its last tier.
    pub sandbox: Option<SandboxMode>,
    /// How many frames and rows of its log could not be read.
    pub damaged: u32,
    /// Whether its last turn has not ended.
    pub turn_open: bool,
    figures: Figures,
    /// The figures since the inherited events, if there are any.
    own_figures: Option<Box<Figures>>,
    /// The `seq` of its first own event, once that is known.
    pub(crate) own_from: Option<u64>,
    has_own_title: bool,
    pub(crate) events: u64,
    pub(crate) parts: [u64; Part::COUNT],
    /// The `seq` that its next event will have.
    pub(crate) next_seq: u64,
}

impl Summary {
    pub(crate) fn new(header: Header) -> Self {
        Self {
            title: None,
            updated_at: header.created_at,
            sandbox: None,
            damaged: 0,
            turn_open: false,
            figures: Figures::default(),
            own_figures: (header.is_seeded || header.seed_length > 0).then(Box::default),
            own_from: (!header.is_seeded).then_some(header.seed_length),
            has_own_title: false,
            events: 0,
            parts: [0; Part::COUNT],
            next_seq: 0,
            header,
        }
    }

    /// Harness's figures for the session.
    pub fn counters(&self) -> Counters {
        self.figures.counters()
    }

    /// The figures without the events that it inherited, which can be added up over sessions.
    pub fn own_figures(&self) -> &Figures {
        self.own_figures.as_deref().unwrap_or(&self.figures)
    }

    /// Its prompts and answers.
    pub fn message_count(&self) -> u64 {
        self.parts[Part::Prompt as usize] + self.parts[Part::Answer as usize]
    }

    pub(crate) fn own_title(&self) -> Option<&str> {
        self.title.as_deref().filter(|_| self.has_own_title)
    }

    pub(crate) fn is_own(&self, seq: u64) -> bool {
        self.own_from.is_some_and(|first| seq >= first)
    }

    pub(crate) fn push(&mut self, event: &Event) {
        let own = self.is_own(event.seq);
        self.figures.push(event);
        if let Some(figures) = self.own_figures.as_mut().filter(|_| own) {
            figures.push(event);
        }
        self.next_seq = event.seq.saturating_add(1);
        self.events += u64::from(event.kind.name().is_some());
        if let Some(part) = Part::of(&event.kind) {
            self.parts[part as usize] += 1;
            if part == Part::Prompt {
                self.updated_at = event.time.max(self.header.created_at);
            }
        }
        match &event.kind {
            EventKind::Title(title) => (self.title, self.has_own_title) = (Some(title.clone()), own),
            EventKind::TurnStart { .. } => self.turn_open = true,
            EventKind::TurnEnd { .. } => self.turn_open = false,
            EventKind::Sandbox(tier) => self.sandbox = *tier,
            // A fork of a fork holds its parent's marker too. The last one counts.
            EventKind::EndSeed { inherited: true } => {
                (self.own_from, self.own_figures, self.has_own_title) =
                    (Some(event.seq), Some(Box::default()), false);
            }
            _ => {}
        }
    }
}
