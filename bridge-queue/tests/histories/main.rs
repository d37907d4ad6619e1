//! Random histories of crashes, cuts, cancels, answers and tier changes, against a model of Harness.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

mod harness;
mod world;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    time::Duration,
};

use bridge_api::Status;
use bridge_core::{SandboxMode, TaskId};
use bridge_queue::{Changes, FolderInUse, Record, Spec, Task, WriteGrant};
use rayon::prelude::*;

use self::{harness::Turn, world::World};

const HISTORIES: u64 = 100_000;
const MOVES: usize = 120;
const MAX_TASKS: usize = 4;
const FOLDERS: [&str; 3] = ["/a", "/a/b", "/ab"];
const TIERS: [SandboxMode; 2] = [SandboxMode::ReadOnly, SandboxMode::WorkspaceWrite];

#[test]
fn no_task_is_lost_no_prompt_is_seen_twice_no_two_writers_share_a_folder_and_every_task_ends() {
    let endings = (0..HISTORIES).into_par_iter().flat_map_iter(|seed| {
        catch_unwind(AssertUnwindSafe(|| play(seed)))
            .unwrap_or_else(|_| panic!("the history of seed {seed} failed"))
    });
    let mut counts = BTreeMap::<_, usize>::new();
    for ending in endings.collect::<Vec<_>>() {
        *counts.entry(ending).or_default() += 1;
    }
    // The histories prove little unless they reach each way to end.
    for ending in [
        "done",
        "cancelled",
        "check-failed",
        "merge-check-failed",
        "conflicts",
        "budget-spent",
        "dependency-failed",
        "interrupted",
        "session-mismatch",
    ] {
        assert!(counts.contains_key(ending), "no task ended as {ending}: {counts:?}");
    }
    assert!(counts["done"] > HISTORIES as usize, "{counts:?}");
}

/// Plays one history, and returns how each of its tasks ended.
fn play(seed: u64) -> Vec<String> {
    let mut world = World::new(seed);
    for _ in 0..MOVES {
        make_a_move(&mut world);
        world.dispatch();
        assert_folders_are_held(&world);
    }
    run_to_the_end(&mut world);
    let ending = |record: &Record| {
        let end = record.end().unwrap();
        let times_seen = times_seen(&world, &record.task.id);
        assert!(times_seen <= 1, "the model saw a task twice");
        assert!(times_seen == 1 || end.status() != Status::Done, "a task is done that the model never saw");
        end.failure.as_ref().map_or("done".to_owned(), |failure| failure.code.to_string())
    };
    world.store.values().map(ending).collect()
}

fn times_seen(world: &World, id: &TaskId) -> usize {
    let mut sent: Vec<_> = world.task_prompts.iter().filter(|(_, task, _)| task == id).collect();
    sent.sort();
    sent.dedup();
    let times = |(session, _, request_id): &(usize, TaskId, String)| {
        world.sessions[*session].seen_by_model.iter().filter(|seen| *seen == request_id).count()
    };
    sent.into_iter().map(times).sum()
}

fn make_a_move(world: &mut World) {
    let (task, session) = (world.rng.usize(..MAX_TASKS), world.rng.usize(..world.sessions.len().max(1)));
    let task = world.store.keys().nth(task).cloned();
    let session = (session < world.sessions.len() && !world.is_frozen).then_some(session);
    match (world.rng.u8(..100), task, session) {
        (0..8, ..) if world.store.len() < MAX_TASKS => submit(world),
        (8, ..) => world.restart_bridge(),
        (9, ..) => world.cut_sockets(),
        (10, ..) => _ = world.run_one(true),
        (11, ..) => world.crash_harness(),
        (12, ..) if world.rng.bool() => {
            world.is_frozen = true;
            world.cut_sockets();
        }
        (12..18, ..) => world.is_frozen = false,
        (18..22, ..) => {
            let span = Duration::from_millis(world.rng.u64(..1500));
            world.pass_time(span);
        }
        (22, Some(id), _) => {
            let record = world.queue.cancel(&id, world.now);
            world.save(record);
        }
        (23, Some(id), _) => _ = world.queue.steer(&id, String::new()),
        (24..26, Some(id), _) => apply_or_undo(world, &id),
        (26, _, Some(session)) => set_tier(world, session),
        (27, _, Some(session)) => end_job(world, session),
        (28..32, _, Some(session)) => answer(world, session),
        (32..50, _, Some(session)) => world.sessions[session].advance(&mut world.rng),
        _ => _ = world.run_one(false),
    }
}

fn submit(world: &mut World) {
    let rng = &mut world.rng;
    let mut spec = Spec::new(FOLDERS[rng.usize(..FOLDERS.len())].into());
    spec.sandbox = TIERS[rng.usize(..TIERS.len())];
    match rng.u8(..6) {
        0 => (spec.isolated, spec.lands_itself) = (true, rng.bool()),
        1 | 2 if !world.sessions.is_empty() => {
            let session = &world.sessions[rng.usize(..world.sessions.len())];
            spec.named_session = Some(session.id.clone());
            (spec.cwd, spec.sandbox, spec.sandbox_was_given) =
                (session.folder.clone(), session.tier, rng.bool());
        }
        _ => {}
    }
    spec.after = world.store.keys().filter(|_| rng.u8(..6) == 0).cloned().collect();
    if rng.u8(..4) == 0 {
        (spec.checks, spec.max_repairs) = (vec![String::new()], rng.usize(..2));
    }
    if rng.u8(..8) == 0 {
        spec.budget.timeout_ms = 2000;
    }
    let record = Record::queued(Task::new(
        format!("t{}", world.store.len()).into(),
        String::new(),
        world.now.wall,
        spec,
    ));
    world.save([record.clone()]);
    world.queue.add([record], world.now);
}

fn set_tier(world: &mut World, index: usize) {
    let (session, tier) = (world.sessions[index].id.clone(), TIERS[world.rng.usize(..TIERS.len())]);
    if let Some(user) = world.queue.user_of(&session).cloned()
        && tier != SandboxMode::ReadOnly
        && world.queue.make_writer(&user, WriteGrant::WiderTier).is_err()
    {
        return;
    }
    world.sessions[index].set_tier(tier);
    let records = world.queue.set_tier(&session, tier, world.now);
    world.save(records);
}

/// The turn that a command starts after its task has ended is cancelled at once, so here it never starts.
fn end_job(world: &mut World, index: usize) {
    let session = &mut world.sessions[index];
    session.end_job(session.turn.is_none(), &mut world.rng);
}

fn answer(world: &mut World, index: usize) {
    let session = &mut world.sessions[index];
    if session.turn != Some(Turn::Asking) {
        return;
    }
    let user = world.queue.user_of(&session.id).cloned().unwrap();
    let is_allowed = world.rng.bool() && world.queue.make_writer(&user, WriteGrant::OneCall).is_ok();
    session.turn = Some(if is_allowed { Turn::Escalated } else { Turn::Working });
    world.save(world.queue.record(&user));
}

/// Ends the apply or undo that is under way, or else begins one.
fn apply_or_undo(world: &mut World, id: &TaskId) {
    if let Some(locked) = world.locked.take() {
        let mut record = world.store[&locked].clone();
        record.task.changes = if world.rng.u8(..4) == 0 { Changes::Discarded } else { Changes::Applied };
        world.queue.record_changed(&record, world.now);
        world.queue.unlock_folders(&locked, world.now);
        world.save([record]);
    } else if let record = &world.store[id]
        && record.end().is_some()
        && record.task.changes == Changes::InWorktree
    {
        match world.queue.lock_folders(id, std::slice::from_ref(&record.task.spec.cwd)) {
            Ok(()) => world.locked = Some(id.clone()),
            // Two follow-ups can each need the other's worktree applied. The refusal names the one to cancel.
            Err(FolderInUse::ByTask(guest)) if world.queue.needs_apply(&guest) => {
                _ = world.queue.cancel(&guest, world.now)
            }
            Err(_) => {}
        }
    }
}

/// Judged by what the agents can really do, apart from what the queue believes.
fn assert_folders_are_held(world: &World) {
    let overlap = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
    let mut writers: Vec<&Path> = world.locked.iter().map(|id| &*world.store[id].task.spec.cwd).collect();
    for session in world.sessions.iter().filter(|session| session.turn.is_some()) {
        assert!(world.queue.user_of(&session.id).is_some(), "an agent works with no task");
        if session.can_write() {
            assert!(
                writers.iter().all(|other| !overlap(other, &session.folder)),
                "two writers share a folder"
            );
            writers.push(&session.folder);
        }
    }
}

/// With no more faults, and a caller who answers and applies, every task must end.
fn run_to_the_end(world: &mut World) {
    world.is_frozen = false;
    for _ in 0..5000 {
        world.dispatch();
        assert_folders_are_held(world);
        if world.queue.ids().len() == 0 {
            return;
        }
        let session = world.sessions.iter().position(|it| it.can_advance() || it.turn == Some(Turn::Asking));
        if let Some(index) = session.filter(|_| world.rng.bool()) {
            answer(world, index);
            world.sessions[index].advance(&mut world.rng);
        } else if !world.run_one(false) && session.is_none() {
            // A command that an agent waits for ends at last.
            if let Some(index) = world.sessions.iter().position(|session| session.job.is_some()) {
                end_job(world, index);
                continue;
            }
            match world.runners.values().filter_map(|runner| runner.waits?).min() {
                Some(moment) if moment < Duration::from_secs(3600) => {
                    world.pass_time(moment - world.now.steady)
                }
                _ => world
                    .store
                    .keys()
                    .cloned()
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|id| apply_or_undo(world, id)),
            }
        }
    }
    panic!("a task never ends: {:?}", world.queue);
}
