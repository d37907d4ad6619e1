//! The file tools, through the binary.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use bridge_testkit::{Bridge, Scratch};
use rustix::{
    fs::{CWD, FileType, Mode, mknodat},
    process::{Pid, Resource, Rlimit, prlimit},
};
use serde_json::json;

use crate::world::{assert_failure, bridge, done, task, text};

const WITH_BOM: &[u8] = b"\xEF\xBB\xBFh\r\n";

/// A server that may write, and its one root, which holds files of every awkward kind.
async fn with_awkward_files(scratch: &Scratch) -> (Bridge, PathBuf) {
    let (root, other) = (scratch.project("root"), scratch.project("root-other"));
    symlink(&root, scratch.home().join("link")).unwrap();
    let settings = json!({"workspaceRoots": [root], "enableFsWrite": true, "denyGlobs": ["*.db", "~/link/vault"], "harness": {"command": "false"}});
    let bridge = bridge(scratch).settings(settings).start().await;
    let files: [(&str, &[u8]); 7] = [
        ("utf16", b"\xFF\xFEh\0\r\0\n\0"),
        ("bom", WITH_BOM),
        ("png", b"\x89PNG\r\n\x1A\n\0\0\0\rIHDR"),
        ("gbk", b"ok\n\xD6\xD0\xCE\xC4"),
        (".env", b"SECRET"),
        ("app.db", b"SECRET"),
        ("../root-other/file", b"SECRET"),
    ];
    files.iter().for_each(|(name, bytes)| fs::write(root.join(name), bytes).unwrap());
    for (link, target) in [
        ("out", other.join("file")),
        ("dangling", other.join("new")),
        ("to-env", ".env".into()),
        ("in", root.join("bom")),
    ] {
        symlink(target, root.join(link)).unwrap();
    }
    mknodat(CWD, root.join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    fs::File::create(root.join("sparse")).unwrap().set_len(2 << 30).unwrap();
    (bridge, root)
}

#[tokio::test]
async fn text_is_read_whatever_its_encoding_and_through_a_link_inside_the_root() {
    let scratch = Scratch::new();
    let (bridge, _) = with_awkward_files(&scratch).await;

    for path in ["utf16", "bom", "in"] {
        let page = bridge.call("fs_read", json!({"path": path})).await;
        assert_eq!((&page["content"], &page["totalLines"]), (&json!("1\th"), &json!(1)), "{page}");
    }
}

#[tokio::test]
async fn a_path_that_leads_out_or_to_a_secret_is_neither_read_nor_written() {
    let scratch = Scratch::new();
    let (bridge, _) = with_awkward_files(&scratch).await;
    for (path, code, words) in [
        ("out", "outside-roots", "workspaceRoots"),
        ("../root-other/file", "outside-roots", "workspaceRoots"),
        ("../root-other/missing", "outside-roots", "workspaceRoots"),
        ("dangling", "bad-link", "nowhere"),
        ("to-env", "sensitive-name", "secrets"),
        ("APP.DB", "sensitive-name", "denyGlobs"),
        ("vault/a", "sensitive-name", "denyGlobs"),
        ("a\0b", "invalid-path", "NUL"),
        ("fifo", "not-a-file", "pipe"),
    ] {
        assert_failure(&bridge.call("fs_read", json!({"path": path})).await, code, words);
        for mode in ["overwrite", "append", "create-new"] {
            assert_failure(
                &bridge.call("fs_write", json!({"path": path, "content": "x", "mode": mode})).await,
                code,
                words,
            );
        }
    }
}

#[tokio::test]
async fn a_read_that_gives_no_text_says_why() {
    let scratch = Scratch::new();
    let (bridge, _) = with_awkward_files(&scratch).await;
    for (arguments, code, words) in [
        (json!({"path": "png"}), "not-text", "binary"),
        (json!({"path": "gbk"}), "not-text", "line 2 is not UTF-8"),
        (json!({"path": "sparse", "offset": 9}), "not-text", "binary"),
        (json!({"path": "bom", "offset": 2}), "past-the-end", "1 lines"),
        (json!({"path": "."}), "not-a-file", "folder"),
        (json!({"path": "missing"}), "not-found", "exist"),
    ] {
        assert_failure(&bridge.call("fs_read", arguments).await, code, words);
    }
}

#[tokio::test]
async fn a_refused_write_says_why_and_makes_nothing() {
    let scratch = Scratch::new();
    let (bridge, _) = with_awkward_files(&scratch).await;
    assert_failure(
        &bridge.call("fs_write", json!({"path": "a/.GIT/x", "content": ""})).await,
        "not-writable",
        ".git",
    );
    assert_failure(
        &bridge.call("fs_write", json!({"path": "a", "content": "x".repeat(5 << 20)})).await,
        "too-large",
        "append",
    );
    assert_failure(
        &bridge.call("fs_write", json!({"path": "utf16", "content": "x", "mode": "append"})).await,
        "not-text",
        "UTF-16",
    );
    assert_eq!(bridge.call("fs_stat", json!({"path": "a"})).await["exists"], false);
}

#[tokio::test]
async fn a_listing_is_sorted_and_hides_secrets() {
    let scratch = Scratch::new();
    let (bridge, _) = with_awkward_files(&scratch).await;
    let listing = bridge.call("fs_list", json!({"path": "."})).await;
    let names: Vec<_> =
        listing["entries"].as_array().unwrap().iter().map(|entry| text(&entry["name"])).collect();
    assert_eq!(names.join(" "), "bom dangling fifo gbk in out png sparse utf16");
}

#[tokio::test]
async fn a_long_line_is_paged_by_column() {
    let scratch = Scratch::new();
    let (bridge, _) = with_awkward_files(&scratch).await;
    let line = "汉".repeat((4 << 20) / 3);
    bridge.call("fs_write", json!({"path": "long", "content": line})).await;
    let (mut read, mut page) = (String::new(), json!({"nextColumn": 1}));
    while page["nextColumn"].is_number() {
        page =
            bridge.call("fs_read", json!({"path": "long", "limit": 1, "column": page["nextColumn"]})).await;
        let content = &text(&page["content"])[2..];
        read += if page["truncated"] == true {
            content.strip_suffix("…[line continues]").unwrap()
        } else {
            content
        };
    }
    assert!(read == line);
}

#[tokio::test]
async fn a_write_to_a_full_disk_changes_nothing() {
    let scratch = Scratch::new();
    let (bridge, root) = with_awkward_files(&scratch).await;
    let before = fs::read_dir(&root).unwrap().count();
    // A limit on file size stands in for a full disk.
    let server = Pid::from_raw(bridge.pid().cast_signed());
    prlimit(server, Resource::Fsize, Rlimit { current: Some(100_000), maximum: None }).unwrap();
    for (path, mode) in [("bom", "overwrite"), ("bom", "append"), ("new", "create-new")] {
        let write = json!({"path": path, "mode": mode, "content": "x".repeat(200_000)});
        assert_failure(&bridge.call("fs_write", write).await, "io-error", "disk");
    }
    assert_eq!(fs::read(root.join("bom")).unwrap(), WITH_BOM);
    assert_eq!(fs::read_dir(&root).unwrap().count(), before);
}

#[tokio::test]
async fn without_roots_only_the_folders_of_tasks_are_open_and_only_for_reading() {
    let scratch = Scratch::new();
    let (mut bridge, app) =
        (bridge(&scratch).settings(json!({"enableFsWrite": true})).start().await, scratch.project("app"));
    let file = json!({"path": app.join("file")});
    fs::write(app.join("file"), "text").unwrap();
    assert_failure(&bridge.call("fs_read", file.clone()).await, "outside-roots", "open folders");
    assert_eq!(bridge.call("fs_list", json!({"path": "."})).await["total"], 0);

    done(&bridge, task(&app, [], json!({}))).await;
    assert_eq!(bridge.call("fs_stat", file.clone()).await["size"], 4);
    bridge.restart().await;
    assert_eq!(bridge.call("fs_read", file).await["content"], "1\ttext");
    assert_failure(
        &bridge.call("fs_write", json!({"path": app.join("file"), "content": ""})).await,
        "not-writable",
        "workspaceRoots",
    );
}

#[tokio::test]
async fn protected_folders_stay_closed_inside_a_root_and_modes_are_obeyed() {
    let scratch = Scratch::new();
    let settings = json!({"workspaceRoots": [scratch.root()], "harness": {"command": "false"}});
    let bridge = bridge(&scratch).settings(settings).prepare();
    fs::write(scratch.root().join("locked"), "x").unwrap();
    fs::set_permissions(scratch.root().join("locked"), fs::Permissions::from_mode(0o000)).unwrap();
    // Root reads anything, unless it gives that up. For anyone else, setpriv changes nothing.
    let drop_rights = if rustix::process::geteuid().is_root() {
        "--bounding-set=-dac_override,-dac_read_search"
    } else {
        "--nnp"
    };
    let mut serve = scratch.command("setpriv");
    serve.args([
        drop_rights,
        env!("CARGO_BIN_EXE_hermes-dsh-bridge"),
        "call",
        "fs_read",
        r#"{"path": "locked"}"#,
        "--config",
    ]);
    let locked = serve.arg(bridge.config_path()).output().unwrap();
    assert!(String::from_utf8_lossy(&locked.stdout).contains("permission-denied"), "{locked:?}");

    for path in [bridge.state_dir().join("tasks.db"), scratch.dsh_home(), bridge.config_path().to_owned()] {
        assert_failure(&bridge.call("fs_stat", json!({"path": path})).await, "protected-folder", "protected");
    }
    assert!(!bridge.call("fs_list", json!({"path": ".", "depth": 5})).await.to_string().contains("tasks.db"));
    assert!(
        bridge.call_error("fs_write", json!({"path": "a", "content": ""})).await.contains("unknown tool")
    );
}
