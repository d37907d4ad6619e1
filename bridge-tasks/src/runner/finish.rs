//! A task's last two steps: gathering the evidence, and committing its end.

use std::{panic::AssertUnwindSafe, path::PathBuf, sync::Arc, time::Duration};

use bridge_api::ChangedFile;
use bridge_core::files::Writers;
use bridge_fs_jail::names;
use bridge_queue::{Changes, Compare, Ending, Evidence, SessionEnd, SessionFuture, Task};
use bridge_sessions::History;
use bridge_workdir::{FileChange, Summary, TaskFolder};
use futures::FutureExt;

use crate::{
    blocking::blocking, checked_work, journal::Journal, live_queue::LiveQueue, sandboxes::TaskSandboxes,
    session_watchers::SessionWatchers, snapshots::Snapshots, store::WatchedSession, worktrees::Worktrees,
};

const STORE_RETRY: Duration = Duration::from_secs(2);

pub struct Finisher {
    pub queue: Arc<LiveQueue>,
    pub journal: Arc<Journal>,
    pub worktrees: Arc<Worktrees>,
    pub history: Arc<History>,
    pub snapshots: Arc<Snapshots>,
    pub sandboxes: Arc<TaskSandboxes>,
    pub session_watchers: Arc<SessionWatchers>,
}

impl Finisher {
    pub async fn inspect(&self, task: &Task, stop_processes: bool, compare: Option<Compare>) -> Evidence {
        // A copy that it only read goes with it.
        let stop_processes = stop_processes || task.frozen_copy.is_some();
        let (mut evidence, writers) = self.sandboxes.inspect(&task.id, stop_processes).await;
        match compare {
            Some(Compare::OwnChanges) => self.add_own_changes(task, writers, &mut evidence).await,
            Some(Compare::OthersChanges) => {
                // The task has changed nothing, whether or not its folder can be read.
                let summary = self.snapshots.compare(task, Writers::only_others()).await;
                evidence.other_changes = shown(&summary.unwrap_or_default().others);
            }
            None => {}
        }
        let folder = task.folder().to_owned();
        evidence.folder_is_gone = blocking(move || matches!(folder.try_exists(), Ok(false))).await;
        evidence
    }

    async fn add_own_changes(&self, task: &Task, writers: Writers, evidence: &mut Evidence) {
        let files =
            self.snapshots.compare(task, writers).await.map(|Summary { files, ignored, others, commits }| {
                evidence.commits = commits;
                (evidence.ignored_changes, evidence.other_changes) = (shown(&ignored), shown(&others));
                files.into_iter().map(changed_file).collect::<Vec<_>>()
            });
        if task.changes == Changes::InWorktree && files.as_ref().is_ok_and(Vec::is_empty) {
            evidence.has_commits =
                self.snapshots.on_folder(task, |folder| folder.worktree().has_commits()).await;
        }
        evidence.was_applied =
            task.spec.lands_itself && self.snapshots.on_folder(task, TaskFolder::receipt).await.is_some();
        evidence.files = Some(files);
        evidence.checks_changed = shown(&self.snapshots.checks_changed(task).await);
        evidence.checks_changed.retain(|path| !evidence.other_changes.contains(path));
    }

    pub async fn commit(&self, ending: Ending) {
        let Ending { record, session, .. } = &ending;
        let task = &record.task;
        if let Some(session) = session {
            self.history.expect(session.id.clone(), session.last_seq);
        }
        if let Err(failure) = checked_work::mark(&self.worktrees, record).await {
            tracing::warn!(task = %task.id, %failure, "cannot note how the checks came out");
        }
        // The result exists only here, so a full disk is waited out.
        while let Err(failure) = self.journal.ended(ending.clone()).await {
            tracing::error!(task = %task.id, %failure, "cannot store the result; trying again");
            tokio::time::sleep(STORE_RETRY).await;
        }
        let view = record.view();
        let code = view.failure.map(|failure| failure.code.to_string());
        tracing::info!(task = %task.id, status = view.status.as_str(), code, "task ended");

        let release_folder = async || match task.changes {
            Changes::InWorktree | Changes::Uncompared => {}
            Changes::Applied => {
                self.snapshots.on_folder(task, TaskFolder::drop_receipt).await;
                self.snapshots.on_folder(task, TaskFolder::release_but_commits).await;
            }
            _ => self.snapshots.on_folder(task, TaskFolder::release).await,
        };
        let clean_up = async {
            self.sandboxes.release(&task.id).await;
            // An unchanged worktree must be gone by the time that the caller hears so.
            if task.spec.isolated {
                release_folder().await;
            }
        };
        // The end is stored, so not even a panic may keep the task in the queue.
        let _ = AssertUnwindSafe(clean_up).catch_unwind().await;
        // A retry must not begin before the snapshot of this run is gone.
        let _turn = self.snapshots.locks.lock(&task.id).await;
        self.queue.update(|queue, now| queue.remove(record, now));
        self.journal.announce();
        if let Some(SessionEnd { id, last_seq, future: SessionFuture::Watched { scheduled } }) = session {
            self.session_watchers
                .watch(WatchedSession { session: id.clone(), scheduled: *scheduled }, Some(*last_seq));
        }
        if !task.spec.isolated {
            release_folder().await;
        }
    }
}

fn shown(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| names::show(path).into()).collect()
}

fn changed_file(FileChange { path, status, added, removed }: FileChange) -> ChangedFile {
    ChangedFile { path: names::show(&path).into(), status, added, removed }
}
