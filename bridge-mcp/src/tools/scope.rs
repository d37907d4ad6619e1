//! The arguments `cwd` and `since`, which narrow a call to some of the history.

use std::sync::Arc;

use bridge_api::{ErrorCode, Failure, tools::SessionFilter};
use bridge_sessions::Scope;
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};

use super::user_files::in_jail;
use crate::Bridge;

/// A project's sessions include those in its worktrees.
pub(super) async fn scope(bridge: &Arc<Bridge>, filter: SessionFilter) -> Result<Scope, Failure> {
    let since = filter.since.as_deref().map(parse_since).transpose()?.map(Timestamp::as_millisecond);
    let Some(cwd) = filter.cwd else { return Ok(Scope { since, ..Scope::default() }) };
    // Harness stores a folder as it was given, which may be through a link.
    let as_given = bridge.tasks.jail.folders().expand(&cwd).components().collect();
    let real = in_jail(bridge, move |jail| jail.folders().resolve(&cwd)).await;
    let copies = bridge.tasks.reader.worktrees_under(real.clone()).await?.into_keys().collect();
    Ok(Scope { folders: vec![as_given, real], copies, since })
}

pub(super) fn parse_since(text: &str) -> Result<Timestamp, Failure> {
    let trimmed = text.trim();
    if let Ok(moment) = trimmed.parse() {
        return Ok(moment);
    }
    let local = || trimmed.parse::<DateTime>()?.to_zoned_datetime(TimeZone::system());
    let ago = || ZonedDateTime::now().checked_sub(trimmed.parse::<Span>()?.abs());
    let moment = local().or_else(|_| ago()).map_err(|_| {
        let fix = "write it like 2026-05-01, 2026-05-01T09:00:00Z or 7d";
        Failure::new(ErrorCode::InvalidArgument, "invalid since", text, "it is not a time", fix)
    })?;
    Ok(moment.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_moment_a_local_date_or_an_age() {
        assert_eq!(parse_since("1970-01-01T08:00:01+08:00").unwrap().as_second(), 1);
        assert!(parse_since(" 2026-05-01 ").unwrap() < parse_since("2026-05-01 09:00").unwrap());
        assert_eq!(parse_since("36h").unwrap().duration_until(Timestamp::now()).as_hours(), 36);
        assert!(parse_since("7d").is_ok() && parse_since("01/02/2026").is_err());
    }
}
