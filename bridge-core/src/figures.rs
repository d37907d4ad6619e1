use std::collections::BTreeMap;

use crate::{Counters, Event, EventKind, Spend, StepId, Totals};
use serde::{Deserialize, Serialize};

/// Harness's formulas for a session's figures. It can be stored between two events and go on later.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    settled: Counters,
    counted_turn: Option<u64>,
    open_step: Option<OpenStep>,
    open_calls: BTreeMap<String, i64>,
    /// The newest usage of a step. A later one for the same step replaces it, unless a retry came between.
    sample: Option<(StepId, Spend)>,
    /// The usage that no longer changes, by time and model.
    spends: Vec<Spend>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct OpenStep {
    id: StepId,
    started_at: i64,
    first_token_at: Option<i64>,
}

impl Figures {
    /// Takes the next event.
    pub fn push(&mut self, event: &Event) {
        let mut gain = Counters::default();
        match &event.kind {
            EventKind::StepStart(id) => {
                self.open_step = Some(OpenStep { id: *id, started_at: event.time, first_token_at: None });
            }
            EventKind::ModelOutput { step, usage, first_token_at } => {
                self.output(*step, usage.map(|usage| Spend::new(event.time, None, usage)), *first_token_at)
            }
            EventKind::AssistantMessage { step, model, usage, first_token_at, .. } => {
                self.output(*step, usage.map(|usage| Spend::new(event.time, None, usage)), *first_token_at);
                // Only a step's message names the model, also of the tries that failed before it.
                let newest_first =
                    self.sample.iter_mut().map(|(_, spend)| spend).chain(self.spends.iter_mut().rev());
                newest_first
                    .take_while(|spend| spend.model.is_none())
                    .for_each(|spend| spend.model.clone_from(model));
                if let Some(open) = self.open_step.take_if(|open| open.id == *step) {
                    gain.llm_ms = elapsed(open.started_at, event.time);
                    if let Some(first_token_at) = open.first_token_at {
                        (gain.ttft_ms, gain.ttft_steps) = (elapsed(open.started_at, first_token_at), 1);
                        if let Some(usage) = usage {
                            gain.decode_ms = elapsed(first_token_at, event.time);
                            gain.decode_tokens = usage.output_tokens;
                        }
                    }
                }
            }
            // Harness's figures leave it out, but it is paid for.
            EventKind::Compaction { model, usage: Some(usage), .. } => {
                self.add_spend(Spend::new(event.time, model.clone(), *usage));
            }
            EventKind::RetryStarted(_) => self.settle_sample(),
            EventKind::ToolCall { call_id, .. } => {
                self.open_calls.insert(call_id.clone(), event.time);
            }
            EventKind::ToolResult { call_id, .. } => {
                gain.tool_ms = self.open_calls.remove(call_id).map_or(0, |start| elapsed(start, event.time));
            }
            EventKind::StepEnd(id) => {
                self.open_step = None;
                gain.steps = 1;
                gain.turns = u64::from(self.counted_turn.replace(id.turn) != Some(id.turn));
            }
            EventKind::TurnEnd { .. } => self.open_calls.clear(),
            _ => return,
        }
        self.settled += gain;
    }

    /// The figures so far.
    pub fn counters(&self) -> Counters {
        let mut counters = self.settled;
        counters.usage += self.sample.as_ref().map(|(_, spend)| spend.usage).unwrap_or_default();
        counters
    }

    /// The tokens that are paid for so far.
    pub fn spends(&self) -> impl Iterator<Item = &Spend> {
        self.spends.iter().chain(self.sample.as_ref().map(|(_, spend)| spend))
    }

    fn output(&mut self, step: StepId, spend: Option<Spend>, first_token_at: Option<i64>) {
        if let Some(open) = self.open_step.as_mut().filter(|open| open.id == step) {
            open.first_token_at = open.first_token_at.or(first_token_at);
        }
        if let Some(spend) = spend {
            if self.sample.as_ref().is_some_and(|(sampled, _)| *sampled != step) {
                self.settle_sample();
            }
            self.sample = Some((step, spend));
        }
    }

    fn settle_sample(&mut self) {
        if let Some((_, spend)) = self.sample.take() {
            self.settled.usage += spend.usage;
            self.add_spend(spend);
        }
    }

    fn add_spend(&mut self, spend: Spend) {
        match self.spends.last_mut() {
            Some(last) if (last.at, &last.model) == (spend.at, &spend.model) => last.usage += spend.usage,
            _ => self.spends.push(spend),
        }
    }
}

impl<'a> FromIterator<&'a Figures> for Totals {
    fn from_iter<I: IntoIterator<Item = &'a Figures>>(all: I) -> Self {
        let mut totals = Self::default();
        for figures in all {
            totals.sessions += 1;
            totals.counters += figures.counters();
            totals.spends.extend(figures.spends().cloned());
        }
        totals
    }
}

/// Clocks can step back; Harness counts that as no time.
fn elapsed(from: i64, to: i64) -> u64 {
    u64::try_from(to.saturating_sub(from)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Usage;

    #[test]
    fn a_retried_step_counts_its_first_token_and_both_attempts() {
        let step = StepId { turn: 1, step: 1 };
        let usage = |output_tokens| Some(Usage { input_tokens: 100, output_tokens, ..Usage::default() });
        let call_id = || "c".to_owned();
        let mut figures = Figures::default();
        for (time, kind) in [
            (1000, EventKind::StepStart(step)),
            (1050, EventKind::ModelOutput { step, usage: usage(3), first_token_at: Some(1010) }),
            (1060, EventKind::RetryStarted(step)),
            (1090, EventKind::ModelOutput { step, usage: usage(1), first_token_at: Some(1080) }),
            (
                1100,
                EventKind::AssistantMessage {
                    step,
                    text: "".into(),
                    model: Some("m".into()),
                    usage: usage(20),
                    first_token_at: None,
                },
            ),
            (1100, EventKind::ToolCall { call_id: call_id(), name: "bash".into(), arguments: "".into() }),
            (1130, EventKind::ToolResult { call_id: call_id(), text: "".into(), is_error: false }),
            (1130, EventKind::StepEnd(step)),
        ] {
            figures.push(&Event { seq: 0, time, kind });
        }
        let usage = Usage { input_tokens: 200, output_tokens: 23, ..Usage::default() };
        let (turns, steps, ttft_steps) = (1, 1, 1);
        let (llm_ms, tool_ms, ttft_ms, decode_ms, decode_tokens) = (100, 30, 10, 90, 20);
        assert_eq!(
            figures.counters(),
            Counters { turns, steps, llm_ms, tool_ms, ttft_ms, ttft_steps, decode_ms, decode_tokens, usage }
        );
        let spent: Vec<_> =
            figures.spends().map(|spend| (spend.model(), spend.usage.output_tokens)).collect();
        assert_eq!(spent, [("m", 3), ("m", 20)]);
    }
}
