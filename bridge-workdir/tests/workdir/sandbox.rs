//! Commands under a tier, and git in a worktree.

use std::time::Duration;

use bridge_core::SandboxMode::{self, DangerFullAccess, ReadOnly, WorkspaceWrite};
use bridge_workdir::{Error, Ran, Sandbox};

use crate::*;

const OUTSIDE_TMP: &str = env!("CARGO_TARGET_TMPDIR");

async fn run(command: &str, folder: &Path, tier: SandboxMode) -> Result<Ran, Error> {
    Sandbox::new(vec!["HIDDEN".into()]).run(command, folder, tier, Duration::from_secs(60)).await
}

#[tokio::test]
async fn git_works_in_every_kind_of_worktree() {
    for parent in ["/tmp", OUTSIDE_TMP] {
        let project = Project::under(
            parent,
            "mkdir -p repo/sub plain unborn; echo 1 | tee repo/f repo/sub/f plain/f unborn/f; git -C unborn init -q
            cd repo; commit; git worktree add -q ../linked; git clone -q --shared . ../shared; echo dirty >>f",
        );
        for folder in ["repo", "repo/sub", "linked", "plain", "unborn", "shared"] {
            let (task, before) = (project.task(folder), list(&project.root.join("repo/.git")));
            task.begin_in_worktree().unwrap();
            let script =
                "echo 2 >new && git status && git add -A && git commit -m new && git log -p && git fsck";
            let ran = run(script, &task.worktree(), WorkspaceWrite).await.unwrap();
            assert_eq!(ran.exit_code, Some(0), "{parent} {folder}: {}", ran.output);
            assert_eq!(changed(&task), ["new"]);
            done(task.apply());
            task.release();
            assert!(!task.worktree().exists() && project.root.join(folder).join("new").exists());
            assert_eq!(list(&project.root.join("repo/.git")), before);
        }
    }
}

#[tokio::test]
async fn tiers_confine_writes_and_output_is_cut_to_its_tail() {
    for (tier, expected) in
        [(ReadOnly, [false, false]), (WorkspaceWrite, [true, false]), (DangerFullAccess, [true, true])]
    {
        let project = Project::under(OUTSIDE_TMP, "");
        let ran =
            run("touch in ../out; seq 1000000; echo end >&2; exit 1", &project.root, tier).await.unwrap();
        assert_eq!(["in", "../out"].map(|path| project.root.join(path).exists()), expected);
        assert_eq!((ran.exit_code, ran.output.len()), (Some(1), 8192));
        assert!(ran.output.ends_with("1000000\nend\n"));
    }
}

#[tokio::test]
async fn the_time_limit_ends_children_too() {
    for tier in [WorkspaceWrite, DangerFullAccess] {
        let (project, sandbox) = (Project::new(""), Sandbox::new(Vec::new()));
        let script = "flock lock sh -c 'echo held; sleep 100' & sleep 100";
        let ran = sandbox.run(script, &project.root, tier, Duration::from_secs(1)).await.unwrap();
        assert_eq!(ran.exit_code, None);
        sh(&project.root, "flock -w 30 lock true");
    }
}

/// It needs an environment of its own, so it runs itself again.
#[tokio::test]
async fn a_bare_machine_refuses_confined_commands_and_secrets_stay_behind() {
    if std::env::var_os("HIDDEN").is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.arg("a_bare_machine").env("PATH", "/nonexistent");
        let ran = again
            .envs(["HIDDEN", "api_key", "A_TOKEN", "DSH_X", "PLAIN"].map(|name| (name, "1")))
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&ran.stdout);
        return assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
    let folder = tempfile::tempdir().unwrap();
    for tier in [ReadOnly, WorkspaceWrite] {
        assert!(matches!(run(": >ran", folder.path(), tier).await, Err(Error::NoSandbox(_))));
    }
    assert!(list(folder.path()).is_empty());
    let ran = run("echo $HIDDEN$api_key$A_TOKEN$DSH_X-$PLAIN", folder.path(), DangerFullAccess).await;
    assert_eq!(ran.unwrap().output, "-1\n");
}
