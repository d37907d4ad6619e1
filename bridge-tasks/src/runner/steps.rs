//! Takes the steps of one task, and tells the queue what came of each.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bridge_api::{Actor, AuditEntry, Check, Conflict, ErrorCode, Failure, TierChange};
use bridge_core::{
    Event, EventKind, Harness, HarnessError, ModelId, SessionId, TaskId,
    harness::{Delivery, Following},
};
use bridge_queue::{Binding, Changes, Input, Landing, Message, Record, SessionView, Step, Task};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use tokio::sync::Notify;

use super::{finish::Finisher, landing::LandingTurn, subagents::SubagentMeter};
use crate::{
    blocking::{blocking, with_harness_timeout},
    bounds::{self, Bounds},
    journal::Journal,
    live_queue::LiveQueue,
    pool::{OpenSession, Pool},
    prompt::{self, Earlier, Situation},
    sandboxes::{self, TaskSandboxes},
    snapshots::Snapshots,
    step_error::StepError,
    store::Store,
    worktrees::Worktrees,
};

/// Keeps a step that panics each time from filling the log.
const PANIC_PAUSE: Duration = Duration::from_millis(200);

/// What steps are taken with.
pub struct Services {
    pub queue: Arc<LiveQueue>,
    pub harness: Arc<dyn Harness>,
    pub store: Store,
    pub journal: Arc<Journal>,
    pub bounds: Arc<Bounds>,
    pub snapshots: Arc<Snapshots>,
    pub sandboxes: Arc<TaskSandboxes>,
    pub worktrees: Arc<Worktrees>,
    pub pool: Pool,
    pub finisher: Finisher,
}

pub struct Runner {
    services: Arc<Services>,
    id: TaskId,
    wake: Arc<Notify>,
    followed: Option<Followed>,
    /// The running check. Dropping it ends its command.
    check: Option<BoxFuture<'static, Result<Check, Failure>>>,
    /// What its agent is to resolve, if an update of its worktree came before its prompt.
    conflicts: Vec<Conflict>,
    landing_turn: LandingTurn,
    subagent_meter: SubagentMeter,
    /// The model that its session had, once the repair model has taken its place.
    model_before_repairs: Option<ModelId>,
}

/// The session that a runner last followed.
struct Followed {
    session: SessionId,
    /// They end when the connection does.
    events: BoxStream<'static, Event>,
}

impl Runner {
    pub fn new(services: Arc<Services>, id: TaskId, wake: Arc<Notify>) -> Self {
        Self {
            subagent_meter: SubagentMeter::new(services.finisher.history.clone()),
            model_before_repairs: None,
            services,
            id,
            wake,
            followed: None,
            check: None,
            conflicts: Vec::new(),
            landing_turn: LandingTurn::default(),
        }
    }

    /// Runs until the task has left the queue. A panic fails the task like any other error, so its folder is freed.
    pub async fn run(mut self) {
        while AssertUnwindSafe(self.take_steps()).catch_unwind().await.is_err() {
            let fix = "report this bug with the bridge's log";
            self.tell(Input::Failed(Failure::new(
                ErrorCode::Internal,
                "task failed",
                &self.id,
                "its runner panicked",
                fix,
            )));
            tokio::time::sleep(PANIC_PAUSE).await;
        }
    }

    async fn take_steps(&mut self) {
        while let Some(step) = self.services.queue.update(|queue, now| queue.next_step(&self.id, now)) {
            if !matches!(step, Step::RunCheck { .. }) {
                self.check = None;
            }
            if !matches!(step, Step::Land { .. }) {
                self.landing_turn.forget_checked();
            }
            match self.take(step).await {
                Ok(None) => {}
                Ok(Some(input)) => self.tell(input),
                Err(error) => {
                    let input = self.input_for(error);
                    self.tell(input);
                }
            }
        }
    }

    fn tell(&self, input: Input) {
        self.services.queue.update(|queue, now| queue.apply(&self.id, input, now));
    }

    /// `None` for a step whose outcome shows in the session's events.
    async fn take(&mut self, step: Step) -> Result<Option<Input>, StepError> {
        let services = Arc::clone(&self.services);
        let Services { harness, .. } = &*services;
        let input = match step {
            Step::PrepareFolder => self.prepare_folder().await?,
            Step::OpenSession { until } => self.open_session(until).await?,
            Step::Save => {
                let record = self.record()?;
                services.journal.started(record).await.map(|()| Input::Saved)?
            }
            Step::TrySave => {
                if let Err(failure) = services.store.update(vec![self.record()?], None).await {
                    tracing::warn!(task = %self.id, %failure, "cannot store a task's checkpoint");
                }
                return Ok(None);
            }
            Step::Follow(binding) => self.follow(binding).await?,
            Step::Send { request_id, message, recheck, harness_pid } => {
                self.landing_turn = LandingTurn::default();
                return self.send(&request_id, message, recheck, harness_pid).await.map(|()| None);
            }
            Step::Withdraw(item) => {
                return Ok(harness.withdraw(&self.session()?, &item).await.map(|_| None)?);
            }
            Step::CancelTurn => return Ok(harness.cancel(&self.session()?).await.map(|()| None)?),
            Step::ListSubagents => Input::Subagents(harness.busy_subagents(&self.session()?).await?),
            Step::ListJobs => Input::Jobs(harness.jobs(&self.session()?).await?),
            Step::StopBackground { subagents, jobs } => {
                let session = self.session()?;
                for child in subagents {
                    unless_refused(harness.interrupt_subagent(&session, &child).await)?;
                }
                for job in jobs {
                    unless_refused(harness.kill_job(&session, &job).await)?;
                }
                return Ok(None);
            }
            Step::Wait { until } => self.wait(until).await?,
            Step::RunCheck { command, until } => {
                if self.check.is_none() {
                    let task = self.record()?.task;
                    let check = async move {
                        services.bounds.check_task(&task).await?;
                        if task.spec.checks.first() == Some(&command)
                            && let Some(failed_setup) = services.worktrees.prepare_checks(&task).await?
                        {
                            return Ok(failed_setup);
                        }
                        services.sandboxes.run_check(&task, command).await
                    };
                    self.check = Some(check.boxed());
                }
                self.wait(until).await?
            }
            Step::Land { may_repair, until } => self.land(may_repair, until).await?,
            Step::Inspect { stop_processes, compare } => {
                let task = self.record()?.task;
                self.leave_session(&task).await;
                Input::Inspected(Box::new(services.finisher.inspect(&task, stop_processes, compare).await))
            }
            Step::Commit(ending) => {
                services.finisher.commit(*ending).await;
                return Ok(None);
            }
        };
        Ok(Some(input))
    }

    /// Takes the last count of the sub-agents, and spares the session's next task the repair model.
    async fn leave_session(&mut self, task: &Task) {
        let subagents = self.services.queue.read().subagents(&task.id);
        if let Some(used) = self.subagent_meter.final_totals(&subagents).await {
            self.tell(Input::SubagentsUsed(used));
        }
        if let (Some(model), Ok(session)) = (self.model_before_repairs.take(), self.session()) {
            let select = self.services.harness.select_model(&session, &model, task.spec.effort.as_deref());
            if let Err(failure) = with_harness_timeout(select).await {
                tracing::warn!(task = %task.id, %failure, "cannot give the session its own model back");
            }
        }
    }

    async fn prepare_folder(&mut self) -> Result<Input, Failure> {
        let (Services { bounds, snapshots, worktrees, queue, .. }, task) =
            (&*self.services, &self.record()?.task);
        bounds.check_task(task).await?;
        let writers = queue.read().writers_beside(&task.id);
        if task.spec.isolated {
            let worktree = match task.live_worktree() {
                Some(worktree) => {
                    self.conflicts = worktrees.update_for_agent(task).await?;
                    worktree.clone()
                }
                None => {
                    let worktree = worktrees.make(task, &writers).await?;
                    snapshots.note_checked_files(task).await?;
                    worktree
                }
            };
            if !task.spec.checks.is_empty() {
                snapshots.try_on_folder(task, "cannot copy", |folder, _| folder.mark_not_passed()).await?;
            }
            return Ok(Input::FolderPrepared {
                changes: Changes::InWorktree,
                worktree: Some(worktree),
                frozen_copy: None,
            });
        }
        if !writers.is_empty() {
            let frozen_copy = Some(worktrees.make(task, &writers).await?);
            return Ok(Input::FolderPrepared { changes: Changes::Unchanged, worktree: None, frozen_copy });
        }
        self.conflicts = worktrees.update_for_follow_up(task).await?;
        Ok(Input::FolderPrepared { changes: snapshots.begin(task).await, worktree: None, frozen_copy: None })
    }

    async fn land(&mut self, may_repair: bool, until: Option<Duration>) -> Result<Input, StepError> {
        let (services, task) = (Arc::clone(&self.services), &self.record()?.task);
        let Services { bounds, worktrees, queue, .. } = &*services;
        let lock = tokio::select! {
            biased;
            event = next_event(&mut self.followed) => return self.take_event(event).await,
            () = until_stopping(queue, &task.id, &self.wake, until) => return Ok(Input::Woke),
            lock = self.landing_turn.wait(worktrees, queue, task) => lock?,
        };
        let Some(_lock) = lock else { return Ok(Input::Landing(Landing::Over { saved_to: None })) };
        bounds.check_task(task).await?;
        Ok(Input::Landing(self.landing_turn.land(worktrees, task, may_repair).await?))
    }

    async fn open_session(&mut self, until: Option<Duration>) -> Result<Input, StepError> {
        let (services, task) = (Arc::clone(&self.services), self.record()?.task);
        let stop = || until_stopping(&services.queue, &task.id, &self.wake, until);
        let needs = tokio::select! {
            biased;
            () = stop() => return Ok(Input::Woke),
            needs = services.harness.agent_needs() => needs?,
        };
        services.bounds.check_task(&task).await?;
        if !task.spec.setup.is_empty() {
            services.sandboxes.create(&task, needs.clone()).await?;
            services.sandboxes.start(&task).await?;
            let failed = tokio::select! {
                biased;
                () = stop() => return Ok(Input::Woke),
                ran = services.sandboxes.run_setup(&task) => ran?,
            };
            // It may fail on the very conflict or fault that a retry is to mend. It runs again before the checks.
            if let Some(failed) = failed.filter(|_| !task.keeps_changes()) {
                return Err(bridge_queue::setup_failure(&failed).into());
            }
        }
        let find_session = async {
            tokio::select! {
                biased;
                () = stop() => Ok(None),
                opened = services.pool.open(&task) => opened.map(Some),
            }
        };
        // The sandbox is waited for even after a cancel, or it could come up after its own clean-up.
        let start_sandbox = async {
            services.sandboxes.create(&task, needs).await?;
            services.sandboxes.start(&task).await
        };
        let (opened, started) = tokio::join!(find_session, start_sandbox);
        let Some(OpenSession { binding, following }) = opened? else { return Ok(Input::Woke) };
        started?;
        services.sandboxes.bind(&task.id, &binding.session).await?;
        // The events before its start are not the task's.
        let view = self.listen(binding.session.clone(), Following { backlog: Vec::new(), ..following });
        Ok(Input::SessionOpened(binding, view))
    }

    async fn follow(&mut self, Binding { session, after_seq, .. }: Binding) -> Result<Input, StepError> {
        let (services, task) = (Arc::clone(&self.services), self.record()?.task);
        // A task from format 1 of the store has no sandbox yet. To be stopped, it needs none.
        if !services.queue.read().is_stopping(&task.id) {
            let needs = services.harness.agent_needs().await?;
            services.sandboxes.create(&task, needs).await?;
            services.sandboxes.bind(&task.id, &session).await?;
        }
        match services.harness.follow(&session, Some(after_seq)).await {
            Ok(following) => Ok(Input::Followed(self.listen(session, following))),
            Err(missing @ HarnessError::SessionNotFound(_)) => Ok(Input::SessionMissing(missing.into())),
            Err(error) => Err(error.into()),
        }
    }

    fn listen(
        &mut self,
        session: SessionId,
        Following { state, backlog, live }: Following,
    ) -> Box<SessionView> {
        self.followed = Some(Followed { session, events: live });
        Box::new(SessionView { state, backlog, harness_pid: self.services.harness.status().pid })
    }

    async fn send(
        &mut self,
        request_id: &str,
        message: Message,
        recheck: bool,
        harness_pid: Option<u32>,
    ) -> Result<(), StepError> {
        let (services, session, task) = (Arc::clone(&self.services), self.session()?, self.record()?.task);
        if recheck {
            services.bounds.check_task(&task).await?;
            let state = services.harness.inspect(&session).await?;
            bounds::check_session(&task, &session, &state).await?;
        }
        if task.spec.repair_model.is_some() && matches!(message, Message::Repair { .. } | Message::Resolve(_))
        {
            let before = services.pool.select_repair_model(&session, &task.spec).await?;
            self.model_before_repairs.get_or_insert(before);
        }
        let (text, delivery) = match message {
            Message::Task => {
                (task_prompt(&services, task, &session, self.conflicts.clone()).await?, Delivery::NewTurn)
            }
            Message::Resume(unseen) => (prompt::resume(&unseen), Delivery::NewTurn),
            Message::Repair { failed, after_merge } => {
                (prompt::repair(&failed, after_merge), Delivery::NewTurn)
            }
            Message::Resolve(conflicts) => (prompt::resolve(&conflicts), Delivery::NewTurn),
            Message::Steer(text) => (text, Delivery::Steer),
        };
        if services.harness.status().pid != harness_pid {
            return Err(HarnessError::Disconnected("Harness was restarted".into()).into());
        }
        Ok(services.harness.prompt(&session, request_id, &text, delivery).await?)
    }

    /// Waits for the next event, the end of the running check, news of sub-agents, a wake or a moment.
    async fn wait(&mut self, until: Option<Duration>) -> Result<Input, StepError> {
        let check = async {
            match &mut self.check {
                Some(check) => check.await,
                None => pending().await,
            }
        };
        let subagents = self.services.queue.read().subagents(&self.id);
        self.subagent_meter.take_up(&subagents.continued).await;
        let event = tokio::select! {
            biased;
            event = next_event(&mut self.followed) => event,
            used = self.subagent_meter.next_change(&subagents) => return Ok(Input::SubagentsUsed(used)),
            ran = check => {
                self.check = None;
                return Ok(Input::CheckEnded(ran?));
            }
            () = self.wake.notified() => return Ok(Input::Woke),
            () = self.services.queue.clock().sleep_until(until) => return Ok(Input::Woke),
        };
        self.take_event(event).await
    }

    async fn take_event(&mut self, event: Option<Event>) -> Result<Input, StepError> {
        let event = event.ok_or_else(|| HarnessError::Disconnected("the session's events ended".into()))?;
        if let EventKind::Sandbox(to) = event.kind {
            let (session, task) = (self.session()?, Some(self.id.clone()));
            let change = TierChange { session, task, from: None, to, by: Actor::SeenInHarness };
            if let Err(failure) = self.services.journal.audit(AuditEntry::Tier(change), Vec::new()).await {
                tracing::warn!(task = %self.id, %failure, "cannot record a change of tier");
            }
        }
        Ok(Input::Event(event))
    }

    fn input_for(&mut self, error: StepError) -> Input {
        let harness_pid = self.services.harness.status().pid;
        // The session is followed afresh, and the end of the old events must not be taken for another cut.
        self.followed = None;
        match error {
            StepError::Harness(error @ HarnessError::Disconnected(_)) => {
                tracing::info!(task = %self.id, %error, "lost the session; looking again");
                Input::Disconnected { failure: error.into(), harness_pid }
            }
            StepError::Harness(error @ HarnessError::Unavailable(_)) => {
                Input::Unavailable { failure: error.into(), harness_pid }
            }
            StepError::Harness(error) => Input::Failed(error.into()),
            StepError::Other(failure) => Input::Failed(failure),
        }
    }

    fn record(&self) -> Result<Record, Failure> {
        self.services.queue.read().record(&self.id).ok_or_else(|| bounds::task_not_found(&self.id))
    }

    fn session(&self) -> Result<SessionId, HarnessError> {
        let session = self.followed.as_ref().map(|followed| followed.session.clone());
        session.ok_or_else(|| HarnessError::Disconnected("the session is not followed".into()))
    }
}

async fn next_event(followed: &mut Option<Followed>) -> Option<Event> {
    match followed {
        Some(followed) => followed.events.next().await,
        None => pending().await,
    }
}

/// Ends once the task must stop: it was cancelled, or `deadline` has come.
async fn until_stopping(queue: &LiveQueue, id: &TaskId, wake: &Notify, deadline: Option<Duration>) {
    loop {
        let is_stopping = queue.update(|queue, now| {
            queue.apply(id, Input::Woke, now);
            queue.is_stopping(id)
        });
        if is_stopping {
            return;
        }
        tokio::select! {
            () = wake.notified() => {}
            () = queue.clock().sleep_until(deadline) => {}
        }
    }
}

async fn task_prompt(
    services: &Services,
    task: Task,
    session: &SessionId,
    conflicts: Vec<Conflict>,
) -> Result<String, Failure> {
    let prompt = services.store.prompt(task.id.clone()).await?.unwrap_or_default();
    let mut earlier = Vec::new();
    if !task.spec.after.is_empty() {
        let found = services.store.with_results(task.spec.after.clone(), |record, result| Earlier {
            title: record.task.title,
            summary: result.map(|result| result.headline().to_owned()).unwrap_or_default(),
        });
        earlier.extend(found.await?.into_iter().flatten());
    }
    let hosts = [services.sandboxes.standing_hosts(), &sandboxes::parse_hosts(&task.spec.hosts)?].concat();
    let undone = services.store.undone(session.clone()).await?;
    let mut failed_checks = Vec::new();
    if task.retry.is_some() {
        let last = services
            .store
            .with_results(vec![task.id.clone()], |_, result| result.map(|result| result.checks));
        failed_checks
            .extend(last.await?.into_iter().flatten().flatten().flatten().filter(|check| !check.passed()));
    }
    let situation = Situation { earlier, undone, hosts, conflicts, failed_checks };
    Ok(blocking(move || prompt::task(&prompt, &task, &situation)).await)
}

/// One stop that Harness refuses must not spare the others. It is tried again in the next round.
fn unless_refused(outcome: Result<(), HarnessError>) -> Result<(), HarnessError> {
    match outcome {
        Err(error @ HarnessError::Refused { .. }) => tracing::warn!(%error, "cannot stop a part of a task"),
        other => other?,
    }
    Ok(())
}
