//! Which queued tasks may start. A pure function of the unfinished tasks.

use std::path::Path;

use bridge_core::SessionId;

/// What an unfinished task holds, or will hold.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub folder: &'a Path,
    pub writes: bool,
    pub session: Option<&'a SessionId>,
    pub state: ClaimState,
    pub snapshot: Snapshot,
}

/// A reader need not wait for a writer, if it can start from the snapshot that the writer began with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snapshot {
    Neither,
    Offers,
    CanUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimState {
    Queued,
    /// It keeps its place in the queue, but must first see other tasks end.
    Blocked,
    /// It waits for the caller, which can take for ever, so it keeps its place only for its session.
    NeedsApply,
    Running,
    /// It keeps its folder but needs no agent, as when it waits for an answer.
    Holding,
}

/// What becomes of a queued task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Start,
    /// It needs the folder or session of the task at this index.
    Behind(usize),
    NoFreeAgent,
}

impl Claim<'_> {
    /// Whether the two cannot run at the same time.
    pub fn excludes(&self, other: &Self) -> bool {
        let overlap = || self.folder.starts_with(other.folder) || other.folder.starts_with(self.folder);
        self.shares_session(other)
            || (other.state != ClaimState::NeedsApply && (self.writes || other.writes) && overlap())
    }

    fn shares_session(&self, other: &Self) -> bool {
        self.session.is_some() && self.session == other.session
    }
}

/// Takes claims in order of arrival, and gives each queued one's index and what becomes of it.
///
/// A task yields to every earlier one that it excludes, started or not. That is what keeps a stream of
/// readers from starving a writer. Only one that starts from a snapshot passes them, since it soon leaves the folder.
pub fn schedule(claims: &[Claim<'_>], max_agents: usize) -> Vec<(usize, Decision)> {
    let mut free =
        max_agents.saturating_sub(claims.iter().filter(|claim| claim.state == ClaimState::Running).count());
    let queued = claims.iter().enumerate().filter(|(_, claim)| claim.state == ClaimState::Queued);
    let decide = |(index, claim): (usize, &Claim<'_>)| {
        if free == 0 {
            return (index, Decision::NoFreeAgent);
        }
        let uses_snapshot = claim.snapshot == Snapshot::CanUse
            && claims.iter().any(|other| other.snapshot == Snapshot::Offers && claim.excludes(other));
        let in_the_way = |(at, other): (usize, &Claim<'_>)| {
            let has_started = matches!(other.state, ClaimState::Running | ClaimState::Holding);
            let is_passed = uses_snapshot
                && (other.snapshot == Snapshot::Offers || !has_started)
                && !claim.shares_session(other);
            (at < index || has_started) && claim.excludes(other) && !is_passed
        };
        match claims.iter().enumerate().position(in_the_way) {
            Some(blocker) => (index, Decision::Behind(blocker)),
            None => {
                free -= 1;
                (index, Decision::Start)
            }
        }
    };
    queued.map(decide).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn queued(cwd: &str, writes: bool) -> Claim<'_> {
        Claim {
            folder: cwd.as_ref(),
            writes,
            session: None,
            state: ClaimState::Queued,
            snapshot: Snapshot::Neither,
        }
    }

    fn decisions(claims: &[Claim<'_>], max_agents: usize) -> Vec<Decision> {
        schedule(claims, max_agents).into_iter().map(|(_, decision)| decision).collect()
    }

    #[test]
    fn readers_share_and_do_not_pass_a_waiting_writer() {
        let claims = [
            queued("/a", false),
            queued("/a/b", false),
            queued("/a", true),
            queued("/a", false),
            queued("/ab", true),
        ];
        assert_eq!(
            decisions(&claims, 8),
            [Decision::Start, Decision::Start, Decision::Behind(0), Decision::Behind(2), Decision::Start]
        );
    }

    #[test]
    fn a_blocked_task_keeps_its_place_and_one_that_needs_an_apply_does_not() {
        let waiting = |cwd, state| Claim { state, ..queued(cwd, true) };
        let claims = [
            waiting("/a", ClaimState::Blocked),
            waiting("/b", ClaimState::NeedsApply),
            queued("/a", true),
            queued("/b", true),
        ];
        assert_eq!(decisions(&claims, 8), [Decision::Behind(0), Decision::Start]);
    }

    #[test]
    fn a_reader_passes_writers_only_while_a_started_one_offers_its_snapshot() {
        let writer = |snapshot| Claim { state: ClaimState::Running, snapshot, ..queued("/a", true) };
        let reader = Claim { snapshot: Snapshot::CanUse, ..queued("/a/b", false) };
        let decide = |first| decisions(&[first, queued("/a", true), reader, queued("/a", false)], 8);
        assert_eq!(
            decide(writer(Snapshot::Offers)),
            [Decision::Behind(0), Decision::Start, Decision::Behind(0)]
        );
        assert_eq!(decide(writer(Snapshot::Neither)), [Decision::Behind(0); 3]);
    }

    #[test]
    fn one_session_runs_one_task_and_agents_are_limited() {
        let session = SessionId::from("s");
        let named = Claim { session: Some(&session), ..queued("/a", false) };
        let claims = [named, named, queued("/b", true), queued("/c", true)];
        assert_eq!(
            decisions(&claims, 2),
            [Decision::Start, Decision::Behind(0), Decision::Start, Decision::NoFreeAgent]
        );
    }

    const FOLDERS: [&str; 5] = ["/a", "/a/b", "/a/c", "/ab", "/d"];

    /// Judged on the names above, apart from the code under test.
    fn clash(one: &Claim<'_>, other: &Claim<'_>) -> bool {
        let holds = |outer: &Path, inner: &Path| {
            format!("{}/", inner.display()).starts_with(&format!("{}/", outer.display()))
        };
        ((one.writes || other.writes) && (holds(one.folder, other.folder) || holds(other.folder, one.folder)))
            || one.session.is_some_and(|session| other.session == Some(session))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        /// Each round, a task arrives and a started one asks, is answered or ends.
        #[test]
        fn writers_never_overlap_and_nobody_starves(
            max_agents in 1..4usize,
            rounds in prop::collection::vec((0..5usize, any::<bool>(), 0..8usize, any::<prop::sample::Index>(), 0..3u8), 1..50),
        ) {
            let sessions = [SessionId::from("s"), SessionId::from("t")];
            let mut claims: Vec<Claim<'_>> = Vec::new();
            let mut rounds = rounds.into_iter();
            loop {
                let round = rounds.next();
                if let Some((folder, writes, session, ..)) = round {
                    claims.push(Claim { session: sessions.get(session), ..queued(FOLDERS[folder], writes) });
                }
                let running = |claims: &[Claim<'_>]| claims.iter().filter(|claim| claim.state == ClaimState::Running).count();
                for (index, decision) in schedule(&claims, max_agents) {
                    // Never passing an earlier rival, and never idling, bounds a task's wait by those ahead of it.
                    let rival_ahead = claims[..index].iter().any(|earlier| clash(earlier, &claims[index]));
                    prop_assert_eq!(decision == Decision::Start, !rival_ahead && running(&claims) < max_agents);
                    if decision == Decision::Start {
                        claims[index].state = ClaimState::Running;
                    }
                }
                let started: Vec<_> = (0..claims.len()).filter(|&index| claims[index].state != ClaimState::Queued).collect();
                for (at, &one) in started.iter().enumerate() {
                    prop_assert!(started[..at].iter().all(|&other| !clash(&claims[one], &claims[other])));
                }
                prop_assert_eq!(started.is_empty(), claims.is_empty());
                match round {
                    Some((.., pick, 0)) => claims[*pick.get(&started)].state = ClaimState::Holding,
                    Some((.., pick, 1)) => claims[*pick.get(&started)].state = ClaimState::Running,
                    Some((.., pick, _)) => _ = claims.remove(*pick.get(&started)),
                    None if claims.is_empty() => break,
                    None => _ = claims.remove(started[0]),
                }
            }
        }
    }
}
