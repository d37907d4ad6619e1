//! The peers' side: Harness's own list and search, `rg -z` and `zstd -dc`.

use std::fs;
use std::process::{Output, Stdio};

use bridge_testkit::{Corpus, Dsh, Scratch, install};
use reqwest::header::{COOKIE, SET_COOKIE};
use serde_json::{Value, json};
use tokio::process::Command;

use super::ours::idle;
use super::queries::{Query, session_ids};
use super::{megabytes, private_copy};
use crate::measure::{checked, time};

const ROUNDS: usize = 3;

/// Milliseconds, but for the index.
pub struct Peers {
    pub list: f64,
    pub first_search: f64,
    pub index_mb: f64,
    pub zstd: f64,
    /// For each query: Harness's search for a literal, and `rg -z` for a regular expression.
    pub searches: Vec<f64>,
    /// For each query: what Harness found, if it was asked.
    pub finds: Vec<String>,
    pub rg_rare: f64,
    /// How many of the needles in visible text Harness finds at all, and how many there are.
    pub needles: (usize, usize),
}

/// Fails before anything slow has been done.
pub fn require_tools() {
    for tool in ["rg", "zstd"] {
        assert!(
            which::which(tool).is_ok(),
            "{tool} is not on PATH: install it (`apt install ripgrep zstd`), or pass --bridge-only"
        );
    }
}

pub async fn measure(corpus: &Corpus, queries: &[Query], rare: &Query) -> Peers {
    let scratch = Scratch::new();
    let logs = private_copy(corpus, &scratch).logs();
    let (index, patch) = (scratch.root().join("index"), scratch.root().join("search.yml"));
    // Harness searches content only if told to.
    let config = json!({"path": index.join("index.db"), "openAt": "first-search"});
    fs::write(&patch, json!([{"id": "session-query-sqlite", "config": config}]).to_string()).unwrap();
    fs::create_dir(&index).unwrap();
    let mut command = scratch.command(install::harness());
    command.args(["--profile", "web", "--patch"]).arg(patch).args(["--no-open", "--port", "0"]);
    let mut dsh = Dsh::start_with(&scratch, command).await;
    let call = patient_client(&dsh).await;
    idle(&[dsh.pid()]).await;

    let lists_all = |reply: &Value| assert_eq!(reply["items"].as_array().unwrap().len(), logs.len());
    let list = checked(5, async || call("session/list", json!({"_request": {}})).await, lists_all).await;
    let search =
        async |query: &Query| call("session/search", json!({"request": {"query": query.text}})).await;
    let first_search = time(search(rare)).await;
    let index_mb = megabytes(&index);
    let (mut searches, mut finds, mut needles) = (Vec::new(), Vec::new(), (0, 0));
    for (position, query) in queries.iter().filter(|query| !query.regex).enumerate() {
        let (mut right, mut more) = (0, "");
        let score = |reply: &Value| {
            right = session_ids(&reply["items"]).filter(|id| query.expected.contains(id)).count();
            more = if reply["hasMore"] == true { " and more" } else { "" };
        };
        searches.push(checked(ROUNDS, async || search(query).await, score).await);
        finds.push(format!("{right}{more}"));
        if position < corpus.needles.len() && !query.expected.is_empty() {
            needles = (needles.0 + usize::from(right > 0), needles.1 + 1);
        }
    }
    dsh.stop().await;

    for query in queries.iter().filter(|query| query.regex) {
        searches.push(rg(corpus, query).await);
        finds.push(String::new());
    }
    let logs = corpus.logs();
    // In batches, to stay within the longest command line.
    let decompress = async || {
        for logs in logs.chunks(4000) {
            assert!(
                Command::new("zstd")
                    .arg("-dcq")
                    .args(logs)
                    .stdout(Stdio::null())
                    .status()
                    .await
                    .unwrap()
                    .success()
            );
        }
    };
    let zstd = checked(ROUNDS, decompress, |()| {}).await;
    Peers { list, first_search, index_mb, zstd, searches, finds, rg_rare: rg(corpus, rare).await, needles }
}

pub async fn rg(corpus: &Corpus, query: &Query) -> f64 {
    let mut rg = Command::new("rg");
    rg.args(["-z", "-l", "-i", "--no-config", "--no-ignore"]).args((!query.regex).then_some("-F"));
    rg.args(["--", &query.text]).arg(corpus.store());
    // It reads raw rows, so its matches are not comparable. 1 means that there are none.
    let ran = |output: &Output| assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    checked(ROUNDS, async || rg.output().await.unwrap(), ran).await
}

/// Calls Harness with no time limit, since a first search can outlast the kit's.
async fn patient_client(dsh: &Dsh) -> impl AsyncFn(&str, Value) -> Value + use<> {
    let http = reqwest::Client::builder()
        .no_proxy()
        .pool_idle_timeout(std::time::Duration::from_secs(1))
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let login = http.get(dsh.link()).send().await.unwrap();
    let cookie = login.headers()[SET_COOKIE].to_str().unwrap().split(';').next().unwrap().to_owned();
    async move |method, args| {
        let body =
            json!({"type": "client-request", "rpcId": "bench", "method": method, "payload": {"args": args}});
        let request = http.post(login.url().join(&format!("/api/{method}")).unwrap()).header(COOKIE, &cookie);
        let mut reply: Value = request.json(&body).send().await.unwrap().json().await.unwrap();
        assert!(reply["result"]["ok"] == true, "{method} failed: {reply}");
        reply["result"]["value"].take()
    }
}
