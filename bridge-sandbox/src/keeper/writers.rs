//! Tells who writes in the task's folder: the task while a call or process of it is at work, and else someone else.
//!
//! It goes by the order of inotify's events, since files' own times are coarse and say nothing of a deletion.
//! When in doubt, a write is the task's.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use bridge_core::files::{Writers, is_dependency_folder};
use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB);
/// Past either, the watch is given up.
const MAX_FOLDERS: usize = 30_000;
const MAX_PATHS: usize = 300_000;
/// Lets events gather, so that a build does not wake the reader for each.
const READ_PAUSE: Duration = Duration::from_millis(20);

/// The default watches nothing, so all that changes counts as the task's.
#[derive(Clone, Default)]
pub struct WriterWatch(Arc<Mutex<Option<Watch>>>);

struct Watch {
    inotify: Arc<OwnedFd>,
    top: PathBuf,
    /// Their paths are from `top`. It is empty until the first walk.
    folders: HashMap<i32, PathBuf>,
    calls_at_work: usize,
    /// True from the start of a call until a moment is seen at which neither a call nor a process is at work.
    is_tasks_turn: bool,
    writers: Writers,
}

/// An event may have been missed.
struct LostTrack;

impl WriterWatch {
    pub fn start(top: &Path) -> Self {
        let Ok(inotify) = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map(Arc::new) else {
            return Self::default();
        };
        let watch = Self(Arc::new(Mutex::new(Some(Watch {
            inotify: Arc::clone(&inotify),
            top: top.to_owned(),
            folders: HashMap::new(),
            calls_at_work: 0,
            is_tasks_turn: false,
            writers: Writers::default(),
        }))));
        let reader = watch.clone();
        thread::spawn(move || {
            while reader.update(|_| {}) {
                let _ = poll(&mut [PollFd::new(&*inotify, PollFlags::IN)], None);
                thread::sleep(READ_PAUSE);
            }
        });
        watch
    }

    /// A call is about to act.
    pub fn call_works(&self) {
        self.update(|watch| {
            watch.calls_at_work += 1;
            watch.is_tasks_turn = true;
        });
    }

    /// A call has ended, or waits for a person. `is_idle` tells whether no process of the task runs.
    pub fn call_rests(&self, is_idle: impl FnOnce() -> bool) {
        self.update(|watch| watch.calls_at_work -= 1);
        self.look_for_rest(is_idle);
    }

    /// A background command can end at any time.
    pub fn look_for_rest(&self, is_idle: impl FnOnce() -> bool) {
        let mut slot = self.0.lock();
        if let Some(watch) = slot.as_mut().filter(|watch| watch.is_tasks_turn && watch.calls_at_work == 0)
            && is_idle()
        {
            // Only now are all the task's events sure to be queued.
            match watch.catch_up() {
                Ok(()) => watch.is_tasks_turn = false,
                Err(LostTrack) => *slot = None,
            }
        }
    }

    pub fn writers(&self) -> Writers {
        let mut writers = Writers::default();
        self.update(|watch| writers = watch.writers.trimmed());
        writers
    }

    /// Takes in the events so far, and then makes a change. Returns whether the watch goes on.
    fn update(&self, change: impl FnOnce(&mut Watch)) -> bool {
        let mut slot = self.0.lock();
        slot.take_if(|watch| watch.catch_up().is_err());
        slot.as_mut().map(change).is_some()
    }
}

impl Watch {
    fn catch_up(&mut self) -> Result<(), LostTrack> {
        if self.folders.is_empty() {
            self.add_folders(PathBuf::new())?;
        }
        let (inotify, mut buffer) = (Arc::clone(&self.inotify), [MaybeUninit::uninit(); 16 << 10]);
        let mut events = inotify::Reader::new(&*inotify, &mut buffer);
        // Only what is queued now is read, so that a busy process cannot keep this loop going.
        let mut reads_left = rustix::io::ioctl_fionread(&*inotify).map_err(|_| LostTrack)?.div_ceil(8 << 10);
        while reads_left > 0 || !events.is_buffer_empty() {
            reads_left -= u64::from(events.is_buffer_empty());
            match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => self.take(&event)?,
                Err(Errno::AGAIN) => break,
                _ => return Err(LostTrack),
            }
        }
        if self.writers.task.len() + self.writers.others.len() > MAX_PATHS { Err(LostTrack) } else { Ok(()) }
    }

    fn take(&mut self, event: &inotify::Event<'_>) -> Result<(), LostTrack> {
        let (kind, Some(folder)) = (event.events(), self.folders.get(&event.wd())) else { return Ok(()) };
        let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) else {
            let top_is_gone = kind.contains(ReadFlags::IGNORED) && folder.as_os_str().is_empty();
            return if top_is_gone { Err(LostTrack) } else { Ok(()) };
        };
        // A path stands for all below it, which a folder's new mode or time says nothing about.
        if kind.contains(ReadFlags::ISDIR | ReadFlags::ATTRIB) {
            return Ok(());
        }
        let path = folder.join(name);
        // Others may yet add to a folder that the task has made, so only what it has by now is the task's.
        if self.is_tasks_turn && kind.contains(ReadFlags::ISDIR | ReadFlags::CREATE) {
            let files = self.add_folders(path)?;
            self.writers.task.extend(files.into_iter().map(Into::into));
            return Ok(());
        }
        let written = if self.is_tasks_turn { &mut self.writers.task } else { &mut self.writers.others };
        written.insert(path.clone().into());
        if kind.contains(ReadFlags::ISDIR) && kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.add_folders(path)?;
        }
        Ok(())
    }

    /// Watches a folder and those in it, and returns the files that they have if it is the task's turn.
    /// Whatever is written in a folder that is not watched counts as the task's.
    fn add_folders(&mut self, top: PathBuf) -> Result<Vec<PathBuf>, LostTrack> {
        let (mut waiting, mut files) = (vec![top], Vec::new());
        while let Some(folder) = waiting.pop() {
            let (path, flags) =
                (self.top.join(&folder), EVENTS | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW);
            let is_worth_it = folder.as_os_str().is_empty() || !is_a_tools_own(&path);
            match is_worth_it.then(|| inotify::add_watch(&*self.inotify, &path, flags)) {
                Some(Ok(watch)) if self.folders.len() < MAX_FOLDERS => {
                    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                            waiting.push(folder.join(entry.file_name()));
                        } else if self.is_tasks_turn {
                            files.push(folder.join(entry.file_name()));
                        }
                    }
                    self.folders.insert(watch, folder);
                }
                // Other programs need the user's watches more.
                Some(Ok(_) | Err(Errno::NOSPC)) => return Err(LostTrack),
                // It has been moved or removed again, which has an event of its own.
                Some(Err(Errno::NOENT | Errno::NOTDIR)) if !self.folders.is_empty() => {}
                _ => drop(self.writers.task.insert(folder.into())),
            }
        }
        Ok(files)
    }
}

/// `vendor` and `target` are also the names of folders with source code.
fn is_a_tools_own(folder: &Path) -> bool {
    match folder.file_name().unwrap_or_default() {
        name if name == "vendor" || name == "target" => folder.join("CACHEDIR.TAG").exists(),
        name => name == ".git" || is_dependency_folder(name),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn sh(folder: &Path, script: &str) {
        assert!(Command::new("sh").args(["-c", script]).current_dir(folder).status().unwrap().success());
    }

    /// Runs scripts in turn, each as the task's call or not, and tells which of `paths` are then known to be others'.
    fn others_after(steps: &[(bool, &str)], paths: &str) -> String {
        let temp = tempfile::tempdir().unwrap();
        sh(temp.path(), "mkdir -p d/e node_modules; touch a b d/f d/e/g node_modules/m");
        let watch = WriterWatch::start(temp.path());
        watch.writers();
        for (is_call, script) in steps {
            if *is_call {
                watch.call_works();
            }
            sh(temp.path(), script);
            if *is_call {
                watch.call_rests(|| true);
            }
        }
        let writers = watch.writers();
        paths.split(' ').filter(|path| writers.is_others(path.as_ref())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_path_is_others_only_if_the_task_has_touched_neither_it_nor_a_folder_above_it() {
        assert_eq!(
            others_after(&[(true, "echo >a"), (false, "echo >a; rm b; echo >d/f")], "a b d/f d/e/g"),
            "b d/f"
        );
        assert_eq!(others_after(&[(false, "echo >d/f"), (true, "mv d x")], "d/f x/f"), "");
        assert_eq!(others_after(&[(false, "mv d x"), (true, "echo >x/e/g")], "d/f x/f x/e/g"), "d/f x/f");
        assert_eq!(
            others_after(
                &[(false, "mv node_modules d/"), (true, "echo >d/node_modules/m")],
                "d/node_modules/m"
            ),
            ""
        );
        assert_eq!(
            others_after(
                &[(true, "mkdir -p n/e; touch n/e/f"), (false, "touch n/e/f n/e/g")],
                "n n/e/f n/e/g"
            ),
            "n/e/g"
        );
        assert_eq!(others_after(&[(false, "chmod 700 d; touch d")], "d/f"), "");
    }

    #[test]
    fn it_stays_the_tasks_turn_while_one_of_its_processes_runs() {
        let temp = tempfile::tempdir().unwrap();
        let watch = WriterWatch::start(temp.path());
        watch.call_works();
        watch.call_rests(|| false);
        sh(temp.path(), "touch during");
        watch.look_for_rest(|| true);
        sh(temp.path(), "touch after");
        assert_eq!(watch.writers().others, ["after".into()].into());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 40, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn no_write_of_the_task_is_taken_for_others(steps in vec((any::<bool>(), "[xy](/[xy]){0,2}", any::<bool>()), 1..8)) {
            let script = |path: &str, moves| match moves {
                true => format!("rm -rf {path}; mkdir -p {path}.new; touch {path}.new/f; mv {path}.new {path}"),
                false => format!("mkdir -p {path}; echo >>{path}/f"),
            };
            let scripts: Vec<_> = steps.iter().map(|(_, path, moves)| script(path, *moves)).collect();
            let calls: Vec<_> = steps.iter().zip(&scripts).map(|(step, script)| (step.0, script.as_str())).collect();
            let written: Vec<_> = steps.iter().filter(|step| step.0).map(|step| format!("{}/f", step.1)).collect();
            prop_assert_eq!(others_after(&calls, &written.join(" ")), "");
        }
    }
}
