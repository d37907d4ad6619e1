//! A mount that never answers holds up only the calls that touch it.

use std::{fs, path::Path, process::Stdio};

use bridge_testkit::{Bridge, Scratch, eventually};
use serde_json::json;

use crate::shell::cli;

/// A server that sees at `folder` a FUSE mount which nobody serves. The mount is in the server's own user and
/// mount namespace, so it needs no root and goes when the server does.
async fn with_hung_mount(scratch: &Scratch, folder: &Path) -> Bridge {
    let options = "fd=9,rootmode=40000,user_id=0,group_id=0";
    let mount = format!("mount -cin -t fuse -o {options} hung '{}'", folder.display());
    let program = env!("CARGO_BIN_EXE_hermes-dsh-bridge");
    let inside =
        scratch.executable("inside", &format!(r#"exec 9<>/dev/fuse && {mount} && exec '{program}' "$@""#));
    let unshare = format!("unshare --user --map-root-user --mount '{}'", inside.display());
    let wrapper = format!(r#"if [ "$1" = serve ]; then exec {unshare} "$@"; else exec '{program}' "$@"; fi"#);
    let settings = json!({"workspaceRoots": [scratch.projects()], "harness": {"command": "false"}});
    Bridge::builder(scratch.executable("wrapper", &wrapper), scratch).settings(settings).start().await
}

/// How many threads of a process are in uninterruptible sleep, as one is while it waits for a mount.
fn stuck_threads(pid: u32) -> usize {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
    statuses.filter(|status| status.contains("State:\tD")).count()
}

#[tokio::test]
async fn other_calls_and_a_stop_go_on_while_a_mount_hangs() {
    let scratch = Scratch::new();
    fs::write(scratch.project("app").join("file"), "text").unwrap();
    let hung = scratch.project("hung");
    let mut bridge = with_hung_mount(&scratch, &hung).await;

    // These use the private socket: from inside its namespace, the server cannot tell who calls on the port.
    let mut stuck = [
        ("fs_stat", json!({"path": hung.join("file")})),
        ("fs_read", json!({"path": hung.join("file")})),
        ("fs_list", json!({"path": hung})),
        ("session_list", json!({"cwd": hung.join("app")})),
    ]
    .map(|(tool, arguments)| {
        bridge.cli(["call", tool, &arguments.to_string()]).stdout(Stdio::null()).spawn().unwrap()
    });
    eventually("each call to hang", async || (stuck_threads(bridge.pid()) >= stuck.len()).then_some(()))
        .await;

    let call = async |tool, arguments| cli(&bridge, &["call", tool, arguments]).await.json();
    assert_eq!(call("echo", r#"{"text": "here"}"#).await["text"], "here");
    assert_eq!(call("fs_stat", r#"{"path": "app/file"}"#).await["size"], 4);
    assert_eq!(call("fs_read", r#"{"path": "app/file"}"#).await["content"], "1\ttext");
    assert_eq!(call("task_list", "{}").await["total"], 0);
    assert!(stuck.iter_mut().all(|call| call.try_wait().unwrap().is_none()), "the mount has answered");
    assert!(bridge.stop().await.success());
}
