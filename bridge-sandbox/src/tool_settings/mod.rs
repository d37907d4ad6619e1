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

use reader::Reader;
pub use reader::{Source, ToolSettings};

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
    reader.settings.caches.extend(reader.folders.caches());
    reader.settings.private_folders.extend(reader.folders.private_outside_home());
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
    let store = reader.folders.place("npm-config-store-dir").display().to_string();
    let line = format!("store-dir={}\n", formats::quote(&store));
    reader.append(&reader.folders.place("xdg-config-home/pnpm/rc"), &line);
    reader.settings.env.insert("pnpm_config_store_dir".into(), store);
    reader.settings.env.insert("UV_LINK_MODE".into(), "copy".into());
}
