//! Snapshots of a repository, beside `git status` in it.

use std::{fs, path::Path, thread::sleep, time::Duration, time::Instant};

use bridge_testkit::{Bridge, Scratch, Step, script};
use bridge_workdir::Workdirs;
use serde_json::json;

use crate::measure::{median, milliseconds_since, table};

const ROUNDS: usize = 7;
const EDITED: usize = 10;

fn time(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    milliseconds_since(start)
}

pub fn write(root: &Path, number: usize, version: usize) {
    let path = root.join(format!("crate_{}/part_{}/file_{number}.rs", number / 1000, number / 25));
    let line = |line| format!("    let value_{line} = compute({number}, {});\n", version * line);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, (0..20).map(line).collect::<String>()).unwrap();
}

pub fn run() {
    table("Snapshots", &["Files", "", "Bridge", "git status", "Times as long", "Target"]);
    for count in [5_000, 50_000] {
        let scratch = Scratch::new();
        let root = scratch.project("repo");
        let git = |args: &str| {
            let mut git = std::process::Command::new("git");
            git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").current_dir(&root);
            assert!(git.args(args.split(' ')).output().unwrap().status.success());
        };
        (0..count).for_each(|number| write(&root, number, 0));
        (0..count / 10).for_each(|number| write(&root.join("target"), number, 0));
        fs::write(root.join(".gitignore"), "/target\n*.log\nnode_modules/\n.env\n").unwrap();
        // Git reads again every file that is as new as its index.
        sleep(Duration::from_millis(1100));
        git("init");
        git("-c core.compression=0 -c core.bigFileThreshold=1 add --all");
        git("-c user.name=Bench -c user.email=bench@localhost -c gc.auto=0 commit --quiet --message=Start");
        git("status");

        let mut times = [const { Vec::new() }; 4];
        for round in 0..ROUNDS {
            let edit = |version| (0..EDITED).for_each(|n| write(&root, n * count / EDITED, version));
            let workdirs = Workdirs::new(&scratch.project(&format!("state-{round}")));
            let [first, later] = ["first", "later"].map(|id| workdirs.task(&id.into(), &root));
            times[0].push(time(|| git("status")));
            times[1].push(time(|| first.begin().unwrap()));
            edit(2 * round + 1);
            times[2].push(time(|| later.begin().unwrap()));
            edit(2 * round + 2);
            times[3].push(time(|| {
                assert_eq!(later.compare(&Default::default(), |_| false).unwrap().files.len(), EDITED)
            }));
        }
        let [status, first, later, compare] = times.map(median);
        for (name, ours, target) in [
            ("The first snapshot", first, 10),
            ("A later one, 10 files edited", later, 2),
            ("Listing a task's 10 changes", compare, 2),
        ] {
            println!(
                "| {count} | {name} | {ours:.1} ms | {status:.1} ms | {:.2} | {target} |",
                ours / status
            );
        }
    }
}

/// The first page, which makes the whole patch, and the slowest later one, through the server.
pub async fn diff(binary: &Path) {
    const FILES: usize = 4_000;
    let scratch = Scratch::new();
    let (bridge, root) = (Bridge::builder(binary, &scratch).start().await, scratch.project("repo"));
    (0..FILES).for_each(|number| write(&root, number, 0));
    scratch.sh(&root, "git init -q; git add -A; git -c user.name=Bench -c user.email=bench@localhost -c gc.auto=0 commit -qm Start");
    let (mut times, mut pages) = ([const { Vec::new() }; 3], Vec::new());
    for _ in 0..5 {
        let work = script([Step::bash("sed -i s/value_7/seventh/ */*/*")]);
        let task =
            json!({"taskId": bridge.call("agent_run", json!({"task": work, "cwd": root})).await["taskId"]});
        let (mut size, mut offset) = (0, json!(0));
        times[0].push(time(|| size = scratch.sh(&root, "git diff").len()));
        let command = bridge.cli(["diff", task["taskId"].as_str().unwrap()]).into_std();
        times[1]
            .push(time(|| assert!({ command }.output().unwrap().stdout.len().abs_diff(size) < size / 10)));
        while !offset.is_null() {
            let start = Instant::now();
            offset = bridge.call("task_diff", json!({"taskId": task["taskId"], "offset": offset})).await["nextOffset"].take();
            pages.push(milliseconds_since(start));
        }
        times[2].push(pages.iter().copied().fold(0.0, f64::max));
        pages.clear();
        bridge.call("task_undo", task).await;
    }
    let [git, whole, slowest_page] = times.map(median);
    table("Diff of 4,000 changed files", &["", "Bridge", "Target"]);
    println!("| `diff`, the whole patch | {whole:.0} ms | `git diff`: {git:.0} ms |");
    println!("| The slowest page of `task_diff` | {slowest_page:.2} ms | 5 ms |");
}
