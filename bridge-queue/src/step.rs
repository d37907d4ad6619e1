//! What the state machine asks for, and what it is told.

use std::{path::PathBuf, time::Duration};

use bridge_api::{Background, ChangedFile, Check, Conflict, Failure};
use bridge_core::{
    Event, SessionId, Totals,
    files::Commit,
    harness::{Job, SessionState},
};

use crate::{
    record::{Binding, Changes, Record},
    result::TaskResult,
};

/// The next thing to do for a task. Any step can also end in [`Input::Failed`], [`Input::Disconnected`] or
/// [`Input::Unavailable`]. A moment is on the steady clock of [`Now`](crate::Now).
#[derive(Clone, Debug)]
pub enum Step {
    /// Take the first snapshot, or make the worktree. Gives [`Input::FolderPrepared`].
    PrepareFolder,
    /// Start the sandbox, find a session, and follow that from its end. Gives [`Input::SessionOpened`]. It may be
    /// given up once the task must stop, which [`Input::Woke`] finds out.
    OpenSession {
        /// When the time budget ends.
        until: Option<Duration>,
    },
    /// Store the task's record. Gives [`Input::Saved`].
    Save,
    /// Store the task's record if that can be done. The task goes on either way.
    TrySave,
    /// Follow the task's session again. Gives [`Input::Followed`] or [`Input::SessionMissing`].
    Follow(Binding),
    /// Send a message to the agent, once.
    Send {
        /// The id under which it shows in the session's events.
        request_id: String,
        /// What to say.
        message: Message,
        /// Whether to check first that the session still has the task's folder and tier.
        recheck: bool,
        /// It is sent only to this Harness process. Another may have lost the events on which this step was decided.
        harness_pid: Option<u32>,
    },
    /// Take the message with this id out of the session's inbox.
    Withdraw(String),
    /// Stop the session's running turn.
    CancelTurn,
    /// Ask which sub-agents are at work. Gives [`Input::Subagents`].
    ListSubagents,
    /// Ask which background commands run. Gives [`Input::Jobs`].
    ListJobs,
    /// Stop these sub-agents and background commands.
    StopBackground {
        /// The sub-agents.
        subagents: Vec<SessionId>,
        /// The ids of the commands.
        jobs: Vec<String>,
    },
    /// Wait for an [`Input::Event`]. Gives [`Input::Woke`] if the task is woken or the time comes, and no event is there.
    Wait {
        /// When to look again.
        until: Option<Duration>,
    },
    /// Wait likewise, while a check runs. Gives [`Input::CheckEnded`]. The step is repeated for as long as the
    /// check is to go on, and any other step ends it.
    RunCheck {
        /// The check's command.
        command: String,
        /// When to look again.
        until: Option<Duration>,
    },
    /// Apply the task's worktree, or first bring the project's newer state into it. Gives [`Input::Landing`]. From here
    /// until its next message, no other worktree of its project lands. It may be given up like [`Step::OpenSession`].
    Land {
        /// Whether conflicts are written into the worktree, for the agent to resolve.
        may_repair: bool,
        /// When the time budget ends.
        until: Option<Duration>,
    },
    /// Look at what the task has left in its sandbox and its folder. Gives [`Input::Inspected`].
    Inspect {
        /// Whether its processes are ended first.
        stop_processes: bool,
        /// How its folder is compared with the snapshot, if it is.
        compare: Option<Compare>,
    },
    /// Store the task's end, and then remove it from the queue.
    Commit(Box<Ending>),
}

/// What came of a [`Step::Land`].
#[derive(Clone, Debug)]
pub enum Landing {
    /// The changes are applied, or there are none, or another task is to go on in the worktree.
    Over {
        /// A folder with what the apply replaced, and the worktree's small ignored files.
        saved_to: Option<PathBuf>,
    },
    /// The worktree has changed since its checks passed.
    Changed,
    /// The project had moved on, and the worktree now has its changes too.
    Merged,
    /// The two cannot be merged.
    Conflicts {
        /// Where not.
        conflicts: Vec<Conflict>,
        /// Whether they are written in the worktree, so that the agent can resolve them.
        in_worktree: bool,
    },
}

/// Whose changes a comparison can find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    /// The task's, and perhaps those of others.
    OwnChanges,
    /// Only those of others, since the task could not write.
    OthersChanges,
}

/// A message for the agent.
#[derive(Clone, Debug)]
pub enum Message {
    /// The caller's task.
    Task,
    /// Go on after an interruption. It holds the caller's messages that the model never saw.
    Resume(Vec<String>),
    /// Mend what made these checks fail.
    Repair {
        /// The checks.
        failed: Vec<Check>,
        /// Whether they had passed before the project's newer state was brought in.
        after_merge: bool,
    },
    /// Resolve these conflicts with the project's newer state.
    Resolve(Vec<Conflict>),
    /// The caller's words, for the running turn.
    Steer(String),
}

/// What came of a [`Step`].
#[derive(Clone, Debug)]
pub enum Input {
    /// The folder is ready.
    FolderPrepared {
        /// Where the task's changes will be.
        changes: Changes,
        /// Its worktree, if it got one.
        worktree: Option<PathBuf>,
        /// The copy that it reads in place of its folder, if it got one.
        frozen_copy: Option<PathBuf>,
    },
    /// The task has a session.
    SessionOpened(Binding, Box<SessionView>),
    /// The record is stored.
    Saved,
    /// The session is followed again.
    Followed(Box<SessionView>),
    /// Harness does not have the task's session.
    SessionMissing(Failure),
    /// The session's next event.
    Event(Event),
    /// The sub-agents that are at work.
    Subagents(Vec<SessionId>),
    /// What its sub-agents have used so far.
    SubagentsUsed(Totals),
    /// The background commands that run.
    Jobs(Vec<Job>),
    /// The running check has ended.
    CheckEnded(Check),
    /// A try to land has ended.
    Landing(Landing),
    /// What the task has left.
    Inspected(Box<Evidence>),
    /// A wait has ended with no event.
    Woke,
    /// The connection to Harness broke, so the step may or may not have been taken.
    Disconnected {
        /// The cause.
        failure: Failure,
        /// The Harness process that there is now.
        harness_pid: Option<u32>,
    },
    /// Harness cannot be had.
    Unavailable {
        /// The cause.
        failure: Failure,
        /// The Harness process that there is now.
        harness_pid: Option<u32>,
    },
    /// The step failed, and would fail again.
    Failed(Failure),
}

/// A session at the moment from which it is followed.
#[derive(Clone, Debug)]
pub struct SessionView {
    /// Its state.
    pub state: SessionState,
    /// All its events since the task's began.
    pub backlog: Vec<Event>,
    /// The Harness process that has it.
    pub harness_pid: Option<u32>,
}

/// What the bridge saw for itself at a task's end.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The changed files, if the folder was compared.
    pub files: Option<Result<Vec<ChangedFile>, Failure>>,
    /// The ignored files and folders that the task changed or removed.
    pub ignored_changes: Vec<String>,
    /// The files that others changed.
    pub other_changes: Vec<String>,
    /// The files that a check's command names and the task changed.
    pub checks_changed: Vec<String>,
    /// The commits that it made.
    pub commits: Vec<Commit>,
    /// Whether its worktree has been applied.
    pub was_applied: bool,
    /// Whether git has stored anything new in the worktree.
    pub has_commits: bool,
    /// Whether the task's folder no longer exists.
    pub folder_is_gone: bool,
    /// Why the sandbox could not tell what follows.
    pub sandbox_failure: Option<Failure>,
    /// What still runs in the sandbox.
    pub background: Vec<Background>,
    /// The hosts that its proxy refused.
    pub refused_hosts: Vec<RefusedHost>,
    /// What was disarmed in git folders.
    pub disarmed: Vec<String>,
    /// What was written in its private home folder.
    pub discarded: Vec<String>,
}

/// A host that a task could not reach.
#[derive(Clone, Debug)]
pub struct RefusedHost {
    /// Its name, as `hosts` would spell it.
    pub host: String,
    /// Why, unless it only was not among the task's hosts.
    pub obstacle: Option<String>,
}

/// All that is stored together when a task ends.
#[derive(Clone, Debug)]
pub struct Ending {
    /// Its last record.
    pub record: Record,
    /// What it did, if it had a session.
    pub result: Option<TaskResult>,
    /// How it leaves that session.
    pub session: Option<SessionEnd>,
}

/// How a task leaves its session.
#[derive(Clone, Debug)]
pub struct SessionEnd {
    /// The session.
    pub id: SessionId,
    /// Its newest event.
    pub last_seq: u64,
    /// What becomes of it.
    pub future: SessionFuture,
}

/// What becomes of a session when its task ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionFuture {
    /// A later task with this pool key may reuse it.
    Reused(String),
    /// Something in it can still start a turn, which then has to be cancelled.
    Watched {
        /// Whether that is a scheduled prompt, which can repeat for ever.
        scheduled: bool,
    },
    /// The bridge has no more to do with it.
    Released,
}
