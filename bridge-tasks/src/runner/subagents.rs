//! What a task's sub-agents use. Its own events do not tell, so that is read from their logs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bridge_core::{SessionId, Totals};
use bridge_queue::TaskSubagents;
use bridge_sessions::{History, Summary};
use tokio::time::{Instant, sleep_until};

use crate::blocking::blocking;

/// Harness writes its logs about this often.
const READ_INTERVAL: Duration = Duration::from_millis(200);
const FINAL_READ_INTERVAL: Duration = Duration::from_millis(20);
/// The log of a sub-agent that died with its Harness never shows its end.
const MAX_FINAL_WAIT: Duration = Duration::from_secs(1);

pub struct SubagentMeter {
    history: Arc<History>,
    /// It outlasts each wait, so that a stream of events cannot put the next read off.
    next_read: Instant,
    reported: Totals,
    /// What each sub-agent of an earlier task had used when this one took it up.
    used_before: HashMap<SessionId, Totals>,
}

impl SubagentMeter {
    pub fn new(history: Arc<History>) -> Self {
        Self { history, next_read: Instant::now(), reported: Totals::default(), used_before: HashMap::new() }
    }

    /// Notes what these sub-agents have used so far, unless that is known. It is not the task's.
    pub async fn take_up(&mut self, continued: &[SessionId]) {
        for id in continued {
            if !self.used_before.contains_key(id) {
                let used = totals(&self.read(vec![id.clone()]).await);
                self.used_before.insert(id.clone(), used);
            }
        }
    }

    /// Waits until these sub-agents, or theirs, have used more.
    pub async fn next_change(&mut self, subagents: &TaskSubagents) -> Totals {
        let ids = [&subagents.started[..], &subagents.continued].concat();
        if ids.is_empty() {
            return std::future::pending().await;
        }
        loop {
            sleep_until(self.next_read).await;
            let used = self.used_by_task(&self.read(ids.clone()).await);
            self.next_read = Instant::now() + READ_INTERVAL;
            if used != self.reported {
                self.reported.clone_from(&used);
                return used;
            }
        }
    }

    /// All that they have used, once their logs show their ends. `None` if there are none.
    pub async fn final_totals(&mut self, subagents: &TaskSubagents) -> Option<Totals> {
        let ids =
            Some([&subagents.started[..], &subagents.continued].concat()).filter(|ids| !ids.is_empty())?;
        self.take_up(&subagents.continued).await;
        let deadline = Instant::now() + MAX_FINAL_WAIT;
        loop {
            let sessions = self.read(ids.clone()).await;
            let has_worked = |id: &SessionId| {
                let turns_before = self.used_before.get(id).map_or(0, |used| used.counters.turns);
                sessions.iter().any(|session| {
                    session.header.id == *id && session.own_figures().counters().turns > turns_before
                })
            };
            let have_ended = ids.iter().all(has_worked) && sessions.iter().all(|session| !session.turn_open);
            if have_ended || Instant::now() >= deadline {
                return Some(self.used_by_task(&sessions));
            }
            tokio::time::sleep(FINAL_READ_INTERVAL).await;
        }
    }

    fn used_by_task(&self, sessions: &[Arc<Summary>]) -> Totals {
        let mut used = totals(sessions);
        self.used_before.values().cloned().for_each(|before| used.subtract(before));
        used
    }

    async fn read(&self, ids: Vec<SessionId>) -> Vec<Arc<Summary>> {
        let history = Arc::clone(&self.history);
        blocking(move || history.subagents(&ids)).await
    }
}

fn totals(sessions: &[Arc<Summary>]) -> Totals {
    sessions.iter().map(|session| session.own_figures()).collect()
}
