//! A task's private copy of its repository: making it, keeping up with the project, and giving it up.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use bridge_core::files::Worktree as View;

use crate::{
    Conflict, Error, OnConflict, Result, Update,
    baseline::{self, Snapshot},
    commits, copy,
    git_copy::GitCopy,
    handle::open_folder,
    places::{Places, TOP},
    scan::{Folder, Purpose, scan},
    spares::Spares,
    stored,
    update::{self, BASE},
};

/// In a task's record: the shared paths and the borrowed stores of its [`View`].
pub const VIEW: &str = "view";
/// In a task's record: a link to the project. A sandbox puts a folder of its own in the place of the link's.
const ORIGINAL: &str = "borrowed/project";
const LARGE_FILES: &str = ".git/lfs/objects";

/// A task's worktree. Every call blocks.
#[derive(Clone, Copy, Debug)]
pub struct Worktree<'a>(pub(crate) &'a Places);

impl Worktree<'_> {
    /// Where the task's folder is in it.
    pub fn path(self) -> PathBuf {
        self.0.copy().iter().chain(&self.0.subfolder()).collect()
    }

    /// Whether it is on the disk.
    pub fn exists(self) -> bool {
        self.0.copy().exists()
    }

    /// The folder that it is a copy of.
    pub fn project(self) -> PathBuf {
        self.0.top()
    }

    /// What a sandbox needs to show it in the project's place. Version 0.1.0 made worktrees without.
    pub fn view(self) -> Option<View> {
        let (shared, stores) =
            stored::load::<(Vec<OsString>, Vec<OsString>)>(&self.0.record.join(VIEW)).ok()?;
        let stores = stores.into_iter().map(Into::into).collect();
        Some(View {
            project: self.0.top(),
            copy: self.0.copy(),
            shared,
            original: self.0.record.join(ORIGINAL),
            stores,
        })
    }

    /// Whether a file of the project that git does not ignore has changed since the worktree was made or updated.
    pub fn is_behind(self) -> Result<bool> {
        let base = match stored::load(&self.0.record.join(BASE)) {
            // Version 0.1.0 stored none.
            Err(Error::NoSnapshot) => {
                baseline::linked(&self.0.record).ok().map(|start| start.root.fingerprint())
            }
            stored => Some(stored?),
        };
        let (top, dir) = (&self.0.top(), &open_folder(&self.0.top())?);
        let now = baseline::look(&self.0.caches, Folder { dir, path: top, source: top })?.fingerprint();
        Ok(base.is_some_and(|base| base != now))
    }

    /// Whether its recorded changes take back what an update has brought. The next update mends that.
    pub fn has_reverts(self) -> Result<bool> {
        Ok(update::reverts(&self.0.record)?.is_some())
    }

    /// Brings in what has changed in the project, and from then on measures the task's changes from there. No process
    /// may be using the worktree.
    pub fn update(self, on_conflict: OnConflict) -> Result<Update> {
        update::update(self.0, on_conflict)
    }

    /// The conflicts that an update has left, and that nobody has resolved yet.
    pub fn unresolved(self) -> Result<Vec<Conflict>> {
        update::unresolved(self.0)
    }

    /// Gives the present time to each file whose time differs from the project's. The project's build output shows in
    /// the worktree, and if it is newer than such a file, a build tool would take it for that file's.
    pub fn outdate_builds(self) -> Result<()> {
        if self.view().is_none_or(|view| view.shared.is_empty()) {
            return Ok(());
        }
        let (top, copy, start) = (&self.0.top(), &self.0.copy(), baseline::linked(&self.0.record)?);
        let project =
            baseline::look(&self.0.caches, Folder { dir: &open_folder(top)?, path: top, source: top })?;
        let dir = &open_folder(copy)?;
        let now = scan(Folder { dir, path: copy, source: top }, &start.root, Purpose::Compare { since: 0 })?;
        for (path, node) in now.walk().filter(|(_, node)| !node.ignored) {
            let twin = || project.folder(path.parent()?)?.get(&node.name)?.file();
            if node.file().is_some_and(|file| {
                twin().is_none_or(|twin| (twin.stamp.modified, twin.hash) != (file.stamp.modified, file.hash))
            }) {
                // One that cannot be opened is of no use to a build either.
                let _ = crate::handle::open(dir, &path)
                    .and_then(|file| file.into_std().set_modified(std::time::SystemTime::now()));
            }
        }
        Ok(())
    }

    /// Whether git has stored anything new in it, such as a commit or a stash. No list of files shows that.
    pub fn has_commits(self) -> bool {
        !commits::git_dirs_with_work(&self.0.record, &self.0.copy()).is_empty()
    }

    /// Copies `top`, taking from `earlier` the folders that other tasks are changing.
    pub(crate) fn make(self, top: &Path, earlier: &[(PathBuf, Snapshot)]) -> Result<()> {
        let Places { record, caches, trash, git, .. } = self.0;
        stored::save(&record.join(TOP), &top.as_os_str())?;
        let (source, copy, original) = (&open_folder(top)?, &self.0.copy(), &record.join(ORIGINAL));
        fs::create_dir_all(&self.0.worktree_parent)?;
        let (spares, folder) =
            (Spares::of(caches, top, trash), Folder { dir: source, path: top, source: top });
        let snapshot = baseline::take_for_copy(caches, folder, earlier, record)?;
        let present = spares.take(copy).unwrap_or_default();
        fs::create_dir_all(copy)?;
        let (tree, base) = rayon::join(
            || copy::make(copy, &present, &snapshot, source, trash),
            || snapshot.root.fingerprint(),
        );
        let tree = tree?;

        fs::create_dir_all(original.parent().unwrap_or(record))?;
        let _ = fs::remove_file(original);
        symlink(top, original)?;
        let stores = GitCopy { git, source: top, copy, original }.make(&tree)?;
        let mut shared = copy::shared(&snapshot.root);
        shared.extend(top.join(LARGE_FILES).is_dir().then(|| LARGE_FILES.into()));
        // The task's own folder may be an ignored one.
        if !self.path().exists() {
            fs::create_dir_all(self.path())?;
        }
        let names = |paths: Vec<PathBuf>| paths.into_iter().map(PathBuf::into_os_string).collect::<Vec<_>>();
        stored::save(&record.join(VIEW), &(names(shared), names(stores)))?;
        stored::save(&record.join(BASE), &base)?;
        commits::note_start(record, copy, &tree)?;
        baseline::save(record, &tree)?;
        spares.replenish(record);
        Ok(())
    }

    /// The snapshot must still be in the record.
    pub(crate) fn give_back(self) {
        let Places { record, caches, trash, .. } = self.0;
        if record.join(VIEW).exists() {
            Spares::of(caches, &self.0.top(), trash).give_back(&self.0.copy(), record);
        }
    }
}
