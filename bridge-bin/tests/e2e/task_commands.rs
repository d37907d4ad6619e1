//! `wait`, `tasks`, `diff`, `cancel`, `approvals`, `approve`, `reject`, `ui`, and `run` when input is needed.

use std::{fs, process::Stdio};

use bridge_testkit::{Bridge, Scratch, Step, script, within};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::Child,
};

use crate::{
    limits::with_silent_harness,
    shell::{Ran, cli, without_harness},
    world::{bridge, task, text},
};

fn ask_colour() -> Step {
    let options = json!([{"label": "red"}, {"label": "teal"}]);
    Step::tool(
        "ask_user_question",
        json!({"questions": [{"id": "c", "question": "Which?", "options": options}]}),
    )
}

async fn submit(bridge: &Bridge, arguments: Value) -> String {
    text(&bridge.call("task_inbox", arguments).await["taskId"]).into()
}

#[track_caller]
fn assert_shows(ran: &Ran, code: i32, words: &[&str]) {
    assert!(ran.code == Some(code) && words.iter().all(|word| ran.stdout.contains(word)), "{ran:?}");
    assert!(!ran.stdout.contains(['\x1b', '\u{202e}']), "{ran:?}");
}

#[tokio::test]
async fn requests_are_shown_and_answered_from_a_script() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let long = format!("touch first # {}\x1b[2J\u{202e}", "汉x".repeat(20_000));
    let steps =
        [Step::escalated_bash(&long), Step::escalated_bash("touch second"), ask_colour(), Step::say("Over.")];
    let ran = cli(&bridge, &["run", &script(steps), "--cwd", "app", "--title", "a\x1b[2J", "--json"]).await;
    assert_eq!(ran.code, Some(3), "{ran:?}");
    let asking = ran.json();
    let (id, first) = (text(&asking["taskId"]), text(&asking["pending"][0]["approvalId"]));

    assert_shows(
        &cli(&bridge, &["wait", id]).await,
        3,
        &["touch first", "are cut", &format!("approve {first}")],
    );
    assert_shows(
        &cli(&bridge, &["approvals"]).await,
        0,
        &[&format!("{}\\u001b[2J\\u202e", "汉x".repeat(20_000))],
    );
    assert_eq!(cli(&bridge, &["approvals", "--json"]).await.json()["approvals"][0]["args"]["command"], long);
    assert_shows(
        &cli(&bridge, &["tasks", "--status", "needs_input", "--cwd", "app"]).await,
        0,
        &[id, "a\\u001b"],
    );
    assert_shows(&cli(&bridge, &["approve", first]).await, 0, &["Allowed"]);
    cli(&bridge, &["reject", first]).await.assert_one_error(&["not pending"]);

    let second = cli(&bridge, &["wait", id, "--json"]).await.json();
    let rejected =
        cli(&bridge, &["reject", text(&second["tasks"][0]["pending"][0]["approvalId"]), "--json"]).await;
    assert_eq!((rejected.code, &rejected.json()["receipt"]), (Some(0), &json!("accepted")));

    let question = cli(&bridge, &["wait", id]).await;
    assert_shows(&question, 3, &["Which?", "2. teal"]);
    assert_shows(&cli(&bridge, &["approvals"]).await, 0, &["Which?"]);
    let suggested = question.stdout.split('\'').nth(1).unwrap();
    assert_shows(&cli(&bridge, &["call", "question_respond", suggested]).await, 0, &["accepted"]);
    assert_shows(&cli(&bridge, &["wait", id]).await, 0, &["Over."]);
    assert!(app.join("first").exists() && !app.join("second").exists());
    cli(&bridge, &["cancel", id]).await.assert_one_error(&["nothing to cancel"]);
    cli(&bridge, &["wait", id, "nothing"]).await.assert_one_error(&["unknown task"]);
}

#[tokio::test]
async fn wait_outlasts_other_tasks_and_a_restart() {
    let scratch = Scratch::new();
    let mut bridge = bridge(&scratch).start().await;
    let slow =
        submit(&bridge, task(&scratch.project("a"), [Step::say("Late.").after_gate("g")], json!({}))).await;
    let mut waiting =
        bridge.cli(["wait", &slow]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    scratch.model().wait_for_gate("g").await;

    let other = submit(&bridge, task(&scratch.project("b"), [Step::escalated_bash("true")], json!({}))).await;
    assert_shows(&cli(&bridge, &["wait", &slow, &other, "--all"]).await, 3, &["running", "needs_input"]);
    assert_shows(&cli(&bridge, &["cancel", &other]).await, 0, &["Cancelled"]);
    assert_shows(&cli(&bridge, &["wait", &slow, &other]).await, 1, &["running", "cancelled"]);

    bridge.kill9().await;
    let mut notes = BufReader::new(waiting.stderr.take().unwrap()).lines();
    assert!(within("a note", notes.next_line()).await.unwrap().unwrap().contains("server has gone"));
    bridge.restart().await;
    scratch.model().open_gate("g");
    let ended = within("the wait", waiting.wait_with_output()).await.unwrap();
    assert!(ended.status.success() && ended.stdout.starts_with(b"Late."), "{ended:?}");
}

#[tokio::test]
async fn run_takes_a_budget_and_a_key() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    scratch.project("app");
    let steps = script([Step::bash("true"), Step::bash("true"), Step::say("Too far.")]);
    let limited = ["run", &steps, "--cwd", "app", "--max-steps", "1", "--idempotency-key", "k", "--json"];
    let (once, again) = (cli(&bridge, &limited).await, cli(&bridge, &limited).await);
    assert_eq!((once.code, &once.json()["taskId"]), (Some(1), &again.json()["taskId"]));
    assert_eq!(once.json()["code"], "budget-spent");
}

#[tokio::test]
async fn tasks_are_listed_in_pages() {
    let scratch = Scratch::new();
    let bridge = with_silent_harness(&scratch).start().await;
    let older = submit(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    let newer = submit(&bridge, task(&scratch.project("app"), [], json!({}))).await;
    assert_shows(
        &cli(&bridge, &["tasks", "--limit", "1"]).await,
        0,
        &[&newer, "queued", "1 of 2", "--offset 1"],
    );
    assert_eq!(cli(&bridge, &["tasks", "--offset", "1", "--json"]).await.json()["tasks"][0]["id"], older);
}

#[tokio::test]
async fn wait_returns_when_the_rest_of_a_plan_needs_an_apply_and_says_which() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let steps = [Step::bash("touch made").after_gate("plan")];
    let first = submit(&bridge, task(&app, steps, json!({"isolation": "worktree"}))).await;
    let second = submit(&bridge, task(&app, [], json!({"after": [first], "checks": ["test -f made"]}))).await;
    let open_gate = async {
        scratch.model().wait_for_gate("plan").await;
        scratch.model().open_gate("plan");
    };
    let (whole_plan, last_step) = (["wait", "--all", &first, &second], ["wait", &second]);
    let (whole_plan, last_step, ()) =
        tokio::join!(cli(&bridge, &whole_plan), cli(&bridge, &last_step), open_gate);
    let apply = json!({"taskId": first}).to_string();
    for waited in [whole_plan, last_step] {
        assert_shows(
            &waited,
            3,
            &["queued", &format!("call task_apply '{apply}'"), &format!("wait {second}")],
        );
    }

    assert_eq!(cli(&bridge, &["call", "task_apply", &apply]).await.json()["ok"], true);
    assert_shows(&cli(&bridge, &["wait", &second]).await, 0, &["passed: test -f made"]);
}

#[tokio::test]
async fn ui_prints_the_link_to_harness() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    assert_eq!(cli(&bridge, &["ui"]).await.stdout.trim(), bridge.harness_link().await);
}

#[tokio::test]
async fn ui_says_why_harness_is_down() {
    let scratch = Scratch::new();
    cli(&without_harness(&scratch).prepare(), &["ui"]).await.assert_one_error(&["missing/dsh"]);
}

/// A command in a pseudo-terminal.
struct Terminal {
    child: Child,
    unread: Vec<u8>,
}

impl Terminal {
    fn run(scratch: &Scratch, bridge: &Bridge, steps: impl IntoIterator<Item = Step>) -> Self {
        Self::open(scratch, bridge, &["run", &script(steps), "--cwd", "app"], "")
    }

    fn open(scratch: &Scratch, bridge: &Bridge, args: &[&str], no_color: &str) -> Self {
        const SPAWN: &str =
            "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        let run = bridge.cli(args);
        // The Python of Harness's own environment.
        let python = bridge_testkit::install::harness().with_file_name("python");
        let mut command = tokio::process::Command::from(scratch.command(python));
        command.args(["-c", SPAWN]).arg(run.as_std().get_program()).args(run.as_std().get_args());
        command
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        Self { child: command.spawn().unwrap(), unread: Vec::new() }
    }

    /// Reads up to `words`, and then types `keys`.
    async fn at(&mut self, words: &str, keys: &str) {
        loop {
            if let Some(start) = self.unread.windows(words.len()).position(|it| it == words.as_bytes()) {
                self.unread.drain(..start + words.len());
                return self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).await.unwrap();
            }
            let read = within(words, self.child.stdout.as_mut().unwrap().read_buf(&mut self.unread)).await;
            assert!(read.unwrap() > 0, "no {words:?} in {}", String::from_utf8_lossy(&self.unread));
        }
    }

    async fn code(mut self) -> Option<i32> {
        within("the exit", self.child.wait()).await.unwrap().code()
    }
}

#[tokio::test]
async fn run_asks_on_a_terminal_and_ctrl_c_cancels() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let touch = |name| Step::escalated_bash(format!("touch {name} # \x1b[2K\u{202e}"));
    let steps = [
        touch("early").after_gate("g"),
        touch("yes"),
        touch("gone"),
        touch("late"),
        ask_colour(),
        Step::say("Over."),
    ];
    let mut terminal = Terminal::run(&scratch, &bridge, steps);
    // What is typed before a prompt answers nothing, and Enter alone means no.
    terminal.at("step 1", "y\n").await;
    terminal.at("y\r\n", "").await;
    scratch.model().open_gate("g");
    terminal.at("[y/N]", "\n").await;
    terminal.at("touch yes # \\u001b[2K\\u202e", "").await;
    terminal.at("[y/N]", "Y\n").await;
    terminal.at("[y/N]", "").await;
    let listed = bridge.call("approval_list", json!({})).await;
    cli(&bridge, &["reject", text(&listed["approvals"][0]["approvalId"])]).await;
    terminal.at("answered elsewhere", "").await;
    // A yes that was meant for the lapsed request does not allow the next one.
    terminal.at("Press Enter", "y\n").await;
    terminal.at("[y/N]", "n\n").await;
    terminal.at("own answer:", "2\n").await;
    terminal.at("Over.", "").await;
    assert_eq!(terminal.code().await, Some(0));
    assert_eq!(
        ["early", "yes", "gone", "late"].map(|name| app.join(name).exists()),
        [false, true, false, false]
    );
    let messages = scratch.model().agent_requests().pop().unwrap()["messages"].take();
    assert!(messages.as_array().unwrap().last().unwrap().to_string().contains("teal"), "{messages}");

    let mut terminal = Terminal::run(&scratch, &bridge, [touch("never")]);
    terminal.at("[y/N]", "\x03").await;
    terminal.at("cancelled", "").await;
    assert_eq!((terminal.code().await, app.join("never").exists()), (Some(1), false));
}

#[tokio::test]
async fn run_shows_the_evidence_and_diff_gives_a_patch() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    let write = r"seq 9000 | sed 's/$/汉/' > long; printf 'a\033[2J\r\nb' > 'odd 名'";
    let steps = script([Step::bash(write), Step::say("Made.")]);
    let made =
        cli(&bridge, &["run", &steps, "--cwd", "app", "--worktree", "--check", "test -f long", "--json"])
            .await
            .json();
    let id = text(&made["taskId"]);
    let evidence = ["added long (+9000 -0)", "passed: test -f long", text(&made["worktree"]), "task_apply"];
    assert_shows(&cli(&bridge, &["wait", id]).await, 0, &evidence);

    let patch = cli(&bridge, &["diff", id]).await.stdout;
    assert_eq!(cli(&bridge, &["diff", id, "--json"]).await.json()["diff"], patch);
    let copy = scratch.project("copy");
    fs::write(copy.join("patch"), patch).unwrap();
    assert!(
        scratch
            .command("git")
            .args(["apply", "--whitespace=nowarn", "patch"])
            .current_dir(&copy)
            .status()
            .unwrap()
            .success()
    );
    assert!(!app.join("long").exists());
    assert_shows(&cli(&bridge, &["call", "task_apply", &json!({"taskId": id}).to_string()]).await, 0, &[]);
    for name in ["long", "odd 名"] {
        assert_eq!(fs::read(copy.join(name)).unwrap(), fs::read(app.join(name)).unwrap());
    }
    assert!(!cli(&bridge, &["diff", id, "odd 名"]).await.stdout.contains("long"));
    for (no_color, line) in [("", "\n\x1b[32m+a\\u001b[2J\\u000d\x1b[0m"), ("1", "\n+a\\u001b[2J\\u000d\r\n")]
    {
        Terminal::open(&scratch, &bridge, &["diff", id, "odd 名"], no_color).at(line, "").await;
    }
    cli(&bridge, &["diff", "nothing"]).await.assert_one_error(&["unknown task"]);

    let checks = ["--check", "true", "--check", "expr 6 + 1; exit 4", "--max-repairs", "1"];
    let failed =
        cli(&bridge, &[&["run", "Look.", "--cwd", "app", "--after", id], &checks[..]].concat()).await;
    assert_shows(
        &failed,
        1,
        &["passed: true", "failed with exit code 4", "  | 7", "repairs", "none changed"],
    );
    assert!(scratch.model().times_seen_in_newest("Made.") > 0);
}
