//! Sending one receiver its events, in order, in the form that Hermes's gateway verifies.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use sha2::Sha256;

use crate::{
    blocking::blocking,
    journal::Journal,
    settings::Webhook,
    store::{Delivery, Store},
};

const CALL_LIMIT: Duration = Duration::from_secs(15);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(60)).without_max_times();

/// Runs for as long as the bridge does. `number` names the receiver in the log, since a URL can hold a secret.
pub async fn deliver(journal: Arc<Journal>, store: Store, number: usize, hook: Webhook) {
    // No redirect and no proxy: events go only where the settings say.
    let agent = ureq::Agent::config_builder().max_redirects(0).proxy(None).http_status_as_error(false);
    let agent: ureq::Agent = agent.timeout_global(Some(CALL_LIMIT)).build().into();
    let (mut news, mut pauses) = (journal.subscribe(), BACKOFF.build());
    loop {
        let outcome = match store.next_delivery(hook.url.clone()).await {
            Ok(None) if news.changed().await.is_err() => return,
            Ok(None) => continue,
            Ok(Some(delivery)) => send(&store, &agent, &hook, delivery).await,
            Err(failure) => Err(failure.error),
        };
        match outcome {
            Ok(()) => pauses = BACKOFF.build(),
            Err(cause) => {
                tracing::warn!(webhook = number, cause, "an event was not delivered; trying again");
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            }
        }
    }
}

async fn send(store: &Store, agent: &ureq::Agent, hook: &Webhook, delivery: Delivery) -> Result<(), String> {
    // Signed afresh each time, because the receiver refuses an old time stamp.
    let now = Timestamp::now().as_second().to_string();
    let mut mac =
        Hmac::<Sha256>::new_from_slice(hook.secret.as_bytes()).map_err(|error| error.to_string())?;
    mac.update(format!("{now}.{}", delivery.body).as_bytes());
    let request = agent
        .post(&hook.url)
        .content_type("application/json")
        .header("X-Request-ID", &delivery.event_id)
        .header("X-Webhook-Timestamp", now)
        .header("X-Webhook-Signature-V2", format!("{:x}", mac.finalize().into_bytes()));
    let body = delivery.body.clone();
    match blocking(move || request.send(body)).await.map_err(|error| error.to_string())?.status().as_u16() {
        200..300 => {}
        // These are about the event itself, which would hold up all later ones for ever.
        status @ (400 | 413 | 422) => {
            tracing::error!(event = delivery.event_id, status, "a webhook refused an event for good")
        }
        status => return Err(format!("HTTP {status}")),
    }
    store.mark_delivered(hook.url.clone(), delivery).await.map_err(|failure| failure.error)
}
