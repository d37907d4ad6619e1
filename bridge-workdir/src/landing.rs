//! Commits a task's changes in the project's repository, without any of the user's own uncommitted work.
//!
//! This is the one place where git runs with the project's settings, since its filters and the user's name are needed.
//! So the caller supplies the git, and confines it. No hook runs, and only plumbing commands are used.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs,
    io::{Seek, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::{
    Conflict, Error, Result,
    changes::{Changes, Side},
    git,
    merge::{self, Merged, PROJECT, TASK},
    places::Places,
    repo::Repo,
};

/// An index of our own, in the private `/tmp` of the place where git runs.
const SCRATCH_INDEX: &str = "GIT_INDEX_FILE=/tmp/landing-index";
const OPERATIONS_UNDER_WAY: [&str; 5] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

/// Gives a command that runs the program and arguments that are added to it, in this folder. That program must be able
/// to write the project's git directory and a `/tmp` of its own, and to read what [`landing_needs`](crate::TaskFolder::landing_needs) names.
pub type ProjectGit<'a> = dyn Fn(&Path) -> Command + 'a;

/// A path's mode and object, as `100644 HASH`, for each path from the top of the repository.
type Entries = BTreeMap<OsString, String>;

/// A task's changes, ready to be committed.
pub struct Landing<'a> {
    places: &'a Places,
    run: &'a ProjectGit<'a>,
    repo: Repo,
    /// `None` on a branch with no commit yet.
    head: Option<String>,
    /// The entries of each changed file before and after the task.
    changed: BTreeMap<OsString, [Option<String>; 2]>,
    scratch: TempDir,
}

/// What came of a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Committed {
    /// The newest commit, which has all of the task's changes.
    As(String),
    /// Nothing was changed, since the task's changes cannot be parted from work that is not committed.
    Conflicts(Vec<Conflict>),
}

impl<'a> Landing<'a> {
    pub(crate) fn new(places: &'a Places, run: &'a ProjectGit<'a>) -> Result<Self> {
        let repo = Repo::around(&places.top())
            .ok_or(Error::CannotCommit("its folder is in no git repository".into()))?;
        let scratch = tempfile::tempdir_in(&places.record)?;
        let mut landing = Self { places, run, repo, head: None, changed: BTreeMap::new(), scratch };
        landing.head =
            Some(landing.text(&[], &["rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--"])?)
                .filter(|id| !id.is_empty());
        landing.changed = landing.store_versions(&Changes::load(&places.record)?)?;
        Ok(landing)
    }

    /// Adds one commit to the current branch, and brings its changes into the index beside what is staged there.
    /// The files are left to an apply. If they are committed already, this adds nothing.
    pub fn commit(&self, message: &str) -> Result<Committed> {
        if let Some(sign) = OPERATIONS_UNDER_WAY.iter().find(|name| self.repo.git_dir.join(name).exists()) {
            return Err(Error::CannotCommit(format!(
                "git is in the middle of something there, as {sign} shows"
            )));
        }
        let (committed, staged) = (self.entries_of_head()?, self.entries(&[])?);
        let [in_commit, in_index] = match [self.merge_into(&committed)?, self.merge_into(&staged)?] {
            [Ok(in_commit), Ok(in_index)] => [in_commit, in_index],
            [Err(conflicts), _] | [_, Err(conflicts)] => return Ok(Committed::Conflicts(conflicts)),
        };
        let tip = self.add_commit(self.head.clone(), &committed, &in_commit, &[], message)?;
        let tip = tip.ok_or(Error::CannotCommit("there is nothing to commit".into()))?;
        self.set_entries(&[], &staged, &in_index)?;
        let reason = format!("commit: {}", message.lines().next().unwrap_or_default());
        let moved = self.text(
            &[],
            &["update-ref", "-m", &reason, "HEAD", &tip, self.head.as_deref().unwrap_or_default()],
        );
        moved.inspect_err(|_| _ = self.set_entries(&[], &in_index, &staged)).map(|_| Committed::As(tip))
    }

    /// Makes a branch on top of the current commit, with the agent's commits and then one of `message` for the rest.
    pub fn branch(&self, name: &str, message: &str) -> Result<Committed> {
        let mut present = self.entries_of_head()?;
        let last = match self.merge_into(&present)? {
            Ok(entries) => entries,
            Err(conflicts) => return Ok(Committed::Conflicts(conflicts)),
        };
        let clean = self.changed.iter().filter(|(path, [before, _])| present.get(*path) == before.as_ref());
        let (clean, mut tip) = (clean.map(|(path, _)| path.as_os_str()).collect(), self.head.clone());
        for commit in self.agents_commits()? {
            let next = self.replay(&commit, &clean, &present, &last)?;
            let about = self.text(
                &[&self.borrowing()],
                &["rev-list", "--max-count=1", "--format=%an%n%ae%n%aD%n%B", &commit],
            )?;
            if let [_, name, mail, date, message] = about.splitn(5, '\n').collect::<Vec<_>>()[..] {
                let author = [
                    format!("GIT_AUTHOR_NAME={name}"),
                    format!("GIT_AUTHOR_EMAIL={mail}"),
                    format!("GIT_AUTHOR_DATE={date}"),
                ];
                tip =
                    self.add_commit(tip, &present, &next, &author.each_ref().map(String::as_str), message)?;
                present = next;
            }
        }
        let tip = self.add_commit(tip, &present, &last, &[], message)?;
        let tip = tip.ok_or(Error::CannotCommit("there is nothing to commit".into()))?;
        // The empty old value keeps it from moving a branch that exists.
        self.text(
            &[],
            &["update-ref", "-m", "branch: Created from a task", &format!("refs/heads/{name}"), &tip, ""],
        )?;
        Ok(Committed::As(tip))
    }

    /// Stores both versions of each changed file as git would, with the repository's filters and line endings.
    fn store_versions(&self, changes: &Changes) -> Result<BTreeMap<OsString, [Option<String>; 2]>> {
        let top = self.places.top();
        let prefix = top.strip_prefix(&self.repo.top).unwrap_or(Path::new(""));
        let files: Vec<_> = changes.list.iter().filter(|change| change.status().is_some()).collect();
        let paths: Vec<OsString> = files.iter().map(|change| prefix.join(&change.path).into()).collect();
        let is_repo =
            |folder: &Path| folder != Path::new("") && self.repo.top.join(folder).join(".git").exists();
        if let Some(nested) =
            paths.iter().find_map(|path| Path::new(path).ancestors().find(|folder| is_repo(folder)))
        {
            return Err(Error::CannotCommit(format!(
                "it changed files of the nested repository {}",
                nested.display()
            )));
        }
        let mut sides = Vec::new();
        for side in Side::BOTH {
            let folder = self.scratch.path().join(side.folder());
            fs::create_dir(&folder)?;
            files.iter().try_for_each(|change| changes.link_into(&folder.join(prefix), change, side))?;
            let is_there =
                |path: &&OsString| folder.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
            let listed: Vec<_> = files
                .iter()
                .zip(&paths)
                .filter(|(change, _)| crate::tree::is_leaf(change.version(side)))
                .map(|(_, path)| path)
                .collect();
            if let Some(missing) = listed.iter().find(|path| !is_there(path)) {
                return Err(Error::CannotCommit(format!("{} was too large to keep", missing.display())));
            }
            // The index tells git the attributes, and the modes where the file system has none.
            self.read_tree(self.head.as_deref())?;
            let places = [
                format!("GIT_DIR={}", self.repo.git_dir.display()),
                format!("GIT_WORK_TREE={}", folder.display()),
            ];
            let input: Vec<_> = listed.iter().flat_map(|path| [path.as_bytes(), b"\0"].concat()).collect();
            self.git(
                &folder,
                &[SCRATCH_INDEX, &places[0], &places[1]],
                &["update-index", "--add", "--replace", "-z", "--stdin"],
                &input,
            )?;
            let mut all = self.entries(&[SCRATCH_INDEX])?;
            sides.push(listed.into_iter().filter_map(|path| all.remove_entry(path)).collect::<Entries>());
        }
        Ok(paths
            .into_iter()
            .map(|path| (path.clone(), [0, 1].map(|side| sides[side].remove(&path))))
            .collect())
    }

    /// `target` with the task's changes, or the paths at which it has others.
    fn merge_into(&self, target: &Entries) -> Result<std::result::Result<Entries, Vec<Conflict>>> {
        let (mut merged, mut conflicts) = (target.clone(), Vec::new());
        for (path, [before, after]) in &self.changed {
            let entry = match (target.get(path), before.as_ref(), after.as_ref()) {
                (present, before, after) if present == before || present == after => Some(after.cloned()),
                (Some(present), Some(before), Some(after)) => {
                    self.merge_entries([present, before, after])?.map(Some)
                }
                _ => None,
            };
            match entry {
                Some(Some(entry)) => drop(merged.insert(path.clone(), entry)),
                Some(None) => drop(merged.remove(path)),
                None => {
                    let why = "the task's change builds on, or clashes with, work that is not committed";
                    conflicts.push(Conflict { path: path.into(), why, hunks: None });
                }
            }
        }
        Ok(if conflicts.is_empty() { Ok(merged) } else { Err(conflicts) })
    }

    fn merge_entries(&self, entries: [&str; 3]) -> Result<Option<String>> {
        let [ours, base, theirs] = entries.map(|entry| entry.split_once(' ').unwrap_or_default());
        let files = ["ours", "base", "theirs"].map(|name| self.scratch.path().join(name));
        for (file, (_, object)) in files.iter().zip([ours, base, theirs]) {
            fs::write(file, self.git(&self.repo.top, &[], &["cat-file", "blob", object], &[])?)?;
        }
        if !matches!(
            merge::merge(&self.places.git, files.each_ref().map(PathBuf::as_path), [PROJECT, TASK])?,
            Merged::Cleanly
        ) {
            return Ok(None);
        }
        let mode = if base.0 == theirs.0 { ours.0 } else { theirs.0 };
        Ok(Some(format!("{mode} {}", self.store(&fs::read(&files[0])?)?)))
    }

    /// Those that lead to the worktree's `HEAD` and that the project has never had, oldest first.
    fn agents_commits(&self) -> Result<Vec<String>> {
        let git_dir = self.places.copy().join(".git");
        if !git_dir.is_dir() || self.places.top() != self.repo.top {
            return Ok(Vec::new());
        }
        let Ok(tip) = self.text(
            &[&format!("GIT_DIR={}", git_dir.display())],
            &["rev-parse", "--verify", "--quiet", "HEAD"],
        ) else {
            return Ok(Vec::new());
        };
        let listed = self.text(
            &[&self.borrowing()],
            &["rev-list", "--reverse", "--first-parent", &tip, "--not", "--all", "--reflog"],
        )?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// `present` after one of the agent's commits, which may have swept in the user's work. A file that the task has not
    /// changed is left out, and one that was not `clean`, or has been committed by others since, gets its `last` version.
    fn replay(
        &self,
        commit: &str,
        clean: &BTreeSet<&OsStr>,
        present: &Entries,
        last: &Entries,
    ) -> Result<Entries> {
        let options = ["diff-tree", "-r", "-z", "-m", "--root", "--no-commit-id", "--no-renames", commit];
        let listed = self.git(&self.repo.top, &[&self.borrowing()], &options, &[])?;
        let mut next = present.clone();
        // Each file has two fields: `:OLD_MODE NEW_MODE OLD NEW STATUS`, and its path.
        for [about, path] in listed.split(|byte| *byte == 0).collect::<Vec<_>>().as_chunks().0 {
            let (about, path) = (String::from_utf8_lossy(about), OsStr::from_bytes(path));
            let [old_mode, new_mode, old, new, _] =
                about.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let entry = |mode, object| (mode != "000000").then(|| format!("{mode} {object}"));
            let is_users_version =
                |[before, _]: &[_; 2]| !clean.contains(path) && *before == entry(new_mode, new);
            if self.changed.get(path).is_none_or(is_users_version) {
                continue;
            }
            let is_as_found = clean.contains(path) && present.get(path) == entry(old_mode, old).as_ref();
            match if is_as_found { entry(new_mode, new) } else { last.get(path).cloned() } {
                Some(entry) => {
                    if Some(&entry) != last.get(path) {
                        self.store(&self.git(
                            &self.repo.top,
                            &[&self.borrowing()],
                            &["cat-file", "blob", new],
                            &[],
                        )?)?;
                    }
                    next.insert(path.to_owned(), entry);
                }
                None => drop(next.remove(path)),
            }
        }
        Ok(next)
    }

    /// Returns the new tip, which is `parent` if the entries are the same.
    fn add_commit(
        &self,
        parent: Option<String>,
        from: &Entries,
        to: &Entries,
        author: &[&str],
        message: &str,
    ) -> Result<Option<String>> {
        if from == to {
            return Ok(parent);
        }
        self.read_tree(parent.as_deref())?;
        self.set_entries(&[SCRATCH_INDEX], from, to)?;
        let tree = self.text(&[SCRATCH_INDEX], &["write-tree"])?;
        let options: Vec<_> = ["commit-tree", "--no-gpg-sign", &tree]
            .into_iter()
            .chain(parent.iter().flat_map(|parent| ["-p", parent]))
            .collect();
        let id =
            self.git(&self.repo.top, author, &options, format!("{}\n", message.trim_end()).as_bytes())?;
        Ok(Some(String::from_utf8_lossy(&id).trim().to_owned()))
    }

    fn read_tree(&self, commit: Option<&str>) -> Result<()> {
        self.text(&[SCRATCH_INDEX], &["read-tree", commit.unwrap_or("--empty")]).map(drop)
    }

    fn entries_of_head(&self) -> Result<Entries> {
        self.read_tree(self.head.as_deref())?;
        self.entries(&[SCRATCH_INDEX])
    }

    /// The entries of an index.
    fn entries(&self, env: &[&str]) -> Result<Entries> {
        let listed = self.git(&self.repo.top, env, &["ls-files", "--stage", "-z"], &[])?;
        // Each is `MODE OBJECT STAGE<TAB>PATH`.
        let entry = |line: &[u8]| {
            let (about, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            let (entry, _) = std::str::from_utf8(about).ok()?.rsplit_once(' ')?;
            Some((OsString::from_vec(path[1..].to_vec()), entry.to_owned()))
        };
        Ok(listed.split(|byte| *byte == 0).filter_map(entry).collect())
    }

    fn set_entries(&self, env: &[&str], from: &Entries, to: &Entries) -> Result<()> {
        let line = |entry: &str, path: &OsString| [entry.as_bytes(), b"\t", path.as_bytes(), b"\0"].concat();
        // The mode 0 removes a path.
        let removed = from.iter().filter(|(path, _)| !to.contains_key(*path));
        let removed = removed
            .flat_map(|(path, entry)| line(&format!("0{}", entry.trim_start_matches(|it| it != ' ')), path));
        let set = to
            .iter()
            .filter(|(path, entry)| from.get(*path) != Some(entry))
            .flat_map(|(path, entry)| line(entry, path));
        self.git(
            &self.repo.top,
            env,
            &["update-index", "-z", "--index-info"],
            &removed.chain(set).collect::<Vec<_>>(),
        )
        .map(drop)
    }

    /// Returns the hash of the new object.
    fn store(&self, bytes: &[u8]) -> Result<String> {
        let id = self.git(&self.repo.top, &[], &["hash-object", "-w", "--no-filters", "--stdin"], bytes)?;
        Ok(String::from_utf8_lossy(&id).trim().to_owned())
    }

    /// The variable with which git can read the worktree's objects too.
    fn borrowing(&self) -> String {
        format!("GIT_ALTERNATE_OBJECT_DIRECTORIES=\"{}\"", self.places.copy().join(".git/objects").display())
    }

    fn text(&self, env: &[&str], args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.git(&self.repo.top, env, args, &[])?).trim_end().to_owned())
    }

    fn git(&self, folder: &Path, env: &[&str], args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut file = tempfile::tempfile_in(self.scratch.path())?;
        file.write_all(input).and_then(|()| file.rewind())?;
        let mut command = (self.run)(folder);
        command.arg("env").args(env).arg("git");
        let sparse = env.contains(&SCRATCH_INDEX).then_some("core.sparseCheckout=false");
        for setting in ["core.hooksPath=/dev/null", "core.fsmonitor=false"].into_iter().chain(sparse) {
            command.args(["-c", setting]);
        }
        Ok(git::run(command.args(args).stdin(file), 0..=0)?.stdout)
    }
}
