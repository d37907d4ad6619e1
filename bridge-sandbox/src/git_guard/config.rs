//! Reads and edits config files with git itself, so that no second parser can disagree with it.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
    fs,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use super::{disk::MAX_FILE_BYTES, scratch::scratch_file};

/// A listing repeats the section's name for every key, so a small file can have a huge one.
const MAX_LISTING_BYTES: u64 = 4 * MAX_FILE_BYTES;
const MAX_CACHE_BYTES: usize = 64 << 20;

/// `None` stands for a key without `=`, which means true.
pub type Value = Option<Vec<u8>>;
/// The values of each key in their order. Git spells sections and names in lower case.
pub type Keys = BTreeMap<Vec<u8>, Vec<Value>>;

pub struct ConfigTool {
    git: Option<PathBuf>,
    scratch_folder: PathBuf,
    cache: HashMap<Vec<u8>, Option<Arc<Keys>>>,
    cache_bytes: usize,
}

impl ConfigTool {
    pub fn new(git: Option<PathBuf>, scratch_folder: PathBuf) -> Self {
        Self { git, scratch_folder, cache: HashMap::new(), cache_bytes: 0 }
    }

    /// Most files name no other path, and need no subprocess while they stay as they are.
    pub fn parse_if_it_names_paths(&mut self, bytes: &[u8]) -> Option<Arc<Keys>> {
        let text = String::from_utf8_lossy(bytes).to_ascii_lowercase();
        let names_paths = ["include", "hookspath", "worktree"].iter().any(|word| text.contains(word));
        if names_paths { self.parse(bytes) } else { None }
    }

    /// `None` if git refuses the bytes, or cannot be run.
    pub fn parse(&mut self, bytes: &[u8]) -> Option<Arc<Keys>> {
        if let Some(keys) = self.cache.get(bytes) {
            return keys.clone();
        }
        let mut command = self.command(Path::new("-"))?;
        let input = scratch_file(&self.scratch_folder, bytes).ok()?.reopen().ok()?;
        command.args(["-z", "--list", "--no-includes"]).stdin(input).stdout(Stdio::piped());
        let mut child = command.spawn().ok()?;
        let mut listing = Vec::new();
        // The pipe is closed before the wait, which ends a git that has more to say.
        let read = child.stdout.take().map(|pipe| pipe.take(MAX_LISTING_BYTES).read_to_end(&mut listing));
        let is_whole = matches!(read, Some(Ok(length)) if (length as u64) < MAX_LISTING_BYTES);
        let keys = (child.wait().ok()?.success() && is_whole).then(|| Arc::new(keys_of(&listing)));
        if self.cache_bytes > MAX_CACHE_BYTES {
            (self.cache, self.cache_bytes) = Default::default();
        }
        self.cache_bytes += bytes.len() + listing.len();
        self.cache.insert(bytes.to_vec(), keys.clone());
        keys
    }

    /// Changes `bytes`, which hold `keys`, to hold `wanted`. Comments and all other lines stay.
    pub fn edit(&mut self, bytes: &[u8], keys: &Keys, wanted: &Keys) -> Option<Vec<u8>> {
        let file = scratch_file(&self.scratch_folder, bytes).ok()?;
        for (key, _) in keys.iter().filter(|(key, values)| wanted.get(*key) != Some(values)) {
            self.command(file.path())?
                .args(["--unset-all", "--"])
                .arg(OsStr::from_bytes(key))
                .status()
                .ok()?;
        }
        let mut edited = fs::read(file.path()).ok()?;
        if edited.last().is_some_and(|&byte| byte != b'\n') {
            edited.push(b'\n');
        }
        // The agent chooses how many keys there are to add, so they do not get a subprocess each.
        let mut last_header = Vec::new();
        for (key, values) in wanted.iter().filter(|(key, values)| keys.get(*key) != Some(values)) {
            let (section, subsection, name) = split_key(key)?;
            let subsection = subsection.map(|text| [b" ", &quoted(text)[..]].concat()).unwrap_or_default();
            let header = [b"[", section, &subsection, b"]\n"].concat();
            if header != last_header {
                edited.extend(&header);
                last_header = header;
            }
            for value in values {
                let value =
                    value.as_ref().map(|text| [b" = ", &quoted(text)[..]].concat()).unwrap_or_default();
                edited.extend([b"\t", name, &value, b"\n"].concat());
            }
        }
        (*self.parse(&edited)? == *wanted).then_some(edited)
    }

    /// A `git config` that is in no repository and reads no other file.
    fn command(&self, file: &Path) -> Option<Command> {
        let mut command = Command::new(self.git.as_ref()?);
        command.env_clear().env("GIT_DIR", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.args(["config", "--file"]).arg(file);
        Some(command)
    }
}

/// A key's section, its subsection if it has one, and its name.
pub type KeyParts<'a> = (&'a [u8], Option<&'a [u8]>, &'a [u8]);

pub fn split_key(key: &[u8]) -> Option<KeyParts<'_>> {
    let first = key.iter().position(|&byte| byte == b'.')?;
    let last = key.iter().rposition(|&byte| byte == b'.')?;
    Some((&key[..first], key.get(first + 1..last), &key[last + 1..]))
}

fn keys_of(listing: &[u8]) -> Keys {
    let mut keys = Keys::new();
    for item in listing.split(|&byte| byte == 0).filter(|item| !item.is_empty()) {
        let mut parts = item.splitn(2, |&byte| byte == b'\n').map(<[u8]>::to_vec);
        keys.entry(parts.next().unwrap_or_default()).or_default().push(parts.next());
    }
    keys
}

fn quoted(text: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in text {
        match byte {
            b'"' | b'\\' => quoted.extend([b'\\', byte]),
            b'\n' => quoted.extend(b"\\n"),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'"');
    quoted
}
