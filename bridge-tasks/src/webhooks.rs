//! Sending one receiver its events, in order, in the form that Hermes's gateway verifies.

use std::{error::Error, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http::{Method, Request, header};
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use jiff::Timestamp;
use sha2::Sha256;
use url::Url;

use crate::{
    journal::Journal,
    settings::Webhook,
    store::{Delivery, Store},
};

const CALL_LIMIT: Duration = Duration::from_secs(15);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(60)).without_max_times();

/// It follows no redirect and uses no proxy, so events go only where the settings say.
type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// Runs for as long as the bridge does. `number` names the receiver in the log, since a URL can hold a secret.
pub async fn deliver(journal: Arc<Journal>, store: Store, number: usize, hook: Webhook) {
    #[expect(deprecated, reason = "the other provider adds a long C build to every install")]
    let crypto = rustls::crypto::ring::default_provider();
    let client = match HttpsConnectorBuilder::new().with_provider_and_webpki_roots(crypto) {
        Ok(tls) => hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build(tls.https_or_http().enable_http1().build()),
        Err(error) => {
            return tracing::error!(webhook = number, %error, "cannot set up TLS, so no event is delivered");
        }
    };
    let (mut news, mut pauses) = (journal.subscribe(), BACKOFF.build());
    loop {
        match deliver_next(&store, &client, &hook).await {
            Ok(true) => pauses = BACKOFF.build(),
            // This holds the journal, so the channel never closes.
            Ok(false) => _ = news.changed().await,
            Err(error) => {
                let cause =
                    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
                tracing::warn!(webhook = number, cause, "an event was not delivered; trying again");
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            }
        }
    }
}

/// Returns false if no event waits.
async fn deliver_next(
    store: &Store,
    client: &Client,
    hook: &Webhook,
) -> Result<bool, Box<dyn Error + Send + Sync>> {
    let Some(delivery) = store.next_delivery(hook.url.clone()).await? else { return Ok(false) };
    let reply = tokio::time::timeout(CALL_LIMIT, client.request(request(hook, &delivery)?)).await??;
    match reply.status().as_u16() {
        200..300 => {}
        // These are about the event itself, which would hold up all later ones for ever.
        status @ (400 | 413 | 422) => {
            tracing::error!(event = delivery.event_id, status, "a webhook refused an event for good");
        }
        status => return Err(format!("HTTP {status}").into()),
    }
    store.mark_delivered(hook.url.clone(), delivery).await?;
    Ok(true)
}

/// Signed afresh each time, because the receiver refuses an old time stamp.
fn request(
    hook: &Webhook,
    delivery: &Delivery,
) -> Result<Request<Full<Bytes>>, Box<dyn Error + Send + Sync>> {
    let (mut url, now) = (Url::parse(&hook.url)?, Timestamp::now().as_second().to_string());
    let mut mac = Hmac::<Sha256>::new_from_slice(hook.secret.as_bytes())?;
    mac.update(format!("{now}.{}", delivery.body).as_bytes());
    let mut request = Request::builder()
        .method(Method::POST)
        .header(header::USER_AGENT, "hermes-dsh-bridge")
        .header(header::CONTENT_TYPE, "application/json")
        .header("X-Request-ID", &delivery.event_id)
        .header("X-Webhook-Timestamp", now)
        .header("X-Webhook-Signature-V2", hex::encode(mac.finalize().into_bytes()));
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        request = request.header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login)));
        // The client would log the login with the host.
        let _ = (url.set_username(""), url.set_password(None));
    }
    Ok(request.uri(url.as_str()).body(delivery.body.clone().into())?)
}
