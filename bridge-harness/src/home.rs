//! The user's home, and the private one that is used if theirs is an older Harness's. Every function here blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bridge_core::{SessionId, harness::Unavailable};

use crate::{Launch, state_dir};

impl Launch {
    /// The home that Harness gets when the user's is an older Harness's.
    pub fn own_home(&self) -> PathBuf {
        self.state_dir.join("home")
    }

    /// The home that Harness was last started on.
    pub fn last_home(&self) -> PathBuf {
        if was_replaced(self) { self.own_home() } else { self.home.clone() }
    }
}

/// The file that names the home for which the private one stands in.
pub(crate) fn marker_file(launch: &Launch) -> PathBuf {
    launch.state_dir.join("own-home.json")
}

/// Whether the private home has been run on in place of this launch's.
pub(crate) fn was_replaced(launch: &Launch) -> bool {
    state_dir::read_json(&marker_file(launch)) == Some(launch.home.to_string_lossy().into_owned())
}

/// Makes later starts use the private home too, even those whose `PATH` lacks the older `dsh`.
pub(crate) fn record_replacement(launch: &Launch) -> Result<(), Unavailable> {
    state_dir::write_json(&marker_file(launch), &launch.home.to_string_lossy())
}

/// Whether a 0.1.x was the last Harness to run on `home`.
///
/// 0.1.x keeps its settings in `settings.yaml`, and at each start makes a folder `.dsh-module-fallback` in
/// the profile. At each start, 0.2.1 renames that file and deletes that folder.
pub(crate) fn is_old(home: &Path) -> bool {
    let is_old_profile = |profile: &Path| profile.join(".dsh-module-fallback").exists();
    let (profiles, web) = (home.join("profiles"), home.join("profiles/web"));
    if home.join("settings.yaml").exists() {
        true
    } else if web.exists() {
        // This crate starts only this profile, so the others keep their folder after 0.2.1 has run.
        is_old_profile(&web)
    } else {
        subfolders(&profiles).any(|profile| is_old_profile(&profile))
    }
}

/// Of the two homes, the one that Harness does not run on, if it has this session.
pub(crate) fn other_home_with(launch: &Launch, session: &SessionId) -> Option<PathBuf> {
    let other = if was_replaced(launch) { launch.home.clone() } else { launch.own_home() };
    let mut sessions = subfolders(&other.join("sessions")).flat_map(|project| subfolders(&project));
    sessions.any(|folder| folder.file_name().is_some_and(|name| name == session.as_str())).then_some(other)
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_old_with(paths: &[&str]) -> bool {
        let home = tempfile::tempdir().unwrap();
        paths.iter().for_each(|path| fs::create_dir_all(home.path().join(path)).unwrap());
        is_old(home.path())
    }

    #[test]
    fn other_profiles_count_only_until_the_web_profile_has_run() {
        let old_terminal = "profiles/tui/.dsh-module-fallback";
        assert!(is_old_with(&[old_terminal]));
        assert!(!is_old_with(&[old_terminal, "profiles/web"]));
        assert!(is_old_with(&[old_terminal, "profiles/web", "settings.yaml"]));
        assert!(!is_old_with(&[]) && !is_old_with(&["profiles/tui"]));
    }
}
