//! `cargo xtask tidy`: each crate keeps to its place in the architecture.

use std::fs;

use anyhow::{Result, ensure};
use cargo_metadata::{DependencyKind, MetadataCommand, Package};

use crate::cargo::ROOT;

/// Each crate, and the `bridge-*` crates that it may use. Dev-dependencies are free.
const USES: &[(&str, &[&str])] = &[
    ("bridge-core", &[]),
    ("bridge-fs-jail", &[]),
    ("bridge-approvals", &[]),
    ("bridge-sessions", &["core"]),
    ("bridge-harness", &["core"]),
    ("bridge-workdir", &["core"]),
    ("bridge-sandbox", &["core", "fs-jail"]),
    ("bridge-tasks", &["core", "fs-jail", "approvals", "sandbox", "sessions", "workdir"]),
    ("bridge-mcp", &["core", "fs-jail", "approvals", "sessions", "workdir", "tasks"]),
    (
        "bridge-bin",
        &["core", "fs-jail", "approvals", "sandbox", "sessions", "harness", "workdir", "tasks", "mcp"],
    ),
    ("bridge-testkit", &[]),
];
/// Never shipped, so they may use any `bridge-*` crate.
const TOOLS: [&str; 3] = ["benches", "embed-example", "xtask"];
const WITHOUT_TOKIO: [&str; 4] = ["bridge-core", "bridge-approvals", "bridge-sandbox", "bridge-workdir"];
const WITH_RMCP: [&str; 2] = ["bridge-mcp", "bridge-bin"];

pub fn run() -> Result<()> {
    let metadata = MetadataCommand::new().current_dir(ROOT).no_deps().exec()?;
    let mut faults = Vec::new();
    for package in &metadata.packages {
        let name = package.name.as_str();
        faults.extend(dependency_faults(name, &shipped_dependencies(package)));
        if !inherits_lints(&fs::read_to_string(&package.manifest_path)?)? {
            faults.push(format!("{name} needs `workspace = true` under `[lints]`"));
        }
    }
    ensure!(faults.is_empty(), "the workspace is untidy:\n  {}", faults.join("\n  "));
    eprintln!("{} crates are tidy", metadata.packages.len());
    Ok(())
}

fn shipped_dependencies(package: &Package) -> Vec<&str> {
    let shipped = package.dependencies.iter().filter(|used| used.kind != DependencyKind::Development);
    shipped.map(|used| used.name.as_str()).collect()
}

fn dependency_faults(name: &str, dependencies: &[&str]) -> Vec<String> {
    let is_tool = TOOLS.contains(&name);
    let row = USES.iter().find(|(listed, _)| *listed == name).map(|(_, uses)| *uses);
    if row.is_none() && !is_tool {
        return vec![format!("{name} needs a row in {}", file!())];
    }
    let is_allowed = |used: &str| match used.strip_prefix("bridge-") {
        Some(sibling) => row.is_none_or(|uses| uses.contains(&sibling)),
        None if used.starts_with("tokio") => !WITHOUT_TOKIO.contains(&name),
        None if used.starts_with("rmcp") => WITH_RMCP.contains(&name),
        None => !TOOLS.contains(&used),
    };
    dependencies
        .iter()
        .filter(|used| !is_allowed(used))
        .map(|used| format!("{name} must not use {used}"))
        .collect()
}

fn inherits_lints(manifest: &str) -> Result<bool> {
    let manifest: toml::Table = manifest.parse()?;
    Ok(manifest.get("lints").and_then(|lints| lints.get("workspace")?.as_bool()) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_uses_only_what_its_row_allows() {
        for (name, allowed, forbidden) in [
            ("bridge-core", "serde", "tokio"),
            ("bridge-approvals", "thiserror", "tokio-util"),
            ("bridge-fs-jail", "dunce", "bridge-core"),
            ("bridge-tasks", "bridge-sessions", "bridge-harness"),
            ("bridge-tasks", "tokio", "rmcp"),
            ("bridge-mcp", "rmcp", "bridge-harness"),
            ("bridge-bin", "bridge-harness", "bridge-testkit"),
            ("bridge-testkit", "hyper", "bridge-core"),
            ("xtask", "bridge-testkit", "rmcp"),
        ] {
            assert_eq!(
                dependency_faults(name, &[allowed, forbidden]),
                [format!("{name} must not use {forbidden}")]
            );
        }
    }

    #[test]
    fn a_new_crate_needs_a_row() {
        assert!(dependency_faults("bridge-new", &[])[0].contains("needs a row"));
    }

    #[test]
    fn only_the_workspace_lint_table_counts() {
        assert!(inherits_lints("[lints]\nworkspace = true").unwrap());
        assert!(!inherits_lints("[lints.rust]\nunsafe_code = 'deny'").unwrap());
        assert!(!inherits_lints("[package]\nversion.workspace = true").unwrap());
    }
}
