//! Takes a request through its checks and into the queue.

use std::{num::NonZeroU64, path::Path, sync::Arc, time::Duration};

use bridge_api::{ErrorCode, Failure, Isolation, Land, TaskRequest};
use bridge_core::{SessionId, TaskId, harness::Sessions, text};
use bridge_queue::{Budget, Record, Spec, Task};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::{
    blocking::{blocking, with_harness_timeout},
    bounds::{self, Bounds},
    journal::Journal,
    live_queue::LiveQueue,
    request_limits,
    sandboxes::{self, TaskSandboxes},
    settings::Settings,
    store::{Idempotency, Prompt, Store},
    workers::Workers,
};

const TITLE_SIZE: usize = 100;
/// How long after its end a task is given to a caller that repeats itself, having never got a reply.
const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

/// The task that a request stands for.
#[derive(Clone, Debug)]
pub struct Accepted {
    /// Its id.
    pub id: TaskId,
    /// Whether an earlier, identical request made it.
    pub repeated: bool,
}

/// Accepts tasks.
pub struct Intake {
    pub(crate) settings: Arc<Settings>,
    pub(crate) harness: Arc<dyn Sessions>,
    pub(crate) bounds: Arc<Bounds>,
    pub(crate) sandboxes: Arc<TaskSandboxes>,
    pub(crate) store: Store,
    pub(crate) journal: Arc<Journal>,
    pub(crate) queue: Arc<LiveQueue>,
    pub(crate) workers: Workers,
    /// Held from the check for room until a task is in the queue, so that the store and the queue agree on the order.
    pub(crate) turn: Mutex<()>,
}

impl Intake {
    /// Checks a request and commits it. The task then runs whether or not anyone waits for it.
    ///
    /// A caller that `will_wait` before it replies must then call [`replied`](Self::replied).
    pub async fn submit(
        self: &Arc<Self>,
        request: TaskRequest,
        will_wait: bool,
    ) -> Result<Accepted, Failure> {
        request_limits::check_request(&request)?;
        let (key, fingerprint) = (request.idempotency_key.clone(), fingerprint(&request));
        let idempotency = Idempotency { key, fingerprint, unanswered: will_wait };
        // A repeat with a key is answered even if its folder or session has gone since.
        if idempotency.key.is_some()
            && let Some(id) = self.repeated(&idempotency).await?
        {
            return Ok(Accepted { id, repeated: true });
        }
        if !request.after.is_empty()
            && let Some(missing) = self.store.first_missing(request.after.clone()).await?
        {
            return Err(bounds::task_not_found(&missing));
        }
        let task = self.check(&request).await?;
        let (intake, prompt) = (Arc::clone(self), Prompt { task: request.task, context: request.context });
        self.workers.run_to_end(async move { intake.commit(task, prompt, idempotency).await }).await
    }

    /// Notes whether the caller was still there for the reply. If not, its repeat gets this task even once that has ended.
    pub fn replied(&self, id: TaskId, was_heard: bool) {
        let store = self.store.clone();
        self.workers.spawn(async move {
            if let Err(failure) = store.set_unanswered(id, !was_heard).await {
                tracing::warn!(%failure, "cannot note a reply");
            }
        });
    }

    /// Closes the jail around folders whose tasks have all expired.
    pub(crate) async fn close_unused_folders(&self) -> Result<(), Failure> {
        let _turn = self.turn.lock().await;
        let folders = self.store.folders().await?;
        self.bounds.jail.folders().open_only(folders);
        Ok(())
    }

    async fn check(&self, request: &TaskRequest) -> Result<Task, Failure> {
        let first_line = request.task.trim().lines().next().unwrap_or_default();
        let title = text::cut(request.title.as_deref().unwrap_or(first_line), TITLE_SIZE).into_owned();
        // Hermes masks text that looks like a key, and `task-…` holds `sk-…`.
        let id = format!("t{}", uuid::Uuid::now_v7().simple());
        let mut task = Task::new(id.into(), title, Timestamp::now(), self.spec(request)?);
        let cwd = request.cwd.as_deref().filter(|cwd| !cwd.as_os_str().is_empty());
        if let Some(session) = &request.session_id {
            self.continue_session(&mut task, session, cwd).await?;
            if request.checks.is_none() {
                task.spec.checks = self.store.last_checks(session.clone()).await?;
            }
        } else {
            let spec = &mut task.spec;
            spec.cwd = self.bounds.task_folder(cwd).await?;
            if spec.preset.is_none() {
                spec.preset = self.store.default_preset().await?.or_else(|| self.settings.preset.clone());
            }
            spec.model = spec.model.take().or_else(|| self.settings.model.clone());
        }
        // Its changes would have nowhere to go once that worktree is applied.
        if task.spec.isolated
            && let Some(owner) = self.bounds.worktree_owner(&task.spec.cwd)
        {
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
        if task.spec.isolated {
            let (sandboxes, cwd) = (Arc::clone(&self.sandboxes.sandboxes), task.spec.cwd.clone());
            task.spec.repository = Some(blocking(move || sandboxes.top_of(&cwd)).await);
        }
        self.bounds.check_tier(task.spec.sandbox)?;
        self.sandboxes.judge(&task).await?;
        Ok(task)
    }

    /// What the request asks for, but for its folder.
    fn spec(&self, request: &TaskRequest) -> Result<Spec, Failure> {
        let default_timeout = self.settings.task_timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(Spec {
            cwd: Default::default(),
            sandbox: request.sandbox.unwrap_or(self.settings.default_sandbox),
            sandbox_was_given: request.sandbox.is_some(),
            named_session: request.session_id.clone(),
            session_title: request.title.clone(),
            preset: request.preset.clone(),
            model: request.model.clone(),
            effort: request.effort.clone(),
            repair_model: request.repair_model.clone(),
            fresh: request.fresh,
            budget: Budget {
                timeout_ms: request.timeout_ms.map_or(default_timeout, NonZeroU64::get),
                max_steps: request.max_steps.map(NonZeroU64::get),
                max_tokens: request.max_tokens.map(NonZeroU64::get),
                max_cost: request.max_cost,
            },
            checks: request
                .checks
                .iter()
                .flatten()
                .filter(|check| !check.trim().is_empty())
                .cloned()
                .collect(),
            max_repairs: request.max_repairs.unwrap_or(0).into(),
            after: request.after.clone(),
            isolated: request.isolation == Some(Isolation::Worktree),
            repository: None,
            lands_itself: request.land == Some(Land::Auto),
            setup: request.setup.iter().filter(|command| !command.trim().is_empty()).cloned().collect(),
            read: request.read.iter().filter(|path| !path.as_os_str().is_empty()).cloned().collect(),
            hosts: sandboxes::parse_hosts(&request.hosts)?.iter().map(ToString::to_string).collect(),
            caller_path: request.caller_path.clone(),
        })
    }

    /// Gives the task the session's folder and tier, and refuses it if it asks for others.
    async fn continue_session(
        &self,
        task: &mut Task,
        session: &SessionId,
        cwd: Option<&Path>,
    ) -> Result<(), Failure> {
        let spec = &mut task.spec;
        if spec.fresh || spec.isolated {
            return Err(bounds::mismatch(
                session,
                "fresh and a worktree each need a new session",
                "leave out sessionId",
            ));
        }
        let state = with_harness_timeout(self.harness.inspect(session)).await?;
        spec.cwd = self.bounds.task_folder(Some(&state.cwd)).await?;
        if !spec.sandbox_was_given {
            spec.sandbox = state.sandbox.unwrap_or(spec.sandbox);
        }
        if cwd.is_some() && self.bounds.task_folder(cwd).await? != spec.cwd {
            let why = format!("the session works in {}", spec.cwd.display());
            return Err(bounds::mismatch(session, why, "leave out cwd or sessionId"));
        }
        bounds::check_session(task, session, &state).await
    }

    async fn commit(
        &self,
        task: Task,
        prompt: Prompt,
        idempotency: Idempotency,
    ) -> Result<Accepted, Failure> {
        let _turn = self.turn.lock().await;
        if let Some(id) = self.repeated(&idempotency).await? {
            return Ok(Accepted { id, repeated: true });
        }
        self.check_room()?;
        self.journal.accepted(Record::queued(task.clone()), prompt, idempotency).await?;
        tracing::info!(task = %task.id, cwd = ?task.spec.cwd, sandbox = %task.spec.sandbox, "task accepted");
        self.bounds.jail.folders().open(task.spec.cwd.clone());
        let id = task.id.clone();
        self.queue.update(|queue, now| queue.add([Record::queued(task)], now));
        Ok(Accepted { id, repeated: false })
    }

    fn check_room(&self) -> Result<(), Failure> {
        let limit = self.settings.max_queue;
        if self.queue.read().ids().len() >= limit {
            let fix = "wait for a task to end, or raise the setting maxQueue";
            return Err(Failure::new(
                ErrorCode::QueueFull,
                "queue full",
                limit,
                "that many tasks are unfinished",
                fix,
            ));
        }
        Ok(())
    }

    /// Puts ended tasks back in the queue.
    pub(crate) async fn requeue(&self, tasks: Vec<Task>) -> Result<(), Failure> {
        let (_turn, records) =
            (self.turn.lock().await, tasks.into_iter().map(Record::queued).collect::<Vec<_>>());
        self.check_room()?;
        self.journal.reopened(records.clone()).await?;
        self.queue.update(|queue, now| queue.add(records, now));
        self.journal.announce();
        Ok(())
    }

    /// The task that an earlier request like this one made.
    async fn repeated(
        &self,
        Idempotency { key, fingerprint, .. }: &Idempotency,
    ) -> Result<Option<TaskId>, Failure> {
        let Some(key) = key else {
            return self.store.by_fingerprint(fingerprint.clone(), Timestamp::now() - REPEAT_WINDOW).await;
        };
        match self.store.by_key(key.clone()).await? {
            Some((id, earlier)) if earlier != *fingerprint => {
                let why = format_args!("{id} was made with it from other arguments");
                Err(Failure::new(
                    ErrorCode::IdempotencyConflict,
                    "idempotencyKey in use",
                    key,
                    why,
                    "use a new one",
                ))
            }
            found => Ok(found.map(|(id, _)| id)),
        }
    }
}

/// Only what was given counts towards the fingerprint, so that a later version with more arguments agrees.
fn fingerprint(request: &TaskRequest) -> Vec<u8> {
    let mut given = serde_json::to_value(request).unwrap_or_default();
    // An empty `checks` drops the inherited ones. With a key it is left out, as in the stored fingerprints.
    let drops_checks = request.idempotency_key.is_none() && request.checks.is_some();
    if let Some(fields) = given.as_object_mut() {
        fields.retain(|name, value| {
            let is_empty = value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
            !is_empty || (name == "checks" && drops_checks)
        });
        fields.sort_keys();
    }
    Sha256::digest(given.to_string()).to_vec()
}
