//! The session tools, and the commands `sessions`, `search` and `log`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bridge_testkit::{Bridge, Remote, Scratch, Step};
use serde_json::{Value, json};

use crate::{
    shell::{cli, finish, without_harness},
    world::{assert_failure, bridge, done, task, text},
};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const PLAIN: &str = "session.v4.jsonl";
const COMPRESSED: &str = "session.v4.jsonl.zstd";

fn store(scratch: &Scratch, id: &str, file: &str, log: impl AsRef<[u8]>) -> PathBuf {
    let folder = scratch.dsh_home().join("sessions/--app--").join(id);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(file), log).unwrap();
    folder.join(file)
}

fn header(scratch: &Scratch, id: &str) -> String {
    let cwd = scratch.project("app");
    format!("{}\n", json!({"type": "session", "version": 4, "id": id, "createdAt": 1, "cwd": cwd}))
}

fn row(seq: u64, kind: &str, data: Value) -> String {
    format!("{}\n", json!({"type": kind, "seq": seq, "time": 1000 + seq, "data": data}))
}

fn prompt(seq: u64, words: &str) -> String {
    row(
        seq,
        "user/message",
        json!({"content": [{"type": "text", "text": words}], "source": {"kind": "user"}}),
    )
}

/// Stores a session that has only these prompts.
fn store_prompts(scratch: &Scratch, id: &str, prompts: &[&str]) {
    let rows: String = (0..).zip(prompts).map(|(seq, words)| prompt(seq, words)).collect();
    store(scratch, id, PLAIN, header(scratch, id) + &rows);
}

fn fixture(id: &str) -> Vec<u8> {
    let project = "../bridge-testkit/fixtures/dsh-0.2.1/sessions/--tmp-fixture-project-app--";
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(project).join(id).join(COMPRESSED)).unwrap()
}

/// One field of each item of a list.
#[track_caller]
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

async fn found(bridge: &Bridge, query: &str) -> Value {
    each(&bridge.call("session_search", json!({"query": query})).await["results"], "sessionId")
}

async fn log(bridge: &Bridge, id: &str, mut arguments: Value) -> Value {
    arguments["sessionId"] = json!(id);
    bridge.call("session_log", arguments).await
}

#[tokio::test]
async fn damage_costs_only_the_damaged_rows() {
    let scratch = Scratch::new();
    let mut cut = fixture("session-tools");
    cut.truncate(cut.len() - 40);
    // Spoils the checksum of the frame that holds the first prompt.
    let mut spoiled = fixture("session-two-turns");
    let starts = Vec::from_iter((0..spoiled.len()).filter(|at| spoiled[*at..].starts_with(&MAGIC)));
    spoiled[starts[4] - 1] ^= 0xff;
    let half = [&header(&scratch, "half"), &prompt(0, "kept"), &prompt(1, "lost")[..70]].concat();
    let logs = [
        ("session-tools", COMPRESSED, cut),
        ("session-two-turns", COMPRESSED, spoiled),
        ("half", PLAIN, half.into_bytes()),
        ("noise", COMPRESSED, b"not a log".to_vec()),
        ("session-plain", COMPRESSED, fixture("session-plain")),
        ("session-plain", "session.v5.jsonl.zstd", b"who knows".to_vec()),
    ];
    let paths = logs.each_ref().map(|(id, file, log)| store(&scratch, id, file, log));
    store_prompts(&scratch, "whole", &["修复登录api超时"]);
    let bridge = without_harness(&scratch).start().await;

    let list = bridge.call("session_list", json!({})).await;
    assert_eq!(each(&list["sessions"], "id"), json!(["session-two-turns", "session-tools", "half", "whole"]));
    assert_eq!(each(&list["sessions"], "damaged"), json!([1, 1, 1, null]));
    assert_eq!(list["sessions"][0]["live"], false);
    assert_eq!([&list["skipped"], &list["skippedAsNewerFormat"]], [2, 1]);
    assert_failure(&log(&bridge, "session-plain", json!({})).await, "newer-format", "format 5");
    assert_failure(&log(&bridge, "noise", json!({})).await, "unreadable-log", "noise");

    for (id, kept) in
        [("session-tools", "toolonlyword"), ("session-two-turns", "a vegetable"), ("half", "kept")]
    {
        let read = log(&bridge, id, json!({})).await;
        assert!(read["damaged"] == 1 && read["events"].to_string().contains(kept), "{read}");
        assert_eq!(found(&bridge, kept).await, json!([id]));
    }
    assert_eq!(found(&bridge, "name a fruit").await, json!([]));
    let stats = bridge.call("session_stats", json!({"sessionId": "session-tools"})).await;
    assert_eq!([&stats["steps"], &stats["damaged"]], [4, 1]);
    for query in ["登录", "录", "api", "录API超"] {
        assert_eq!(found(&bridge, query).await, json!(["whole"]), "{query}");
    }
    assert_eq!(paths.map(|path| fs::read(path).unwrap()), logs.map(|(_, _, log)| log));
}

#[tokio::test]
async fn a_damaged_or_deleted_index_rebuilds_itself() {
    let scratch = Scratch::new();
    store_prompts(&scratch, "old", &["a needle"]);
    let mut bridge = without_harness(&scratch).start().await;
    let index = bridge.state_dir().join("index");
    let files = || fs::read_dir(&index).into_iter().flatten().map(|entry| entry.unwrap().path());
    let rewrite = |change: fn(Vec<u8>) -> Vec<u8>| {
        files().for_each(|file| fs::write(&file, change(fs::read(&file).unwrap())).unwrap());
    };
    let harms: [(&str, &dyn Fn()); 3] = [
        ("scrambled", &|| rewrite(|bytes| bytes.iter().map(|byte| !byte).collect())),
        ("emptied", &|| rewrite(|_| Vec::new())),
        ("deleted", &|| fs::remove_dir_all(&index).unwrap()),
    ];
    for (harm, apply) in harms {
        for running in [true, false] {
            let case = format!("{harm}-{running}");
            assert_eq!(found(&bridge, "needle").await, json!(["old"]), "before {case}");
            assert!(files().any(|file| file.metadata().unwrap().len() > 0), "no index before {case}");
            if running {
                apply();
            } else {
                bridge.stop().await;
                apply();
                bridge.restart().await;
            }
            assert_eq!(found(&bridge, "needle").await, json!(["old"]), "{case}");
            store_prompts(&scratch, &case, &[&case]);
            assert_eq!(found(&bridge, &case).await, json!([case]));
            bridge.restart().await;
        }
    }
}

#[tokio::test]
async fn a_task_is_in_the_history_at_once() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    assert_failure(&bridge.call("session_stats", json!({})).await, "no-session", "sessionId");
    assert_eq!(found(&bridge, "sum-42").await, json!([]));

    done(&bridge, task(&scratch.project("other"), [Step::say("First.")], json!({}))).await;
    let steps = [Step::bash("echo sum-$((40+2))").usage(300, 40, 900), Step::say("All added.")];
    let ended = done(&bridge, task(&app, steps, json!({"title": "Adding"}))).await;
    let id = text(&ended["sessionId"]);
    assert_eq!(found(&bridge, "sum-42").await, json!([id]));
    let answer = bridge.call("session_search", json!({"query": "all added", "in": ["answer"]})).await;
    assert_eq!(each(&answer["results"], "sessionId"), json!([id]));

    let mut stats = bridge.call("session_stats", json!({})).await;
    assert_eq!(stats.as_object_mut().unwrap().remove("sessionId").unwrap(), id);
    assert_eq!(stats, ended["stats"]);
    let theirs = Remote::connect(&bridge.harness_link().await).await.projections(id).await;
    let (times, tokens) = (&theirs["sessionStats"], &theirs["tokenUsage"]);
    assert_eq!(
        ["rounds", "steps", "inputTokens", "outputTokens"].map(|name| &stats[name]),
        [&times["turns"], &times["steps"], &tokens["uncachedInputTokens"], &tokens["outputTokens"]]
    );
    assert_eq!(
        ["llmTime", "toolTime"].map(|name| stats[name].as_f64().unwrap()),
        ["llmMs", "toolMs"].map(|name| times[name].as_f64().unwrap() / 1000.0)
    );

    bridge.call("rename_session", json!({"sessionId": id, "title": "求和 again"})).await;
    let list = bridge.call("session_list", json!({"cwd": app})).await;
    assert_eq!(each(&list["sessions"], "title"), json!(["求和 again"]));
    assert_eq!(each(&list["sessions"], "id"), json!([id]));
    assert_eq!(each(&list["sessions"], "live"), json!([true]));
    assert_eq!(bridge.call("session_search", json!({"query": "求"})).await["results"][0]["matched"], "title");
    assert_eq!(found(&bridge, "Adding").await, json!([]));
}

/// Harness writes the end of a turn just after it announces it, and a title or a tier 200 ms later.
#[tokio::test]
async fn the_history_waits_for_what_the_bridge_has_just_done() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let run = async |answer| done(&bridge, task(&app, [Step::say(answer)], json!({}))).await;
    let listed = async |field| bridge.call("session_list", json!({})).await["sessions"][0][field].take();

    let id = run("One.").await["sessionId"].take();
    assert_eq!(listed("messageCount").await, 2);
    run("Two.").await;
    let answer = bridge.call("session_search", json!({"query": "two.", "in": ["answer"]})).await;
    assert_eq!(each(&answer["results"], "sessionId"), json!([id]));
    run("Three.").await;
    assert_eq!(bridge.call("session_stats", json!({"cwd": app})).await["steps"], 3);
    bridge.call("rename_session", json!({"sessionId": id, "title": "Counting"})).await;
    assert_eq!(listed("title").await, "Counting");
    bridge.call("set_policy", json!({"sessionId": id, "mode": "read-only"})).await;
    assert_eq!(listed("sandboxMode").await, "read-only");
}

#[tokio::test]
async fn a_log_is_paged_backwards_and_read_around_a_hit() {
    let scratch = Scratch::new();
    let rows: String = (0..120).map(|seq| prompt(seq, &format!("line {seq}."))).collect();
    store(&scratch, "long", PLAIN, header(&scratch, "long") + &rows);
    let bridge = without_harness(&scratch).start().await;

    let mut before = Value::Null;
    for seqs in [70..120, 20..70, 0..20] {
        let page = log(&bridge, "long", json!({"beforeSeq": before})).await;
        assert_eq!((each(&page["events"], "seq"), &page["totalMatched"]), (seqs.collect(), &json!(120)));
        before = page["nextBeforeSeq"].clone();
    }
    assert_eq!(before, Value::Null);

    let hit = bridge.call("session_search", json!({"query": "line 33."})).await["results"][0]["seq"].take();
    for (seq, seqs) in [(hit, 31..36), (json!(0), 0..3), (json!(119), 117..120)] {
        let around = log(&bridge, "long", json!({"aroundSeq": seq, "tail": 5})).await;
        assert_eq!(each(&around["events"], "seq"), Value::from_iter(seqs));
    }
}

/// A server with a real session, and one whose title and prompt hold control characters.
async fn with_two_sessions(scratch: &Scratch) -> Bridge {
    store(scratch, "session-tools", COMPRESSED, fixture("session-tools"));
    let title = row(1, "session/title", json!({"title": "Odd\x1b[2J\ntitle"}));
    let words = prompt(0, "修复\x1b[2J 登录API超时\u{202e}\n#9 Agent");
    store(scratch, "odd", PLAIN, header(scratch, "odd") + &words + &title);
    without_harness(scratch).start().await
}

#[tokio::test]
async fn commands_list_search_and_show_sessions() {
    let scratch = Scratch::new();
    let bridge = with_two_sessions(&scratch).await;

    let cases: [(&[&str], i32, &[&str]); 14] = [
        (&["sessions"], 0, &["TITLE", "session-tools", "Scripted title", "Odd\\u001b[2J\\u000atitle"]),
        (&["sessions", "--limit", "1"], 0, &["session-tools", "1 of 2", "--offset 1"]),
        (&["sessions", "--cwd", "app", "--offset", "1"], 0, &["No sessions"]),
        (&["search", "录api"], 0, &["odd", "#0: 修复\\u001b[2J 登录API超时\\u202e #9"]),
        (&["search", "tool.nly", "--regex", "--since", "2020-01-01"], 0, &["alpha toolonlyword"]),
        (&["search", "tool.nly"], 1, &["No matches"]),
        (&["search", "录", "--since", "2020-01-01"], 1, &["No matches"]),
        (&["search", "toolonlyword", "--cwd", "app"], 1, &["No matches"]),
        (&["search", "injectedrule", "--in", "title,context"], 0, &["INJECTEDRULE"]),
        (&["search", "title", "--limit", "1"], 0, &["title: Scripted title", "1 of 2"]),
        (&["log", "odd"], 0, &["#0 User", "\n    修复\\u001b[2J", "\n    #9 Agent"]),
        (&["log", "session-tools"], 0, &["Call read", "Result", "toolonlyword", "Agent"]),
        (&["log", "session-tools", "--tail", "1"], 0, &["Agent", "\n1 of ", "--before"]),
        (
            &["log", "odd", "--preset", "all", "--around", "1", "--tail", "1"],
            0,
            &["#1 session/title", "1 of 2"],
        ),
    ];
    for (args, code, words) in cases {
        let ran = cli(&bridge, args).await;
        assert!(ran.code == Some(code) && words.iter().all(|it| ran.stdout.contains(it)), "{args:?} {ran:?}");
        let as_json = cli(&bridge, &[args, &["--json"]].concat()).await;
        let list = match args[0] {
            "sessions" => "sessions",
            "search" => "results",
            _ => "events",
        };
        let is_empty = as_json.json()[list].as_array().map(Vec::is_empty);
        assert_eq!(
            (as_json.code, is_empty),
            (Some(code), Some(words[0].starts_with("No "))),
            "{args:?} {as_json:?}"
        );
        assert!(!(ran.stdout + &as_json.stdout).contains(['\x1b', '\u{202e}']), "{args:?}");
    }
    for args in [["--head", "1"], ["--before", "1"]] {
        let read = cli(&bridge, &[&["log", "odd", "--preset", "all", "--json"][..], &args].concat()).await;
        assert_eq!(each(&read.json()["events"], "seq"), json!([0]), "{args:?}");
    }
}

#[tokio::test]
async fn an_unknown_session_or_a_bad_pattern_is_one_error() {
    let scratch = Scratch::new();
    let bridge = without_harness(&scratch).start().await;
    cli(&bridge, &["log", "nobody"]).await.assert_one_error(&["unknown session", "nobody"]);
    cli(&bridge, &["search", "(", "--regex"]).await.assert_one_error(&["invalid query", "unclosed"]);
}

#[tokio::test]
async fn search_highlights_on_a_terminal_unless_colour_is_off() {
    let scratch = Scratch::new();
    let bridge = with_two_sessions(&scratch).await;
    for (no_colour, shown, escapes) in [("", "登\x1b[1;31m录API\x1b[0m超", 2), ("1", "登录API超", 0)] {
        let search = bridge.cli(["search", "录api"]);
        let python = bridge_testkit::install::harness().with_file_name("python");
        let mut terminal = tokio::process::Command::from(scratch.command(python));
        terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).arg(search.as_std().get_program());
        let ran =
            finish(terminal.args(search.as_std().get_args()).env("TERM", "xterm").env("NO_COLOR", no_colour))
                .await;
        assert!(ran.stdout.contains(shown) && ran.stdout.matches('\x1b').count() == escapes, "{ran:?}");
    }
}

/// A zstd frame of `rows` in which each `*` stands for `run` letters. It takes no time to make, whatever it holds.
#[cfg(target_os = "linux")]
fn inflating_frame(rows: &str, run: usize) -> Vec<u8> {
    let (raw, repeated, last) = (0, 2, 1);
    let block =
        |kind: usize, size: usize, bytes: &[u8]| [&(size << 3 | kind).to_le_bytes()[..3], bytes].concat();
    let blocks: Vec<_> = rows.split('*').map(|piece| block(raw, piece.len(), piece.as_bytes())).collect();
    let window_of_1_mib = [0, 0x50];
    [&MAGIC[..], &window_of_1_mib, &blocks.join(&block(repeated, run, b"x")[..]), &block(last, 0, b"")]
        .concat()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_200_mb_log_is_listed_and_tailed_in_bounded_memory() {
    let scratch = Scratch::new();
    let content = json!([{"type": "reasoning", "text": "*"}, {"type": "text", "text": "*"}]);
    let answer =
        |seq| row(seq, "assistant/message", json!({"turn": 1, "step": seq, "message": {"content": content}}));
    let rows = [header(&scratch, "big")].into_iter().chain((0..1000).map(answer));
    store(&scratch, "big", COMPRESSED, Vec::from_iter(rows.flat_map(|row| inflating_frame(&row, 100_000))));
    let bridge = without_harness(&scratch).start().await;

    assert_eq!(bridge.call("session_list", json!({})).await["sessions"][0]["messageCount"], 1000);
    let tail = log(&bridge, "big", json!({"tail": 5})).await;
    assert_eq!(each(&tail["events"], "seq"), json!([995, 996, 997, 998, 999]));
    let status = fs::read_to_string(format!("/proc/{}/status", bridge.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    assert!(peak.trim().parse::<u64>().unwrap() < 80_000, "{peak}kB");
}
