//! Single cases of the state machine.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

use std::time::Duration;

use bridge_api::{ErrorCode, Failure, Status};
use bridge_core::{Event, EventKind, SandboxMode, Source, SourceKind, TaskId};
use bridge_queue::{
    Admission, Binding, Changes, Checkpoint, Effect, End, FolderInUse, Input, Now, Queue, Record, Settings,
    Spec, Stage, Step, Task, WriteGrant,
};

fn now() -> Now {
    Now::default()
}

fn queue_of(records: impl IntoIterator<Item = Record>) -> Queue {
    let mut queue = Queue::new(Settings {
        prices: Default::default(),
        max_agents: 8,
        worktrees: "/worktrees".into(),
        approval_timeout: Duration::MAX,
    });
    queue.add(records, now());
    queue
}

fn queued(id: &str, cwd: &str, change: impl FnOnce(&mut Spec)) -> Record {
    let mut spec = Spec::new(cwd.into());
    change(&mut spec);
    Record::queued(Task::new(id.into(), String::new(), now().wall, spec))
}

/// A task whose prompt may be in the session `s`.
fn bound(id: &str, cwd: &str) -> Record {
    let binding = Some(Binding { session: "s".into(), after_seq: 0, pool_key: None });
    let checkpoint =
        Checkpoint { binding, harness_pid: Some(7), may_write: true, ..Checkpoint::new(now().wall) };
    Record { stage: Stage::Started(checkpoint), ..queued(id, cwd, |_| {}) }
}

fn done(queue: &Queue, id: &str, changes: Changes) -> Record {
    let task = Task { changes, ..queue.task(&id.into()).unwrap().clone() };
    Record { task, stage: Stage::Ended(End { at: now().wall, failure: None, session: None, events: None }) }
}

fn status(queue: &Queue, id: &str) -> Status {
    queue.status(&id.into()).unwrap()
}

fn wake(id: &str) -> Effect {
    Effect::Wake(id.into())
}

#[test]
fn the_end_of_a_task_in_a_long_plan_wakes_only_the_next() {
    let id = |number: usize| format!("t{number}");
    let link = |number: usize| {
        queued(&id(number), &format!("/{number}"), |spec| {
            spec.after.extend(number.checked_sub(1).map(|it| id(it).into()))
        })
    };
    let mut queue = queue_of((0..1000).map(link));
    for number in 0..1000 {
        assert_eq!(queue.take_effects(), [wake(&id(number))]);
        queue.remove(&done(&queue, &id(number), Changes::Unchanged), now());
    }
}

#[test]
fn a_need_for_an_apply_is_passed_down_a_plan_and_taken_back() {
    let after = |id, other: &str| queued(id, "/a", |spec| spec.after.push(other.into()));
    let mut queue =
        queue_of([queued("first", "/a", |_| {}), after("second", "first"), after("third", "second")]);
    let mut first = done(&queue, "first", Changes::InWorktree);
    queue.remove(&first, now());
    assert!(queue.needs_apply(&"second".into()) && queue.needs_apply(&"third".into()));

    first.task.changes = Changes::Applied;
    queue.record_changed(&first, now());
    assert_eq!(status(&queue, "second"), Status::Running);
    assert!(!queue.needs_apply(&"third".into()));
}

#[test]
fn a_task_keeps_its_folder_for_as_long_as_its_unreachable_harness_lives() {
    let (mut queue, id) =
        (queue_of([bound("held", "/a"), queued("next", "/a", |_| {})]), TaskId::from("held"));
    let unavailable = |pid| Input::Unavailable {
        failure: Failure { error: String::new(), code: ErrorCode::HarnessUnreachable },
        harness_pid: Some(pid),
    };
    queue.cancel(&id, now());
    for minute in 0..100 {
        let now = Now { steady: Duration::from_secs(minute * 60), ..now() };
        assert!(matches!(queue.next_step(&id, now), Some(Step::Follow(_))));
        queue.apply(&id, unavailable(7), now);
    }
    assert_eq!(status(&queue, "next"), Status::Queued);
    queue.apply(&id, unavailable(8), now());
    assert!(matches!(queue.next_step(&id, now()), Some(Step::Inspect { stop_processes: true, .. })));
}

#[test]
fn only_one_of_two_readers_in_a_folder_can_be_escalated() {
    let reader = |id| queued(id, "/a", |spec| spec.sandbox = SandboxMode::ReadOnly);
    let mut queue = queue_of([reader("one"), reader("other")]);
    let mut rival = |id: &str, grant| queue.make_writer(&id.into(), grant).err();
    assert_eq!(rival("one", WriteGrant::OneCall), None);
    assert_eq!(rival("one", WriteGrant::WiderTier), Some("other".into()));
    assert_eq!(rival("other", WriteGrant::OneCall), Some("one".into()));
    assert!(queue.needs_new_snapshot(&"other".into()) && !queue.needs_new_snapshot(&"one".into()));
}

#[test]
fn readers_that_were_both_let_write_in_harness_do_not_claim_each_others_changes() {
    let reader = |id| queued(id, "/a", |spec| spec.sandbox = SandboxMode::ReadOnly);
    let (mut queue, ids) = (queue_of([reader("one"), reader("other")]), ["one", "other"].map(TaskId::from));
    for id in &ids {
        queue.apply(
            id,
            Input::FolderPrepared { changes: Changes::InPlace, worktree: None, frozen_copy: None },
            now(),
        );
        let source = Source { kind: SourceKind::User, request_id: Some(format!("{id}:0")), sender: None };
        for kind in [
            EventKind::UserMessage { source, text: String::new() },
            EventKind::Sandbox(Some(SandboxMode::WorkspaceWrite)),
        ] {
            queue.apply(id, Input::Event(Event { seq: 1, time: 0, kind }), now());
        }
    }
    for id in &ids {
        queue.cancel(id, now());
        assert!(matches!(queue.next_step(id, now()), Some(Step::Inspect { compare: None, .. })));
        queue.apply(id, Input::Inspected(Box::default()), now());
        let Some(Step::Commit(ending)) = queue.next_step(id, now()) else { panic!("{id} does not end") };
        assert!(matches!(ending.record.task.changes, Changes::Unknown(_)));
    }
}

#[test]
fn the_cancel_of_a_queued_task_outlasts_a_restart() {
    let (mut queue, id) =
        (queue_of([bound("ahead", "/a"), queued("late", "/a", |_| {})]), TaskId::from("late"));
    let mut restarted = queue_of(queue.cancel(&id, now()));
    assert!(matches!(restarted.next_step(&id, now()), Some(Step::Inspect { .. })));
}

#[test]
fn a_lock_holds_up_only_its_own_folders() {
    let mut queue = queue_of([]);
    let mut lock = |owner: &str, folder: &str| queue.lock_folders(&owner.into(), &[folder.into()]);
    assert_eq!(
        [lock("x", "/a"), lock("y", "/b"), lock("z", "/a/c")],
        [Ok(()), Ok(()), Err(FolderInUse::ByLock)]
    );
    queue.add([queued("inside", "/a/d", |_| {}), queued("outside", "/e", |_| {})], now());
    assert_eq!(queue.take_effects(), [wake("outside")]);
    queue.unlock_folders(&"x".into(), now());
    assert_eq!(queue.take_effects(), [wake("inside")]);
}

#[test]
fn admission_until_idle_starts_tasks_and_pauses_between_two() {
    let mut queue = queue_of([queued("long", "/a", |_| {})]);
    queue.set_admission(Admission::UntilIdle, now());
    queue.add([queued("beside", "/b", |_| {}), queued("behind", "/a", |_| {})], now());
    assert_eq!(status(&queue, "beside"), Status::Running);
    for id in ["beside", "long"] {
        queue.remove(&done(&queue, id, Changes::Unchanged), now());
    }
    assert_eq!((queue.admission(), status(&queue, "behind")), (Admission::Paused, Status::Queued));
}
