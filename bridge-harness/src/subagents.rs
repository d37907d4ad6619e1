//! Which sub-agents are at work.
//!
//! Harness unloads a sub-agent when it has nothing left to do or wait for, and announces that only after
//! it has told the parent. So "loaded" means busy, and leaves no moment at which both look idle.

use std::collections::BTreeMap;

use bridge_core::{SessionId, harness::Result};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::sync::OnceCell;

use crate::connection::Api;

#[derive(Default)]
pub(crate) struct Subagents {
    /// Each one's parent, or `None` once it is unloaded, so that an older listing cannot revive it.
    parents: Mutex<BTreeMap<SessionId, Option<SessionId>>>,
    /// Set when those from before this connection are known too.
    complete: OnceCell<()>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    session_id: SessionId,
    parent_session_id: Option<SessionId>,
    origin: Option<String>,
    #[serde(default)]
    agent_available: bool,
    #[serde(default)]
    running: bool,
}

impl Row {
    fn is_loaded_subagent(&self) -> bool {
        self.origin.as_deref() == Some("subagent") && (self.agent_available || self.running)
    }
}

impl Subagents {
    /// A Harness that has just started has none, which spares listing all of its sessions.
    pub fn none_yet(&self) {
        let _ = self.complete.set(());
    }

    pub fn observe(&self, event: &str, argument: Option<&RawValue>) {
        let argument = argument.map_or("", RawValue::get);
        if event == "api-session/added"
            && let Ok(row) = serde_json::from_str::<Row>(argument)
            && row.is_loaded_subagent()
        {
            self.parents.lock().insert(row.session_id, row.parent_session_id);
        } else if event == "api-session/removed"
            && let Ok(id) = serde_json::from_str(argument)
        {
            self.parents.lock().insert(id, None);
        }
    }

    pub async fn busy(&self, api: &Api, parent: &SessionId) -> Result<Vec<SessionId>> {
        self.complete.get_or_try_init(|| self.list(api)).await?;
        let parents = self.parents.lock();
        Ok(parents.iter().filter(|(_, of)| of.as_ref() == Some(parent)).map(|(id, _)| id.clone()).collect())
    }

    async fn list(&self, api: &Api) -> Result<()> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Row>,
        }
        let List { items } = api.call("session/list", &json!({"_request": {}})).await?;
        let mut parents = self.parents.lock();
        for row in items.into_iter().filter(Row::is_loaded_subagent) {
            parents.entry(row.session_id).or_insert(row.parent_session_id);
        }
        Ok(())
    }
}
