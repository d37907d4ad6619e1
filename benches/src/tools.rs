//! Every tool, through each way of calling it, on a small world and a tenfold one.

use std::{fs, path::Path};

use bridge_testkit::{Bridge, Corpus, Scratch, Step, script};
use serde_json::{Value, json};

use crate::{
    measure::{median, table, time},
    wire::Wire,
};

struct World {
    scratch: Scratch,
    bridge: Bridge,
    scale: usize,
    /// A finished task that changed files, and its session.
    task: Value,
    gates: usize,
}

impl World {
    async fn new(binary: &Path, scale: usize) -> Self {
        let scratch = Scratch::new();
        scratch.model().set_recording(false);
        Corpus::generate(&scratch.dsh_home(), 100 * scale, 1);
        let (files, settings) = (
            scratch.project("files"),
            json!({"workspaceRoots": [scratch.projects()], "enableFsWrite": true}),
        );
        (0..20 * scale).for_each(|number| {
            fs::write(files.join(number.to_string()), "some text\n".repeat(40 * scale)).unwrap()
        });
        let bridge = Bridge::builder(binary, &scratch).settings(settings).start().await;
        let mut world = Self { scratch, bridge, scale, task: Value::Null, gates: 0 };
        for _ in 0..3 * scale {
            world.task = world.change("none").await;
        }
        world
    }

    async fn start(&self, step: Step, more: &[(&str, Value)]) -> Value {
        let mut task = json!({"task": script([step]), "cwd": self.scratch.project("app")});
        more.iter().for_each(|(name, value)| task[name] = value.clone());
        self.bridge.call("agent_run", task).await
    }

    async fn change(&self, isolation: &str) -> Value {
        let edit = format!("for n in $(seq {}); do date +%N >> file$n; done", 3 * self.scale);
        self.start(Step::bash(edit), &[("isolation", json!(isolation))]).await
    }

    /// Makes what one call needs, untimed, and returns its arguments.
    async fn prepare(&mut self, tool: &str) -> Value {
        let (id, session, text) =
            (&self.task["taskId"], &self.task["sessionId"], "some text ".repeat(100 * self.scale));
        match tool {
            "agent_run" | "task_inbox" => {
                json!({"task": "Say ok.", "context": text, "cwd": self.scratch.project("quiet")})
            }
            "task_result" | "task_diff" => json!({"taskId": id}),
            "task_wait" => json!({"taskIds": [id]}),
            "task_cancel" | "task_steer" => {
                self.gates += 1;
                let held = self
                    .start(Step::say("ok").after_gate(self.gates.to_string()), &[("waitMs", json!(0))])
                    .await;
                self.scratch.model().wait_for_gate(&self.gates.to_string()).await;
                json!({"taskId": held["taskId"], "message": (tool == "task_steer").then_some(text)})
            }
            "task_apply" => json!({"taskId": self.change("worktree").await["taskId"]}),
            "task_undo" => json!({"taskId": self.change("none").await["taskId"]}),
            "approval_respond" => {
                let asked = self.start(Step::escalated_bash(format!(": {text}")), &[]).await;
                json!({"approvalId": asked["pending"][0]["approvalId"], "sessionId": asked["sessionId"], "outcome": "rejected"})
            }
            "question_respond" => {
                let ask = Step::tool(
                    "ask_user_question",
                    json!({"questions": [{"id": "q", "question": "Which?"}]}),
                );
                json!({"questionId": self.start(ask, &[]).await["pending"][0]["questionId"], "answers": [{"id": "q", "custom": text}]})
            }
            "policy_get" | "preset_get" | "session_log" | "session_stats" | "attach_session" => {
                json!({"sessionId": session})
            }
            "set_policy" => json!({"sessionId": session, "mode": "workspace-write"}),
            "rename_session" => json!({"sessionId": session, "title": "A title"}),
            "preset_set" => json!({"presetId": "standard"}),
            "session_search" => json!({"query": "timeout"}),
            "fs_read" | "fs_stat" => json!({"path": "files/1"}),
            "fs_list" => json!({"path": "files"}),
            "fs_write" => json!({"path": "files/new", "content": text}),
            "echo" => json!({"text": text}),
            _ => json!({}),
        }
    }

    /// The median milliseconds over HTTP, over stdio, and as a whole `call` process.
    async fn time(&mut self, tool: &str, wires: &mut [Wire; 2]) -> [f64; 3] {
        let mut medians = [0.0; 3];
        for (way, result) in medians.iter_mut().enumerate() {
            let (mut times, start) = (Vec::new(), std::time::Instant::now());
            while times.len() < 3 || (times.len() < 200 && start.elapsed().as_millis() < 100) {
                let (arguments, mut reply) = (self.prepare(tool).await, String::new());
                let call = async {
                    reply = match wires.get_mut(way) {
                        Some(wire) => wire.call(tool, &arguments).await,
                        None => String::from_utf8(
                            self.bridge
                                .cli(["call", tool, &arguments.to_string()])
                                .output()
                                .await
                                .unwrap()
                                .stdout,
                        )
                        .unwrap(),
                    }
                };
                times.push(time(call).await);
                assert!(serde_json::from_str::<Value>(&reply).unwrap()["error"].is_null(), "{tool}: {reply}");
                self.scratch.model().open_gate(&self.gates.to_string());
                if !arguments["task"].is_null()
                    || matches!(tool, "task_steer" | "approval_respond" | "question_respond")
                {
                    self.bridge.call("task_wait", json!({})).await;
                }
            }
            *result = median(times);
        }
        medians
    }
}

pub async fn run(binary: &Path) {
    let mut rows = Vec::<String>::new();
    for scale in [1, 10] {
        let mut world = World::new(binary, scale).await;
        let mut wires =
            [Wire::to_bridge(&world.bridge).await, Wire::stdio(world.bridge.cli(["stdio"])).await];
        let listed = world.bridge.rpc("tools/list", json!({})).await;
        for (index, tool) in
            listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).enumerate()
        {
            rows.extend((scale == 1).then(|| format!("| `{tool}` |")));
            rows[index].extend(world.time(tool, &mut wires).await.map(|ms| format!(" {ms:.2} |")));
        }
    }
    table(
        "Every tool, in milliseconds",
        &["", "HTTP", "stdio", "CLI", "HTTP, tenfold", "stdio, tenfold", "CLI, tenfold"],
    );
    println!("{}", rows.join("\n"));
}
