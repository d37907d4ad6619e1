//! What tokens cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Usage;

const HOUR_MS: i64 = 3_600_000;
/// Prices change on the hour, and every time zone's day begins on a quarter of one.
const PERIOD_MS: i64 = HOUR_MS / 4;
/// The name for a model that a log does not name.
const UNKNOWN_MODEL: &str = "unknown";

/// The tokens that one model used in one quarter of an hour.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spend {
    /// The start of that time, in Unix milliseconds.
    pub at: i64,
    pub(crate) model: Option<String>,
    /// The tokens.
    pub usage: Usage,
}

impl Spend {
    pub(crate) fn new(time: i64, model: Option<String>, usage: Usage) -> Self {
        Self { at: time.saturating_sub(time.rem_euclid(PERIOD_MS)), model, usage }
    }

    /// The model's id, without its provider.
    pub fn model(&self) -> &str {
        self.model.as_deref().unwrap_or(UNKNOWN_MODEL)
    }

    /// Whether its quarter of an hour ends after this time, in Unix milliseconds.
    pub fn ends_after(&self, time: i64) -> bool {
        self.at.saturating_add(PERIOD_MS) > time
    }

    /// Whether the log says which model it was.
    pub fn names_model(&self) -> bool {
        self.model.is_some()
    }

    /// DeepSeek's peak hours are 01:00 to 04:00 and 06:00 to 10:00 UTC on weekdays.
    fn is_in_peak_hours(&self) -> bool {
        let hours = self.at.div_euclid(HOUR_MS);
        // The epoch was a Thursday.
        let days_since_monday = (hours.div_euclid(24) + 3).rem_euclid(7);
        days_since_monday < 5 && matches!(hours.rem_euclid(24), 1..4 | 6..10)
    }
}

/// A price list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// The currency of all costs, such as `USD`.
    pub currency: String,
    /// When the list was made.
    pub date: Option<String>,
    /// The prices of a million tokens, by model id. The default list is DeepSeek's.
    pub models: BTreeMap<String, Price>,
}

/// What a million tokens of one model cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Price {
    /// Input that is not read from the provider's cache.
    pub input: f64,
    /// Input that is.
    pub cached: f64,
    /// Output, reasoning included.
    pub output: f64,
    /// The share of these prices that is paid outside DeepSeek's peak hours. By default all.
    pub off_peak: Option<f64>,
}

/// An estimate, from a price list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Rounded to a billionth.
    pub amount: f64,
    /// The list's currency.
    pub currency: String,
    /// The list's date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    /// Models that were used too, but are not in the list, and so not in `amount`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unpriced: Vec<String>,
}

/// DeepSeek's list, from <https://api-docs.deepseek.com/quick_start/pricing>.
impl Default for Prices {
    fn default() -> Self {
        let flash = Price { input: 0.30, cached: 0.006, output: 1.20, off_peak: Some(0.5) };
        let pro = Price { input: 1.32, cached: 0.044, output: 3.96, off_peak: Some(0.5) };
        let models = [("deepseek-flash", flash), ("deepseek-v4-flash", flash), ("deepseek-v4-pro", pro)];
        let models = models.into_iter().map(|(id, price)| (id.to_owned(), price)).collect();
        Self { currency: "USD".into(), date: Some("2026-12".into()), models }
    }
}

/// `f64` has no hash, so this goes by the prices' bits.
impl std::hash::Hash for Prices {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.currency, &self.date).hash(state);
        for (model, price) in &self.models {
            (model, price.figures().map(f64::to_bits)).hash(state);
        }
    }
}

impl Prices {
    /// The first model with a figure that is negative or not finite.
    pub fn invalid_model(&self) -> Option<&str> {
        let is_valid =
            |price: &Price| price.figures().iter().all(|figure| figure.is_finite() && *figure >= 0.0);
        self.models.iter().find(|(_, price)| !is_valid(price)).map(|(model, _)| model.as_str())
    }

    /// `None` if tokens were used, and none of them has a price.
    pub fn cost<'a>(&self, spends: impl IntoIterator<Item = &'a Spend>) -> Option<Cost> {
        let (mut amount, mut unpriced) = (None, Vec::<String>::new());
        for spend in spends {
            match self.models.get(spend.model()) {
                Some(price) => *amount.get_or_insert(0.0) += price.of(spend),
                None if unpriced.iter().any(|model| model == spend.model()) => {}
                None => unpriced.push(spend.model().to_owned()),
            }
        }
        let amount: f64 = amount.or(unpriced.is_empty().then_some(0.0))?;
        let (currency, date) = (self.currency.clone(), self.date.clone());
        Some(Cost { amount: (amount * 1e9).round() / 1e9, currency, date, unpriced })
    }
}

impl Price {
    fn figures(&self) -> [f64; 4] {
        [self.input, self.cached, self.output, self.off_peak.unwrap_or(1.0)]
    }

    fn of(&self, spend: &Spend) -> f64 {
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = spend.usage;
        let per_million = (input_tokens as f64 + cache_write_tokens as f64) * self.input
            + cache_read_tokens as f64 * self.cached
            + output_tokens as f64 * self.output;
        per_million / 1e6 * self.off_peak.filter(|_| !spend.is_in_peak_hours()).unwrap_or(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-04T00:00:00Z.
    const MONDAY: i64 = 1_799_020_800_000;

    fn spend(model: &str, minutes: i64) -> Spend {
        let million = 1_000_000;
        let usage = Usage {
            input_tokens: million,
            output_tokens: million,
            cache_read_tokens: million,
            cache_write_tokens: 0,
        };
        Spend::new(MONDAY + minutes * 60_000, Some(model.into()), usage)
    }

    #[test]
    fn hours_outside_the_peak_cost_half() {
        let (friday, saturday) = (4 * 24 * 60, 5 * 24 * 60);
        let amount = |minutes| Prices::default().cost([&spend("deepseek-flash", minutes)]).unwrap().amount;
        assert_eq!([60, 239, 360, 599, friday + 60].map(amount), [1.506; 5]);
        assert_eq!([59, 240, 359, 600, saturday + 60].map(amount), [0.753; 5]);
    }

    #[test]
    fn an_unknown_model_never_costs_zero() {
        let (prices, known, unknown) = (Prices::default(), spend("deepseek-v4-pro", 60), spend("other", 60));
        assert_eq!(prices.cost([&unknown]), None);
        let cost = prices.cost([&unknown, &known, &unknown]).unwrap();
        assert_eq!((cost.amount, cost.unpriced), (5.324, vec!["other".to_owned()]));
    }
}
