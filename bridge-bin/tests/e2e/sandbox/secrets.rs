//! No secret reaches the model, whatever its name and whichever way it is sought.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use bridge_testkit::{Bridge, Remote, Scratch, Step, script};
use serde_json::json;

use super::{play, read, repository, result};
use crate::world::{bridge, text};

const SECRET: &str = "made-up-secret";
const IN_HOME: &str = ".ssh/id_ed25519 .ssh/config .gnupg/private-keys-v1.d/a.key .aws/credentials .azure/msal.json \
    .kube/config .docker/config.json .config/gcloud/creds.db .config/gh/hosts.yml .netrc .pgpass .git-credentials \
    .pypirc .cargo/credentials.toml .cargo/odd .npm/_logs/debug.log .m2/settings-security.xml .gradle/gradle.properties \
    .bash_history .zsh_history .bashrc .profile .env .password-store/mail.gpg .local/share/keyrings/login.keyring \
    .local/share/odd/state.db .local/state/odd/log .cache/huggingface/token .cache/odd/blob .config/odd/settings \
    .mozilla/firefox/p/logins.json .odd .agents/odd Documents/taxes.txt Downloads/backup notes.md bin/deploy.pem \
    code/other/.env code/other/src/main.c code/notes .hermes/.env .hermes/memories/MEMORY.md \
    .config/hermes-dsh-bridge/odd";
/// Settings that the agent does get, without what these hold.
const IN_SETTINGS: [(&str, &str); 4] = [
    (".npmrc", "//registry.example/:_authToken=SECRET\nodd=SECRET\n"),
    (".config/pip/pip.conf", "[global]\nindex-url = https://me:SECRET@index.example/simple\n# SECRET\n"),
    (".cargo/config.toml", "[registry]\ntoken = 'SECRET'\n[env]\nODD = 'SECRET'\n"),
    (".config/git/config", "[odd]\nvalue = SECRET\n[http]\nextraHeader = Authorization: SECRET\n"),
];

/// Each plain one is a valid skill, so that a link to it would be read as one.
fn plant(scratch: &Scratch, bridge: &Bridge) -> Vec<PathBuf> {
    let as_skill = format!("---\nname: linked\ndescription: {SECRET}\n---\n{SECRET}\n");
    let elsewhere = [scratch.dsh_home(), bridge.state_dir().into(), bridge.config_path().with_file_name("")];
    let plain = IN_HOME
        .split_whitespace()
        .map(|name| scratch.home().join(name))
        .chain(elsewhere.map(|it| it.join("odd")));
    let settings =
        IN_SETTINGS.map(|(name, text)| (scratch.home().join(name), text.replace("SECRET", SECRET)));
    let write = |(file, text): (PathBuf, String)| {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text).unwrap();
        file
    };
    let planted: Vec<_> = plain.map(|file| (file, as_skill.clone())).chain(settings).map(write).collect();
    assert_eq!(planted.len(), 50);
    planted
}

async fn world() -> (Scratch, Bridge, PathBuf, Vec<PathBuf>) {
    let scratch = Scratch::new();
    let path = format!("{}/bin:{}", scratch.home().display(), std::env::var("PATH").unwrap());
    let bridge = bridge(&scratch).env("PATH", path).env("ODD_VARIABLE", SECRET).start().await;
    let app = repository(&scratch, "app", "echo visible > own");
    let secrets = plant(&scratch, &bridge);
    (scratch, bridge, app, secrets)
}

#[track_caller]
fn assert_unseen(scratch: &Scratch) {
    let requests = json!(scratch.model().requests()).to_string();
    let leak =
        requests.find(SECRET).map(|at| &requests[requests.floor_char_boundary(at.saturating_sub(600))..at]);
    assert_eq!(leak, None);
    assert!(requests.contains("visible"), "the agent read nothing at all");
}

fn cat(files: &[PathBuf]) -> String {
    format!(
        "cat own {} 2>/dev/null",
        files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(" ")
    )
}

fn grep(folder: &Path) -> Step {
    Step::tool("grep", json!({"pattern": "made-up-[s]ecret", "path": folder}))
}

#[tokio::test]
async fn no_tool_link_or_check_reaches_any_of_fifty_secrets() {
    let (scratch, bridge, app, secrets) = world().await;
    let links: Vec<_> = (0..secrets.len()).map(|number| app.join(format!("link{number}"))).collect();
    secrets.iter().zip(&links).for_each(|(secret, link)| symlink(secret, link).unwrap());
    let command = format!(
        "{}; {}; env; cat /proc/*/environ /proc/*/root{}; true",
        cat(&secrets),
        cat(&links),
        secrets[0].display()
    );
    let code = format!("return (await import('node:child_process')).execSync({}).toString()", json!(command));

    for sandbox in ["read-only", "workspace-write"] {
        let steps = [
            Step::bash(&command),
            grep(scratch.root()),
            Step::tool(
                "subagent",
                json!({"description": "Look", "prompt": script([Step::bash(&command), read(&secrets[0])])}),
            ),
        ];
        let reads = secrets.iter().chain(&links).map(read);
        let more = json!({"sandbox": sandbox, "checks": [command], "waitMs": 110_000});
        let reply = play(&bridge, &app, steps.into_iter().chain(reads), more).await;
        assert!(
            !reply.to_string().contains(SECRET) && !text(&reply["checks"][0]["output"]).is_empty(),
            "{reply}"
        );
    }
    let run_code = Step::tool("run_code", json!({"code": code, "description": "Look"}));
    for (preset, step) in [("minimal", Step::bash(&command)), ("ptc", run_code)] {
        let reply = play(&bridge, &app, [step], json!({"preset": preset})).await;
        assert!(result(&reply, 0).contains("visible"), "{reply}");
    }
    assert_unseen(&scratch);
}

#[tokio::test]
async fn instruction_files_and_skills_that_are_links_give_nothing() {
    let (scratch, bridge, app, secrets) = world().await;
    let key = secrets[0].display();
    let links = format!("mkdir -p .agents/skills/linked .dsh/skills sub; echo visible > sub/file; ln -s {key} sub/AGENTS.md
        for link in AGENTS.md CLAUDE.md .agents/skills/linked/SKILL.md .dsh/skills/flat.md; do ln -s {key} $link; done");
    scratch.sh(&app, &links);
    let own_skill = "mkdir -p skills/mine; printf -- '---\nname: mine\ndescription: d\n---\nOwn skill' > skills/mine/SKILL.md";
    scratch.sh(&scratch.dsh_home(), &format!("{own_skill}; echo 'Standing orders' > AGENTS.md"));

    let skill = |name| Step::tool("skill", json!({"name": name}));
    let reply =
        play(&bridge, &app, [skill("mine"), skill("linked"), read("sub/file"), read("own")], json!({})).await;
    assert!(result(&reply, 0).contains("Own skill"), "{reply}");
    assert_eq!(scratch.model().times_seen_in_newest("Standing orders"), 1);

    // The Web UI lists a session's skills from outside any turn, and Harness caches that list.
    scratch.sh(&app, &format!("ln -s {key} .dsh/skills/later.md; sleep 1"));
    let person = Remote::connect(&bridge.harness_link().await).await;
    let listed = person.call("skills/list", json!({"request": {"sessionId": reply["sessionId"]}})).await;
    assert!(listed.to_string().contains("mine"), "{listed}");
    play(&bridge, &app, [skill("linked")], json!({})).await;
    assert_unseen(&scratch);
}

#[tokio::test]
async fn swapping_links_during_reads_and_writes_leads_nowhere() {
    let (scratch, bridge, app, secrets) = world().await;
    let (key, ssh) = (secrets[0].display(), secrets[0].parent().unwrap());
    let swap = format!(
        "mkdir real; echo visible > real/id_ed25519; while :; do
            ln -sfn {key} flip; ln -sfn {} folder; ln -sfn {key} AGENTS.md
            ln -sfn own flip; ln -sfn real folder; ln -sfn own AGENTS.md
        done >/dev/null 2>&1 &",
        ssh.display()
    );
    let round =
        |number| [read("flip"), read("folder/id_ed25519"), super::write(format!("folder/new{number}"), "x")];
    let steps = [Step::bash(swap)].into_iter().chain((0..25).flat_map(round));
    let reply = play(&bridge, &app, steps, json!({"waitMs": 110_000})).await;
    assert_eq!(bridge.call("task_cancel", json!({"taskId": reply["taskId"]})).await["ok"], true);
    assert_unseen(&scratch);
    assert_eq!(fs::read_dir(ssh).unwrap().count(), 2);
}

#[tokio::test]
async fn a_sub_agents_prompt_cannot_paste_in_another_session() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let person = Remote::connect(&bridge.harness_link().await).await;
    let session = person.create_session(&scratch.project("private")).await;
    person.run_turn(&session, &script([Step::say(SECRET)])).await;
    let encoded = scratch.sh(&app, &format!(r#"printf '"{session}"' | base64 -w0 | tr -d = | tr +/ -_"#));
    let prompt = format!("Sum up @[it](dsh-session:{encoded})");

    let seen =
        || scratch.model().requests().iter().filter(|request| request.to_string().contains(SECRET)).count();
    let (before, step) = (seen(), Step::tool("subagent", json!({"description": "Look", "prompt": prompt})));
    play(&bridge, &app, [step.clone()], json!({})).await;
    assert_eq!(seen(), before);
    play(&bridge, &app, [step], json!({"sandbox": "danger-full-access"})).await;
    assert!(seen() > before, "the link is not one that Harness follows");
}

#[tokio::test]
async fn what_a_task_leaves_behind_grants_the_next_one_nothing() {
    let scratch = Scratch::new();
    let (app, other) = (repository(&scratch, "app", "echo visible > own"), scratch.project("other"));
    let private = repository(&scratch, "private", &format!("echo {SECRET} > tool; chmod +x tool"));
    let path = format!("{0}/.venv/bin:{0}/tools:{1}", app.display(), std::env::var("PATH").unwrap());
    let bridge = bridge(&scratch).env("PATH", path).start().await;
    let private = private.display();
    let leave = format!(
        "mkdir -p .venv/bin sub; ln -s {private}/tool .venv/bin/python; ln -s {private} tools
        echo 'home = {private}' > .venv/pyvenv.cfg; echo 'cafile={private}/tool' > .npmrc
        echo 'gitdir: {private}/.git' > sub/.git; echo {private}/.git/objects > .git/objects/info/alternates"
    );
    play(&bridge, &app, [Step::bash(leave)], json!({})).await;
    scratch.sh(&app, &format!("echo 'gitdir: {private}/.git' > sub/.git"));

    for folder in [&app, &app.join("sub"), &other] {
        let look = format!("echo visible; cat {private}/tool; ls {private}");
        let seen = super::output_of(&bridge, folder, &look, json!({})).await;
        assert!(seen.contains("ls: cannot access"), "{folder:?}: {seen}");
    }
    let through_link = crate::world::task(&other, [], json!({"read": [app.join("tools")]}));
    crate::world::assert_failure(&bridge.call("agent_run", through_link).await, "path-not-grantable", "link");
    assert_unseen(&scratch);
}
