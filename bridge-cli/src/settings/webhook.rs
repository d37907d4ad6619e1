//! The entries of `webhooks`.

use bridge_api::EventType;
use serde::{Deserialize, Serialize, Serializer};

use super::secrets::{HIDDEN, Secret, SecretUrl};

/// A receiver of signed events.
#[derive(Clone, Hash, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "")]
pub struct Webhook {
    #[serde(serialize_with = "origin_only")]
    /// Where events are posted.
    #[schemars(with = "String")]
    url: SecretUrl,
    /// The key that signs them.
    #[schemars(with = "String")]
    pub secret: Secret,
    /// By default all.
    events: Option<Vec<EventType>>,
}

/// Some receivers take their secret in the URL's path.
fn origin_only<S: Serializer>(SecretUrl(url): &SecretUrl, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{}/{HIDDEN}", url.origin().ascii_serialization()))
}

/// The journal knows a receiver by its URL, so two entries with one URL would take each other's events.
pub(super) fn check(hooks: &[Webhook]) -> Result<(), String> {
    for (number, hook) in (1..).zip(hooks) {
        if let Some(earlier) = hooks[..number - 1].iter().position(|it| it.url.0 == hook.url.0) {
            return Err(format!("webhooks {} and {number} have the same url, so make them one", earlier + 1));
        }
        if hook.events.as_ref().is_some_and(Vec::is_empty) {
            return Err(format!("webhook {number} has no events: leave the key out to get all"));
        }
    }
    Ok(())
}

impl From<&Webhook> for bridge_tasks::Webhook {
    fn from(Webhook { url, secret, events }: &Webhook) -> Self {
        let events = events.clone().unwrap_or_else(|| EventType::ALL.into());
        Self { url: url.0.to_string(), secret: secret.0.clone(), events }
    }
}
