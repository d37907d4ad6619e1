//! The user's settings for git and the package managers, with credentials taken out.
//!
//! No file is copied. Each is parsed and written anew from the settings that `tools` lists, so that a
//! secret under an unknown name stays out because nothing lets it in. Variables go through the same list.

mod folders;
mod formats;
mod git;
mod maven;
mod reader;
mod secrets;
#[cfg(test)]
mod tests;
mod tools;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use url::Url;

use reader::Reader;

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

/// Reads the user's settings. A file that cannot be read or parsed is passed over.
pub fn read(source: &Source) -> ToolSettings {
    let mut reader = Reader::new(source);
    // Variables come first, because they say where the files are and override what is in them.
    reader.read_variables();
    for tool in tools::TOOLS {
        reader.read_files(tool);
    }
    git::read(&mut reader);
    maven::read(&mut reader);
    folders::add_mounts(&mut reader);
    pin_package_stores(&mut reader);

    let mut settings = reader.settings;
    settings.indexes.sort();
    settings.indexes.dedup();
    for paths in [&mut settings.readable, &mut settings.caches, &mut settings.private_folders] {
        paths.sort();
        paths.dedup();
    }
    settings
}

/// Inside, the caches are on another mount than the project, so hard links between them fail. Then uv
/// warns at each install, and pnpm makes a new store in the project.
fn pin_package_stores(reader: &mut Reader) {
    let store = reader.place("npm-config-store-dir").display().to_string();
    let line = format!("store-dir={}\n", formats::quote(&store));
    reader.append(&reader.place("xdg-config-home/pnpm/rc"), &line);
    reader.settings.env.insert("pnpm_config_store_dir".into(), store);
    reader.settings.env.insert("UV_LINK_MODE".into(), "copy".into());
}
