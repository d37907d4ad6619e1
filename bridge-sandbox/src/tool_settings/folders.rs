//! The tools' folders: where they are by default, which setting moves each, and how it is mounted.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use Role::{Cache, Private, Programs};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Tools write here, but it may hold credentials or logs, so the sandbox gets an empty one.
    Private,
    /// It holds a toolchain, and matters here only for the cache in it.
    Programs,
    Cache,
}

/// The setting that moves a folder (if any does), its default place, and its role.
const FOLDERS: &[(&str, &str, Role)] = &[
    ("xdg-config-home", "~/.config", Private),
    ("xdg-cache-home", "~/.cache", Private),
    ("xdg-data-home", "~/.local/share", Private),
    ("xdg-state-home", "~/.local/state", Private),
    ("pip-cache-dir", "xdg-cache-home/pip", Cache),
    ("uv-cache-dir", "xdg-cache-home/uv", Cache),
    ("poetry-cache-dir", "xdg-cache-home/pypoetry", Cache),
    ("pre-commit-home", "xdg-cache-home/pre-commit", Cache),
    ("playwright-browsers-path", "xdg-cache-home/ms-playwright", Cache),
    ("npm-config-cache", "~/.npm", Private),
    ("", "npm-config-cache/_cacache", Cache),
    ("npm-config-devdir", "xdg-cache-home/node-gyp", Cache),
    ("pnpm-home", "xdg-data-home/pnpm", Programs),
    ("npm-config-store-dir", "pnpm-home/store", Cache),
    ("npm-config-cache-dir", "xdg-cache-home/pnpm", Cache),
    ("yarn-cache-folder", "xdg-cache-home/yarn", Cache),
    ("yarn-global-folder", "~/.yarn/berry", Private),
    ("", "yarn-global-folder/cache", Cache),
    ("corepack-home", "xdg-cache-home/node/corepack", Cache),
    ("bun-install", "~/.bun", Programs),
    ("bun-install-cache-dir", "bun-install/install/cache", Cache),
    ("cargo-home", "~/.cargo", Private),
    ("", "cargo-home/registry", Cache),
    ("", "cargo-home/git", Cache),
    ("gopath", "~/go", Private),
    ("gomodcache", "gopath/pkg/mod", Cache),
    ("gocache", "xdg-cache-home/go-build", Cache),
    ("maven-user-home", "~/.m2", Private),
    ("maven:local-repository", "~/.m2/repository", Cache),
    ("", "maven-user-home/wrapper", Cache),
    ("gradle-user-home", "~/.gradle", Private),
    ("", "gradle-user-home/caches", Cache),
    ("", "gradle-user-home/wrapper", Cache),
];

fn folder(setting: &str) -> Option<(&'static str, Role)> {
    let row = FOLDERS.iter().find(|(name, ..)| !name.is_empty() && *name == setting);
    row.map(|&(_, default, role)| (default, role))
}

pub fn is_moved_by(setting: &str) -> bool {
    folder(setting).is_some()
}

/// Where the tools' folders are for one user.
pub struct Folders<'a> {
    home: &'a Path,
    /// Those that are not in their default places, by the setting that moved each.
    pub moved: BTreeMap<String, PathBuf>,
}

impl<'a> Folders<'a> {
    pub fn new(home: &'a Path) -> Self {
        Self { home, moved: BTreeMap::new() }
    }

    /// The path for a place, which is absolute or starts with `~` or with the setting that moves a folder.
    pub fn place(&self, place: &str) -> PathBuf {
        let (start, rest) = place.split_once('/').unwrap_or((place, ""));
        let mut path = match (self.moved.get(start), folder(start)) {
            (Some(moved), _) => moved.clone(),
            (None, Some((default, _))) => self.place(default),
            (None, None) if start == "~" => self.home.to_owned(),
            (None, None) => return place.into(),
        };
        path.extend(Path::new(rest));
        path
    }

    /// Whether to show this path would show a whole folder in which credentials are kept.
    pub fn exposes_credentials(&self, path: &Path) -> bool {
        let mut private = FOLDERS.iter().filter(|(.., role)| *role == Private);
        private.any(|(name, default, _)| {
            self.place(name).starts_with(path) || self.place(default).starts_with(path)
        })
    }

    /// Takes note that a setting moves a folder. If it cannot be mounted there, the setting must be
    /// dropped, so that the tool uses the default place.
    pub fn move_folder(&mut self, setting: &str, path: PathBuf) -> Option<()> {
        let is_too_wide = match folder(setting)? {
            (_, Cache) => self.exposes_credentials(&path),
            _ => self.home.parent()?.starts_with(&path),
        };
        if is_too_wide {
            return None;
        }
        self.moved.entry(setting.to_owned()).or_insert(path);
        Some(())
    }

    /// The caches that can be shown.
    pub fn caches(&self) -> impl Iterator<Item = PathBuf> {
        self.with_role(Cache).filter(|path| !self.exposes_credentials(path))
    }

    /// The private folders that the private home does not cover, since they lie outside it or behind a link.
    pub fn private_outside_home(&self) -> impl Iterator<Item = PathBuf> {
        self.with_role(Private).filter(|path| {
            !path.starts_with(self.home) || path.canonicalize().is_ok_and(|real| real != *path)
        })
    }

    fn with_role(&self, wanted: Role) -> impl Iterator<Item = PathBuf> {
        let rows = FOLDERS.iter().filter(move |(.., role)| *role == wanted);
        rows.map(|(setting, default, _)| self.place(if setting.is_empty() { default } else { setting }))
    }
}
