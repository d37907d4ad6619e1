//! The faults, each aimed only at processes of the run's own bridge.

use std::{
    fs,
    net::TcpStream,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_open, pidfd_send_signal};

use super::disk;
use crate::{is_running, processes_of, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillBridge,
    KillHarness,
    CutSockets,
    /// Kills some of the keepers, bubblewraps, first processes and stand-ins for commands.
    KillSandboxes,
    /// Kills the bridge while an apply or undo writes.
    KillInApply,
    /// Fills the disk of the state folder and the projects for a second.
    FillDisk,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::KillBridge,
        Self::KillHarness,
        Self::CutSockets,
        Self::KillSandboxes,
        Self::KillInApply,
        Self::FillDisk,
    ];

    /// Strikes after `delay`, from a thread of its own, so that it lands in the middle of calls.
    pub fn strike(
        self,
        delay: Duration,
        bridge: u32,
        harness: u32,
        harness_port: u16,
        world: PathBuf,
    ) -> std::thread::JoinHandle<()> {
        let target = if self == Self::KillHarness { harness } else { bridge };
        // A descriptor, so that the pid cannot have become another process's meanwhile.
        let process = pidfd_open(Pid::from_raw(target.cast_signed()).unwrap(), PidfdFlags::empty()).unwrap();
        std::thread::spawn(move || {
            if self == Self::KillInApply {
                wait_for_an_apply(&world);
                std::thread::sleep(delay / 20);
            } else {
                std::thread::sleep(delay);
            }
            if self == Self::FillDisk {
                disk::fill(&world.join("filler"), u64::from(delay.subsec_millis() % 4).pow(3) * 16_384);
                std::thread::sleep(Duration::from_secs(1));
                return fs::remove_file(world.join("filler")).unwrap();
            }
            if self == Self::KillSandboxes {
                return kill_sandboxes(&world, delay.subsec_millis().into());
            }
            if self != Self::CutSockets {
                pidfd_send_signal(process, Signal::KILL).unwrap();
                while is_running(target) {
                    std::thread::sleep(Duration::from_millis(1));
                }
                return;
            }
            let numbers = fs::read_dir(format!("/proc/{bridge}/fd"))
                .unwrap()
                .flatten()
                .filter_map(|fd| fd.file_name().to_str()?.parse().ok());
            let is_socket = |number: &i32| {
                fs::read_link(format!("/proc/{bridge}/fd/{number}"))
                    .is_ok_and(|to| to.to_string_lossy().starts_with("socket:"))
            };
            let sockets = numbers
                .filter(is_socket)
                .filter_map(|number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok());
            let to_harness = sockets
                .map(TcpStream::from)
                .filter(|socket| socket.peer_addr().is_ok_and(|peer| peer.port() == harness_port));
            assert!(
                to_harness.filter(|socket| socket.shutdown(std::net::Shutdown::Both).is_ok()).count() > 0,
                "no socket was cut"
            );
        })
    }
}

fn wait_for_an_apply(world: &Path) {
    let (rollbacks, began) = (world.join("state/snapshots/rollbacks"), Instant::now());
    while fs::read_dir(&rollbacks).into_iter().flatten().next().is_none() {
        assert!(began.elapsed() < Duration::from_secs(60), "no apply has begun");
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn kill_sandboxes(world: &Path, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let helpers = processes_of(world).into_iter().filter(|(_, command)| command.contains("--sandbox-helper"));
    for (pid, _) in helpers.filter(|_| rng.bool()) {
        // It may have exited by itself.
        let _ = signal(pid, Signal::KILL);
    }
}
