//! What the sandbox costs: to start a command, to be made, and to pass a download through.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use bridge_core::SandboxMode::WorkspaceWrite;
use bridge_sandbox::{Host, JailRules, Sandbox, Sandboxes, Settings, Task};
use bridge_testkit::{FileServer, Scratch, install};

use crate::measure::{median, milliseconds_since, table};

const PEERS: &str = "@anthropic-ai/sandbox-runtime@0.0.84 @openai/codex@0.177.4";
const SHELL: [&str; 3] = ["bash", "-c", "true"];
const DOWNLOAD_BYTES: u64 = 1 << 30;

pub fn run(binary: &Path) {
    let scratch = Scratch::new();
    let (app, server) = (scratch.project("app"), FileServer::start(&scratch.project("site")));
    scratch.sh(&app, "git init -q; git config --global user.name Bench; mkdir -p ~/.cache/{pip,uv} ~/.npm/_cacache ~/.cargo/registry");
    let settings = Settings {
        program: binary.into(),
        jail: JailRules { home: scratch.home(), ..JailRules::default() },
        env: scratch.env().into_iter().map(|(name, value)| (name, value.into_string().unwrap())).collect(),
        hosts: vec![Host::DEVELOPMENT, format!("localhost:{}", server.port()).parse().unwrap()],
        ..Settings::default()
    };
    let (root, jail) = (scratch.root().join("sandboxes"), settings.jail.build().unwrap());
    let sandboxes = Sandboxes::new(root.clone(), settings, jail).unwrap();
    let start = |name: &str, folder: &Path| {
        let sandbox = sandboxes.create(name, &Task { folder: folder.into(), ..Task::default() }).unwrap();
        sandbox.start(WorkspaceWrite).unwrap();
        sandbox
    };

    let large = scratch.project("large");
    scratch.sh(
        &large,
        "git init -q; mkdir -p d{1..100}/e{1..50}; for d in d*; do touch $d/e{1..50}/f{1..10}; done",
    );
    table("A new sandbox", &["With four warm caches", "Ready", "Target", "First command done"]);
    for (name, folder) in [("A small project", &app), ("50,000 files in 5,000 folders", &large)] {
        let times = (0..30).map(|_| {
            let began = Instant::now();
            let (sandbox, ready) = (start("new", folder), milliseconds_since(began));
            run_inside(&sandbox, "true", folder);
            let done = milliseconds_since(began);
            sandbox.forget().unwrap();
            (ready, done)
        });
        let (ready, done) = times.unzip();
        println!("| {name} | {:.1} ms | 30 ms | {:.1} ms |", median(ready), median(done));
    }

    let sandbox = start("kept", &app);
    let mut stand_in = scratch.command(binary);
    stand_in
        .args(["--sandbox-helper", "enter"])
        .arg(root)
        .args(["kept", "workspace-write"])
        .arg(&app)
        .arg("{}");
    commands(&scratch, &app, &sandbox, stand_in);
    download(&scratch, &app, &sandbox, &server);
    sandbox.forget().unwrap();
}

fn run_inside(sandbox: &Sandbox, command: &str, folder: &Path) -> String {
    let check = sandbox.start_check(command, folder, WorkspaceWrite).unwrap();
    let ran = check.wait(Duration::from_secs(600)).unwrap();
    assert_eq!(ran.exit_code, Some(0), "{}", ran.output);
    ran.output
}

fn commands(scratch: &Scratch, app: &Path, sandbox: &Sandbox, mut stand_in: Command) {
    let mut bare = scratch.command(SHELL[0]);
    bare.args(&SHELL[1..]);
    stand_in.args(SHELL);
    let mut harness = scratch.command("bwrap");
    harness.args(
        "--ro-bind / / --dev /dev --unshare-pid --proc /proc --die-with-parent --tmpfs /tmp --bind"
            .split(' '),
    );
    harness.args([app, app]).arg("--").args(SHELL);
    let (peers, settings) = (install::npm(PEERS), scratch.root().join("srt.json"));
    let rules = serde_json::json!({
        "filesystem": {"allowWrite": [app], "denyRead": [], "denyWrite": []},
        "network": {"allowedDomains": [], "deniedDomains": []},
    });
    std::fs::write(&settings, rules.to_string()).unwrap();
    // The program on `PATH` is a wrapper in Python, whose start is not the peers' cost.
    let node =
        PathBuf::from(scratch.sh(app, &format!("{} -p process.execPath", install::node().display())).trim());
    let peer = |program: &str| {
        let mut command = scratch.command(&node);
        command.arg(peers.join(".bin").join(program));
        command
    };
    let (mut codex, mut srt) = (peer("codex"), peer("srt"));
    codex.args(["sandbox", "-P", ":workspace"]).args(SHELL);
    srt.arg("--settings").arg(settings).args(["-c", "true"]);

    let as_process = |mut command: Command| -> Box<dyn FnMut()> {
        Box::new(move || {
            let output = command.current_dir(app).stdout(Stdio::piped()).output().unwrap();
            assert!(output.status.success(), "{command:?}: {output:?}");
        })
    };
    // The peers take far longer, so they get every tenth turn.
    let mut rivals = [
        ("No sandbox", as_process(bare), 1),
        ("Harness's own", as_process(harness), 1),
        ("Bridge, with its look at git", Box::new(|| _ = run_inside(sandbox, SHELL[2], app)), 1),
        ("Bridge's stand-in, for terminals and code", as_process(stand_in), 1),
        ("Codex", as_process(codex), 10),
        ("srt", as_process(srt), 10),
    ]
    .map(|(name, run, every)| (name, run, every, Vec::new()));
    for round in 0..300 {
        for (_, run, _, times) in rivals.iter_mut().filter(|(_, _, every, _)| round % every == 0) {
            let began = Instant::now();
            run();
            times.push(milliseconds_since(began));
        }
    }
    let times = rivals.map(|(name, _, _, times)| (name, median(times)));
    table("Starting a command", &["`bash -c true`", "Time", "Added", "Of what Harness's own adds", "Target"]);
    for (name, time) in times {
        let (added, target) = (time - times[0].1, if name.starts_with("Bridge") { "0.5" } else { "" });
        println!(
            "| {name} | {time:.2} ms | {added:.2} ms | {:.2} | {target} |",
            added / (times[1].1 - times[0].1)
        );
    }
}

fn download(scratch: &Scratch, app: &Path, sandbox: &Sandbox, server: &FileServer) {
    File::create(scratch.project("site").join("file")).unwrap().set_len(DOWNLOAD_BYTES).unwrap();
    let curl =
        format!("curl -sSf -o /dev/null -w '%{{size_download}} %{{speed_download}}' {}/file", server.url());
    let speed = |output: &str| {
        let (size, speed) = output.split_once(' ').unwrap();
        assert_eq!(size.parse(), Ok(DOWNLOAD_BYTES));
        speed.parse::<f64>().unwrap() / 1e6
    };
    let (mut direct, mut proxied) = (Vec::new(), Vec::new());
    for _ in 0..11 {
        direct.push(speed(&scratch.sh(app, &curl)));
        proxied.push(speed(&run_inside(sandbox, &format!("{curl} --noproxy ''"), app)));
    }
    let (direct, proxied) = (median(direct), median(proxied));
    table("A download", &["1 GiB over loopback", "Through the proxy", "Direct", "Ratio", "Target"]);
    println!("| `curl` | {proxied:.0} MB/s | {direct:.0} MB/s | {:.2} | at least 0.8 |", proxied / direct);
}
