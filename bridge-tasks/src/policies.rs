//! The tier and preset of sessions.

use std::sync::Arc;

use bridge_api::{Actor, AuditEntry, Failure, Policy, PolicySource, TierChange};
use bridge_core::{EventKind, Harness, SandboxMode, SessionId, harness::Presets};
use bridge_queue::WriteGrant;

use crate::{
    blocking::with_harness_timeout, bounds::Bounds, journal::Journal, live_queue::LiveQueue, pool,
    settings::Settings, store::Store, workers::Workers, write_access::WriteAccess,
};

/// Every session opens with its permission preset, tier and approval policy, at `seq` 0 to 2.
const LAST_OPENING_SEQ: u64 = 2;

/// Shows and changes tiers and presets.
pub struct Policies {
    pub(crate) settings: Arc<Settings>,
    pub(crate) harness: Arc<dyn Harness>,
    pub(crate) bounds: Arc<Bounds>,
    pub(crate) store: Store,
    pub(crate) journal: Arc<Journal>,
    pub(crate) queue: Arc<LiveQueue>,
    pub(crate) write_access: Arc<WriteAccess>,
    pub(crate) workers: Workers,
}

impl Policies {
    /// A session's policy; with none, that of a task that names no tier and no folder.
    pub async fn policy(&self, session: Option<SessionId>) -> Result<Policy, Failure> {
        let tier = self.settings.default_sandbox;
        let mut policy = Policy {
            session_id: session.clone(),
            sandbox_mode: Some(tier),
            source: PolicySource::Default,
            workspace_root: self.bounds.jail.folders().default_folder().to_owned(),
            approval_policy: if tier == SandboxMode::DangerFullAccess { "never" } else { "ask" }.into(),
            max_sandbox: self.settings.max_sandbox,
        };
        let Some(session) = session else { return Ok(policy) };
        let following = with_harness_timeout(self.harness.follow(&session, Some(0))).await?;
        policy.sandbox_mode = following.state.sandbox;
        policy.workspace_root = following.state.cwd;
        for event in following.backlog {
            match event.kind {
                EventKind::Sandbox(_) if event.seq > LAST_OPENING_SEQ => {
                    policy.source = PolicySource::Override
                }
                EventKind::ApprovalPolicy(name) => policy.approval_policy = name,
                _ => {}
            }
        }
        Ok(policy)
    }

    /// Changes a session's tier, live or stored. A task that runs in it goes on in the new tier.
    pub async fn set_policy(self: &Arc<Self>, session: SessionId, tier: SandboxMode) -> Result<(), Failure> {
        self.bounds.check_tier(tier)?;
        let state = with_harness_timeout(self.harness.inspect(&session)).await?;
        if state.sandbox < Some(tier) && tier != SandboxMode::ReadOnly {
            self.bounds.task_folder(Some(&state.cwd)).await?;
            let user = self.queue.read().user_of(&session).cloned();
            if let Some(task) = user {
                self.write_access.grant(&task, WriteGrant::WiderTier).await?;
            }
        }
        let policies = Arc::clone(self);
        let change = async move {
            with_harness_timeout(policies.harness.set_sandbox(&session, tier)).await?;
            let records = policies.queue.update(|queue, now| queue.set_tier(&session, tier, now));
            let change =
                TierChange { session, task: None, from: state.sandbox, to: Some(tier), by: Actor::SetPolicy };
            policies.journal.audit(AuditEntry::Tier(change), records).await
        };
        self.workers.run_to_end(change).await
    }

    /// The preset that the bridge gives a task that names none, and where that comes from. With `None`,
    /// Harness's default holds.
    pub async fn own_preset(&self) -> Result<Option<(String, &'static str)>, Failure> {
        let chosen = self.store.default_preset().await?.map(|preset| (preset, "preset_set"));
        Ok(chosen.or_else(|| Some((self.settings.preset.clone()?, "settings"))))
    }

    /// Harness's presets, with the default that tasks get.
    pub async fn presets(&self) -> Result<Presets, Failure> {
        let (mut presets, own) =
            tokio::try_join!(with_harness_timeout(self.harness.presets()), self.own_preset())?;
        if let Some((preset, _)) = own {
            presets.default = preset;
        }
        Ok(presets)
    }

    /// Sets the preset of a blank session; with none, the bridge's own default. Harness's is left alone.
    pub async fn set_preset(&self, preset: String, session: Option<&SessionId>) -> Result<(), Failure> {
        pool::choose_preset(&self.presets().await?, Some(&preset))?;
        match session {
            Some(session) => with_harness_timeout(self.harness.select_preset(session, &preset)).await,
            None => self.store.set_default_preset(preset).await,
        }
    }
}
