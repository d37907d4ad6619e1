//! Brings a project's newer state into a worktree.
//!
//! The project's changes since the worktree's snapshot are applied to it like a task's, and the project's new snapshot
//! takes the place of the old. After a crash between the two, the next update finds those changes made already.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use bridge_core::files::Writers;
use serde::de::DeserializeOwned;

use crate::{
    Conflict, Direction, Error, Result,
    apply::{Plan, SET_ASIDE},
    baseline::{self, PACK, SNAPSHOT},
    changes::{Changes, Role},
    compare::Comparison,
    handle::{self, open_folder},
    merge::{self, PROJECT, TASK},
    places::Places,
    rollback,
    scan::{Folder, Purpose, scan},
    stored,
    tree::{self, Content, Node, Tree, Version},
};

/// In a task's record: the paths, from its folder, at which an update has left conflicts.
pub const CONFLICTS: &str = "conflicts";
/// In a task's record: the fingerprint of the project that its changes are measured from.
pub const BASE: &str = "base";
/// In a task's record: the versions that files had before updates replaced them, by their paths from the top.
pub const OUTDATED: &str = "outdated";
/// In a task's record: the files of the next snapshot, once they are complete.
const NEXT: &str = "next";

/// What an update does about conflicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    /// It changes nothing.
    Refuse,
    /// It writes them into the worktree, for an agent to resolve.
    Leave,
}

/// What came of an update.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// The worktree has the project's state, with these conflicts left in it.
    Made(Vec<Conflict>),
    /// Nothing was changed.
    Refused(Vec<Conflict>),
}

pub fn update(places: &Places, on_conflict: OnConflict) -> Result<Update> {
    let Places { record, caches, rollback_file, git, .. } = places;
    rollback::take_back(rollback_file)?;
    finish(record)?;
    let perform = |plan: Plan<'_>| {
        // What it replaces is the task's work, which a rollback after a crash needs.
        plan.perform(
            rollback_file,
            None,
            &tempfile::Builder::new().prefix("merged-").tempdir_in(record)?.keep(),
        )
    };
    if let Some(reverts) = reverts(record)? {
        perform(Plan::new(git, &reverts, &places.copy(), Direction::Undo, [TASK, PROJECT])?)?;
    }
    let (top, copy, start) = (&places.top(), &places.copy(), &baseline::linked(record)?);
    let (work, dir) = (tempfile::tempdir_in(record)?, &open_folder(top)?);
    let next = work.path().join(NEXT);
    fs::create_dir(&next)?;
    let project = baseline::take_for_copy(caches, Folder { dir, path: top, source: top }, &[], &next)?;

    let (writers, subfolder) = (&Writers::default(), &places.subfolder());
    let comparison = Comparison {
        start,
        end: &project.root,
        dir,
        is_worktree: true,
        subfolder,
        writers,
        is_secret: &|_| true,
    };
    let mut changes = comparison.record(&work.path().join("changes"))?;
    changes.list.retain(|change| change.role == Role::Task && change.after != Version::Unreadable);
    let mut plan = Plan::new(git, &changes, copy, Direction::Apply, [TASK, PROJECT])?;
    let conflicts = plan.conflicts();
    if plan.has_conflicts() && !(on_conflict == OnConflict::Leave && plan.leave_conflicts()) {
        return Ok(Update::Refused(conflicts));
    }
    let mut left: Vec<OsString> = list_in(&record.join(CONFLICTS))?;
    left.extend(conflicts.iter().map(|conflict| conflict.path.clone().into()));
    stored::save(&record.join(CONFLICTS), &left)?;
    let mut outdated: Vec<(OsString, Version)> = list_in(&record.join(OUTDATED))?;
    let files = changes.list.iter().filter(|change| change.is_of_a_leaf());
    outdated.extend(files.map(|change| (change.path.clone(), change.before.clone())));
    stored::save(&record.join(OUTDATED), &outdated)?;
    perform(plan)?;

    let dir = &open_folder(copy)?;
    let now = scan(Folder { dir, path: copy, source: top }, &start.root, Purpose::Compare { since: 0 })?;
    baseline::save(&next, &new_base(&project.root, Some(&start.root), Some(&now)))?;
    stored::save(&next.join(BASE), &project.root.fingerprint())?;
    fs::rename(next, record.join(NEXT))?;
    finish(record).map(|()| Update::Made(conflicts))
}

/// Puts the next snapshot in place, if there is one. It must come before any use of a worktree's snapshot.
pub fn finish(record: &Path) -> Result<()> {
    let next = record.join(NEXT);
    if next.try_exists()? {
        for name in [PACK, SNAPSHOT, BASE].into_iter().filter(|name| next.join(name).exists()) {
            fs::rename(next.join(name), record.join(name))?;
        }
        // A rename does nothing if both names are links to one file, as the packs often are.
        fs::remove_dir_all(next)?;
    }
    Ok(())
}

/// The project's tree, with the stamps of those files that are the same in the copy, so that they need not be read
/// again. Ignored files are not updated, so they stay as in the old tree, but for their bytes, which were in its pack.
fn new_base(project: &Tree, old: Option<&Tree>, copy: Option<&Tree>) -> Tree {
    let counted = project.nodes.iter().filter(|node| !node.ignored).filter_map(|node| {
        let [old, copy] = [old, copy].map(|tree| tree?.get(&node.name));
        Some(node.with(match (&node.content, copy.and_then(Node::file)) {
            (Content::Folder(tree), _) => {
                Content::Folder(new_base(tree, old.and_then(Node::tree), copy.and_then(Node::tree)).into())
            }
            (Content::File(file), Some(twin)) if twin.hash == file.hash => {
                Content::File(tree::File { offset: file.offset, ..twin.clone() })
            }
            (content, _) if node.version() != Version::Unreadable => content.clone(),
            _ => return None,
        }))
    });
    let is_still_ignored =
        |node: &&Node| node.ignored && project.get(&node.name).is_none_or(|now| now.ignored);
    let ignored = old.iter().flat_map(|tree| &tree.nodes).filter(is_still_ignored).map(without_bytes);
    let mut nodes: Vec<_> = counted.chain(ignored).collect();
    nodes.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Tree { unlisted: None, ..project.with(nodes) }
}

fn without_bytes(node: &Node) -> Node {
    node.with(match &node.content {
        Content::File(file) => Content::File(tree::File { offset: None, ..file.clone() }),
        Content::Folder(tree) => {
            Content::Folder(tree.with(tree.nodes.iter().map(without_bytes).collect()).into())
        }
        other => other.clone(),
    })
}

/// The recorded changes that only take a file back to before an update, if there are any. Git in the worktree knows
/// nothing of updates, so a `git checkout` there does that, and landing it would undo the work of others.
pub fn reverts(record: &Path) -> Result<Option<Changes>> {
    let outdated: HashSet<(OsString, Version)> = list_in(&record.join(OUTDATED))?.into_iter().collect();
    if outdated.is_empty() {
        return Ok(None);
    }
    let mut changes = Changes::load(record)?;
    changes.list.retain(|change| {
        change.role == Role::Task && outdated.contains(&(change.path.clone(), change.after.clone()))
    });
    Ok(Some(changes).filter(|changes| !changes.list.is_empty()))
}

fn list_in<T: DeserializeOwned>(file: &Path) -> Result<Vec<T>> {
    match stored::load(file) {
        Err(Error::NoSnapshot) => Ok(Vec::new()),
        loaded => loaded,
    }
}

pub fn unresolved(places: &Places) -> Result<Vec<Conflict>> {
    let mut paths: Vec<_> =
        list_in::<OsString>(&places.record.join(CONFLICTS))?.into_iter().map(PathBuf::from).collect();
    if paths.is_empty() || !places.copy().exists() {
        return Ok(Vec::new());
    }
    paths.sort();
    paths.dedup();
    let (dir, subfolder) = (open_folder(&places.copy())?, places.subfolder());
    let look = |path: PathBuf| {
        let (place, mut text) = (subfolder.join(&path), Vec::new());
        if dir.symlink_metadata(place.with_added_extension(SET_ASIDE)).is_ok() {
            let why = "it is now the project's version, and the task's lies beside it with the ending .task-version";
            return Some(Conflict { path, why, hunks: None });
        }
        io::copy(&mut handle::open(&dir, &place).ok()?, &mut text).ok()?;
        Some(Conflict {
            path,
            why: "its conflict markers are still there",
            hunks: Some(merge::hunks(&text)?),
        })
    };
    Ok(paths.into_iter().filter_map(look).collect())
}
