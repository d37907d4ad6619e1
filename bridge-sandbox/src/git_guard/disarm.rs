//! Judges one guarded path against the trusted state, and repairs it.

use std::{
    collections::BTreeSet,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    config::{ConfigTool, Keys},
    disk::{Content, Disk, Node},
    harmless::{is_built_in_strategy, may_change},
    state::{Entry, Place, Role, is_in_git_folder, link_target, printable, without_line_ends, worktrees},
};

const MAX_KEYS_NAMED: usize = 5;
const MAX_KEY_BYTES_NAMED: usize = 100;

enum Verdict {
    Keep,
    /// Set it aside for this reason, and put the user's own back if there was one.
    Restore(&'static str),
    /// Set it aside for this reason, and write these bytes in its place.
    Rewrite(String, Vec<u8>),
}

pub struct Disarmer<'a> {
    pub disk: &'a Disk,
    pub config: &'a mut ConfigTool,
    /// The git folders that the scan has found so far.
    pub git_folders: &'a BTreeSet<PathBuf>,
}

impl Disarmer<'_> {
    /// Returns a sentence if anything had to be done.
    pub fn disarm(
        &mut self,
        place: Place,
        found: Option<&Entry>,
        trusted: Option<&Entry>,
    ) -> io::Result<Option<String>> {
        let Place { path, role, base } = place;
        let shown = |path: &Path| printable(path.as_os_str().as_bytes());
        let Some(found) = found else {
            let is_missed = matches!(role, Role::HooksFolder | Role::Hook | Role::Config);
            let Some(own) = self.restorable(path, trusted).filter(|_| is_missed) else { return Ok(None) };
            self.disk.create(path, own)?;
            return Ok(Some(format!("{} was removed, and the user's own was put back.", shown(path))));
        };
        let (reason, replacement, ending) = match (self.judge(place, found, trusted), &found.node) {
            (Verdict::Rewrite(reason, bytes), Node::File(file)) => {
                let Content { mode, owner, .. } = *trusted.and_then(content).unwrap_or(file);
                let cleaned = Node::File(Content { bytes, mode, owner, hard_links: 1 });
                (reason, Some(cleaned), ", and only its harmless changes were kept")
            }
            (Verdict::Restore(reason), node) => {
                // The same pointer would again lead to the wrong place.
                let own = self.restorable(path, trusted).filter(|own| !is_same(node, own)).cloned();
                let ending = if own.is_some() { ", and the user's own was put back" } else { "" };
                (reason.to_owned(), own, ending)
            }
            _ => return Ok(None),
        };
        // A copy must leave a folder such as `hooks/pre-commit.d` or `refs`, where every name counts.
        let parent = path.parent().unwrap_or(base);
        let moves_up = matches!(role, Role::Hook | Role::Link) && parent.starts_with(base);
        let copy = self.disk.set_aside(path, &found.node, if moves_up { base } else { parent })?;
        if let Some(replacement) = replacement {
            self.disk.create(path, &replacement)?;
        }
        Ok(Some(format!("{} {reason}, so it was moved to {}{ending}.", shown(path), shown(&copy))))
    }

    fn restorable<'e>(&self, path: &Path, trusted: Option<&'e Entry>) -> Option<&'e Node> {
        let Entry { node, targets } = trusted?;
        match node {
            Node::File(_) => Some(node),
            Node::Link(text) => {
                (targets.first() == Some(&link_target(self.disk, path, text))).then_some(node)
            }
            Node::Folder | Node::Opaque { .. } => None,
        }
    }

    fn judge(&mut self, place: Place, found: &Entry, trusted: Option<&Entry>) -> Verdict {
        if trusted.is_some_and(|own| is_same(&found.node, &own.node) && found.targets == own.targets) {
            return Verdict::Keep;
        }
        match (place.role, &found.node) {
            (Role::Link, Node::File(_) | Node::Folder | Node::Opaque { .. }) => Verdict::Keep,
            (Role::DotGit, Node::Folder) => Verdict::Keep,
            (Role::HooksFolder, Node::Folder) if trusted.is_none() => Verdict::Keep,
            (Role::HooksFolder | Role::Hook, _) => Verdict::Restore("was a new or changed hook"),
            (Role::Config | Role::PickOptions, Node::File(file)) => self.judge_config(place, file, trusted),
            (_, Node::File(file)) if file.hard_links > 1 => Verdict::Restore("had a second name"),
            (Role::DotGit, Node::Link(_))
            | (Role::DotGit | Role::CommonDir | Role::Alternates, Node::File(_)) => {
                let mut targets = found.targets.iter();
                if targets.all(|target| target.as_ref().is_some_and(|path| self.disk.holds(path.as_ref()))) {
                    Verdict::Keep
                } else {
                    Verdict::Restore("led git out of the writable folders")
                }
            }
            (Role::RebaseTodo, Node::File(file)) => judge_todo(file, trusted.and_then(content)),
            (Role::RebaseStrategy, Node::File(file))
                if is_built_in_strategy(without_line_ends(&file.bytes)) =>
            {
                Verdict::Keep
            }
            (Role::RebaseStrategy, Node::File(_)) => Verdict::Restore("named a program to merge with"),
            (_, Node::Link(_)) => Verdict::Restore("was a new or changed link in a git folder"),
            _ => Verdict::Restore("was not a plain file that could be checked"),
        }
    }

    fn judge_config(&mut self, place: Place, file: &Content, trusted: Option<&Entry>) -> Verdict {
        let unchecked = Verdict::Restore("had changes that could not be checked");
        let (own_bytes, own_keys) = match trusted.map(|own| &own.node) {
            None => (&[][..], Some(Arc::default())),
            Some(Node::File(own)) => (&own.bytes[..], self.config.parse(&own.bytes)),
            Some(_) => return unchecked,
        };
        let Some((own_keys, keys)) = own_keys.zip(self.config.parse(&file.bytes)) else { return unchecked };
        let is_worktree_safe = |keys: &Keys| {
            let targets = worktrees(self.disk, keys, place.base);
            // A checkout writes the agent's files wherever the work tree is, even among the hooks.
            let is_safe = |path: &Path| self.disk.holds(path) && !is_in_git_folder(self.git_folders, path);
            trusted.is_some_and(|own| own.targets == targets)
                || targets.iter().all(|target| target.as_ref().is_some_and(|path| is_safe(path.as_ref())))
        };
        let mut wanted = Keys::clone(&keys);
        let mut refused = Vec::new();
        for key in keys.keys().chain(own_keys.keys()).collect::<BTreeSet<_>>() {
            let (mut own, new) = (own_keys.get(key), keys.get(key));
            let is_allowed = if key == b"core.worktree" {
                own = own.filter(|_| is_worktree_safe(&own_keys));
                is_worktree_safe(&keys)
            } else {
                own == new || may_change(key, own.map_or(&[], Vec::as_slice), new.map_or(&[], Vec::as_slice))
            };
            if !is_allowed {
                refused.push(printable(&key[..key.len().min(MAX_KEY_BYTES_NAMED)]));
                wanted.remove(key);
                wanted.extend(own.map(|own| (key.clone(), own.clone())));
            }
        }
        let reason = match refused.len() {
            0 if file.hard_links == 1 => return Verdict::Keep,
            0 => "had a second name".to_owned(),
            1..=MAX_KEYS_NAMED => format!("had changes to {}, which git could act on", refused.join(", ")),
            count => format!("had changes to {count} keys that git could act on, such as {}", refused[0]),
        };
        self.config
            .edit(own_bytes, &own_keys, &wanted)
            .map_or(unchecked, |bytes| Verdict::Rewrite(reason, bytes))
    }
}

fn judge_todo(file: &Content, own: Option<&Content>) -> Verdict {
    fn lines(file: &Content) -> impl Iterator<Item = &[u8]> {
        file.bytes.split_inclusive(|&byte| byte == b'\n')
    }
    let own: BTreeSet<_> = own.into_iter().flat_map(lines).map(<[u8]>::trim_ascii).collect();
    let is_planted =
        |line: &[u8]| (line.starts_with(b"x") || line.starts_with(b"exec")) && !own.contains(line);
    // The lines are left out, not made comments, because the comment sign is a setting.
    let kept: Vec<u8> =
        lines(file).filter(|line| !is_planted(line.trim_ascii())).flatten().copied().collect();
    if kept == file.bytes { Verdict::Keep } else { Verdict::Rewrite("had new exec lines".to_owned(), kept) }
}

/// A new hard link counts as a change: named `COMMIT_EDITMSG`, it has git write the agent's text into the file.
fn is_same(found: &Node, own: &Node) -> bool {
    match (found, own) {
        (Node::File(found), Node::File(own)) => {
            found.bytes == own.bytes && found.mode == own.mode && found.hard_links <= own.hard_links
        }
        _ => found == own,
    }
}

fn content(entry: &Entry) -> Option<&Content> {
    if let Node::File(content) = &entry.node { Some(content) } else { None }
}
