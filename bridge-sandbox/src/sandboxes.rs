//! All the sandboxes of one state folder.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use bridge_core::SandboxMode;
use bridge_fs_jail::Jail;

use crate::{
    error::{Error, Result},
    layout::{self, LIVE, Layout, POLICIES, SESSIONS},
    plan,
    policy::{Host, Policy},
    readable,
    sandbox::Sandbox,
    settings::{Settings, Task},
};

const PROBE_LIMIT: Duration = Duration::from_secs(30);

/// Makes and finds sandboxes. Every call blocks.
pub struct Sandboxes {
    root: PathBuf,
    settings: Settings,
    jail: Jail,
}

impl Sandboxes {
    /// `root` is a folder for this crate alone, which need not exist yet. `jail` is
    /// [built](crate::JailRules::build) from the settings.
    pub fn new(root: PathBuf, settings: Settings, jail: Jail) -> Result<Self> {
        for path in settings.read.iter().chain(&settings.write).chain(&settings.sockets) {
            let real = jail.folders().resolve(path);
            let holds_it = |closed: &&PathBuf| real.starts_with(jail.folders().resolve(closed));
            if let Some(closed) = settings.jail.secret.iter().find(holds_it) {
                return Err(Error::path(path, format_args!("it lies in the protected {}", closed.display())));
            }
            if ["/proc", "/dev", "/tmp"].iter().any(|own| Path::new(own).starts_with(&real)) {
                return Err(Error::path(path, "the sandbox has its own of that folder"));
            }
        }
        Ok(Self { root: jail.folders().resolve(&root), settings, jail })
    }

    /// Which folders are open, and which names are sensitive.
    pub fn jail(&self) -> &Jail {
        &self.jail
    }

    /// The hosts that every task can reach.
    pub fn hosts(&self) -> &[Host] {
        &self.settings.hosts
    }

    /// Refuses a path or host that the task cannot be granted, and makes nothing.
    pub fn judge(&self, task: &Task) -> Result<()> {
        let may_follow =
            |link: &Path| !task.earlier_folders.iter().chain([&task.folder]).any(|it| link.starts_with(it));
        task.read.iter().try_for_each(|path| readable::real_path(&self.jail, path, &may_follow).map(drop))?;
        plan::hosts(&self.settings, task).map(drop)
    }

    /// Writes down a task's policy, unless it has one. The sandbox stays until it is [released](Sandbox::release).
    ///
    /// `name` becomes part of a host name, so it is letters and digits.
    pub fn create(&self, name: &str, task: &Task) -> Result<Sandbox> {
        let sandbox = self.get(name);
        let layout = &sandbox.layout;
        for folder in [self.root.join(POLICIES), self.root.join(SESSIONS), layout.live()] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        // One from before a restart stands: the task may have changed what a new one would be drawn from.
        if layout::read_json::<serde::de::IgnoredAny>(&layout.policy()).is_err() {
            layout::write_json(&layout.policy(), &plan::policy(&self.settings, &self.jail, task)?)?;
        }
        fs::write(layout.held(), "")?;
        Ok(sandbox)
    }

    /// A handle on a sandbox, which need not exist.
    pub fn get(&self, name: &str) -> Sandbox {
        Sandbox {
            layout: Layout { root: self.root.clone(), name: name.into() },
            program: self.settings.program.clone(),
        }
    }

    /// The sandboxes that have not been cleaned up.
    pub fn live(&self) -> Vec<Sandbox> {
        let entries = fs::read_dir(self.root.join(LIVE)).into_iter().flatten().flatten();
        entries.map(|entry| self.get(&entry.file_name().to_string_lossy())).collect()
    }

    /// The folder that a task in `folder` sees as a whole: the top of its repository, if that may be seen.
    pub fn top_of(&self, folder: &Path) -> PathBuf {
        plan::repository_of(&self.settings, &self.jail, folder).map_or_else(|| folder.to_owned(), |it| it.top)
    }

    /// [Stops](Sandbox::stop) those that show the worktree at `copy`, but for the one named `except`. Its files must
    /// not change under a sandbox, nor under one through another.
    pub fn stop_showing(&self, copy: &Path, except: Option<&str>) -> Result<()> {
        let shows_it = |sandbox: &Sandbox| {
            let policy = layout::read_json::<Policy>(&sandbox.layout.policy());
            Some(sandbox.name()) != except
                && policy.is_ok_and(|it| it.worktree.is_some_and(|it| it.copy == copy))
        };
        self.live().into_iter().filter(shows_it).try_for_each(|sandbox| sandbox.stop().map(drop))
    }

    /// [Stops](Sandbox::stop) them all, side by side, and returns the errors.
    pub fn stop_all(&self) -> Vec<Error> {
        let live = self.live();
        thread::scope(|scope| {
            let stopping: Vec<_> = live.iter().map(|sandbox| scope.spawn(|| sandbox.stop())).collect();
            stopping.into_iter().filter_map(|thread| thread.join().ok()?.err()).collect()
        })
    }

    /// Runs a command in a sandbox like a task's, to see whether this machine can make one.
    pub fn probe(settings: Settings) -> Result<()> {
        let temp = tempfile::tempdir()?;
        let task = Task { folder: temp.path().canonicalize()?.join("folder"), ..Task::default() };
        fs::create_dir(&task.folder)?;
        let jail = settings.jail.build().map_err(readable::refusal)?;
        let sandbox = Self::new(temp.path().join("sandboxes"), settings, jail)?.create("probe", &task)?;
        let ran = sandbox
            .start_check("true", &task.folder, SandboxMode::WorkspaceWrite)
            .and_then(|it| it.wait(PROBE_LIMIT));
        let forgotten = sandbox.forget();
        match ran? {
            ran if ran.exit_code == Some(0) => forgotten,
            ran => Err(Error::Unavailable(ran.output)),
        }
    }
}
