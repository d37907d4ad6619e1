//! Reads a request's body within bounds on its size, its time, and the memory of all bodies together.

use std::{fmt::Display, time::Duration};

use bridge_api::{ErrorCode, Failure};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use crate::refusal::Refusal;

/// The largest request.
pub const MAX_BODY_BYTES: usize = 32 << 20;
/// A body up to this size never waits for room.
const SMALL_BYTES: usize = 64 << 10;
/// The room that all larger bodies share.
pub(crate) const MAX_HELD_BYTES: usize = 2 * MAX_BODY_BYTES;
const MAX_TIME: Duration = Duration::from_secs(60);

pub(crate) fn too_large(size: impl Display) -> Refusal {
    let size = format_args!("{size} bytes");
    let failure =
        Failure::new(ErrorCode::TooLarge, "request too large", size, "the limit is 32 MiB", "send less");
    Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, failure }
}

fn incomplete(status: StatusCode, why: impl Display) -> Refusal {
    let failure =
        Failure::new(ErrorCode::IncompleteRequest, "incomplete request", "its body", why, "send it again");
    Refusal { status, failure }
}

/// The body, and the room that it takes.
pub(crate) async fn read(
    mut body: impl Body<Data = Bytes, Error: Display> + Unpin,
    room: &Semaphore,
) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Refusal> {
    let max_size = body.size_hint().upper().unwrap_or(u64::MAX).min(MAX_BODY_BYTES as u64) as u32;
    let (mut bytes, mut held, mut deadline) = (Vec::new(), None, Instant::now() + MAX_TIME);
    let late = |_| incomplete(StatusCode::REQUEST_TIMEOUT, "it took more than 60 s");
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(late)? {
        let frame = frame.map_err(|error| incomplete(StatusCode::BAD_REQUEST, error))?;
        let Ok(data) = frame.into_data() else { continue };
        let size = bytes.len() + data.len();
        if size > MAX_BODY_BYTES {
            return Err(too_large(format_args!("at least {size}")));
        }
        if size > SMALL_BYTES && held.is_none() {
            // All at once, since bodies that each hold a part could wait for one another for ever.
            held = room.acquire_many(max_size).await.ok();
            bytes.reserve_exact((max_size as usize).saturating_sub(bytes.len()));
            deadline = Instant::now() + MAX_TIME;
        }
        bytes.extend_from_slice(&data);
    }
    // Gives back the room that the body did not need.
    if let Some(held) = &mut held {
        drop(held.split(held.num_permits().saturating_sub(bytes.len())));
    }
    Ok((bytes.into(), held))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{StreamExt, stream};
    use http_body_util::{Full, StreamBody};
    use hyper::body::Frame;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_trickling_body_is_cut_off_and_only_large_ones_wait_for_its_room() {
        let (room, start) = (Semaphore::new(MAX_BODY_BYTES), Instant::now());
        let trickle = stream::iter(0..1000).then(|second| async move {
            tokio::time::sleep(Duration::from_secs(second.min(1))).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(vec![0; SMALL_BYTES + 1])))
        });
        let seconds_for = async |size| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert_eq!(read(Full::from(vec![0; size]), &room).await.unwrap().0.len(), size);
            start.elapsed().as_secs()
        };
        let slow = read(StreamBody::new(Box::pin(trickle)), &room);
        let (slow, small, large) = tokio::join!(slow, seconds_for(SMALL_BYTES), seconds_for(SMALL_BYTES + 1));
        assert_eq!((slow.unwrap_err().status, small, large), (StatusCode::REQUEST_TIMEOUT, 1, 60));
    }
}
