//! `session_stats`.

use std::{collections::BTreeMap, sync::Arc};

use bridge_api::{
    ErrorCode, Failure,
    tools::{Group, GroupBy, GroupKey, SessionStats, StatsReply},
};
use bridge_core::{SessionId, Spend, Stats, Totals, Usage};
use bridge_sessions::Summary;
use bridge_tasks::{TaskFilter, history_failure};
use jiff::{Timestamp, tz::TimeZone};

use super::{
    history::{self, unless_zero},
    scope::scope,
};
use crate::{
    Bridge, page,
    tool::{Effect::Reads, Tool},
};

/// How many of the newest tasks are looked through for one with a session.
const RECENT_TASKS: usize = 100;

pub(super) fn tool() -> Tool<Bridge> {
    Tool::new(
        Reads,
        session_stats,
        "Steps, times, tokens and cost of a session (default: the last task's), or totals.",
    )
}

async fn session_stats(bridge: Arc<Bridge>, request: SessionStats) -> Result<StatsReply, Failure> {
    let SessionStats { session_id, filter, by } = request;
    let has_filter = filter.cwd.is_some() || filter.since.is_some();
    let mut since = i64::MIN;
    let (mut reply, sessions) = match session_id {
        Some(id) if has_filter => {
            let (why, fix) = ("cwd and since ask for totals over sessions", "leave out one or the other");
            return Err(Failure::new(ErrorCode::InvalidArgument, "cannot also take sessionId", id, why, fix));
        }
        Some(id) => of_session(&bridge, id).await?,
        None if has_filter || by.is_some() => {
            let scope = scope(&bridge, filter).await?;
            since = scope.since.unwrap_or(since);
            let sessions =
                history::read(&bridge, move |history| history.list(&scope, 0..usize::MAX)).await.sessions;
            (totals(&bridge, &sessions, since), sessions)
        }
        None => of_session(&bridge, last_session(&bridge).await?).await?,
    };
    if let Some(by) = by {
        let mut groups = groups(&bridge, &sessions, since, by).await?;
        let omitted = groups.split_off(page::count_fitting(&groups));
        (reply.groups, reply.omitted_groups) = (Some(groups), unless_zero(omitted.len()));
    }
    Ok(reply)
}

/// Also gives the sessions that the cost covers: this one and its sub-agents.
async fn of_session(bridge: &Bridge, id: SessionId) -> Result<(StatsReply, Vec<Arc<Summary>>), Failure> {
    history::expect_latest_events(bridge, &id).await;
    let found =
        history::read(bridge, move |history| Ok((history.session(&id)?, history.subagents(&[id])))).await;
    let (session, mut sessions) = found.map_err(history_failure)?;
    sessions.retain(|other| other.header.id != session.header.id);
    let subagents: Totals = sessions.iter().map(|session| session.own_figures()).collect();
    let reply = StatsReply {
        session_id: Some(session.header.id.clone()),
        damaged: unless_zero(session.damaged),
        // A fork has not paid for what it inherited.
        stats: Stats::priced(
            session.counters(),
            session.own_figures().spends(),
            &subagents,
            &bridge.tasks.settings.prices,
        ),
        ..StatsReply::default()
    };
    sessions.push(session);
    Ok((reply, sessions))
}

/// The cost is that of the time `since`, in Unix milliseconds. A session can be much older.
fn totals(bridge: &Bridge, sessions: &[Arc<Summary>], since: i64) -> StatsReply {
    let Totals { counters, spends, .. } = sessions.iter().map(|session| session.own_figures()).collect();
    let cost = bridge.tasks.settings.prices.cost(spends.iter().filter(|spend| spend.ends_after(since)));
    StatsReply {
        sessions: Some(sessions.len()),
        stats: Stats { cost, ..counters.into() },
        ..StatsReply::default()
    }
}

async fn groups(
    bridge: &Bridge,
    sessions: &[Arc<Summary>],
    since: i64,
    by: GroupBy,
) -> Result<Vec<Group>, Failure> {
    let (projects, zone) = (bridge.tasks.reader.worktrees_under("/".into()).await?, TimeZone::system());
    let mut spends = BTreeMap::<_, Vec<&Spend>>::new();
    for session in sessions {
        let cwd = &session.header.cwd;
        for spend in session.own_figures().spends().filter(|spend| spend.ends_after(since)) {
            let time = Timestamp::from_millisecond(spend.at).unwrap_or_default();
            let key = match by {
                GroupBy::Day => GroupKey::Day(zone.to_datetime(time).date().to_string()),
                GroupBy::Model => GroupKey::Model(spend.model().into()),
                GroupBy::Folder => GroupKey::Folder(projects.get(cwd).unwrap_or(cwd).clone()),
            };
            spends.entry(key).or_default().push(spend);
        }
    }
    let group = |(key, spends): (GroupKey, Vec<&Spend>)| {
        let mut usage = Usage::default();
        spends.iter().for_each(|spend| usage += spend.usage);
        Group { key, usage, cost: bridge.tasks.settings.prices.cost(spends) }
    };
    let mut groups: Vec<_> = spends.into_iter().rev().map(group).collect();
    if by != GroupBy::Day {
        let amount = |group: &Group| group.cost.as_ref().map_or(0.0, |cost| cost.amount);
        groups.sort_by(|one, other| amount(other).total_cmp(&amount(one)));
    }
    Ok(groups)
}

/// The session of the newest task that has one.
async fn last_session(bridge: &Bridge) -> Result<SessionId, Failure> {
    let recent = bridge.tasks.reader.list(TaskFilter::default(), 0, RECENT_TASKS).await?.tasks;
    recent.into_iter().find_map(|task| task.session_id).ok_or_else(|| {
        let (why, fix) = ("no task has run lately", "name one from session_list");
        Failure::new(ErrorCode::NoSession, "missing argument", "sessionId", why, fix)
    })
}
