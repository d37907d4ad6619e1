//! What a task was granted and refused while it ran. It is stored, so that it outlasts a killed keeper.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    layout::{self, Layout},
    policy::{Host, Hosts, Policy, Reach, View},
    protocol::{AccessRequest, Findings, RefusedHost},
    readable::{self, Readable},
};

/// A command that tries names in a loop must not fill the disk or the result.
const MAX_ENTRIES: usize = 20;

pub struct Ledger {
    file: PathBuf,
    state: Mutex<State>,
}

struct State {
    /// The policy's, with the grants added.
    hosts: Hosts,
    stored: Stored,
    /// What the agent has not been told yet.
    notices: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    grants: Grants,
    /// Each with its [obstacle](RefusedHost::obstacle).
    refused: BTreeMap<Host, Option<String>>,
    disarmed: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Grants {
    pub hosts: Vec<Host>,
    pub read: Vec<Readable>,
}

impl Grants {
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.read.is_empty()
    }

    pub fn local_ports(&self) -> Vec<u16> {
        Hosts { granted: self.hosts.clone(), ..Hosts::default() }.local_ports()
    }
}

impl Ledger {
    pub fn open(layout: &Layout, policy: &Policy) -> Self {
        let file = layout.live().join("ledger.json");
        let stored: Stored = layout::read_json(&file).unwrap_or_default();
        let mut hosts = policy.hosts.clone();
        hosts.granted.extend_from_slice(&stored.grants.hosts);
        Self { file, state: Mutex::new(State { hosts, stored, notices: BTreeSet::new() }) }
    }

    pub fn hosts(&self) -> Hosts {
        self.state.lock().hosts.clone()
    }

    pub fn local_ports(&self) -> Vec<u16> {
        self.state.lock().hosts.local_ports()
    }

    /// The policy's view, with the grants added.
    pub fn view(&self, policy: &Policy) -> View {
        let mut view = policy.view.clone();
        self.state.lock().stored.grants.read.iter().for_each(|readable| readable.add_to(&mut view));
        view
    }

    /// The part of what the agent asks for that it does not have yet.
    pub fn judge(&self, policy: &Policy, wanted: &AccessRequest) -> Result<Grants> {
        let (hosts, view, mut grants) = (self.hosts(), self.view(policy), Grants::default());
        for entry in &wanted.hosts {
            let entry = entry.parse()?;
            hosts.check_grant(&entry)?;
            grants.hosts.extend(hosts.reach(&entry).is_none().then_some(entry));
        }
        if !wanted.read.is_empty() {
            let jail = policy.jail.build().map_err(readable::refusal)?;
            for path in &wanted.read {
                // Whoever approves must see where the path really leads, so no link is followed.
                grants.read.extend(Readable::judge(&jail, path, &view, &|_| false)?);
            }
        }
        Ok(grants)
    }

    pub fn add(&self, Grants { hosts, read }: Grants) -> io::Result<()> {
        let mut state = self.state.lock();
        state.stored.refused.retain(|refused, _| !hosts.iter().any(|entry| entry.covers(refused)));
        state.hosts.granted.extend_from_slice(&hosts);
        state.stored.grants.hosts.extend(hosts);
        state.stored.grants.read.extend(read);
        layout::write_json(&self.file, &state.stored)
    }

    /// How far a destination may be followed. A refusal is noted.
    pub fn admit(&self, target: &Host) -> Result<Reach> {
        let (reach, grantable) = {
            let hosts = &self.state.lock().hosts;
            (hosts.reach(target), hosts.check_grant(&target.as_entry()))
        };
        reach.ok_or_else(|| match grantable {
            Err(Error::Host { why, .. }) => self.refuse(target, Some(why)),
            _ => self.refuse(target, None),
        })
    }

    /// Notes a refusal for the agent and for the result, and gives it back.
    pub fn refuse(&self, target: &Host, obstacle: Option<String>) -> Error {
        let entry = target.as_entry();
        let unlisted = || {
            format!("it is not on the sandbox's list; ask for it with request_access, hosts: [\"{entry}\"]")
        };
        let error = Error::host(&entry, obstacle.clone().unwrap_or_else(unlisted));
        let mut state = self.state.lock();
        if state.notices.len() < MAX_ENTRIES {
            state.notices.insert(error.to_string());
        }
        if state.stored.refused.len() < MAX_ENTRIES && state.stored.refused.insert(entry, obstacle).is_none()
        {
            self.store_findings(&state);
        }
        error
    }

    pub fn note_disarmed(&self, sentences: Vec<String>) {
        if !sentences.is_empty() {
            let mut state = self.state.lock();
            state.notices.extend(sentences.iter().take(MAX_ENTRIES).cloned());
            state.stored.disarmed.extend(sentences);
            state.stored.disarmed.truncate(MAX_ENTRIES);
            self.store_findings(&state);
        }
    }

    /// They are still in memory if this fails, and matter on disk only to the keeper after a crash.
    fn store_findings(&self, state: &State) {
        let _ = layout::write_json(&self.file, &state.stored);
    }

    pub fn take_notices(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.state.lock().notices)
    }

    pub fn findings(&self) -> Findings {
        let stored = &self.state.lock().stored;
        let refused_hosts = stored
            .refused
            .clone()
            .into_iter()
            .map(|(host, obstacle)| RefusedHost { host, obstacle })
            .collect();
        Findings { refused_hosts, disarmed: stored.disarmed.clone(), ..Findings::default() }
    }
}
