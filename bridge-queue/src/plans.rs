//! Plans: tasks that wait for those in their `after`. A change touches only the tasks that wait for it.

use std::collections::{HashMap, HashSet};

use bridge_api::{ErrorCode, Failure, Status};
use bridge_core::TaskId;

use crate::record::Changes;

/// What keeps a task of a plan from starting. The later a variant, the longer that may take.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    Unfinished(TaskId),
    Unapplied(TaskId),
}

/// What is known of a task that others wait for.
#[derive(Clone, Debug)]
pub enum Known {
    /// It is not in the queue, and its record has been asked for.
    BeingLookedUp,
    /// It is in the queue.
    Unfinished,
    Ended {
        status: Status,
        changes: Changes,
        /// The task in whose worktree it worked.
        worktree_owner: Option<TaskId>,
    },
    Expired,
}

#[derive(Debug)]
struct Prerequisite {
    known: Known,
    dependents: HashSet<TaskId>,
}

#[derive(Debug)]
struct Dependent {
    /// The tasks that must be done.
    after: Vec<TaskId>,
    /// The tasks in whose worktrees those worked. Their changes land, or are lost, together.
    worktree_owners: Vec<TaskId>,
    /// The task in whose worktree this one will work, so that it sees those changes without an apply.
    works_in: Option<TaskId>,
    blocker: Option<Blocker>,
}

#[derive(Debug, Default)]
pub struct Plans {
    prerequisites: HashMap<TaskId, Prerequisite>,
    dependents: HashMap<TaskId, Dependent>,
    /// The dependents whose blocker may have changed.
    stale: Vec<TaskId>,
}

/// What [`Plans::update`] has found.
#[derive(Debug, Default)]
pub struct Update {
    /// Tasks that can never start, and why.
    pub failed: Vec<(TaskId, Failure)>,
    /// Tasks whose records must be looked up.
    pub unknown: Vec<TaskId>,
}

impl Plans {
    pub fn add(&mut self, id: &TaskId, after: &[TaskId], works_in: Option<TaskId>) {
        if !after.is_empty() {
            let dependent =
                Dependent { after: after.to_vec(), worktree_owners: Vec::new(), works_in, blocker: None };
            self.dependents.insert(id.clone(), dependent);
            self.stale.push(id.clone());
        }
    }

    /// Forgets what a task waits for, once it has started or never will.
    pub fn remove(&mut self, id: &TaskId) {
        let Some(dependent) = self.dependents.remove(id) else { return };
        for needed in dependent.after.iter().chain(&dependent.worktree_owners) {
            if let Some(prerequisite) = self.prerequisites.get_mut(needed) {
                prerequisite.dependents.remove(id);
                if prerequisite.dependents.is_empty() {
                    self.prerequisites.remove(needed);
                }
            }
        }
        self.mark_dependents_stale(id);
    }

    pub fn blocker(&self, id: &TaskId) -> Option<&Blocker> {
        self.dependents.get(id)?.blocker.as_ref()
    }

    pub fn is_awaited(&self, id: &TaskId) -> bool {
        self.prerequisites.contains_key(id)
    }

    pub fn is_unknown(&self, id: &TaskId) -> bool {
        self.prerequisites.get(id).is_some_and(|it| matches!(it.known, Known::BeingLookedUp))
    }

    pub fn set(&mut self, id: &TaskId, known: Known) {
        if let Some(prerequisite) = self.prerequisites.get_mut(id) {
            prerequisite.known = known;
            self.mark_dependents_stale(id);
        }
    }

    /// Brings the blockers up to date. `is_unfinished` tells whether a task is in the queue.
    pub fn update(&mut self, is_unfinished: impl Fn(&TaskId) -> bool) -> Update {
        let mut update = Update::default();
        while let Some(id) = self.stale.pop() {
            self.track_prerequisites(&id, &is_unfinished, &mut update.unknown);
            let Some(dependent) = self.dependents.get(&id) else { continue };
            match self.find_blocker(dependent) {
                Ok(blocker) if blocker == dependent.blocker => {}
                Ok(blocker) => {
                    // Only a need for an apply is passed on to the tasks further down the plan.
                    if [&blocker, &dependent.blocker]
                        .iter()
                        .any(|it| matches!(it, Some(Blocker::Unapplied(_))))
                    {
                        self.mark_dependents_stale(&id);
                    }
                    self.dependents.entry(id).and_modify(|dependent| dependent.blocker = blocker);
                }
                Err(failure) => {
                    self.remove(&id);
                    update.failed.push((id, failure));
                }
            }
        }
        update
    }

    fn mark_dependents_stale(&mut self, id: &TaskId) {
        self.stale.extend(self.prerequisites.get(id).into_iter().flat_map(|it| &it.dependents).cloned());
    }

    /// Makes sure that the task hears of all that it waits for.
    fn track_prerequisites(
        &mut self,
        id: &TaskId,
        is_unfinished: impl Fn(&TaskId) -> bool,
        unknown: &mut Vec<TaskId>,
    ) {
        let Some(dependent) = self.dependents.get_mut(id) else { return };
        let owner_of = |needed| match &self.prerequisites.get(needed)?.known {
            Known::Ended { worktree_owner, .. } => worktree_owner.clone(),
            _ => None,
        };
        dependent.worktree_owners = dependent.after.iter().filter_map(owner_of).collect();
        for needed in dependent.after.iter().chain(&dependent.worktree_owners) {
            let prerequisite = self.prerequisites.entry(needed.clone()).or_insert_with(|| {
                let known = if is_unfinished(needed) {
                    Known::Unfinished
                } else {
                    unknown.push(needed.clone());
                    Known::BeingLookedUp
                };
                Prerequisite { known, dependents: HashSet::new() }
            });
            prerequisite.dependents.insert(id.clone());
        }
    }

    fn find_blocker(&self, dependent: &Dependent) -> Result<Option<Blocker>, Failure> {
        let mut longest = None;
        for (index, id) in dependent.after.iter().chain(&dependent.worktree_owners).enumerate() {
            let must_be_done = index < dependent.after.len();
            let blocker = match self.prerequisites.get(id).map_or(&Known::BeingLookedUp, |it| &it.known) {
                Known::BeingLookedUp | Known::Unfinished => match self.blocker(id) {
                    Some(Blocker::Unapplied(owner)) if dependent.works_in.as_ref() == Some(owner) => {
                        return Err(cannot_start_after(
                            id,
                            "it waits for an apply of the worktree that this task needs",
                        ));
                    }
                    Some(apply @ Blocker::Unapplied(_)) => Some(apply.clone()),
                    _ => Some(Blocker::Unfinished(id.clone())),
                },
                Known::Expired => return Err(cannot_start_after(id, "it has expired")),
                Known::Ended { status, .. } if must_be_done && *status != Status::Done => {
                    return Err(cannot_start_after(id, &format!("its status is {}", status.as_str())));
                }
                Known::Ended { changes: Changes::Undone | Changes::Discarded, .. } => {
                    return Err(cannot_start_after(id, "its changes were taken back"));
                }
                Known::Ended { changes: Changes::InWorktree, .. }
                    if dependent.works_in.as_ref() != Some(id) =>
                {
                    Some(Blocker::Unapplied(id.clone()))
                }
                Known::Ended { .. } => None,
            };
            longest = longest.max(blocker);
        }
        Ok(longest)
    }
}

fn cannot_start_after(id: &TaskId, why: &str) -> Failure {
    Failure::new(
        ErrorCode::DependencyFailed,
        "cannot start after",
        id,
        why,
        "mend that first, then send this task again",
    )
}
