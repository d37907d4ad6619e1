//! Harness releases other than the pinned one.

use bridge_testkit::{Bridge, Scratch, install};
use serde_json::json;

use crate::{
    old_home::{start_old_harness, with_path},
    shell::cli,
    world::{assert_failure, bridge, done, task, text},
};

#[tokio::test]
async fn a_dsh_on_path_that_is_not_harness_is_passed_over_and_the_users_home_is_used() {
    let scratch = Scratch::new();
    let other = scratch.executable("bin/dsh", "echo 'Some other shell, version 0.25.10'; exit 1");
    let bridge = with_path(&scratch, Some(&other)).start().await;
    done(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    assert!(bridge.log().contains(&format!("{} tells no version", other.display())));
    assert!(
        scratch.dsh_home().join("sessions").exists() && !bridge.state_dir().join("harness/home").exists()
    );
}

#[tokio::test]
async fn a_named_harness_that_is_too_old_is_passed_over_only_if_the_bridge_may_install() {
    let (scratch, old) = (Scratch::new(), install::old_harness());
    let named = bridge(&scratch).settings(json!({"harness": {"command": old}})).with_private_installation();
    let mut strict = named.clone().settings(json!({"harness": {"install": false}})).start().await;
    let refused = strict.call("preset_list", json!({})).await;
    assert_failure(&refused, "harness-too-old", &format!("{} (it is version 0.1.5-rc.1", old.display()));
    assert_failure(&refused, "harness-too-old", "set harness.install to true");
    strict.stop().await;

    let warning = format!("{} is version 0.1.5-rc.1", old.display());
    let assert_doctor_warns = async |bridge: &Bridge| {
        let report = cli(bridge, &["doctor"]).await.stdout;
        assert!(
            report.lines().any(|line| line.starts_with("warning") && line.contains(&warning)),
            "{report}"
        );
    };
    let mut bridge = named.prepare();
    assert_doctor_warns(&bridge).await;
    bridge.restart().await;
    done(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    assert!(bridge.log().contains(&warning));

    // The next server adopts this Harness, and still knows why it is not the user's.
    let harness = bridge.harness_pid();
    bridge.kill9().await;
    bridge.restart().await;
    bridge.call("preset_list", json!({})).await;
    assert_eq!(bridge.harness_pid(), harness);
    assert_doctor_warns(&bridge).await;
    assert_eq!(std::fs::read_dir(scratch.dsh_home()).unwrap().count(), 0, "it is the old Harness's to use");
}

#[tokio::test]
async fn an_attached_harness_that_is_too_old_is_refused() {
    let scratch = Scratch::new();
    let old = start_old_harness(&scratch).await;
    let bridge = bridge(&scratch).settings(json!({"harness": {"url": old.link()}})).start().await;
    let refused = bridge.call("agent_run", task(&scratch.project("app"), [], json!({}))).await;
    assert_failure(&refused, "harness-too-old", "upgrade it to 0.2.1");
    assert_eq!(bridge.call("status_get", json!({})).await["harness"]["state"], "down");
}

#[tokio::test]
async fn an_unknown_version_is_tried_and_named_when_it_fails() {
    let scratch = Scratch::new();
    let (wrapper, real) = (scratch.root().join("future-dsh"), install::harness());
    let behave = |body: &str| {
        let tell = r#"[ "$1" = --version ] && echo 9.9.9 && exit"#;
        scratch.executable(&wrapper, &format!("{tell}\nreal='{}'\n{body}", real.display()));
    };
    behave("echo unknown option >&2; exit 2");
    let mut bridge = bridge(&scratch).settings(json!({"harness": {"command": wrapper}})).start().await;
    let fails = async |bridge: &Bridge, tool, arguments, cause| {
        let reply = bridge.call(tool, arguments).await;
        assert!(["9.9.9", "untested", cause].iter().all(|it| text(&reply["error"]).contains(it)), "{reply}");
    };
    fails(&bridge, "preset_list", json!({}), "unknown option").await;

    behave(r#""$real" "$@" | sed -u s/token=/token=x/"#);
    fails(&bridge, "preset_list", json!({}), "refused the login").await;

    behave(r#"exec "$real" "$@""#);
    let session = done(&bridge, task(&scratch.project("app"), [], json!({}))).await["sessionId"].take();
    // Also when it is adopted. Harness takes no title that is only control characters.
    bridge.kill9().await;
    bridge.restart().await;
    fails(
        &bridge,
        "rename_session",
        json!({"sessionId": session, "title": "\u{200b}\u{1}"}),
        "visible characters",
    )
    .await;
}
