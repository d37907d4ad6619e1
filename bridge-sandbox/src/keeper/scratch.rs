//! The folders that hold what a sandbox writes outside the task's own.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
};

use bridge_core::SandboxMode;
use walkdir::WalkDir;

use crate::{
    layout::{self, Layout},
    policy::{Access, Policy},
};

const MAX_DISCARDED: usize = 10;

pub fn create(layout: &Layout) -> io::Result<()> {
    fs::create_dir_all(layout.outputs())
}

pub fn folder_of(layout: &Layout, tier: SandboxMode) -> PathBuf {
    layout.live().join(tier.as_str())
}

/// Where a tier's writes at a private or cache path are kept. Only `/tmp` is the same for all tiers.
pub fn backing(layout: &Layout, tier: SandboxMode, path: &Path) -> PathBuf {
    if path == Path::new("/tmp") {
        layout.live().join("tmp")
    } else {
        folder_of(layout, tier).join(&layout::file_name_for(path.as_os_str().as_encoded_bytes())[..16])
    }
}

/// Some of the files that were written in the private home, where no tool keeps its own.
pub fn discarded(layout: &Layout, policy: &Policy) -> Vec<PathBuf> {
    let in_tier = |tier| {
        let home = backing(layout, tier, &policy.home);
        let inside = |path: &Path| policy.home.join(path.strip_prefix(&home).unwrap_or(path));
        let is_a_tools_own = |entry: &walkdir::DirEntry| {
            let path = inside(entry.path());
            // Go keeps more of its own beside its cache.
            let holds_a_cache = |cache: &Path| cache == path || cache.parent() == Some(&path);
            entry.depth() == 1 && entry.file_name().as_encoded_bytes().starts_with(b".")
                || entry.depth() > 0 && policy.view.paths(&Access::Cache).any(holds_a_cache)
                || policy.settings_files.contains_key(&path)
        };
        let entries = WalkDir::new(&home).into_iter().filter_entry(|entry| !is_a_tools_own(entry)).flatten();
        // An empty file may be a mount point, and holds nothing to lose.
        let files = entries.filter(|entry| entry.metadata().is_ok_and(|it| it.is_file() && it.len() > 0));
        let paths = files.map(|entry| inside(entry.path()).to_string_lossy().into_owned().into());
        paths.take(MAX_DISCARDED).collect::<Vec<PathBuf>>()
    };
    [SandboxMode::ReadOnly, SandboxMode::WorkspaceWrite].into_iter().flat_map(in_tier).collect()
}

pub fn make_build_folders(policy: &Policy) -> io::Result<()> {
    for folder in policy.missing_build_folders.iter().filter(|folder| fs::create_dir(folder).is_ok()) {
        policy.owner.map_or(Ok(()), |(user, group)| chown(folder, Some(user), Some(group)))?;
    }
    Ok(())
}

/// Only empty ones go, and not while another sandbox of the repository may have them mounted.
pub fn remove_build_folders(layout: &Layout, policy: &Policy) {
    let uses_them = |entry: fs::DirEntry| {
        let other = Layout { name: entry.file_name().to_string_lossy().into(), ..layout.clone() };
        other.name != layout.name
            && layout::read_json::<Policy>(&other.policy()).is_ok_and(|it| it.repository == policy.repository)
    };
    let others = || fs::read_dir(layout.root.join(layout::LIVE)).into_iter().flatten().flatten();
    if !policy.missing_build_folders.is_empty() && !others().any(uses_them) {
        policy.missing_build_folders.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

/// Call it only once no process of the sandbox runs.
pub fn remove(layout: &Layout) {
    /// Overlays and Go's module cache have folders that even their owner may not write.
    fn unlock(folder: &Path) {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).for_each(|it| unlock(&it.path()));
    }
    let live = layout.live();
    if fs::remove_dir_all(&live).is_err() {
        unlock(&live);
        let _ = fs::remove_dir_all(live);
    }
}
