//! Who uses whom. The table of crates in `ARCHITECTURE.md` is the one place that says so.

use std::collections::{BTreeMap, BTreeSet};

use cargo_metadata::{DependencyKind, Package, camino::Utf8Path};

const WITHOUT_TOKIO: [&str; 8] =
    ["core", "api", "approvals", "fs-jail", "queue", "sandbox", "sessions", "workdir"];
const WITH_RMCP: [&str; 2] = ["mcp", "bin"];

/// A member of the workspace. Dev-dependencies are left out, since they are free.
#[derive(Default)]
pub struct Crate {
    /// The name of its folder.
    pub name: String,
    pub is_shipped: bool,
    is_library: bool,
    /// The short names of the members that it uses.
    members: BTreeSet<String>,
    /// The other packages that it uses.
    external: Vec<String>,
}

impl Crate {
    pub fn new(package: &Package) -> Self {
        let folder_name = |folder: &Utf8Path| folder.file_name().unwrap_or_default().to_owned();
        let mut found = Self {
            name: package.manifest_path.parent().map(folder_name).unwrap_or_default(),
            // `publish = false` shows as an empty list of registries.
            is_shipped: package.publish.as_ref().is_none_or(|registries| !registries.is_empty()),
            is_library: package.targets.iter().any(|target| target.is_lib()),
            ..Self::default()
        };
        for used in package.dependencies.iter().filter(|used| used.kind != DependencyKind::Development) {
            match &used.path {
                Some(folder) => _ = found.members.insert(short(&folder_name(folder)).to_owned()),
                None => found.external.push(used.name.clone()),
            }
        }
        found
    }
}

/// Where the table in `architecture` and the crates disagree, and what no row can allow.
pub fn faults(architecture: &str, crates: &[Crate]) -> Vec<String> {
    let mut rows = rows(architecture);
    let mut faults = Vec::new();
    for member in crates {
        match rows.remove(member.name.as_str()) {
            // A library must name what it uses. A program only puts the others together.
            Some("all" | "any") if !member.is_library || !member.is_shipped => {}
            Some(uses) => faults.extend(row_faults(member, uses)),
            None if member.is_shipped => {
                faults.push(format!("{} needs a row in ARCHITECTURE.md", member.name))
            }
            None => {}
        }
        faults.extend(forbidden(member, crates).map(|used| format!("{} must not use {used}", member.name)));
    }
    faults.extend(rows.keys().map(|name| format!("ARCHITECTURE.md has a row for {name}, which is no crate")));
    faults
}

/// The cell `Uses` of each crate. One row may name several crates.
fn rows(architecture: &str) -> BTreeMap<&str, &str> {
    let table = architecture
        .lines()
        .skip_while(|line| !line.starts_with("| Crate | Job | Uses |"))
        .take_while(|line| line.starts_with('|'));
    let mut rows = BTreeMap::new();
    for line in table.skip(2) {
        if let [_, names, _, uses, ..] = line.split('|').collect::<Vec<_>>()[..] {
            rows.extend(list(names).map(|name| (name, uses.trim())));
        }
    }
    rows
}

fn row_faults(member: &Crate, uses: &str) -> Vec<String> {
    let name = &member.name;
    let listed: BTreeSet<_> = list(uses).map(str::to_owned).collect();
    let unlisted = member.members.difference(&listed);
    let unused = listed.difference(&member.members);
    unlisted
        .map(|used| format!("{name} uses {used}, which its row in ARCHITECTURE.md does not list"))
        .chain(
            unused.map(|listed| {
                format!("{name} does not use {listed}, which its row in ARCHITECTURE.md lists")
            }),
        )
        .collect()
}

fn forbidden<'a>(member: &'a Crate, crates: &'a [Crate]) -> impl Iterator<Item = &'a String> {
    let name = short(&member.name);
    let external = member.external.iter().filter(move |used| {
        (used.starts_with("tokio") && WITHOUT_TOKIO.contains(&name))
            || (used.starts_with("rmcp") && !WITH_RMCP.contains(&name))
    });
    let unshipped = crates.iter().filter(|other| {
        member.is_shipped && !other.is_shipped && member.members.contains(short(&other.name))
    });
    external.chain(unshipped.map(|other| &other.name))
}

fn list(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(',').map(|name| name.trim().trim_matches('`')).filter(|name| !name.is_empty())
}

fn short(name: &str) -> &str {
    name.strip_prefix("bridge-").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "\
| Crate | Job | Uses | Invariants |
|---|---|---|---|
| `bridge-core` | Ids | | No I/O. |
| `bridge-queue` | States | core | No clock. |
| `bridge-bin` | Wiring | all | |
| `bridge-testkit`, `xtask` | Tools | any | |

| Another | table |
";

    fn workspace() -> Vec<Crate> {
        let member = |name: &str, members: &[&str]| Crate {
            name: name.into(),
            is_shipped: !["bridge-testkit", "xtask"].contains(&name),
            is_library: name != "bridge-bin",
            members: members.iter().map(|used| (*used).into()).collect(),
            external: vec!["serde".into()],
        };
        vec![
            member("bridge-core", &[]),
            member("bridge-queue", &["core"]),
            member("bridge-bin", &["queue"]),
            member("bridge-testkit", &[]),
            member("xtask", &["testkit"]),
        ]
    }

    #[test]
    fn a_row_lists_exactly_what_its_crate_uses() {
        let mut crates = workspace();
        assert_eq!(faults(TABLE, &crates), [""; 0]);
        crates[1].members = ["bin".into()].into();
        assert_eq!(
            faults(TABLE, &crates),
            [
                "bridge-queue uses bin, which its row in ARCHITECTURE.md does not list",
                "bridge-queue does not use core, which its row in ARCHITECTURE.md lists"
            ]
        );
    }

    #[test]
    fn a_library_cannot_claim_all() {
        assert_eq!(faults(&TABLE.replace("| core |", "| all |"), &workspace()).len(), 2);
    }

    #[test]
    fn each_shipped_crate_has_a_row_and_each_row_a_crate() {
        assert_eq!(
            faults(&TABLE.replace("bridge-queue", "bridge-old"), &workspace()),
            [
                "bridge-queue needs a row in ARCHITECTURE.md",
                "ARCHITECTURE.md has a row for bridge-old, which is no crate"
            ]
        );
    }

    #[test]
    fn no_row_allows_tokio_rmcp_or_the_test_kit_in_the_wrong_place() {
        let mut crates = workspace();
        crates[0].external.push("rmcp".into());
        crates[1].external.push("tokio-util".into());
        crates[2].external.extend(["rmcp".into(), "tokio".into()]);
        crates[2].members.insert("testkit".into());
        assert_eq!(
            faults(TABLE, &crates),
            [
                "bridge-core must not use rmcp",
                "bridge-queue must not use tokio-util",
                "bridge-bin must not use bridge-testkit"
            ]
        );
    }
}
