//! Keeps bytes flowing during a long call, since Hermes drops a connection that is silent for 300 s.
//!
//! The bytes are spaces ahead of the JSON. Unlike an event stream, that is the same reply to every client.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture, stream};
use http::{HeaderValue, Response, header};
use http_body_util::{
    BodyExt, BodyStream, Full, StreamBody,
    combinators::{BoxBody, UnsyncBoxBody},
};
use hyper::body::Frame;
use tokio::time::timeout;

const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// `reply` as it is if it comes soon; otherwise a 200 whose body is padded until it does.
pub(crate) async fn padded(
    mut reply: BoxFuture<'static, Response<BoxBody<Bytes, Infallible>>>,
) -> Response<UnsyncBoxBody<Bytes, Infallible>> {
    if let Ok(reply) = timeout(LONGEST_SILENCE, &mut reply).await {
        return reply.map(BodyExt::boxed_unsync);
    }
    let parts = stream::unfold(Some(reply), |reply| async {
        let mut reply = reply?;
        Some(match timeout(LONGEST_SILENCE, &mut reply).await {
            Ok(reply) => (reply.into_body(), None),
            Err(_) => (Full::from(" ").boxed(), Some(reply)),
        })
    });
    let frames = stream::iter([Ok(Frame::data(" ".into()))]).chain(parts.flat_map(BodyStream::new));
    let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn chunks_after(seconds: u64) -> Vec<Bytes> {
        let reply = padded(Box::pin(async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Response::new(Full::from("{}").boxed())
        }));
        reply.await.into_body().into_data_stream().map(Result::unwrap).collect().await
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_slow_reply_is_padded() {
        assert_eq!(chunks_after(29).await, ["{}"]);
        assert_eq!(chunks_after(100).await, [" ", " ", " ", "{}"]);
    }
}
