//! The bridge's side: default settings, a managed Harness, and a keep-alive HTTP client.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use bridge_testkit::{Bridge, Corpus, Scratch, eventually};
use procfs::process::Process;
use serde_json::{Value, json};
use tokio::process::Child;

use super::queries::Query;
use super::{megabytes, private_copy};
use crate::measure::{checked, median, milliseconds_since, time};

const STARTS: usize = 3;
const ROUNDS: usize = 31;

/// A running bridge with a copy of a corpus.
pub struct Ours {
    /// Milliseconds from the start of `serve` to the first answer, without an index.
    pub cold_start: f64,
    pub index_mb: f64,
    /// The most private memory after any build.
    pub memory_mb: f64,
    bridge: Bridge,
    server: Option<Child>,
    corpus: Corpus,
}

impl Ours {
    pub async fn build(binary: &Path, corpus: &Corpus, rare: &Query) -> Self {
        let scratch = Scratch::new();
        let (corpus, bridge) = (private_copy(corpus, &scratch), Bridge::builder(binary, &scratch).prepare());
        let index = bridge.state_dir().join("index");
        let mut ours = Self { cold_start: 0.0, index_mb: 0.0, memory_mb: 0.0, bridge, server: None, corpus };
        let mut starts = Vec::new();
        for round in 0..STARTS {
            if round > 0 {
                ours.stop().await;
                fs::remove_dir_all(&index).unwrap();
            }
            starts.push(ours.start(rare).await);
            ours.memory_mb = ours.memory_mb.max(crate::measure::memory_mb(ours.bridge.pid(), "RssAnon"));
        }
        (ours.cold_start, ours.index_mb) = (median(starts), megabytes(&index));
        ours
    }

    /// Milliseconds from the start of `serve` to the first answer, with the index on disk.
    pub async fn warm_start(&mut self, rare: &Query) -> f64 {
        let mut starts = Vec::new();
        for _ in 0..STARTS {
            self.stop().await;
            starts.push(self.start(rare).await);
        }
        median(starts)
    }

    pub async fn search(&self, query: &Query) -> f64 {
        self.call("session_search", query.arguments(), |reply| query.check(reply)).await
    }

    pub async fn list(&self, sessions: usize) -> f64 {
        self.call("session_list", json!({}), |reply| {
            let first = &reply["sessions"][0];
            let full = first["title"].is_string() && first["outputTokens"].as_u64() > Some(0);
            assert!(reply["total"] == sessions && full, "{reply}");
        })
        .await
    }

    /// The figures that have no target. These change the corpus, so they come last.
    pub async fn others(&self, rare: &Query) -> Vec<(&'static str, f64)> {
        let mut logs = self.corpus.logs();
        logs.sort_by_cached_key(|log| log.metadata().unwrap().len());
        let largest = json!({"sessionId": Corpus::id_of(&logs[logs.len() - 1])});
        let has_events = |reply: &Value| assert!(reply["events"][0].is_object(), "{reply}");
        let has_steps = |reply: &Value| assert!(reply["steps"].as_u64() > Some(0), "{reply}");
        let tail = self.call("session_log", largest.clone(), has_events).await;
        let stats = self.call("session_stats", largest, has_steps).await;
        let totals = self.call("session_stats", json!({"since": "2000-01-01T00:00:00Z"}), has_steps).await;

        let command = async || self.bridge.cli(["search", &rare.text]).output().await.unwrap();
        let command = checked(ROUNDS, command, |output| {
            let shown = String::from_utf8_lossy(&output.stdout).contains(&rare.text);
            assert!(output.status.success() && shown, "{output:?}");
        })
        .await;

        let mut appends = Vec::new();
        for (round, log) in logs[logs.len() / 2..].iter().take(ROUNDS).enumerate() {
            let (text, expected) = (format!("afterthought{round}x"), [Corpus::id_of(log).to_owned()].into());
            let query = Query { name: String::new(), text, regex: false, expected };
            Corpus::append_prompt(log, &query.text);
            appends.push(
                time(async { query.check(&self.bridge.call("session_search", query.arguments()).await) })
                    .await,
            );
        }
        vec![
            ("`session_log`, the tail of the largest session", tail),
            ("`session_stats` of the largest session", stats),
            ("`session_stats` over all sessions", totals),
            ("A search for what was just appended to a log", median(appends)),
            ("The `search` command, as a whole process", command),
        ]
    }

    pub async fn stop(&mut self) {
        let output = self.bridge.cli(["stop"]).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        self.server.take().unwrap().wait().await.unwrap();
    }

    pub async fn call(&self, tool: &str, arguments: Value, check: impl Fn(&Value)) -> f64 {
        checked(ROUNDS, async || self.bridge.call(tool, arguments.clone()).await, check).await
    }

    /// Times a start up to its first answer, and returns once all is quiet. The kit's own start looks for
    /// the server too seldom for this.
    async fn start(&mut self, rare: &Query) -> f64 {
        let (record, mut serve) = (self.bridge.state_dir().join("server.json"), self.bridge.cli(["serve"]));
        let start = Instant::now();
        let server = self.server.insert(serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        while !record.exists() {
            assert_eq!(server.try_wait().unwrap(), None, "the bridge ended before it listened");
            std::thread::sleep(Duration::from_millis(1));
        }
        let reply = self.bridge.call("session_search", rare.arguments()).await;
        let elapsed = milliseconds_since(start);
        rare.check(&reply);

        eventually("Harness to be ready", async || {
            (self.bridge.call("status_get", json!({})).await["harness"]["state"] == "ready").then_some(())
        })
        .await;
        idle(&[self.bridge.pid(), self.bridge.harness_pid().unwrap()]).await;
        elapsed
    }
}

fn process(pid: u32) -> Process {
    Process::new(pid.cast_signed()).unwrap()
}

/// Waits until these processes use at most one clock tick in half a second.
pub async fn idle(pids: &[u32]) {
    let ticks = || {
        pids.iter().map(|pid| process(*pid).stat().unwrap()).map(|stat| stat.utime + stat.stime).sum::<u64>()
    };
    eventually("the processes to be idle", async || {
        let before = ticks();
        tokio::time::sleep(Duration::from_millis(500)).await;
        (ticks() - before <= 1).then_some(())
    })
    .await;
}
