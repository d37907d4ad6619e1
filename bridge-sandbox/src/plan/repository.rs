//! The git repository around a task's folder. Its files are read as data, and git never opens it here.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use ignore::gitignore::GitignoreBuilder;

use super::planner::Planner;
use crate::policy::{Access, View};

const MAX_TEXT_BYTES: u64 = 1 << 20;
/// Git follows no longer a chain of borrowed objects.
const MAX_LENDERS: usize = 6;
/// What tools write at a workspace's top, even when they are run in one of its members.
const BUILD_FOLDERS: &str = "target node_modules .venv venv build dist out .gradle .tox .nox .turbo .nx .cache \
    .pytest_cache .mypy_cache .ruff_cache";
/// A build folder that is made if it is missing, and the file that calls for it.
const MADE_FOR: [(&str, &str); 4] = [
    ("target", "Cargo.toml"),
    ("node_modules", "package.json"),
    (".venv", "pyproject.toml"),
    (".gradle", "gradlew"),
];

pub struct Repository {
    /// The top of its work tree.
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// Holds `git_dir` in a linked worktree, and is the same otherwise.
    pub common_dir: PathBuf,
}

impl Repository {
    pub fn around(folder: &Path) -> Option<Self> {
        let top = folder.ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok())?;
        let marker = top.join(".git");
        let pointed_at =
            read_text(&marker).and_then(|text| Some(top.join(text.strip_prefix("gitdir:")?.trim())));
        let git_dir = pointed_at.unwrap_or_else(|| marker.clone()).canonicalize().ok()?;
        let leads_to =
            |text: &str, wanted: &Path| git_dir.join(text.trim()).canonicalize().is_ok_and(|it| it == wanted);

        // A task can write the pointer, so one that leads out counts only if its target points back.
        let is_linked = read_text(&git_dir.join("gitdir")).is_some_and(|back| leads_to(&back, &marker));
        let is_submodule = || {
            let config = read_text(&git_dir.join("config")).unwrap_or_default();
            config
                .lines()
                .filter_map(|line| line.trim().strip_prefix("worktree ="))
                .any(|back| leads_to(back, top))
        };
        let common_dir = match git_dir.parent().filter(|parent| is_linked && parent.ends_with("worktrees")) {
            Some(worktrees) => worktrees.parent()?.to_owned(),
            None if git_dir.starts_with(top) || is_submodule() => git_dir.clone(),
            None => return None,
        };
        common_dir.join("HEAD").exists().then(|| Self { top: top.into(), git_dir, common_dir })
    }

    /// Lets in the repository for a task in `folder`. Returns the build folders that have to be made first.
    pub(super) fn add(&self, planner: &mut Planner<'_>, folder: &Path, secret: &[PathBuf]) -> Vec<PathBuf> {
        let is_open =
            |path: &Path| path.starts_with(&self.top) || !secret.iter().any(|it| path.starts_with(it));
        planner.view.set(&self.top, Access::Read);
        if !is_open(&self.common_dir) {
            return Vec::new();
        }
        planner.view.set(&self.common_dir, Access::Write);
        for store in lenders(&self.common_dir.join("objects"), MAX_LENDERS) {
            let is_a_store = |real: &Path| real.ends_with("objects") && real.with_file_name("HEAD").is_file();
            if planner.resolve(&store).is_some_and(|it| is_a_store(&it.real) && is_open(&it.real)) {
                planner.add(&store, Access::Read);
            }
        }
        let mut missing = Vec::new();
        for above in folder.ancestors().skip(1).take_while(|above| above.starts_with(&self.top)) {
            for name in BUILD_FOLDERS.split_whitespace() {
                let path = above.join(name);
                let found = path.symlink_metadata().ok();
                let is_needed = || {
                    MADE_FOR.iter().any(|(made, manifest)| *made == name && above.join(manifest).is_file())
                };
                if found.as_ref().map_or_else(is_needed, |it| it.is_dir()) && self.ignores(&path) {
                    planner.view.set(&path, Access::Write);
                    // An empty one may have been made for another task, which leaves it to the last to end.
                    let is_empty = path.read_dir().into_iter().flatten().next().is_none();
                    missing.extend((is_empty && is_needed()).then_some(path));
                }
            }
        }
        missing
    }

    /// A worktree has a git folder of its own, and only reads the objects of this one.
    pub fn lend(&self, view: &mut View) {
        if !self.common_dir.starts_with(&self.top) && view.access(&self.common_dir) == Some(&Access::Write) {
            view.set(&self.common_dir, Access::Locked);
        }
    }

    /// Keeps the hooks and the other worktrees from being written. What else git would run is left to the
    /// keeper's guard.
    pub fn lock(&self, view: &mut View) {
        self.lock_other_worktrees(view);
        let hooks = self.common_dir.join("hooks");
        if hooks.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            view.lock(&hooks);
        }
    }

    /// Git would take a worktree that it cannot see for a deleted one, and prune its index and its log.
    fn lock_other_worktrees(&self, view: &mut View) {
        let worktrees = self.common_dir.join("worktrees");
        let is_in_reach = |git_dir: &PathBuf| {
            let marker = read_text(&git_dir.join("gitdir")).map(|text| git_dir.join(text.trim()));
            let marker = marker.and_then(|marker| marker.canonicalize().ok());
            *git_dir == self.git_dir || marker.is_some_and(|it| view.access(&it) == Some(&Access::Write))
        };
        let entries = worktrees.read_dir().into_iter().flatten().flatten();
        let (own, others): (Vec<_>, Vec<_>) = entries.map(|entry| entry.path()).partition(is_in_reach);
        if !others.is_empty() && view.access(&worktrees) == Some(&Access::Write) {
            view.lock(&worktrees);
            own.into_iter().for_each(|git_dir| view.set(git_dir, Access::Write));
        }
    }

    /// By the `.gitignore` files above `folder`, or by its own, which Python's tools write. The task can
    /// write `.git/info/exclude`, so that does not count.
    fn ignores(&self, folder: &Path) -> bool {
        let rules_of = |above: &Path| {
            let mut rules = GitignoreBuilder::new(above);
            for line in read_text(&above.join(".gitignore"))?.lines() {
                let _ = rules.add_line(None, line);
            }
            rules.build().ok()
        };
        let above = folder.ancestors().skip(1).take_while(|above| above.starts_with(&self.top));
        let mut verdicts = above.filter_map(rules_of).map(|rules| rules.matched(folder, true).map(drop));
        let ignores_itself =
            || read_text(&folder.join(".gitignore")).is_some_and(|it| it.lines().any(|line| line == "*"));
        verdicts.find(|verdict| !verdict.is_none()).map_or_else(ignores_itself, |verdict| verdict.is_ignore())
    }
}

/// The object stores that `store` borrows from, directly or not.
fn lenders(store: &Path, depth: usize) -> Vec<PathBuf> {
    let listed = read_text(&store.join("info/alternates")).filter(|_| depth > 0).unwrap_or_default();
    let direct =
        listed.lines().filter(|line| !line.is_empty()).take(MAX_LENDERS).map(|line| store.join(line));
    direct.flat_map(|lender| lenders(&lender, depth - 1).into_iter().chain([lender])).collect()
}

/// A task may have put a named pipe there, which must not block.
fn read_text(path: &Path) -> Option<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let text = std::io::read_to_string(file.take(MAX_TEXT_BYTES)).ok()?;
    Some(text.trim_start_matches('\u{feff}').to_owned())
}
