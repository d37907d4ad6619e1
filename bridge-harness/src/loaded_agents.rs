//! Which agents Harness holds, and which sub-agents are at work.
//!
//! Harness unloads a sub-agent when it has nothing left to do or wait for, and announces that only after
//! it has told the parent. So "loaded" means busy, and leaves no moment at which both look idle.

use std::{collections::BTreeMap, time::Duration};

use bridge_core::{SessionId, harness::Result};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::sync::{OnceCell, watch};

use crate::api::Api;

/// An agent is announced as idle a moment after the end of its turn.
const IDLE_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct LoadedAgents {
    /// An unloaded one stays as `false`, so that an older listing cannot revive it.
    loaded: Mutex<BTreeMap<SessionId, bool>>,
    /// Each sub-agent's parent, or `None` once it is unloaded.
    parents: Mutex<BTreeMap<SessionId, Option<SessionId>>>,
    /// Whether each one runs a turn.
    running: watch::Sender<BTreeMap<SessionId, bool>>,
    /// Set once the agents that were loaded before this connection are known too.
    listed: OnceCell<()>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    session_id: SessionId,
    parent_session_id: Option<SessionId>,
    origin: Option<String>,
    agent_available: bool,
    #[serde(default)]
    running: bool,
}

impl Row {
    fn is_loaded(&self) -> bool {
        self.agent_available || self.running
    }

    fn is_loaded_subagent(&self) -> bool {
        self.origin.as_deref() == Some("subagent") && self.is_loaded()
    }
}

impl LoadedAgents {
    /// A Harness that has just started has no agents, which spares listing all of its sessions.
    pub fn skip_listing(&self) {
        let _ = self.listed.set(());
    }

    pub fn observe(&self, event: &str, arguments: &[&RawValue]) {
        let json_at = |index: usize| arguments.get(index).map_or("", |raw| raw.get());
        let argument = json_at(0);
        if event == "api-session/added"
            && let Ok(row) = serde_json::from_str::<Row>(argument)
        {
            self.loaded.lock().insert(row.session_id.clone(), row.agent_available);
            if row.is_loaded_subagent() {
                self.parents.lock().insert(row.session_id, row.parent_session_id);
            }
        } else if event == "api-session/removed"
            && let Ok(id) = serde_json::from_str::<SessionId>(argument)
        {
            self.loaded.lock().insert(id.clone(), false);
            self.parents.lock().insert(id.clone(), None);
            self.running.send_modify(|running| _ = running.insert(id, false));
        } else if event == "api-session/status"
            && let Ok(id) = serde_json::from_str::<SessionId>(argument)
        {
            self.running.send_modify(|running| _ = running.insert(id, json_at(1) == "true"));
        }
    }

    pub fn is_loaded(&self, session: &SessionId) -> bool {
        self.loaded.lock().get(session) == Some(&true)
    }

    pub fn count(&self) -> usize {
        self.loaded.lock().values().filter(|loaded| **loaded).count()
    }

    pub async fn busy_subagents(&self, api: &Api, parent: &SessionId) -> Result<Vec<SessionId>> {
        self.list_once(api).await?;
        let parents = self.parents.lock();
        Ok(parents
            .iter()
            .filter(|(_, its_parent)| its_parent.as_ref() == Some(parent))
            .map(|(id, _)| id.clone())
            .collect())
    }

    /// Whether a turn runs in any session, or a sub-agent is about to start one. A listing would tell too, but
    /// takes time and memory for every stored session.
    pub async fn any_busy(&self, api: &Api) -> Result<bool> {
        self.list_once(api).await?;
        let mut running = self.running.subscribe();
        let all_idle = running.wait_for(|running| !running.values().any(|runs| *runs));
        let any_runs = tokio::time::timeout(IDLE_LAG, all_idle).await.is_err();
        Ok(any_runs || self.parents.lock().values().any(Option::is_some))
    }

    /// Learns of the agents that were loaded before this connection. Only the first call asks Harness.
    pub async fn list_once(&self, api: &Api) -> Result<()> {
        let learn = async || {
            for row in list(api).await?.into_iter().filter(Row::is_loaded) {
                self.loaded.lock().entry(row.session_id.clone()).or_insert(true);
                self.running
                    .send_modify(|running| _ = running.entry(row.session_id.clone()).or_insert(row.running));
                if row.is_loaded_subagent() {
                    self.parents.lock().entry(row.session_id).or_insert(row.parent_session_id);
                }
            }
            Ok(())
        };
        self.listed.get_or_try_init(learn).await.copied()
    }
}

/// Every session, stored ones too.
async fn list(api: &Api) -> Result<Vec<Row>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Row>,
    }
    Ok(api.call::<List>("session/list", &json!({"_request": {}})).await?.items)
}
