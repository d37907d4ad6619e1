//! One view for commands, file tools and checks, and how a caller, the agent and the settings widen it.

use std::fs;

use bridge_testkit::{Scratch, Step, script};
use serde_json::json;

use super::{output_of, play, read, repository, result, write};
use crate::{
    shell::cli,
    world::{assert_failure, bridge, respond, settled, task, text},
};

#[tokio::test]
async fn file_tools_commands_sub_agents_and_checks_share_a_tmp_that_no_other_task_has() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    for sandbox in ["workspace-write", "read-only"] {
        let steps = [
            Step::bash("ls -A /tmp"),
            write("/tmp/s.sh", "echo ran"),
            Step::bash("sh s.sh").arg("workdir", "/tmp"),
            Step::tool(
                "subagent",
                json!({"description": "Copy", "prompt": script([Step::bash("cp /tmp/s.sh /tmp/copy")])}),
            ),
        ];
        let reply = play(&bridge, &app, steps, json!({"sandbox": sandbox, "checks": ["sh /tmp/copy"]})).await;
        assert_eq!([result(&reply, 0), result(&reply, 2)], ["(no output)", "ran"]);
        assert_eq!(reply["checks"][0]["output"], "ran\n");
    }
}

#[tokio::test]
async fn edits_keep_line_ends_and_modes_and_need_a_fresh_read() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    scratch
        .sh(&app, r"printf 'one\r\ntwo\r\ntwo\r\n' > dos; chmod 751 dos; printf '\0' > binary; mkfifo pipe");
    let edit =
        |old, new| Step::tool("edit", json!({"file_path": "dos", "old_string": old, "new_string": new}));
    let steps = [
        write("dos", "unread"),
        read("dos"),
        edit("two", "2"),
        edit("one\ntwo", "$& 一\n2"),
        Step::bash("cp dos kept; touch dos"),
        edit("two", "stale"),
        read("binary"),
        read("pipe"),
    ];
    let reply = play(&bridge, &app, steps, json!({})).await;
    for (index, words) in
        [(0, "read"), (2, "2 times"), (5, "changed"), (6, "binary"), (7, "not a regular file")]
    {
        assert!(
            result(&reply, index).starts_with("Error") && result(&reply, index).contains(words),
            "{index}: {reply}"
        );
    }
    assert_eq!(scratch.sh(&app, "cat dos; stat -c %a dos"), "$& 一\r\n2\r\ntwo\r\n751\n");
}

#[tokio::test]
async fn a_write_outside_is_harnesss_own_denial_and_one_in_the_private_home_is_named() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, repository(&scratch, "app", ""));
    let beside = app.with_file_name("beside");
    let steps = [
        write(&beside, "x"),
        Step::bash("touch ../beside"),
        Step::bash("mkdir ~/notes; echo x | tee ~/notes/report.md ~/.toolrc"),
    ];
    let reply = play(&bridge, &app, steps, json!({})).await;
    for denial in [result(&reply, 0), result(&reply, 1)] {
        assert!(
            denial.contains("file access denied under workspace-write")
                && denial.contains("sandbox_permissions"),
            "{denial}"
        );
    }
    assert!(result(&reply, 0).contains(beside.to_str().unwrap()), "{reply}");
    assert_eq!(reply["discarded"], json!([scratch.home().join("notes/report.md")]));
    assert!(!beside.exists() && !scratch.home().join("notes").exists());
    assert_eq!(scratch.sh(&app, "ls -A"), ".git\n");
}

#[tokio::test]
async fn long_output_can_be_read_where_the_model_is_told() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let id = crate::world::submit(
        &bridge,
        task(&app, [Step::bash("seq 200000"), Step::bash("sh look").after_gate("saved")], json!({})),
    )
    .await;
    scratch.model().wait_for_gate("saved").await;
    let told = scratch.model().agent_requests().pop().unwrap().to_string();
    let start = bridge.state_dir().to_str().unwrap();
    let files = told.match_indices(start).filter_map(|(at, _)| told[at..].split([' ', ']']).next());
    let files: Vec<_> =
        files.filter(|file| file.contains("/outputs/")).map(|file| file.trim_end_matches('.')).collect();
    fs::write(app.join("look"), format!("grep -lx 199999 {} | wc -l", files.join(" "))).unwrap();
    scratch.model().open_gate("saved");
    assert_eq!(result(&crate::world::settled(&bridge, &id).await["result"], 1), "2");
}

#[tokio::test]
async fn read_opens_a_folder_without_its_secrets_and_bad_paths_are_refused_by_name() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, repository(&scratch, "app", ""));
    let library = repository(&scratch, "library", "echo shown > api; echo hidden > .env");
    let seen = output_of(
        &bridge,
        &app,
        "cat ../library/api ../library/.env; touch ../library/x",
        json!({"read": ["~/code/library"]}),
    )
    .await;
    assert!(seen.starts_with("shown") && !seen.contains("hidden") && seen.contains("Read-only"), "{seen}");

    for path in
        [library.join(".env"), scratch.home(), scratch.dsh_home(), library.join("missing"), "/tmp".into()]
    {
        let refused = bridge.call("agent_run", task(&app, [], json!({"read": [path]}))).await;
        assert_failure(&refused, "path-not-grantable", path.to_str().unwrap());
    }
    assert_eq!(bridge.call("task_list", json!({})).await["total"], 1);
}

#[tokio::test]
async fn a_path_that_the_agent_is_granted_appears_in_the_running_sandbox_for_this_task_only() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, repository(&scratch, "app", ""));
    repository(&scratch, "library", "echo shown > api; echo hidden > .env; echo note > ~/note; mkdir ~/.ssh");
    let ask = |paths| Step::tool("request_access", json!({"read": paths}));
    let steps = [
        Step::bash("sleep 600 >/dev/null & echo $! > /tmp/pid"),
        read("../library/api"),
        ask(json!(["~/.ssh"])),
        ask(json!(["..", "~/note"])),
        ask(json!(["../library"])),
        Step::bash(
            "cat ../library/api ~/note ../library/.env 2>/dev/null; kill $(cat /tmp/pid) && touch own && echo still mine",
        ),
        Step::say("Done."),
    ];
    let asking = bridge.call("agent_run", task(&app, steps, json!({"checks": ["cat ../library/api"]}))).await;
    assert_eq!(asking["pending"][0]["args"]["read"], json!(["..", "~/note"]), "{asking}");
    respond(&bridge, &asking, "allowed-once").await;
    let reply = settled(&bridge, &asking["taskId"]).await;
    assert_eq!(reply["status"], "done", "{reply}");
    assert!(
        result(&reply["result"], 1).contains("request_access")
            && result(&reply["result"], 2).contains("refuses ~/.ssh"),
        "{reply}"
    );
    assert_eq!(result(&reply["result"], 5), "shown\nnote\nstill mine");
    assert!(output_of(&bridge, &app, "cat ../library/api", json!({})).await.contains("No such file"));
}

#[tokio::test]
async fn the_settings_open_credentials_and_more_folders_but_never_a_protected_one() {
    let scratch = Scratch::new();
    let (app, shared) = (scratch.project("app"), scratch.project("shared"));
    scratch.sh(
        &shared,
        "echo _authToken=mine > ~/.npmrc; mkdir -p deep/hermes; echo hidden > deep/hermes/memory",
    );
    let agent = json!({"agent": {"read": ["~/.npmrc"], "write": [shared]}});
    let open = bridge(&scratch).settings(agent).env("HERMES_HOME", shared.join("deep/hermes")).start().await;
    let command =
        "cat ~/.npmrc; cd ../shared; touch made; ls deep/hermes; mv deep moved 2>/dev/null || echo pinned";
    assert_eq!(output_of(&open, &app, command, json!({})).await, "_authToken=mine\npinned");
    assert!(shared.join("made").exists());
    assert!(
        output_of(&open, &app, "rm ../shared/made", json!({"sandbox": "read-only"}))
            .await
            .contains("Read-only")
    );
    drop(open);

    let closed = bridge(&scratch)
        .settings(json!({"agent": {"read": [scratch.dsh_home().join("sessions")]}}))
        .prepare();
    cli(&closed, &["serve"]).await.assert_one_error(&["dsh/sessions", "protected"]);
    let wrong = bridge(&scratch).settings(json!({"agent": {"hosts": ["https://a.example/x"]}})).prepare();
    assert!(text(&cli(&wrong, &["serve", "--json"]).await.json()["error"]).contains("https://a.example/x"));
}

#[tokio::test]
async fn an_escalated_call_has_the_real_machine_and_the_next_one_has_not() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let (note, look) = (scratch.home().join("note"), "cat ~/note; readlink /proc/self/ns/user");
    let escalate =
        |step: Step, tier| step.arg("sandbox_permissions", tier).arg("justification", "It is needed");
    let steps = [
        escalate(write(&note, "real\n"), "danger-full-access"),
        Step::escalated_bash(look),
        escalate(Step::bash("touch made; cat ~/note"), "workspace-write"),
        Step::bash("cat ~/note; touch again"),
        Step::say("Done."),
    ];
    let mut reply = bridge.call("agent_run", task(&app, steps, json!({"sandbox": "read-only"}))).await;
    for _ in 0..3 {
        reply = respond(&bridge, &reply, "allowed-once").await["task"].take();
    }
    let reply = settled(&bridge, &reply["taskId"]).await;
    assert_eq!(result(&reply["result"], 1), scratch.sh(&app, look).trim());
    assert!([2, 3].iter().all(|index| result(&reply["result"], *index).contains("No such file")), "{reply}");
    assert_eq!(scratch.sh(&app, "ls"), "made\n");
}

#[tokio::test]
async fn the_users_links_to_settings_tools_data_and_projects_work_inside() {
    let scratch = Scratch::new();
    let app = repository(&scratch, "app", "");
    let links = "mkdir -p dotfiles/config/pip dotfiles/config/git ../disk/{cargo/registry,data}; touch dotfiles/config/git/ignore
        mv .gitconfig dotfiles/git; printf '[global]\ntimeout = 7\n' > dotfiles/config/pip/pip.conf; echo hidden > dotfiles/notes
        printf '[net]\noffline = true\n' > ../disk/cargo/config.toml; echo rows > ../disk/data/table
        ln -s dotfiles/git .gitconfig; ln -s ../disk/cargo .cargo; ln -s ../disk/data data; ln -s code work; ln -s dotfiles/config .config";
    scratch.sh(&scratch.home(), links);
    let bridge = bridge(&scratch).start().await;
    let look = "git config user.name; grep -o 7 ~/.config/pip/pip.conf; grep -o offline ~/.cargo/config.toml
        touch ~/.cargo/lock; cat ~/data/table; cat ~/dotfiles/notes 2>/dev/null; echo new > ~/work/app/new";
    let reply = play(&bridge, &app, [Step::bash(look)], json!({"read": ["~/data"]})).await;
    assert_eq!((result(&reply, 0), &reply["discarded"]), ("Tester\n7\noffline\nrows", &json!(null)));
    assert_eq!(scratch.sh(&app, "cat new; ls ~/.cargo/"), "new\nconfig.toml\nregistry\n");
}

#[tokio::test]
async fn a_write_beside_a_project_in_gos_folder_is_named() {
    let scratch = Scratch::new();
    let (bridge, source) = (bridge(&scratch).start().await, scratch.home().join("go/src"));
    fs::create_dir_all(source.join("app")).unwrap();
    let writes = "echo text > ../report.md; mkdir -p ~/go/pkg/sumdb; echo sum > ~/go/pkg/sumdb/latest";
    let reply = play(&bridge, &source.join("app"), [Step::bash(writes)], json!({})).await;
    assert_eq!(reply["discarded"], json!([source.join("report.md")]));
}

#[tokio::test]
async fn secrets_below_a_folder_on_the_path_are_hidden() {
    let scratch = Scratch::new();
    let files = "mkdir -p scripts/{lib,backup/.aws}; cd scripts; echo shared > lib/common.sh
        for name in .env backup/.env backup/.aws/credentials; do echo secret > $name; done";
    scratch.sh(&scratch.home(), files);
    let path = format!("{}/scripts:/usr/bin:/bin", scratch.home().display());
    let bridge = bridge(&scratch).env("PATH", path).start().await;
    assert_eq!(
        output_of(&bridge, &scratch.project("app"), "grep -rhs . ~/scripts; true", json!({})).await,
        "shared"
    );
}
