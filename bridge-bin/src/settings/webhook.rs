//! The entries of `webhooks`.

use bridge_tasks::EventType;
use serde::{Deserialize, Serialize};

use super::secrets::{Link, Secret};

#[derive(Clone, Hash, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    url: Link,
    pub secret: Secret,
    events: Option<Vec<EventType>>,
}

impl From<&Webhook> for bridge_tasks::Webhook {
    fn from(Webhook { url, secret, events }: &Webhook) -> Self {
        let events = events.clone().unwrap_or_else(|| EventType::ALL.into());
        Self { url: url.0.to_string(), secret: secret.0.clone(), events }
    }
}
