//! What a caller asks for, and the checks that it passes before it becomes a task.

use std::{num::NonZeroU64, path::PathBuf};

use bridge_api::{Isolation, TaskRequest};
use bridge_core::{ErrorCode, Failure, text};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::{
    bounds::{check_session, mismatch, task_folder},
    record::{Brief, Budget, Order, Record, Work},
    sandbox_failure, sandboxes,
    shared::{Shared, promptly},
};

const MAX_BRIEF_BYTES: usize = 1024 * 1024;
const MAX_NAME_BYTES: usize = 4096;
const MAX_CHECKS: usize = 10;
const MAX_CHECK_BYTES: usize = 64 << 10;
const MAX_DEPENDENCIES: usize = 100;
const MAX_GRANTS: usize = 100;
const TITLE_SIZE: usize = 100;

/// A request's key, and what tells a repeat from another request with that key.
pub struct Idempotency {
    pub key: String,
    pub fingerprint: Vec<u8>,
}

pub trait Accept {
    fn idempotency(&self) -> Option<Idempotency>;
    async fn accept(self, shared: &Shared) -> Result<(Record, Brief), Failure>;
    fn check_sizes(&self) -> Result<(), Failure>;
}

impl Accept for TaskRequest {
    fn idempotency(&self) -> Option<Idempotency> {
        let key = self.idempotency_key.clone()?;
        // Only what was given counts, so that a later version with more arguments agrees.
        let mut given = serde_json::to_value(self).ok()?;
        let fields = given.as_object_mut()?;
        fields.retain(|_, value| {
            !(value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty))
        });
        fields.sort_keys();
        Some(Idempotency { key, fingerprint: Sha256::digest(given.to_string()).to_vec() })
    }

    async fn accept(self, shared: &Shared) -> Result<(Record, Brief), Failure> {
        let Self { context, title, preset, model, session_id: named_session, .. } = self;
        let hosts = self.hosts.iter().filter(|host| !host.trim().is_empty()).map(|host| host.parse());
        let mut order = Order {
            cwd: PathBuf::new(),
            sandbox: self.sandbox.unwrap_or(shared.settings.default_sandbox),
            sandbox_was_given: self.sandbox.is_some(),
            named_session: named_session.clone(),
            session_title: title.clone(),
            preset,
            model,
            checks: self.checks.into_iter().filter(|check| !check.trim().is_empty()).collect(),
            max_repairs: self.max_repairs.unwrap_or(0).into(),
            after: self.after,
            isolated: self.isolation == Some(Isolation::Worktree),
            worktree: None,
            read: self.read.into_iter().filter(|path| !path.as_os_str().is_empty()).collect(),
            hosts: hosts.collect::<Result<_, _>>().map_err(sandbox_failure)?,
            caller_path: self.caller_path,
            fresh: self.fresh,
            budget: Budget {
                timeout_ms: self
                    .timeout_ms
                    .map_or(shared.settings.task_timeout.as_millis() as u64, NonZeroU64::get),
                max_steps: self.max_steps.map(NonZeroU64::get),
                max_tokens: self.max_tokens.map(NonZeroU64::get),
            },
        };
        let cwd = self.cwd.as_deref().filter(|cwd| !cwd.as_os_str().is_empty());
        if let Some(session) = &named_session {
            if self.fresh || order.isolated {
                return Err(mismatch(
                    session,
                    "fresh and a worktree each need a new session",
                    "leave out sessionId",
                ));
            }
            let state = promptly(shared.harness.inspect(session)).await?;
            order.cwd = task_folder(shared, Some(&state.cwd))?;
            order.sandbox = self.sandbox.or(state.sandbox).unwrap_or(order.sandbox);
            if let Some(cwd) = cwd
                && task_folder(shared, Some(cwd))? != order.cwd
            {
                let why = format_args!("the session works in {}", order.cwd.display());
                return Err(mismatch(session, why, "leave out cwd or sessionId"));
            }
            check_session(&order, session, &state)?;
        } else {
            order.cwd = task_folder(shared, cwd)?;
            order.preset =
                order.preset.or(shared.store.default_preset()?).or_else(|| shared.settings.preset.clone());
            order.model = order.model.or_else(|| shared.settings.model.clone());
        }
        // Its changes would have nowhere to go once that worktree is applied.
        if let Some(owner) = shared.owner_of(&order.cwd).filter(|_| order.isolated) {
            let (why, fix) =
                ("it is a private copy already", "leave out isolation, or apply that task first");
            return Err(Failure::new(
                ErrorCode::InvalidArgument,
                "cannot copy the worktree of",
                owner,
                why,
                fix,
            ));
        }
        shared.check_ceiling(order.sandbox)?;
        sandboxes::judge(shared, &order).await?;
        let title = title.as_deref().unwrap_or_else(|| self.task.trim().lines().next().unwrap_or_default());
        let record = Record {
            // Hermes masks text that looks like a key, and `task-…` holds `sk-…`.
            id: format!("t{}", uuid::Uuid::now_v7().simple()).into(),
            title: text::cut(title, TITLE_SIZE).into_owned(),
            created_at: Timestamp::now(),
            order,
            started_at: None,
            paused_at: None,
            seat: None,
            work: Work::NotBegun,
            end: None,
        };
        Ok((record, Brief { task: self.task, context }))
    }

    fn check_sizes(&self) -> Result<(), Failure> {
        let size = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        check_text("task", &self.task, size(&self.context))?;
        for (field, count, limit) in [
            ("checks", self.checks.len(), MAX_CHECKS),
            ("after", self.after.len(), MAX_DEPENDENCIES),
            ("read", self.read.len(), MAX_GRANTS),
            ("hosts", self.hosts.len(), MAX_GRANTS),
        ] {
            if count > limit {
                return Err(Failure::new(
                    ErrorCode::TooLarge,
                    "too many",
                    field,
                    format_args!("the limit is {limit}"),
                    "combine some",
                ));
            }
        }
        if let Some(check) =
            self.checks.iter().find(|check| check.len() > MAX_CHECK_BYTES || check.contains('\0'))
        {
            return Err(Failure::new(
                ErrorCode::InvalidArgument,
                "invalid check",
                check,
                "it holds a NUL or passes 64 KiB",
                "call a script instead",
            ));
        }
        let session = self.session_id.as_ref().map_or(0, |id| id.as_str().len());
        [
            ("title", size(&self.title)),
            ("preset", size(&self.preset)),
            ("model", size(&self.model)),
            ("sessionId", session),
            ("idempotencyKey", size(&self.idempotency_key)),
        ]
        .into_iter()
        .try_for_each(|(field, bytes)| check_size(field, bytes, MAX_NAME_BYTES, "shorten it"))
    }
}

/// Checks words for the agent, which are sent with `more_bytes` of others.
pub(crate) fn check_text(field: &str, text: &str, more_bytes: usize) -> Result<(), Failure> {
    if text.trim().is_empty() {
        return Err(Failure::new(
            ErrorCode::EmptyArgument,
            "empty argument",
            field,
            "it is blank",
            "say what to do",
        ));
    }
    let field = if more_bytes == 0 { field.to_owned() } else { format!("{field} with its context") };
    check_size(&field, text.len() + more_bytes, MAX_BRIEF_BYTES, "put long material in a file and name that")
}

fn check_size(field: &str, bytes: usize, limit: usize, fix: &str) -> Result<(), Failure> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Failure::new(
        ErrorCode::TooLarge,
        "too large",
        field,
        format_args!("{bytes} bytes, and the limit is {limit}"),
        fix,
    ))
}
