use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::{Cost, Prices, Spend, Usage};

/// Harness's raw figures for a run of events. Unlike [`Stats`], they can be added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Turns in which a step ended.
    pub turns: u64,
    /// Steps that ended, however they did.
    pub steps: u64,
    /// From the start of each step to its message.
    pub llm_ms: u64,
    /// From each tool call to its result, waits for approval included.
    pub tool_ms: u64,
    /// From the start of each step to its first token.
    pub ttft_ms: u64,
    /// The steps that `ttft_ms` covers.
    pub ttft_steps: u64,
    /// From the first token of each step to its message.
    pub decode_ms: u64,
    /// The output tokens that `decode_ms` covers.
    pub decode_tokens: u64,
    /// Token totals.
    pub usage: Usage,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        for (sum, more) in [
            (&mut self.turns, other.turns),
            (&mut self.steps, other.steps),
            (&mut self.llm_ms, other.llm_ms),
            (&mut self.tool_ms, other.tool_ms),
            (&mut self.ttft_ms, other.ttft_ms),
            (&mut self.ttft_steps, other.ttft_steps),
            (&mut self.decode_ms, other.decode_ms),
            (&mut self.decode_tokens, other.decode_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.usage += other.usage;
    }
}

/// The figures of several sessions together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// How many sessions they cover.
    pub sessions: usize,
    /// Their sum.
    pub counters: Counters,
    /// The tokens that are paid for.
    pub spends: Vec<Spend>,
}

impl Totals {
    /// Leaves out the steps and tokens that some of its sessions had at an earlier time.
    pub fn subtract(&mut self, mut earlier: Self) {
        self.counters.steps = self.counters.steps.saturating_sub(earlier.counters.steps);
        self.counters.usage.cancel_out(&mut earlier.counters.usage);
        for mut old in earlier.spends {
            let same =
                self.spends.iter_mut().filter(|spend| (spend.at, &spend.model) == (old.at, &old.model));
            same.for_each(|spend| spend.usage.cancel_out(&mut old.usage));
        }
        self.spends.retain(|spend| spend.usage != Usage::default());
    }
}

/// What sub-agents used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subagents {
    /// How many there were.
    pub count: usize,
    /// Model calls.
    pub steps: u64,
    /// Their tokens.
    #[serde(flatten)]
    pub usage: Usage,
}

/// The figures that Harness's own UI derives from [`Counters`]. A ratio with nothing to divide by is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    /// Turns.
    pub rounds: u64,
    /// Model calls.
    pub steps: u64,
    /// Seconds in the model.
    pub llm_time: f64,
    /// Seconds in tools.
    pub tool_time: f64,
    /// Mean milliseconds to the first token.
    pub ttft: u64,
    /// Output speed after the first token.
    pub tokens_per_sec: f64,
    /// The share of input that came from the provider's cache, from 0 to 1.
    pub cache_hit_rate: f64,
    /// Input tokens that were not cached.
    pub input_tokens: u64,
    /// Output tokens.
    pub output_tokens: u64,
    /// Input tokens that were cached.
    pub cache_read_tokens: u64,
    /// What sub-agents used besides.
    #[serde(rename = "subAgents", skip_serializing_if = "Option::is_none")]
    pub subagents: Option<Subagents>,
    /// What it all cost, sub-agents included, unless no model that was used has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

impl Stats {
    /// An agent's figures, with those of its sub-agents and the cost of both.
    pub fn priced<'a>(
        counters: Counters,
        spends: impl Iterator<Item = &'a Spend>,
        subagents: &'a Totals,
        prices: &Prices,
    ) -> Self {
        let Totals { sessions: count, counters: Counters { steps, usage, .. }, .. } = *subagents;
        Self {
            subagents: (count > 0).then_some(Subagents { count, steps, usage }),
            cost: prices.cost(spends.chain(&subagents.spends)),
            ..counters.into()
        }
    }
}

impl From<Counters> for Stats {
    fn from(c: Counters) -> Self {
        let ratio = |part: u64, whole: u64| if whole == 0 { 0.0 } else { part as f64 / whole as f64 };
        let rounded = |value: f64, scale: f64| (value * scale).round() / scale;
        Self {
            rounds: c.turns,
            steps: c.steps,
            llm_time: ratio(c.llm_ms, 1000),
            tool_time: ratio(c.tool_ms, 1000),
            ttft: ratio(c.ttft_ms, c.ttft_steps).round() as u64,
            tokens_per_sec: rounded(ratio(c.decode_tokens, c.decode_ms) * 1000.0, 10.0),
            cache_hit_rate: rounded(ratio(c.usage.cache_read_tokens, c.usage.all_input()), 10_000.0),
            input_tokens: c.usage.input_tokens,
            output_tokens: c.usage.output_tokens,
            cache_read_tokens: c.usage.cache_read_tokens,
            subagents: None,
            cost: None,
        }
    }
}
