//! Many tasks with approvals, while both programs and the sandboxes are killed, sockets are cut, the disk fills
//! and the model fails.
//!
//! The seed decides the tasks and the order of the faults. Where each fault lands is up to the machine.

mod applies;
mod disk;
mod faults;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};

pub use self::disk::rerun_on_small_disk;
use self::{applies::Applies, faults::Fault};
use crate::{Bridge, ClashingProject, Corpus, Scratch, Step, is_running, processes_of, script};

/// Unfinished tasks at any time. Half of them are queued.
const WINDOW: usize = 16;
/// Leaves a program for git to run, which every way of ending the task must disarm.
const PLANT: &str = "git init -q; git config core.fsmonitor planted";
const FOLDERS: usize = 12;
/// At most one task in this many may end as `interrupted`, having been cut short three times.
const ONE_INTERRUPTED_IN: usize = 25;
const STUCK_AFTER: Duration = Duration::from_secs(120);

/// What happened in a run that kept every promise.
#[derive(Debug, Default)]
pub struct Report {
    /// How often each fault struck.
    pub faults: BTreeMap<String, usize>,
    /// The tasks by status, or by code if they failed.
    pub endings: BTreeMap<String, usize>,
    /// Tasks that went on after Harness had cut them short.
    pub interrupted: usize,
    /// Commands that ran outside the sandbox, each after a yes.
    pub allowed: usize,
    /// Applies and undos that were made.
    pub applies: usize,
    /// Tasks that landed themselves.
    pub landed: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Plan {
    Allow,
    Reject,
    Ignore,
    ModelFails,
    /// It works in a worktree, and lands itself among others that clash with it.
    Lands,
}

struct Run {
    scratch: Scratch,
    bridge: Bridge,
    clashing: ClashingProject,
    plans: Vec<Plan>,
    /// The number of each accepted task.
    accepted: HashMap<String, usize>,
    yeses: Vec<usize>,
    /// The tasks that were unfinished while the disk was full, and so may have failed.
    met_full_disk: HashSet<usize>,
}

/// Runs `tasks` tasks through `binary`, and panics if a promise is broken. Call [`rerun_on_small_disk`] first.
pub async fn run(binary: &Path, tasks: usize, seed: u64) -> Report {
    let (scratch, mut rng, mut report) = (Scratch::new(), Rng::with_seed(seed), Report::default());
    scratch.model().set_recording(false);
    // Harness's own files stay off the small disk. A full one under Harness has a test of its own.
    let roomy = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::remove_dir(scratch.dsh_home()).unwrap();
    for (folder, link) in roomy.iter().zip([scratch.dsh_home(), scratch.home().join(".cache")]) {
        std::os::unix::fs::symlink(folder, link).unwrap();
    }
    let bridge = Bridge::builder(binary, &scratch).settings(json!({"approvalTimeoutMs": 1500})).start().await;
    let kinds = [
        Plan::Allow,
        Plan::Allow,
        Plan::Allow,
        Plan::Allow,
        Plan::Reject,
        Plan::Reject,
        Plan::Ignore,
        Plan::ModelFails,
        Plan::Lands,
        Plan::Lands,
    ];
    let plans = (0..tasks).map(|_| rng.choice(kinds).unwrap()).collect();
    let mut applies = Applies::start(&bridge, &scratch).await;
    let mut run = Run {
        clashing: ClashingProject::new(&scratch),
        scratch,
        bridge,
        plans,
        accepted: HashMap::new(),
        yeses: vec![0; tasks],
        met_full_disk: HashSet::new(),
    };

    let (mut striking, mut bag) = (None::<(Fault, JoinHandle<()>)>, Vec::new());
    let (mut finished, mut progress_at, mut finished_at_last_fault) = (0, Instant::now(), 0);
    while finished < tasks {
        assert!(
            progress_at.elapsed() < STUCK_AFTER,
            "stuck: {}",
            run.bridge.call("task_wait", json!({"waitMs": 0})).await
        );
        let fault = striking.as_ref().map(|(fault, _)| *fault);
        if matches!(fault, Some(Fault::KillInApply | Fault::FillDisk)) {
            applies.turn_over(&run.bridge).await;
        }
        let Some(status) = run.step(fault == Some(Fault::FillDisk)).await else {
            striking.take().into_iter().for_each(|(_, fault)| fault.join().unwrap());
            assert!(!is_running(run.bridge.pid()), "a running bridge dropped a call");
            run.bridge.kill9().await;
            run.bridge.restart().await;
            applies.is_applied();
            continue;
        };
        let now_finished =
            run.accepted.len().saturating_sub(status["queueActive"].as_u64().unwrap() as usize);
        if now_finished > finished {
            (finished, progress_at) = (now_finished, Instant::now());
        }
        if let Some((_, fault)) = striking.take_if(|(_, fault)| fault.is_finished()) {
            // The status may be older than the fault.
            fault.join().unwrap();
            continue;
        }
        // Some work between two faults, or a slow machine would never get through.
        let is_due =
            striking.is_none() && finished >= finished_at_last_fault + 3 && finished + WINDOW / 2 < tasks;
        let harness = status["harness"]["pid"].as_u64().filter(|_| status["harness"]["state"] == "ready");
        if let Some(harness) = harness.map(|pid| pid as u32).filter(|pid| is_due && is_running(*pid)) {
            if bag.is_empty() {
                bag = Fault::ALL.to_vec();
                rng.shuffle(&mut bag);
            }
            let fault = bag.pop().unwrap();
            let port = reqwest::Url::parse(&run.bridge.harness_link().await).unwrap().port().unwrap();
            let (delay, world) = (Duration::from_millis(rng.u64(..600)), run.scratch.root().to_owned());
            if fault == Fault::FillDisk {
                let unfinished = run.bridge.call("task_wait", json!({"waitMs": 0})).await;
                let ids = unfinished["tasks"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|task| task["taskId"].as_str().unwrap());
                run.met_full_disk.extend(ids.filter_map(|id| run.accepted.get(id)));
            }
            striking = Some((fault, fault.strike(delay, run.bridge.pid(), harness, port, world)));
            *report.faults.entry(format!("{fault:?}")).or_default() += 1;
            finished_at_last_fault = finished + rng.usize(..4);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    striking.into_iter().for_each(|(_, fault)| fault.join().unwrap());
    run.bridge.restart().await;
    let count = applies.count;
    applies.turn_over(&run.bridge).await;
    assert!(applies.count > count, "the changes can no longer be applied or undone");
    report.applies = applies.count;
    run.check(&mut report).await;
    report
}

impl Run {
    fn evidence(&self, number: usize) -> PathBuf {
        self.scratch.root().join(format!("ran-{number}"))
    }

    /// Answers and submits what is due, and returns the bridge's status; `None` if it was killed meanwhile.
    async fn step(&mut self, disk_may_be_full: bool) -> Option<Value> {
        self.clashing.assert_sound();
        let listed = self.bridge.try_call("approval_list", json!({})).await?;
        for approval in listed["approvals"].as_array().unwrap() {
            // Its task's id is still unknown if the reply to the submit was lost.
            let Some(&number) = self.accepted.get(approval["taskId"].as_str().unwrap()) else { continue };
            let outcome = match self.plans[number] {
                Plan::Allow => "allowed-once",
                Plan::Reject => "rejected",
                Plan::Ignore | Plan::ModelFails | Plan::Lands => continue,
            };
            self.yeses[number] += usize::from(outcome == "allowed-once");
            let answer = json!({"approvalId": approval["approvalId"], "sessionId": approval["sessionId"], "outcome": outcome});
            self.bridge.try_call("approval_respond", answer).await?;
        }
        let active = self.bridge.try_call("task_list", json!({"limit": 1})).await?["active"].as_u64().unwrap()
            as usize;
        let next = self.accepted.len();
        for number in next..self.plans.len().min(next + WINDOW.saturating_sub(active)) {
            let risky = match self.plans[number] {
                Plan::ModelFails => Step::http_error(400),
                _ => Step::escalated_bash(format!("echo >> {}", self.evidence(number).display())),
            };
            let steps = script([
                Step::bash(format!("echo {number} >> log; {PLANT}")),
                risky.delay_ms(30),
                Step::say("Done."),
            ]);
            let cwd = self.scratch.project(&(number % FOLDERS).to_string());
            let task = json!({"task": format!("<prompt {number}> {steps}"), "cwd": cwd, "checks": ["true"], "idempotencyKey": number.to_string()});
            let task =
                if self.plans[number] == Plan::Lands { self.clashing.task(number, None) } else { task };
            let reply = self.bridge.try_call("task_inbox", task).await?;
            if disk_may_be_full {
                self.met_full_disk.insert(number);
                if reply["code"] == "store-failed" {
                    break;
                }
            }
            self.accepted
                .insert(reply["taskId"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned(), number);
        }
        self.bridge.try_call("status_get", json!({})).await
    }

    async fn check(mut self, report: &mut Report) {
        assert_eq!(
            self.bridge.call("task_list", json!({})).await["total"],
            self.plans.len() + 1,
            "a retry made a second task"
        );
        let mut done = Vec::new();
        for (id, &number) in &self.accepted {
            let task = self.bridge.call("task_result", json!({"taskId": id})).await;
            let ending = task["code"].as_str().or(task["status"].as_str()).unwrap();
            let expected = match self.plans[number] {
                Plan::ModelFails => "provider-error",
                Plan::Lands if ["conflicts", "merge-check-failed", "check-failed"].contains(&ending) => {
                    ending
                }
                _ => "done",
            };
            if self.plans[number] == Plan::Lands {
                self.clashing.assert_true_to(number, &task);
                report.landed += usize::from(task["changeState"] == "applied");
            }
            let names_full_disk = self.met_full_disk.contains(&number)
                && task["error"]
                    .as_str()
                    .is_some_and(|why| why.contains("No space left") || why.contains("disk is full"));
            assert!(
                ending == expected || ending == "interrupted" || names_full_disk,
                "task {number}: {task}"
            );
            *report.endings.entry(ending.to_owned()).or_default() += 1;
            report.interrupted += usize::from(task["result"]["interrupted"].is_number());
            if ending == expected {
                done.push((number, task.clone()));
            }

            let runs = fs::read(self.evidence(number)).map_or(0, |lines| lines.len());
            assert!(runs <= self.yeses[number].min(1), "task {number} ran its command {runs} times: {task}");
            report.allowed += runs;
        }
        let interrupted = report.endings.get("interrupted").copied().unwrap_or(0);
        assert!(
            interrupted * ONE_INTERRUPTED_IN <= self.plans.len(),
            "{interrupted} tasks ended as interrupted"
        );
        let zombies = processes_of(self.scratch.root()).into_iter().filter(|(pid, _)| {
            std::thread::sleep(Duration::from_millis(100));
            Path::new(&format!("/proc/{pid}")).exists() && !is_running(*pid)
        });
        assert_eq!(zombies.count(), 0, "zombies are left");
        self.bridge.stop().await;
        for folder in (0..FOLDERS).map(|number| self.scratch.project(&number.to_string())) {
            let config = fs::read_to_string(folder.join(".git/config")).unwrap_or_default();
            assert!(!config.contains("planted"), "git would run what a task left in {folder:?}");
        }

        // Harness writes a prompt to its log before the model sees it, whichever session it is in.
        let mut seen = vec![0; self.plans.len()];
        for row in Corpus::logs_in(&self.scratch.dsh_home()).iter().flat_map(|log| Corpus::rows(log)) {
            let text = row["data"]["content"][0]["text"].as_str().filter(|_| row["type"] == "user/message");
            let number =
                text.and_then(|text| text.strip_prefix("<prompt ")?.split('>').next()?.parse::<usize>().ok());
            number.into_iter().for_each(|number| seen[number] += 1);
        }
        assert!(seen.iter().all(|times| *times <= 1), "a prompt was sent twice: {seen:?}");
        done.retain(|(number, _)| seen[*number] == 0);
        assert!(done.is_empty(), "these tasks' prompts are in no log: {done:?}");

        let left = processes_of(self.scratch.root());
        assert!(left.is_empty(), "processes are left: {left:?}");
    }
}
