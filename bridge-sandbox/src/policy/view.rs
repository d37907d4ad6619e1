//! Which files a sandbox has. Whatever no entry lets in does not exist there.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use bridge_core::SandboxMode;
use serde::{Deserialize, Serialize};

/// What a sandbox has at a path, and below it as far as the next entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// The host's files, to read. Inside something writable it changes nothing.
    Read,
    /// The host's files, to read, even inside something writable.
    Locked,
    /// The host's files, to write at `workspace-write`. The path itself cannot be renamed or removed.
    Write,
    /// A Unix socket of the host, which may be connected to.
    Socket,
    /// The host's files, with writes kept apart and thrown away.
    Cache,
    /// An empty folder of the sandbox's own, which can be written.
    Private,
    /// A symbolic link with this target.
    Link(PathBuf),
    /// An empty folder or file that cannot be written.
    Hidden,
}

impl Access {
    /// Whether the host's files show through.
    pub fn shows_host(&self) -> bool {
        matches!(self, Self::Read | Self::Locked | Self::Write | Self::Socket | Self::Cache)
    }
}

/// Real paths and their [`Access`]. The deepest entry above a path decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View(BTreeMap<PathBuf, Access>);

impl View {
    /// A later entry replaces an earlier one at the same path, except that reading takes nothing away.
    pub fn set(&mut self, path: impl Into<PathBuf>, access: Access) {
        let mut path = path.into();
        // A policy is stored as JSON. What cannot be named there is left out, or hidden with its folder.
        while path.to_str().is_none() {
            if access != Access::Hidden || !path.pop() {
                return;
            }
        }
        if access != Access::Read || !self.0.get(&path).is_some_and(Access::shows_host) {
            self.0.insert(path, access);
        }
    }

    /// Takes back all that was let in at or below `path`, and hides it from the entries above.
    pub fn close(&mut self, path: &Path) {
        self.0.retain(|entry, _| !entry.starts_with(path));
        self.guard(path, Access::Hidden);
    }

    /// Keeps `path` from being written or replaced, if it could be.
    pub fn lock(&mut self, path: &Path) {
        if self.access(path) == Some(&Access::Write) {
            self.guard(path, Access::Locked);
        }
    }

    /// Pins the writable folders on the way too, since renaming one would free the path for a new file.
    fn guard(&mut self, path: &Path, access: Access) {
        for folder in path.ancestors().skip(1) {
            if self.access(folder) == Some(&Access::Write) {
                self.set(folder, Access::Write);
            }
        }
        self.set(path, access);
    }

    /// What the sandbox has at `path`, at `workspace-write`.
    pub fn access(&self, path: &Path) -> Option<&Access> {
        path.ancestors().filter_map(|above| self.0.get(above)).fold(None, |inner, outer| match inner {
            None => Some(outer),
            Some(inner) if yields_to(inner, outer) => Some(outer),
            decided => decided,
        })
    }

    /// Whether the host's file at `path` can be read.
    pub fn shows(&self, path: &Path) -> bool {
        self.access(path).is_some_and(Access::shows_host)
    }

    /// The outermost of the host's folders that can be written.
    pub fn writable(&self) -> Vec<PathBuf> {
        let mut folders: Vec<_> = self.paths(&Access::Write).map(Path::to_owned).collect();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        folders
    }

    /// The paths of the entries of one kind.
    pub fn paths<'a>(&'a self, kind: &'a Access) -> impl Iterator<Item = &'a Path> {
        self.0.iter().filter(move |(_, access)| *access == kind).map(|(path, _)| &**path)
    }

    /// What to mount at a confined tier, each entry after those above it, and none that changes nothing.
    pub fn mounts(&self, tier: SandboxMode) -> Vec<(PathBuf, Access)> {
        let mut mounts = BTreeMap::new();
        for (path, access) in &self.0 {
            let around = path.parent().and_then(|parent| self.access(parent));
            let is_needed = match access {
                Access::Hidden => around.is_some_and(Access::shows_host),
                _ => around.is_none_or(|around| !yields_to(access, around)),
            };
            if !is_needed {
                continue;
            }
            if let Some(folder) = self.scaffold(path) {
                mounts.insert(folder, Access::Hidden);
            }
            let is_read_only = *access == Access::Write && tier == SandboxMode::ReadOnly;
            mounts.insert(path.clone(), if is_read_only { Access::Read } else { access.clone() });
        }
        mounts.into_iter().collect()
    }

    /// The folders that lead from a private one to `~/code/app` look like the user's own, so a write in
    /// them must fail instead of being thrown away. This is the outermost of them.
    fn scaffold(&self, path: &Path) -> Option<PathBuf> {
        let mut around = path.ancestors().skip(1).filter_map(|above| self.0.get_key_value(above));
        let (private, Access::Private) = around.find(|(_, access)| **access != Access::Hidden)? else {
            return None;
        };
        let first = path.strip_prefix(private).ok()?.iter().next()?;
        let folder = private.join(first);
        let is_a_tools_own = first.as_encoded_bytes().starts_with(b".")
            || self.paths(&Access::Cache).any(|cache| cache.starts_with(&folder));
        // All tiers share `/tmp`, so there one tier could swap the folder for a link while another starts.
        (folder != path && (!is_a_tools_own || private == Path::new("/tmp"))).then_some(folder)
    }
}

/// Whether an entry adds nothing to the one around it.
fn yields_to(inner: &Access, outer: &Access) -> bool {
    match inner {
        Access::Read | Access::Link(_) => outer.shows_host(),
        Access::Cache => matches!(outer, Access::Write | Access::Cache),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn view(entries: impl IntoIterator<Item = (impl Into<PathBuf>, Access)>) -> View {
        let mut view = View::default();
        entries.into_iter().for_each(|(path, access)| view.set(path, access));
        view
    }

    /// What the kernel would show: the last mount at or above the path.
    fn mounted(view: &View, tier: SandboxMode, path: &Path) -> Option<Access> {
        view.mounts(tier).into_iter().rfind(|(mount, _)| path.starts_with(mount)).map(|(_, access)| access)
    }

    #[test]
    fn a_toolchain_inside_the_project_stays_writable_and_hooks_do_not() {
        let mut view = view([("/p", Access::Write), ("/p/.venv", Access::Read), ("/p/.uv", Access::Cache)]);
        view.lock("/p/.git/hooks".as_ref());
        let expected = [("/p", Access::Write), ("/p/.git", Access::Write), ("/p/.git/hooks", Access::Locked)];
        assert_eq!(view.mounts(SandboxMode::WorkspaceWrite), expected.map(|(path, it)| (path.into(), it)));
        assert_eq!(view.writable(), [Path::new("/p")]);
    }

    #[test]
    fn folders_that_only_lead_to_a_mount_cannot_be_written_unless_they_are_a_tools_own() {
        let view = view([
            ("/h", Access::Private),
            ("/h/code/app", Access::Write),
            ("/h/.cargo/bin", Access::Read),
            ("/h/go/bin", Access::Read),
            ("/h/go/pkg/mod", Access::Cache),
        ]);
        let at = |path: &str| mounted(&view, SandboxMode::WorkspaceWrite, path.as_ref());
        assert_eq!(at("/h/code/other"), Some(Access::Hidden));
        assert_eq!(["/h/.cargo/lock", "/h/go/pkg/sumdb"].map(at), [const { Some(Access::Private) }; 2]);
    }

    fn any_path() -> impl Strategy<Value = PathBuf> {
        "(/[abc]){1,4}".prop_map(PathBuf::from)
    }

    fn any_view() -> impl Strategy<Value = View> {
        use Access::{Cache, Hidden, Locked, Private, Read, Write};
        let access = prop::sample::select(vec![Read, Locked, Write, Cache, Private, Hidden]);
        vec((any_path(), access), 0..12).prop_map(view)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn the_mounts_show_and_write_exactly_what_the_view_says(view in any_view(), path in any_path()) {
            let mount = mounted(&view, SandboxMode::WorkspaceWrite, &path);
            prop_assert_eq!(mount.as_ref().is_some_and(Access::shows_host), view.shows(&path));
            prop_assert_eq!(mount == Some(Access::Write), view.access(&path) == Some(&Access::Write));
        }

        #[test]
        fn read_only_shows_the_same_and_writes_nothing(view in any_view(), path in any_path()) {
            let mount = mounted(&view, SandboxMode::ReadOnly, &path);
            prop_assert_eq!(mount.as_ref().is_some_and(Access::shows_host), view.shows(&path));
            prop_assert_ne!(mount, Some(Access::Write));
        }

        #[test]
        fn a_path_is_shown_only_if_an_entry_lets_it_in(view in any_view(), path in any_path()) {
            let is_let_in = path.ancestors().any(|above| view.0.get(above).is_some_and(Access::shows_host));
            prop_assert!(is_let_in || !view.shows(&path));
        }

        #[test]
        fn a_closed_path_is_neither_shown_nor_movable(mut view in any_view(), closed in any_path(), below in "(/[abc]){0,2}") {
            view.close(&closed);
            let path = PathBuf::from(format!("{}{below}", closed.display()));
            let mounts = view.mounts(SandboxMode::WorkspaceWrite);
            prop_assert!(!mounted(&view, SandboxMode::WorkspaceWrite, &path).is_some_and(|it| it.shows_host()));
            for folder in closed.ancestors().filter(|folder| view.access(folder) == Some(&Access::Write)) {
                prop_assert!(mounts.iter().any(|(mount, _)| mount == folder), "{folder:?} can be renamed");
            }
        }
    }
}
