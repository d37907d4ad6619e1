//! The part of the system that every sandbox sees.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::policy::{Access, View};

const FOLDERS: &str = "/usr /etc /opt /sys /bin /sbin /lib /lib32 /lib64 /libx32 /nix /gnu /run/current-system \
    /var/lib/dpkg /var/cache/fontconfig";
/// Where root's secrets are looked for, and how deep. Further down lie only installed programs, in great numbers.
const SETTINGS_FOLDERS: [(&str, usize); 4] =
    [("/etc", usize::MAX), ("/usr/local/etc", usize::MAX), ("/usr/local", 1), ("/opt", 3)];
/// These hold everybody's files, so nothing that merely points at one lets it in.
const SHARED: [&str; 9] = ["/tmp", "/var", "/var/tmp", "/run", "/home", "/srv", "/mnt", "/media", "/dev"];

/// Nothing is hidden in the `opened` folders, such as a project under `/opt`.
pub fn add(view: &mut View, opened: &[PathBuf]) {
    for folder in FOLDERS.split_whitespace().filter(|folder| Path::new(folder).exists()) {
        view.set(folder, fs::read_link(folder).map_or(Access::Read, Access::Link));
    }
    if rustix::process::geteuid().is_root() {
        SETTINGS_FOLDERS
            .into_iter()
            .for_each(|(folder, depth)| hide_private_files(view, folder.as_ref(), depth, opened));
    }
}

pub fn is_shared_by_all(path: &Path) -> bool {
    SHARED.iter().any(|folder| path == Path::new(folder))
}

/// Hides from root what an ordinary user could not read.
fn hide_private_files(view: &mut View, folder: &Path, depth: usize, opened: &[PathBuf]) {
    let entries = WalkDir::new(folder).max_depth(depth).into_iter();
    let mut entries =
        entries.filter_entry(|entry| opened.iter().all(|it| it.as_os_str() != entry.path().as_os_str()));
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { continue };
        let (kind, is_private) =
            (entry.file_type(), |file: fs::Metadata| file.permissions().mode() & 0o004 == 0);
        if !kind.is_symlink() && entry.metadata().is_ok_and(|file| file.len() > 0 && is_private(file)) {
            view.set(entry.path(), Access::Hidden);
            if kind.is_dir() {
                entries.skip_current_dir();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_its_owner_can_read_is_hidden_whatever_its_name_unless_it_is_the_projects() {
        let etc = tempfile::tempdir().unwrap();
        for (name, mode) in [("hosts", 0o644), ("odd", 0o640), ("vault/inner", 0o644), ("app/.env", 0o600)] {
            fs::create_dir_all(etc.path().join(name).parent().unwrap()).unwrap();
            fs::write(etc.path().join(name), "text").unwrap();
            fs::set_permissions(etc.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        fs::set_permissions(&etc, fs::Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(etc.path().join("vault"), fs::Permissions::from_mode(0o700)).unwrap();
        let mut view = View::default();
        view.set(etc.path(), Access::Read);
        hide_private_files(&mut view, etc.path(), 9, &[etc.path().join("app")]);
        assert_eq!(
            ["hosts", "odd", "vault/inner", "app/.env"].map(|name| view.shows(&etc.path().join(name))),
            [true, false, false, true]
        );
    }
}
