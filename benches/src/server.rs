//! The server itself, beside a minimal one on the official TypeScript SDK, and under load.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use bridge_testkit::{Bridge, Corpus, Scratch, Step, install, script, signal};
use futures::future::join_all;
use serde_json::json;
use tokio::{net::TcpStream, process::Command};

use crate::{
    measure::{median, memory_mb, table, time},
    wire::Wire,
};

const PEER: &str = "@modelcontextprotocol/sdk@1.32.3 zod@4";
const CONNECTIONS: usize = 16;
const LOAD_TIME: Duration = Duration::from_secs(3);

struct Figures {
    start_ms: f64,
    calls_per_second: f64,
    memory_mb: f64,
}

/// Starts a server, and times it from the spawn to its first echo. `settle` lets its start-up end.
async fn measure(mut command: Command, port: u16, settle: impl AsyncFn(&mut Wire)) -> Figures {
    let (url, hello, start) =
        (format!("http://127.0.0.1:{port}/mcp"), json!({"text": "hello"}), Instant::now());
    let mut server = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
        assert!(start.elapsed() < Duration::from_secs(30), "the server did not start");
        std::thread::sleep(Duration::from_micros(200));
    }
    let mut first = Wire::http(&url, "token").await;
    first.initialize().await;
    assert!(first.call("echo", &hello).await.contains("hello"));
    let start_ms = start.elapsed().as_secs_f64() * 1000.0;
    settle(&mut first).await;

    let load = async || {
        let start = Instant::now();
        let one = async |_| {
            let (mut wire, mut calls) = (first.another().await, 0);
            while start.elapsed() < LOAD_TIME {
                calls += u32::from(wire.call("echo", &hello).await.contains("hello"));
            }
            calls
        };
        f64::from(join_all((0..CONNECTIONS).map(one)).await.into_iter().sum::<u32>())
            / start.elapsed().as_secs_f64()
    };
    // The first round warms Node's compiler.
    load().await;
    let (calls_per_second, pid) = (load().await, server.id().unwrap());
    let memory_mb = memory_mb(pid, "VmRSS");
    signal(pid, rustix::process::Signal::TERM).unwrap();
    server.wait().await.unwrap();
    Figures { start_ms, calls_per_second, memory_mb }
}

pub async fn run(binary: &Path) {
    let (scratch, peer_script) = (Scratch::new(), install::npm(PEER).with_file_name("echo_server.mjs"));
    fs::write(&peer_script, include_str!("echo_server.mjs")).unwrap();
    let port = bridge_testkit::free_port();
    let bridge =
        Bridge::builder(binary, &scratch).settings(json!({"port": port, "authToken": "token"})).prepare();
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        ours.push(
            measure(bridge.cli(["serve"]), port, async |wire| {
                drop(wire.call("preset_list", &json!({})).await)
            })
            .await,
        );
        let mut node = Command::from(scratch.command("node"));
        node.arg(&peer_script).arg(port.to_string());
        theirs.push(measure(node, port, async |_| ()).await);
    }
    table("The server", &["", "Bridge", "TypeScript SDK", "Times better", "Target"]);
    let both =
        |figure: fn(&Figures) -> f64| [&ours, &theirs].map(|runs| median(runs.iter().map(figure).collect()));
    let ([calls, their_calls], [memory, their_memory], [start, their_start]) =
        (both(|run| run.calls_per_second), both(|run| run.memory_mb), both(|run| run.start_ms));
    println!("| `echo` calls a second | {calls:.0} | {their_calls:.0} | {:.1} | 5 |", calls / their_calls);
    println!(
        "| Memory after that load | {memory:.1} MB | {their_memory:.1} MB | {:.1} | 5 |",
        their_memory / memory
    );
    println!(
        "| Start to first answer | {start:.1} ms | {their_start:.1} ms | {:.1} | 10 |",
        their_start / start
    );
    under_load(binary).await;
}

/// The store appears only once Harness is up, so that the build and the tasks start together.
async fn under_load(binary: &Path) {
    let (scratch, staged) = (Scratch::new(), Scratch::new());
    scratch.model().set_recording(false);
    Corpus::generate(&staged.dsh_home(), 2000, 1);
    let bridge = Bridge::builder(binary, &scratch).settings(json!({"maxAgents": 50})).start().await;
    bridge.call("preset_list", json!({})).await;
    let (mut wire, hello) = (Wire::to_bridge(&bridge).await, json!({"text": "hello"}));
    let steps = script(
        [Step::bash("echo one > file"), Step::bash("cat file"), Step::say("Done.")]
            .map(|step| step.delay_ms(100)),
    );
    let _ = fs::remove_dir(scratch.dsh_home().join("sessions"));
    fs::rename(staged.dsh_home().join("sessions"), scratch.dsh_home().join("sessions")).unwrap();

    let task = async |number: usize| {
        let reply = bridge
            .call("agent_run", json!({"task": steps, "cwd": scratch.project(&number.to_string())}))
            .await;
        assert_eq!(reply["status"], "done", "{reply}");
    };
    let (building, mut samples) = (std::cell::Cell::new(true), [Vec::new(), Vec::new()]);
    let build = async {
        assert!(bridge.call("session_list", json!({})).await["total"].as_u64() >= Some(2000));
        building.set(false);
    };
    let probe = async {
        loop {
            samples[usize::from(building.get())].push(time(wire.call("echo", &hello)).await);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        _ = futures::future::join(build, join_all((0..50).map(task))) => {}
        () = probe => {}
    }
    table("Under load", &["`echo` while 50 tasks run", "Calls", "Median", "p99", "Target"]);
    for (name, mut times) in ["After the index is built", "While it builds"].into_iter().zip(samples).rev() {
        times.sort_by(f64::total_cmp);
        println!(
            "| {name} | {} | {:.2} ms | {:.2} ms | 10 ms |",
            times.len(),
            times[times.len() / 2],
            times[times.len() * 99 / 100]
        );
    }
}
