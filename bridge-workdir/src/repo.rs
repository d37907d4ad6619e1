//! The git repository around a folder. Its files are read as data; git never opens it.

use std::{
    fs,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    git::{self, Git},
};

const MAX_TEXT_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Repo {
    /// The top of its work tree.
    pub top: PathBuf,
    /// Where its index and `HEAD` are.
    pub git_dir: PathBuf,
    /// Where the rest is. In a linked worktree, that is elsewhere.
    pub common_dir: PathBuf,
}

/// A small file's text. An agent may have put a pipe in its place, which must not block.
pub fn read_text(path: &Path) -> Option<String> {
    let file = fs::File::options()
        .read(true)
        .custom_flags(rustix::fs::OFlags::NONBLOCK.bits().cast_signed())
        .open(path)
        .ok()?;
    text_of(file)
}

pub fn text_of(file: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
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

    /// The paths in its index, sorted, each ended by a NUL.
    pub fn tracked(&self, git: &Git) -> Result<Vec<u8>> {
        let index = self.git_dir.join("index");
        if !index.is_file() {
            return Ok(Vec::new());
        }
        // An empty repository of our own, with just enough to read that index.
        let stand_in = tempfile::tempdir()?;
        let at = |name: &str| stand_in.path().join(name);
        ["objects", "refs"].into_iter().try_for_each(|name| fs::create_dir(at(name)))?;
        fs::write(at("HEAD"), "ref: refs/heads/main\n")?;
        if read_text(&self.common_dir.join("config"))
            .is_some_and(|config| config.to_lowercase().contains("objectformat = sha256"))
        {
            fs::write(
                at("config"),
                "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n",
            )?;
        }
        for part in fs::read_dir(&self.git_dir)?.flatten().filter(|part| {
            part.file_name().as_encoded_bytes().starts_with(b"sharedindex.") && part.path().is_file()
        }) {
            fs::copy(part.path(), stand_in.path().join(part.file_name()))?;
        }
        let mut list = git.command(stand_in.path(), ["ls-files", "-z", "--sparse"])?;
        list.env("GIT_DIR", stand_in.path())
            .env("GIT_INDEX_FILE", index)
            .env("GIT_OBJECT_DIRECTORY", self.common_dir.join("objects"));
        Ok(git::run(&mut list, 0..=0)?.stdout)
    }
}
