//! The home of a 0.1.x user: left as it is, still read, and its model and key carried over.

use std::{collections::BTreeMap, env, fs, path::Path};

use bridge_testkit::{Bridge, BridgeBuilder, Dsh, Scratch, Step, install, script};
use serde_json::{Value, json};

use crate::{
    secrets::files_under,
    shell::cli,
    world::{assert_failure, bridge, done, task, text},
};

const KEY: &str = "DEEPSEEK_API_KEY";

/// A real 0.1.5 on the world's home. Its wheel boots only without titles, and with a preset on disk.
pub async fn start_old_harness(scratch: &Scratch) -> Dsh {
    let (presets, patch) = (scratch.root().join("presets"), scratch.root().join("old.yml"));
    fs::create_dir_all(presets.join("standard")).unwrap();
    let tools = json!([{"id": "tool-bash", "name": "@deepseek-ai/dsh-tool-bash"}]);
    fs::write(presets.join("standard/agent.cordis.yml"), tools.to_string()).unwrap();
    let roots = json!([{"path": presets, "trust": "system"}]);
    let entries = json!([
        {"id": "session-title-llm", "disabled": true},
        {"id": "agent-presets", "config": {"default": "standard", "includeShippedRoot": false, "roots": roots}},
    ]);
    fs::write(&patch, entries.to_string()).unwrap();
    let mut command = scratch.command(install::old_harness());
    command.args(["--profile", "web", "--patch"]).arg(patch).args(["--no-open", "--port", "0"]);
    // It stores no key that its environment has.
    command.env_remove(KEY);
    Dsh::start_with(scratch, command).await
}

/// Has a 0.1.5 store a key and `settings`, and run one turn. Returns that session.
async fn use_old_harness(scratch: &Scratch, settings: Value) -> String {
    let mut old = start_old_harness(scratch).await;
    let remote = old.remote().await;
    remote.call("credentials/set", json!({"ref": KEY, "value": "old-secret"})).await;
    let session = remote.create_session(&scratch.project("app")).await;
    remote.run_turn(&session, &script([Step::say("A quokka.")])).await;
    for (section, values) in settings.as_object().unwrap() {
        remote.call("settings/update", json!({"ns": section, "patch": values})).await;
    }
    old.stop().await;
    session
}

/// A bridge that names no Harness, has its private one, and finds only `dsh` on its `PATH`.
pub fn with_path(scratch: &Scratch, dsh: Option<&Path>) -> BridgeBuilder {
    let inherited = env::var_os("PATH").unwrap();
    let others = env::split_paths(&inherited).filter(|folder| !folder.join("dsh").exists());
    let path = env::join_paths(dsh.and_then(Path::parent).map(Into::into).into_iter().chain(others)).unwrap();
    let builder = bridge(scratch).settings(json!({"harness": {"command": null}})).env("PATH", path);
    builder.with_private_installation()
}

fn contents(home: &Path) -> BTreeMap<String, Vec<u8>> {
    files_under(home).iter().map(|file| (file.display().to_string(), fs::read(file).unwrap())).collect()
}

async fn listed(bridge: &Bridge) -> Vec<Value> {
    let list = bridge.call("session_list", json!({})).await;
    list["sessions"].as_array().unwrap().iter().map(|row| row["id"].clone()).collect()
}

#[tokio::test]
async fn an_old_home_is_only_read_and_its_history_stands_beside_the_new() {
    let scratch = Scratch::new();
    let (old, app) = (json!(use_old_harness(&scratch, json!({})).await), scratch.project("app"));
    let before = contents(&scratch.dsh_home());
    let mut bridge = with_path(&scratch, None).start().await;
    let new = done(&bridge, task(&app, [Step::say("Another quokka.")], json!({}))).await["sessionId"].take();

    // The second round reads the index that the first has saved.
    for _ in 0..2 {
        assert_eq!(listed(&bridge).await, [new.clone(), old.clone()]);
        let found = bridge.call("session_search", json!({"query": "quokka", "in": ["answer"]})).await;
        assert_eq!([&found["results"][0]["sessionId"], &found["results"][1]["sessionId"]], [&new, &old]);
        let log = bridge.call("session_log", json!({"sessionId": old})).await;
        assert!(log["events"].to_string().contains(r#""A quokka.""#), "{log}");
        let stats = bridge.call("session_stats", json!({"sessionId": old})).await;
        assert_eq!(stats["rounds"], 1, "{stats}");
        bridge.restart().await;
    }

    let go_on = async |session| bridge.call("agent_run", task(&app, [], json!({"sessionId": session}))).await;
    assert_failure(&go_on(old.clone()).await, "session-read-only", "can be read but not continued");
    assert_failure(&go_on(json!("nobody")).await, "session-not-found", "nobody");
    assert_eq!(go_on(new).await["status"], "done");
    let renamed = bridge.call("rename_session", json!({"sessionId": old, "title": "Mine"})).await;
    assert_eq!(renamed["code"], "session-read-only", "{renamed}");
    let inside = bridge.call("agent_run", task(&scratch.dsh_home(), [], json!({}))).await;
    assert_eq!(inside["code"], "protected-folder", "{inside}");

    bridge.stop().await;
    assert!(contents(&scratch.dsh_home()) == before, "the old home has changed");
    assert!(scratch.dsh_home().join("profiles/web/.dsh-module-fallback").exists());
}

#[tokio::test]
async fn a_home_that_the_newer_harness_has_already_run_on_is_still_used() {
    let scratch = Scratch::new();
    use_old_harness(&scratch, json!({"agent-presets": {"default": "standard"}})).await;
    let mut newer = Dsh::start(&scratch).await;
    let session = newer.remote().await.create_session(&scratch.project("app")).await;
    newer.stop().await;

    let bridge = with_path(&scratch, None).start().await;
    done(&bridge, task(&scratch.project("app"), [], json!({"sessionId": session}))).await;
    assert!(!bridge.state_dir().join("harness/home").exists());
}

#[tokio::test]
async fn a_server_that_does_not_see_the_old_dsh_stays_on_the_home_of_one_that_did() {
    let (scratch, old) = (Scratch::new(), install::old_harness());
    let seeing = with_path(&scratch, Some(&old));
    let blind = seeing.clone().env("PATH", env::var_os("PATH").unwrap());
    let mut bridge = seeing.start().await;
    let session = done(&bridge, task(&scratch.project("app"), [], json!({}))).await["sessionId"].take();
    bridge.stop().await;

    let bridge = blind.start().await;
    done(&bridge, task(&scratch.project("app"), [], json!({"sessionId": session}))).await;
    assert_eq!(fs::read_dir(scratch.dsh_home()).unwrap().count(), 0);
}

#[tokio::test]
async fn setup_carries_over_the_provider_the_model_and_the_key() {
    let scratch = Scratch::new();
    // 0.2.1 no longer lists this model, and still takes it as the default.
    let model = json!({"provider": "deepseek-official", "model": "deepseek-v4-flash"});
    let provider = json!({"baseURL": scratch.model().url(), "maxTokens": 1234});
    use_old_harness(&scratch, json!({"agent-default-model": model, "llm-deepseek": provider})).await;
    let before = contents(&scratch.dsh_home());
    let bridge = with_path(&scratch, Some(&install::old_harness())).env_remove(KEY).prepare();

    let printed = cli(&bridge, &["setup", "hermes", "--print"]).await.stdout;
    assert!(printed.contains(KEY) && !printed.contains("old-secret"), "{printed}");
    for is_first in [true, false] {
        let ran = cli(&bridge, &["setup", "hermes"]).await;
        assert!(ran.code == Some(0) && ran.stdout.contains("Ready"), "{ran:?}");
        assert_eq!(ran.stdout.contains("wrote"), is_first, "{ran:?}");
    }
    done(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    let request = scratch.model().agent_requests().pop().unwrap();
    assert_eq!([&request["model"], &request["max_tokens"]], [&model["model"], &provider["maxTokens"]]);

    cli(&bridge, &["stop"]).await;
    let report = cli(&bridge, &["doctor"]).await;
    assert!(report.code == Some(0) && report.stdout.contains("left to an older Harness"), "{report:?}");
    assert!(contents(&scratch.dsh_home()) == before, "the old home has changed");
}

#[tokio::test]
async fn setup_carries_over_another_provider_whose_key_is_only_in_the_shell() {
    let scratch = Scratch::new();
    let provider = json!({
        "api": "openai-completions", "baseURL": scratch.model().url(), "apiKeyEnv": "MY_API_KEY",
        "models": [{"id": "my-model"}],
    });
    let default = json!({"provider": "mine", "model": "my-model"});
    let settings = json!({"llm-pi-ai": {"providers": {"mine": provider}}, "agent-default-model": default});
    use_old_harness(&scratch, settings).await;
    let builder = with_path(&scratch, None);
    let shell = builder.clone().env("MY_API_KEY", "mine").prepare();
    let ran = cli(&shell, &["setup", "hermes"]).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    cli(&shell, &["stop"]).await;

    let bridge = builder.start().await;
    done(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    assert_eq!(scratch.model().agent_requests().pop().unwrap()["model"], "my-model");
}

#[tokio::test]
async fn setup_fails_naming_what_it_cannot_carry_over() {
    let scratch = Scratch::new();
    let settings = scratch.dsh_home().join("settings.yaml");
    fs::write(
        &settings,
        "agent-default-model: {provider: gone, model: lost}\nllm-deepseek: {maxTokens: many}",
    )
    .unwrap();
    let builder = with_path(&scratch, None);
    let bridge = builder.clone().env_remove(KEY).prepare();
    let ran = cli(&bridge, &["setup", "hermes", "--json"]).await;
    assert_eq!((ran.code, text(&ran.json()["code"])), (Some(1), "not-carried-over"), "{ran:?}");
    for lost in ["llm-deepseek", "gone", "the API key"] {
        assert!(ran.stdout.contains(lost), "{lost}: {ran:?}");
    }

    fs::write(&settings, "agent-default-model: [").unwrap();
    cli(&bridge, &["setup", "hermes"]).await.assert_one_error(&["settings.yaml", "set `model`"]);
    let corrected = builder.settings(json!({"model": "deepseek-v4-pro"})).prepare();
    let ran = cli(&corrected, &["setup", "hermes"]).await;
    assert!(ran.code == Some(0) && ran.stdout.contains("Ready"), "{ran:?}");
}
