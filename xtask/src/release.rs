//! `cargo xtask release`: an archive that has been unpacked and tried, with its checksum.

use std::{
    env::consts::{ARCH, OS},
    fs,
    path::Path,
    process::Command,
};

use anyhow::{Result, ensure};
use bridge_testkit::{Bridge, Scratch, Step, install, script};
use serde_json::json;

use crate::{
    cargo::{Profile, ROOT, build_bridge, cargo},
    shell,
};

const BINARY: &str = "hermes-dsh-bridge";
const CLIENT: &str = "examples/hermes_dsh_mcp.py";
const FILES: [&str; 8] = [
    "README.md",
    "README.zh-CN.md",
    "ARCHITECTURE.md",
    "CONTRIBUTING.md",
    "CHANGELOG.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "docs",
];
const LIBRARIES: [&str; 7] = [
    "hermes-dsh-core",
    "hermes-dsh-fs-jail",
    "hermes-dsh-approvals",
    "hermes-dsh-sessions",
    "hermes-dsh-workdir",
    "hermes-dsh-harness",
    "hermes-dsh-sandbox",
];

pub fn run() -> Result<()> {
    let (built, root, dist) =
        (build_bridge(Profile::Release)?, Path::new(ROOT), install::target_dir().join("dist"));
    let name = format!("{BINARY}-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let (staged, archive) = (dist.join(&name), format!("{name}.tar.gz"));
    let _ = fs::remove_dir_all(&dist);
    ["completions", "examples", "skills/dsh"]
        .into_iter()
        .try_for_each(|folder| fs::create_dir_all(staged.join(folder)))?;
    fs::copy(&built, staged.join(BINARY))?;
    fs::copy(root.join(CLIENT), staged.join(CLIENT))?;
    fs::copy(root.join("bridge-cli/assets/SKILL.md"), staged.join("skills/dsh/SKILL.md"))?;
    shell::run(Command::new("cp").arg("-r").args(FILES).arg(&staged).current_dir(root))?;
    fs::write(staged.join("THIRD-PARTY-LICENSES"), crate::licences::of_dependencies()?)?;
    for (shell, file) in
        [("bash", BINARY.to_owned()), ("zsh", format!("_{BINARY}")), ("fish", format!("{BINARY}.fish"))]
    {
        fs::write(
            staged.join("completions").join(file),
            Command::new(&built).args(["completions", shell]).output()?.stdout,
        )?;
    }
    shell::run(
        Command::new("tar")
            .args(["--owner=0", "--group=0", "--sort=name", "-czf", &archive, &name])
            .current_dir(&dist),
    )?;
    fs::remove_dir_all(staged)?;
    fs::write(
        dist.join("SHA256SUMS"),
        Command::new("sha256sum").arg(&archive).current_dir(&dist).output()?.stdout,
    )?;
    shell::run(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&dist))?;

    smoke_test(&dist.join(&archive), &name)?;
    shell::run(
        cargo(&["package", "--locked"]).args(LIBRARIES.iter().flat_map(|library| ["--package", library])),
    )?;
    println!("{}", dist.join(archive).display());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn smoke_test(archive: &Path, name: &str) -> Result<()> {
    let scratch = Scratch::new();
    let (unpacked, project) = (scratch.project("unpacked"), scratch.project("app"));
    shell::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(&unpacked))?;
    let bridge = Bridge::builder(unpacked.join(name).join(BINARY), &scratch).start().await;
    let reply =
        bridge.call("agent_run", json!({"task": script([Step::bash("touch made")]), "cwd": project})).await;
    ensure!(
        reply["status"] == "done" && reply["files"][0]["path"] == "made",
        "the unpacked bridge failed a task: {reply}"
    );
    Ok(())
}
