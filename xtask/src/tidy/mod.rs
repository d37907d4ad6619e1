//! `cargo xtask tidy`: each crate keeps to its place in the architecture.

mod modules;
mod rings;
mod table;

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use cargo_metadata::{MetadataCommand, Package};
use walkdir::WalkDir;

use self::table::Crate;
use crate::cargo::ROOT;

/// The binary only wires the libraries together.
const MAX_BIN_LINES: usize = 400;

pub fn run() -> Result<()> {
    let root = Path::new(ROOT).canonicalize()?;
    let packages = MetadataCommand::new().current_dir(&root).no_deps().exec()?.packages;
    let crates: Vec<_> = packages.iter().map(Crate::new).collect();
    let mut faults = table::faults(&fs::read_to_string(root.join("ARCHITECTURE.md"))?, &crates);
    for (package, Crate { name, is_shipped, .. }) in packages.iter().zip(&crates) {
        if !inherits_lints(&fs::read_to_string(&package.manifest_path)?)? {
            faults.push(format!("{name} needs `workspace = true` under `[lints]`"));
        }
        if *is_shipped {
            faults.extend(ring_faults(name, package)?);
        }
    }
    let lines = count_lines(&root.join("bridge-bin/src"))?;
    if lines >= MAX_BIN_LINES {
        faults.push(format!("bridge-bin/src has {lines} lines, and must stay under {MAX_BIN_LINES}"));
    }
    ensure!(faults.is_empty(), "the workspace is untidy:\n  {}", faults.join("\n  "));
    eprintln!("{} crates are tidy", packages.len());
    Ok(())
}

fn ring_faults(name: &str, package: &Package) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for target in package.targets.iter().filter(|target| target.is_lib() || target.is_bin()) {
        for ring in rings::find(target.src_path.as_std_path())? {
            faults.push(format!("{name} has a ring of files: {ring}"));
        }
    }
    Ok(faults)
}

fn count_lines(folder: &Path) -> Result<usize> {
    let mut lines = 0;
    for entry in WalkDir::new(folder) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            lines += fs::read_to_string(path)?.lines().count();
        }
    }
    Ok(lines)
}

fn inherits_lints(manifest: &str) -> Result<bool> {
    let manifest: toml::Table = manifest.parse()?;
    Ok(manifest.get("lints").and_then(|lints| lints.get("workspace")?.as_bool()) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_workspace_lint_table_counts() {
        assert!(inherits_lints("[lints]\nworkspace = true").unwrap());
        assert!(!inherits_lints("[lints.rust]\nunsafe_code = 'deny'").unwrap());
        assert!(!inherits_lints("[package]\nversion.workspace = true").unwrap());
    }
}
