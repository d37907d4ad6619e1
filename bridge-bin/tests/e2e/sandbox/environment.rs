//! Commands and checks get one environment, on which whoever started the server leaves no mark.

use std::fs;

use bridge_testkit::{Scratch, Step, script};
use serde_json::json;

use super::{play, repository, result};
use crate::{
    shell::{cli, finish},
    world::bridge,
};

#[tokio::test]
async fn harness_env_reaches_commands_and_checks_alike_without_its_keys() {
    let scratch = Scratch::new();
    let (app, tool) = (scratch.project("app"), scratch.executable("home/kit/bin/greet", "echo hello"));
    let folder = scratch.home().join(".config/hermes-dsh-bridge");
    fs::create_dir_all(&folder).unwrap();
    let variables = format!(
        "PATH={}:/usr/bin:/bin\nMODE=test\nOTHER_API_KEY=k\nDEEPSEEK_X=k\n",
        tool.parent().unwrap().display()
    );
    fs::write(folder.join("harness.env"), variables).unwrap();
    let bridge = bridge(&scratch).env("STRAY", "x").start().await;

    let show = "greet; echo $MODE-$OTHER_API_KEY$DEEPSEEK_X$DEEPSEEK_API_KEY$STRAY; env | grep -v '^DSH_' | sort | md5sum";
    for sandbox in ["workspace-write", "danger-full-access"] {
        let reply =
            play(&bridge, &app, [Step::bash(show)], json!({"checks": [show], "sandbox": sandbox})).await;
        assert!(result(&reply, 0).starts_with("hello\ntest-\n"), "{reply}");
        assert_eq!(reply["toolResults"][0], reply["checks"][0]["output"]);
    }
}

#[tokio::test]
async fn a_server_that_a_git_hook_started_commits_in_each_tasks_own_repository() {
    let scratch = Scratch::new();
    let [first, second] = ["first", "second"].map(|name| repository(&scratch, name, ""));
    let bridge =
        bridge(&scratch).env("GIT_DIR", first.join(".git")).env("GIT_AUTHOR_NAME", "Stray").start().await;
    for sandbox in ["workspace-write", "danger-full-access"] {
        play(
            &bridge,
            &second,
            [Step::bash("git commit -qm more --allow-empty")],
            json!({"sandbox": sandbox}),
        )
        .await;
    }
    let authors = [first, second].map(|folder| scratch.sh(&folder, "git log --format=%an"));
    assert_eq!(authors, ["Tester\n".to_owned(), "Tester\n".repeat(3)]);
}

#[tokio::test]
async fn run_uses_its_callers_path_and_setup_records_it() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let tool = scratch.executable("home/envs/one/bin/pytest", r#"cat "$(dirname "$0")/../lib/result""#);
    scratch.sh(tool.parent().unwrap(), "mkdir ../lib; echo passed > ../lib/result");
    let path = format!("{}:{}", tool.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run =
        ["run", &script([Step::say("Done.")]), "--cwd", app.to_str().unwrap(), "--check", "pytest", "--json"];

    assert_eq!(cli(&bridge, &run).await.json()["checks"][0]["exitCode"], 127);
    assert_eq!(finish(bridge.cli(run).env("PATH", &path)).await.json()["checks"][0]["output"], "passed\n");
    let setup = finish(bridge.cli(["setup", "hermes"]).env("PATH", &path)).await;
    assert_eq!(setup.code, Some(0), "{setup:?}");
    play(&bridge, &app, [], json!({"checks": ["pytest"]})).await;
}
