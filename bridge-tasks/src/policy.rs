//! The tier and preset of sessions.

use std::sync::Arc;

use bridge_api::{Policy, PolicySource};
use bridge_core::{ErrorCode, EventKind, Failure, SandboxMode, SessionId, harness::Presets};

use crate::{AUDIT, Tasks, bounds, pool, promptly};

/// Every session opens with its permission preset, tier and approval policy, at `seq` 0 to 2.
const LAST_OPENING_SEQ: u64 = 2;

impl Tasks {
    /// A session's policy; with none, that of a task that names no tier and no folder.
    pub async fn policy(&self, session: Option<SessionId>) -> Result<Policy, Failure> {
        let settings = &self.shared.settings;
        let mut policy = Policy {
            session_id: session.clone(),
            sandbox_mode: Some(settings.default_sandbox),
            source: PolicySource::Default,
            workspace_root: self.shared.jail.folders().default_folder().to_owned(),
            approval_policy: if settings.default_sandbox == SandboxMode::DangerFullAccess {
                "never"
            } else {
                "ask"
            }
            .into(),
            max_sandbox: settings.max_sandbox,
        };
        let Some(session) = session else { return Ok(policy) };
        let following = promptly(self.shared.harness.follow(&session, Some(0))).await?;
        (policy.sandbox_mode, policy.workspace_root) = (following.state.sandbox, following.state.cwd);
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
    pub async fn set_policy(&self, session: SessionId, tier: SandboxMode) -> Result<(), Failure> {
        self.shared.check_ceiling(tier)?;
        let state = promptly(self.shared.harness.inspect(&session)).await?;
        let task = self.shared.board.user_of(&session);
        if state.sandbox < Some(tier) && tier != SandboxMode::ReadOnly {
            bounds::task_folder(&self.shared, Some(&state.cwd))?;
            task.iter().try_for_each(|task| self.shared.board.make_writer(task)).map_err(|other| {
                let why = format_args!("{other} is running there, and a writer needs the folder to itself");
                Failure::new(
                    ErrorCode::Busy,
                    "folder in use",
                    state.cwd.display(),
                    why,
                    "try again when it has ended",
                )
            })?;
        }
        let shared = Arc::clone(&self.shared);
        let change = async move {
            promptly(shared.harness.set_sandbox(&session, tier)).await?;
            let from = state.sandbox.map(SandboxMode::as_str);
            tracing::info!(target: AUDIT, event = "tier", %session, from, to = tier.as_str(), by = "set_policy");
            shared.board.retier(&session, tier);
            Ok(())
        };
        self.shared.unbroken(change).await
    }

    /// The preset that the bridge gives a task that names none, and where that comes from. With `None`,
    /// Harness's default holds.
    pub fn own_preset(&self) -> Result<Option<(String, &'static str)>, Failure> {
        let chosen = self.shared.store.default_preset()?.map(|preset| (preset, "preset_set"));
        Ok(chosen.or_else(|| Some((self.shared.settings.preset.clone()?, "settings"))))
    }

    /// Harness's presets, with the default that tasks get.
    pub async fn presets(&self) -> Result<Presets, Failure> {
        let mut presets = promptly(self.shared.harness.presets()).await?;
        presets.default = self.own_preset()?.map_or(presets.default, |(preset, _)| preset);
        Ok(presets)
    }

    /// Sets the preset of a blank session; with none, the bridge's own default. Harness's is left alone.
    pub async fn set_preset(&self, preset: String, session: Option<&SessionId>) -> Result<(), Failure> {
        pool::choose_preset(&self.presets().await?, Some(&preset))?;
        let Some(session) = session else { return self.shared.store.set_default_preset(preset).await };
        promptly(self.shared.harness.select_preset(session, &preset)).await
    }
}
