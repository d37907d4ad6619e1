//! Holds a task and its sub-agents to their budgets of steps, tokens and money.

use bridge_api::{ErrorCode, Failure};
use bridge_core::{Counters, Prices};

use super::state::Attempt;
use crate::record::Budget;

impl Attempt {
    /// The figures of its agent and its sub-agents together.
    pub(super) fn used(&self) -> Counters {
        let mut used = self.turns.figures.counters();
        used += self.subagents.counters;
        used
    }

    /// For when the model is about to be called again.
    pub(super) fn stop_if_out_of_steps(&mut self, budget: Budget) {
        if let Some(limit) = budget.max_steps.filter(|limit| self.used().steps >= *limit) {
            self.stop_for_budget("maxSteps", limit);
        }
    }

    pub(super) fn stop_if_out_of_tokens(&mut self, budget: Budget, prices: &Prices) {
        if let Some(limit) = budget.max_tokens.filter(|limit| self.used().usage.uncached() >= *limit) {
            self.stop_for_budget("maxTokens", limit);
        }
        let Some(limit) = budget.max_cost else { return };
        let spends = || self.turns.figures.spends().chain(&self.subagents.spends);
        // A try that failed is not known by its model until the step has an answer.
        let unpriced =
            spends().find(|spend| spend.names_model() && !prices.models.contains_key(spend.model()));
        if let Some(spend) = unpriced {
            self.stop(no_price(spend.model()));
        } else if prices.cost(spends()).is_some_and(|cost| cost.amount >= limit) {
            self.stop_for_budget("maxCost", limit);
        }
    }
}

/// The failure of a task that has a `maxCost`, and a model whose cost is not known.
pub fn no_price(model: &str) -> Failure {
    let (why, fix) = ("it is not in the price list", "add it to the setting prices, or use maxTokens");
    Failure::new(ErrorCode::InvalidArgument, "cannot keep to maxCost with the model", model, why, fix)
}
