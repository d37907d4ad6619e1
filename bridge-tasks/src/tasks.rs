//! Puts the parts together, and starts and stops them.

use std::sync::Arc;

use bridge_api::Failure;
use bridge_core::{Harness, harness::HarnessMode};
use bridge_fs_jail::Jail;
use bridge_queue::Queue;
use bridge_sandbox::Sandboxes;
use bridge_sessions::History;
use bridge_workdir::Workdirs;

use crate::{
    answers::Answers,
    apply::Applier,
    blocking::blocking,
    bounds::Bounds,
    changes::TaskChanges,
    controls::Controls,
    intake::Intake,
    journal::Journal,
    live_queue::LiveQueue,
    policies::Policies,
    pool::Pool,
    reader::Reader,
    relay::{Relay, Watcher},
    retry::Retrier,
    runner::{self, Finisher, Services},
    sandboxes::TaskSandboxes,
    session_watchers::SessionWatchers,
    settings::Settings,
    snapshots::Snapshots,
    store::Store,
    upkeep::{self, Sweeper},
    webhooks,
    workers::Workers,
    worktrees::Worktrees,
    write_access::WriteAccess,
};

/// The task queue, with a part for each kind of call. Clones share it.
#[derive(Clone)]
pub struct Tasks {
    /// Accepts tasks.
    pub intake: Arc<Intake>,
    /// Shows them, and waits for them.
    pub reader: Arc<Reader>,
    /// Stops and steers them.
    pub controls: Arc<Controls>,
    /// Answers their approvals and questions.
    pub answers: Arc<Answers>,
    /// Shows their changes.
    pub changes: Arc<TaskChanges>,
    /// Applies and undoes their changes.
    pub applier: Arc<Applier>,
    /// Runs them again.
    pub retrier: Arc<Retrier>,
    /// Shows and changes tiers and presets.
    pub policies: Arc<Policies>,
    /// The settings in force.
    pub settings: Arc<Settings>,
    /// File access, which without roots covers the tasks' folders.
    pub jail: Arc<Jail>,
    services: Arc<Services>,
    workers: Workers,
}

impl Tasks {
    /// Opens the store and takes up its unfinished tasks.
    pub async fn open(
        settings: Settings,
        sandboxes: Arc<Sandboxes>,
        harness: Arc<dyn Harness>,
        history: Arc<History>,
    ) -> Result<Self, Failure> {
        let (settings, workers) = (Arc::new(settings), Workers::default());
        let state_dir = settings.state_dir.clone();
        let (store, workdirs) =
            blocking(move || (Store::open(&state_dir.join("tasks.db")), Workdirs::new(&state_dir))).await;
        let (store, worktrees, recovering) = (store?, workdirs.worktrees(), workdirs.clone());
        for error in blocking(move || recovering.recover()).await {
            tracing::error!(%error, "cannot take back an apply or undo that was cut short");
        }
        let jail = Arc::new(sandboxes.jail().clone().with_worktrees(&worktrees));
        jail.folders().open_only(store.folders().await?);
        let (unfinished, watched) = (store.unfinished().await?, store.watched_sessions().await?);

        let (queue, effects) = LiveQueue::new(Queue::new(bridge_queue::Settings {
            max_agents: settings.max_agents,
            worktrees: worktrees.clone(),
            approval_timeout: settings.approval_timeout,
            prices: settings.prices.clone(),
        }));
        let queue = Arc::new(queue);
        let journal = Arc::new(Journal::new(store.clone(), &settings));
        let snapshots =
            Arc::new(Snapshots { workdirs: workdirs.clone(), jail: jail.clone(), locks: Default::default() });
        let sandboxes = Arc::new(TaskSandboxes {
            sandboxes,
            jail: jail.clone(),
            workdirs,
            check_timeout: settings.check_timeout,
        });
        let session_watchers =
            Arc::new(SessionWatchers::new(harness.clone(), store.clone(), queue.clone(), workers.clone()));
        let bounds =
            Arc::new(Bounds { jail, store: store.clone(), worktrees, max_sandbox: settings.max_sandbox });
        let worktrees = Arc::new(Worktrees {
            bounds: bounds.clone(),
            snapshots: snapshots.clone(),
            sandboxes: sandboxes.clone(),
            landings: Default::default(),
        });
        let services = Arc::new(Services {
            pool: Pool {
                harness: harness.clone(),
                store: store.clone(),
                queue: queue.clone(),
                settings: settings.clone(),
            },
            finisher: Finisher {
                queue: queue.clone(),
                journal: journal.clone(),
                worktrees: worktrees.clone(),
                history,
                snapshots: snapshots.clone(),
                sandboxes: sandboxes.clone(),
                session_watchers: session_watchers.clone(),
            },
            queue,
            harness,
            store,
            journal,
            snapshots,
            sandboxes,
            bounds,
            worktrees,
        });

        let resumed = services.queue.update(|queue, now| queue.add(unfinished, now));
        if !resumed.is_empty()
            && let Err(failure) = services.store.update(resumed, None).await
        {
            tracing::warn!(%failure, "cannot store the end of a pause");
        }
        workers.spawn(runner::dispatch(effects, services.clone(), workers.clone()));
        watched.into_iter().for_each(|session| session_watchers.watch(session, None));
        let tasks = Self::assemble(settings, services, workers);
        tasks.start_chores();
        Ok(tasks)
    }

    /// Lets go of all tasks and ends all waits. Unfinished tasks go on when the store is next opened.
    pub async fn shutdown(&self) {
        self.workers.stop().await;
        let Services { harness, queue, store, .. } = &*self.services;
        // An attached Harness works on, so its tasks' time goes on too.
        let is_managed = harness.status().mode == HarnessMode::Managed;
        let paused = if is_managed { queue.update(Queue::pause_budgets) } else { Vec::new() };
        // Even with no records, this waits for the writes before it.
        if let Err(failure) = store.update(paused, None).await {
            tracing::warn!(%failure, "cannot pause the tasks' time budgets");
        }
    }

    /// Gives each part what it needs.
    fn assemble(settings: Arc<Settings>, services: Arc<Services>, workers: Workers) -> Self {
        let Services { queue, harness, store, journal, bounds, snapshots, sandboxes, .. } = &*services;
        let relay = Arc::new(Relay::new(harness.clone(), queue.clone(), journal.clone(), workers.clone()));
        let write_access = Arc::new(WriteAccess {
            queue: queue.clone(),
            store: store.clone(),
            snapshots: snapshots.clone(),
            workers: workers.clone(),
            locks: Default::default(),
        });
        let reader = Arc::new(Reader {
            queue: queue.clone(),
            store: store.clone(),
            journal: journal.clone(),
            relay: relay.clone(),
            jail: bounds.jail.clone(),
            workers: workers.clone(),
        });
        let intake = Arc::new(Intake {
            settings: settings.clone(),
            harness: harness.clone(),
            bounds: bounds.clone(),
            sandboxes: sandboxes.clone(),
            store: store.clone(),
            journal: journal.clone(),
            queue: queue.clone(),
            workers: workers.clone(),
            turn: Default::default(),
        });
        let changes = Arc::new(TaskChanges {
            queue: queue.clone(),
            store: store.clone(),
            journal: journal.clone(),
            bounds: bounds.clone(),
            snapshots: snapshots.clone(),
            workers: workers.clone(),
        });
        Self {
            applier: Arc::new(Applier { changes: changes.clone(), worktrees: services.worktrees.clone() }),
            retrier: Arc::new(Retrier { changes: changes.clone(), intake: intake.clone() }),
            controls: Arc::new(Controls {
                queue: queue.clone(),
                store: store.clone(),
                reader: reader.clone(),
                sandboxes: sandboxes.clone(),
                workers: workers.clone(),
            }),
            answers: Arc::new(Answers { relay, bounds: bounds.clone(), write_access: write_access.clone() }),
            policies: Arc::new(Policies {
                settings: settings.clone(),
                harness: harness.clone(),
                bounds: bounds.clone(),
                store: store.clone(),
                journal: journal.clone(),
                queue: queue.clone(),
                write_access,
                workers: workers.clone(),
            }),
            jail: bounds.jail.clone(),
            intake,
            changes,
            reader,
            settings,
            workers,
            services,
        }
    }

    fn start_chores(&self) {
        let Self { settings, workers, .. } = self;
        let Services { queue, harness, store, journal, snapshots, sandboxes, .. } = &*self.services;
        let watcher = Arc::new(Watcher {
            settings: settings.clone(),
            harness: harness.clone(),
            relay: self.answers.relay.clone(),
            queue: queue.clone(),
            journal: journal.clone(),
            workers: workers.clone(),
        });
        let sweeper = Sweeper {
            time_to_live: settings.task_ttl,
            store: store.clone(),
            snapshots: snapshots.clone(),
            sandboxes: sandboxes.clone(),
            intake: self.intake.clone(),
        };
        workers.spawn(watcher.run());
        workers.spawn(self.answers.relay.clone().keep_deadlines());
        workers.spawn(sweeper.run());
        workers.spawn(self.changes.clone().catch_up());
        workers.spawn(upkeep::release_finished_sandboxes(queue.clone(), sandboxes.clone()));
        workers.spawn(upkeep::recycle(queue.clone(), harness.clone(), settings.max_idle_agents));
        for (number, hook) in (1..).zip(&settings.webhooks) {
            workers.spawn(webhooks::deliver(journal.clone(), store.clone(), number, hook.clone()));
        }
    }
}
