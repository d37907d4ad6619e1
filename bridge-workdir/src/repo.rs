//! The git repository around a folder. Its files are read as data; git never opens it.

use std::{
    fs,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use gix_config::{
    Source,
    file::{Metadata, includes, init},
    path::interpolate,
};

use crate::{Error, Result};

const MAX_SMALL_BYTES: u64 = 1 << 20;
/// An index that an agent has written can claim any number of entries.
const MAX_INDEX_ALLOCATION: usize = 512 << 20;

#[derive(Clone, Debug)]
pub struct Repo {
    /// The top of its work tree.
    pub top: PathBuf,
    /// Where its index and `HEAD` are.
    pub git_dir: PathBuf,
    /// Where the rest is. In a linked worktree, that is elsewhere.
    pub common_dir: PathBuf,
}

/// The settings that the bridge goes by.
pub struct Config {
    pub excludes_file: Option<PathBuf>,
    pub ignores_case: bool,
    /// Whether git knows whose commits it makes.
    pub has_identity: bool,
}

/// A small file's bytes. An agent may have put a pipe in its place, which must not block.
pub fn read_small(path: &Path) -> Option<Vec<u8>> {
    let nonblocking = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    bytes_of(fs::File::options().read(true).custom_flags(nonblocking).open(path).ok()?)
}

pub fn bytes_of(file: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_SMALL_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn read_text(path: &Path) -> Option<String> {
    String::from_utf8(read_small(path)?).ok()
}

impl Repo {
    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    pub fn at(top: &Path) -> Option<Self> {
        let marker = top.join(".git");
        let git_dir = if marker.is_dir() {
            marker
        } else {
            top.join(read_text(&marker)?.strip_prefix("gitdir:")?.trim())
        };
        let common_dir = read_text(&git_dir.join("commondir"))
            .map_or_else(|| git_dir.clone(), |path| git_dir.join(path.trim()));
        git_dir.join("HEAD").exists().then(|| Self { top: top.to_owned(), git_dir, common_dir })
    }

    pub fn index(&self) -> Result<gix_index::State> {
        let format = self.own_config("config").string("extensions.objectFormat");
        let hash = match format {
            Some(name) if name == "sha256" => gix_hash::Kind::Sha256,
            _ => gix_hash::Kind::Sha1,
        };
        let path = self.git_dir.join("index");
        if !path.is_file() {
            return Ok(gix_index::State::new(hash));
        }
        let options = gix_index::decode::Options {
            alloc_limit_bytes: Some(MAX_INDEX_ALLOCATION),
            ..Default::default()
        };
        let index = gix_index::File::at(&path, hash, true, options);
        index.map(Into::into).map_err(|error| Error::Index(path, error.to_string()))
    }

    /// What the repository's own files say, or else the user's and the system's.
    pub fn config(&self) -> Config {
        let home = gix_path::env::home_dir();
        let paths = interpolate::Context { home_dir: home.as_deref(), ..Default::default() };
        let conditions = includes::conditional::Context { git_dir: Some(&self.git_dir), branch_name: None };
        let options =
            init::Options { includes: includes::Options::follow(paths, conditions), ..Default::default() };
        let shared = [Source::System, Source::Git, Source::User].into_iter().filter_map(|source| {
            let path = source.storage_location(&mut gix_path::env::var).filter(|path| path.is_file())?;
            Some(Metadata::from(source).at(path))
        });
        let shared =
            gix_config::File::from_paths_metadata(shared, options).ok().flatten().unwrap_or_default();
        let files = [self.own_config("config.worktree"), self.own_config("config"), shared];
        let excludes_file = match files.iter().find_map(|file| file.path("core.excludesFile")) {
            Some(named) => named.interpolate(paths).ok().map(|path| self.top.join(path)),
            None => gix_path::env::xdg_config("ignore", &mut gix_path::env::var),
        };
        let ignores_case = files.iter().find_map(|file| file.boolean("core.ignoreCase").ok().flatten());
        let has_identity = files.iter().any(|file| file.string("user.email").is_some());
        Config { has_identity, excludes_file, ignores_case: ignores_case.unwrap_or(false) }
    }

    /// `config` or `config.worktree`. Its includes are not followed, since an agent can write it.
    pub fn own_config(&self, name: &str) -> gix_config::File {
        let folder = if name == "config" { &self.common_dir } else { &self.git_dir };
        let text = read_small(&folder.join(name)).unwrap_or_default();
        gix_config::File::from_bytes_no_includes(&text, Metadata::from(Source::Local), Default::default())
            .unwrap_or_default()
    }
}
