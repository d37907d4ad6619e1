//! The licence texts of the crates that are linked into the binary.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
};

use anyhow::Result;
use cargo_metadata::MetadataCommand;

use crate::cargo::{ROOT, cargo};

pub fn of_dependencies() -> Result<String> {
    let tree = cargo(&[
        "tree",
        "--locked",
        "--package",
        "hermes-dsh-bridge",
        "--edges",
        "normal",
        "--prefix",
        "none",
    ])
    .output()?;
    let tree = String::from_utf8(tree.stdout)?;
    let linked: HashSet<_> =
        tree.lines().map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect();
    // Many share one text, which is given once.
    let mut users = BTreeMap::<String, Vec<String>>::new();
    for package in MetadataCommand::new().current_dir(ROOT).exec()?.packages {
        let name = format!("{} v{}", package.name, package.version);
        if package.source.is_none() || !linked.contains(&name) {
            continue;
        }
        let files = fs::read_dir(package.manifest_path.with_file_name(""))?.flatten();
        let is_licence =
            |name: String| ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start));
        let files = files.filter(|file| is_licence(file.file_name().to_string_lossy().to_uppercase()));
        let mut texts: Vec<_> = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
        if texts.is_empty() {
            texts.push(format!("Licensed under {}.", package.license.unwrap_or_default()));
        }
        texts.into_iter().for_each(|text| users.entry(text).or_default().push(name.clone()));
    }
    Ok(users.iter().map(|(text, users)| format!("==== {}\n\n{text}\n\n", users.join(", "))).collect())
}
