//! Judges each setting, and collects the indexes, paths and folders that the kept ones name.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::{Component, Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use url::Url;

use super::{
    folders::{self, Folders},
    secrets::{clean_urls, is_secret_name, mentions_secret},
    tools::{TOOLS, Tool, is_listed, setting_name},
};

/// Where the user's settings come from.
pub struct Source<'a> {
    /// The user's home folder. The private one has the same path.
    pub home: &'a Path,
    /// The server's environment with the user's additions.
    pub env: &'a BTreeMap<String, String>,
    /// The git program.
    pub git: Option<&'a Path>,
    /// The task's git folder, only so that `includeIf` picks the right identity.
    pub git_dir: Option<&'a Path>,
    /// The proxy's port on the sandbox's 127.0.0.1, for Maven and Gradle, which ignore `HTTP_PROXY`.
    pub proxy_port: u16,
    /// Whether no task can have written this settings file. An untrusted file is passed over entirely.
    pub is_trusted: &'a dyn Fn(&Path) -> bool,
}

/// What the sandbox needs for the user's tools to work as they do outside. No path in it need exist.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ToolSettings {
    /// Files to write, with their text. A path is relative to the private home, or else it is absolute
    /// and lies in one of `private_folders`.
    pub files: BTreeMap<PathBuf, String>,
    /// The tools' own variables, cleaned, and those that the sandbox needs.
    pub env: BTreeMap<String, String>,
    /// The HTTP and HTTPS indexes and mirrors that the settings name, without credentials.
    pub indexes: Vec<Url>,
    /// Absolute paths that the settings name and that tools must read, such as CA bundles.
    pub readable: Vec<PathBuf>,
    /// Absolute folders of package caches, each for a throw-away overlay.
    pub caches: Vec<PathBuf>,
    /// Tools' folders outside the home or behind a link, such as a `CARGO_HOME`. Like the home, each must be
    /// empty and writable, with the caches, toolchains and projects that lie in it mounted on top.
    pub private_folders: Vec<PathBuf>,
}

pub struct Reader<'a> {
    pub source: &'a Source<'a>,
    pub settings: ToolSettings,
    pub folders: Folders<'a>,
    /// The variables that are not empty, by their names as settings.
    variables: BTreeMap<String, &'a str>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source<'a>) -> Self {
        Self {
            source,
            settings: ToolSettings::default(),
            folders: Folders::new(source.home),
            variables: BTreeMap::new(),
        }
    }

    pub fn read_variables(&mut self) {
        for (variable, value) in self.source.env.iter().filter(|(_, value)| !value.is_empty()) {
            let name = setting_name(variable);
            let kept = TOOLS.iter().find_map(|tool| {
                let key = tool.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
                self.keep_listed(tool, key, value)
            });
            if let Some(kept) = kept.filter(|_| !is_secret_name(variable)) {
                self.settings.env.insert(variable.clone(), kept);
            }
            self.variables.insert(name, value);
        }
    }

    /// A file that a variable names is written to the default place, and the variable is not passed on.
    pub fn read_files(&mut self, tool: &Tool) {
        let named = self.path_in_variable(tool.file_variable);
        for (position, (place, format)) in tool.files.iter().enumerate() {
            let path = self.folders.place(place);
            let from = named.as_ref().filter(|_| position == 0).unwrap_or(&path);
            let clean =
                self.text(from).and_then(|text| format(&text, &mut |key, value| self.keep(tool, key, value)));
            if let Some(clean) = clean.filter(|_| !place.starts_with('/')) {
                self.append(&path, &clean);
            }
        }
    }

    pub fn path_in_variable(&self, name: &str) -> Option<PathBuf> {
        self.absolute(self.variables.get(name)?)
    }

    pub fn is_usable(&self, path: &Path) -> bool {
        path.is_file() && (self.source.is_trusted)(path)
    }

    pub fn text(&self, path: &Path) -> Option<String> {
        let file = self.is_usable(path).then(|| File::open(path))?.ok()?;
        io::read_to_string(DecodeReaderBytesBuilder::new().strip_bom(true).build(file)).ok()
    }

    pub fn append(&mut self, path: &Path, text: &str) {
        let path = path.strip_prefix(self.source.home).unwrap_or(path);
        self.settings.files.entry(path.to_owned()).or_default().push_str(text);
    }

    /// The value to write for a key of a file, whose parts are joined by dots, or `None` to drop it.
    pub fn keep(&mut self, tool: &Tool, key: &str, value: &str) -> Option<String> {
        // The earlier parts are names that the user chose, such as that of a registry or of a scope.
        if is_secret_name(key.rsplit(['.', ':']).next()?) || clean_urls(key)? != key {
            return None;
        }
        if ["true", "false"].iter().any(|switch| value.eq_ignore_ascii_case(switch)) {
            return Some(value.to_owned());
        }
        let in_section = key.split_once('.').filter(|(section, _)| is_listed(tool.sections, section));
        self.keep_listed(tool, &setting_name(in_section.map_or(key, |(_, key)| key)), value)
    }

    fn keep_listed(&mut self, tool: &Tool, key: &str, value: &str) -> Option<String> {
        let setting = format!("{}{key}", tool.prefixes.first()?);
        if folders::is_moved_by(&setting) {
            let value = self.expand(value)?;
            // Go writes only to the first folder of its list.
            let path = self.absolute(if setting == "gopath" { value.split(':').next()? } else { &value })?;
            self.folders.move_folder(&setting, path.clone())?;
            Some(path.display().to_string())
        } else if is_listed(tool.indexes, key) {
            self.keep_indexes(&setting, value)
        } else if is_listed(tool.paths, key) {
            let value = self.expand(value)?;
            value.lines().for_each(|line| self.add_readable(self.absolute(line)));
            Some(value)
        } else if is_listed(tool.plain, key) {
            clean_urls(value).filter(|value| !mentions_secret(value))
        } else {
            None
        }
    }

    fn keep_indexes(&mut self, setting: &str, value: &str) -> Option<String> {
        let value = self.expand(value)?;
        // Only cargo's relative paths do not start in the project, but beside its own folder.
        if setting.starts_with("cargo-") && !value.contains("://") {
            let path = self.folders.place("cargo-home/..").join(&value);
            self.add_readable(self.absolute(path.to_str()?));
            return Some(value);
        }
        let words = value.split([' ', '\t', '\n', ',', '|']);
        if words.clone().any(|word| word.contains('@') && !word.contains("://") && !word.starts_with('/')) {
            return None;
        }
        // A folder's name may hold blanks, so a line that names an existing one is not split.
        if let Some(folder) = self.absolute(&value).filter(|path| path.exists()) {
            self.add_readable(Some(folder));
            return Some(value);
        }
        for word in words {
            match index_url(setting, word) {
                Some(url) if matches!(url.scheme(), "http" | "https") => self.settings.indexes.push(url),
                Some(url) if url.scheme() == "file" => self.add_readable(url.to_file_path().ok()),
                _ => self.add_readable(self.absolute(word)),
            }
        }
        Some(value)
    }

    fn add_readable(&mut self, path: Option<PathBuf>) {
        let path = path.filter(|path| !self.folders.exposes_credentials(path));
        self.settings.readable.extend(path);
    }

    /// Fills in `${NAME}`, since the variable will not be there inside, and cleans the URLs. Gives `None`
    /// if what remains needs a variable that is unset or is a credential.
    fn expand(&self, value: &str) -> Option<String> {
        let mut parts = value.split("${");
        let mut expanded = parts.next()?.to_owned();
        for part in parts {
            let (inner, rest) = part.split_once('}')?;
            let (name, default) = inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
            let known = match name.trim_start_matches("env.").trim_end_matches('?') {
                "HOME" | "user.home" => self.source.home.to_str(),
                name if is_secret_name(name) => None,
                name => self.source.env.get(name).map(String::as_str).or(default),
            };
            // The mark goes away with the password or the query, if that is where it stands.
            expanded.extend([known.unwrap_or("${}"), rest]);
        }
        clean_urls(&expanded).filter(|clean| !clean.contains("${"))
    }

    /// The path without `~` and `..`, or `None` if it is relative, and so depends on where a tool runs.
    fn absolute(&self, text: &str) -> Option<PathBuf> {
        let mut path = PathBuf::new();
        for part in Path::new(text).components() {
            match part {
                Component::Normal(name) if name == "~" && path.as_os_str().is_empty() => {
                    path.push(self.source.home);
                }
                Component::ParentDir => path = path.parent()?.to_owned(),
                _ => path.push(part),
            }
        }
        path.is_absolute().then_some(path)
    }
}

/// Reads uv's `name=URL`, cargo's `sparse+URL` and Go's bare host as well as a plain URL.
fn index_url(setting: &str, word: &str) -> Option<Url> {
    match word.split_once("://") {
        Some((scheme, rest)) => Url::parse(&format!("{}://{rest}", scheme.rsplit(['=', '+']).next()?)).ok(),
        None if setting.starts_with("go") && word.contains('.') && !word.starts_with('/') => {
            Url::parse(&format!("https://{}", word.split('+').next()?)).ok()
        }
        None => None,
    }
}
