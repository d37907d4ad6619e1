//! How a managed Harness is launched, and where its programs are.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use crate::{
    blocking::blocking,
    plugin::{Plugin, PluginConfig},
    venv,
};

/// How to start Harness. `home` and `state_dir` must be set.
#[derive(Clone, Default)]
pub struct Launch {
    /// The `dsh` to run. `None` means the one on `PATH`, or else the one installed under `state_dir`.
    pub command: Option<PathBuf>,
    /// The user's `$DSH_HOME`. Harness runs on it, unless an older Harness does: see [`Launch::choose`].
    pub home: PathBuf,
    /// More arguments for `dsh --profile web`.
    pub args: Vec<String>,
    /// Whether to install the makers' package if no `dsh` is found, or only one that is too old.
    pub install: bool,
    /// A folder for this crate alone. It is made if missing, and given mode 0700.
    pub state_dir: PathBuf,
    /// Variables that Harness does not inherit.
    pub hidden_env: Vec<String>,
    /// More variables for Harness and its installer. A `PATH` here is also where programs are sought.
    pub env: Vec<(OsString, OsString)>,
    /// Where the plugin finds the tasks' sandboxes.
    pub plugin: PluginConfig,
}

impl Launch {
    /// The plugin that Harness is started with.
    pub fn plugin(&self) -> Plugin {
        Plugin::new(&self.state_dir, &self.plugin)
    }

    /// Runs `work` with this launch on a blocking thread.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let launch = self.clone();
        blocking(move || work(&launch)).await
    }

    /// The user's own `dsh`, whatever its version.
    pub(crate) fn users_program(&self) -> Option<PathBuf> {
        self.which(self.command.as_deref().unwrap_or("dsh".as_ref()))
    }

    /// Each `dsh` that this launch could choose, as far as can be told without running one.
    pub(crate) fn candidates(&self) -> impl Iterator<Item = PathBuf> {
        self.users_program().into_iter().chain(venv::installed(&self.state_dir))
    }

    pub(crate) fn which(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        let given = self.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
        let cwd = env::current_dir().unwrap_or_default();
        std::path::absolute(which::which_in(program, given.or_else(|| env::var_os("PATH")), cwd).ok()?).ok()
    }

    /// `dsh` on `home`.
    pub(crate) fn dsh(&self, program: &Path, home: &Path) -> Command {
        let mut command = self.command_for(program);
        command.envs(std::path::absolute(home).map(|home| ("DSH_HOME", home)));
        command
    }

    /// A command with Harness's environment.
    pub(crate) fn command_for(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        for name in &self.hidden_env {
            command.env_remove(name);
        }
        command.envs(self.env.iter().cloned());
        command
    }
}

/// Where each `dsh` that this launch could use is installed, which tasks must not write to.
///
/// That is its virtual environment, its `node_modules`, or the private installation, even before it is
/// made. Of a shared prefix such as `/usr` or `~/.local`, only `bin` and the packages count. A `dsh` in
/// a folder of no known kind is given as the file itself. Blocks.
pub fn installation_dirs(launch: &Launch) -> Vec<PathBuf> {
    let mut dirs: Vec<_> = launch
        .candidates()
        .flat_map(|program| [program.canonicalize().ok(), Some(program)])
        .flatten()
        .flat_map(|program| installation_of(&program))
        .filter_map(|dir| dir.canonicalize().ok())
        .chain(launch.install.then(|| venv::folder(&launch.state_dir)))
        .collect();
    dirs.sort();
    dirs.dedup_by(|inner, outer| inner.starts_with(outer));
    dirs
}

fn installation_of(program: &Path) -> Vec<PathBuf> {
    if let Some(modules) = program.ancestors().filter(|dir| dir.ends_with("node_modules")).last() {
        return vec![modules.into()];
    }
    let Some((bin, prefix)) =
        program.parent().filter(|dir| dir.ends_with("bin")).and_then(|bin| Some((bin, bin.parent()?)))
    else {
        return vec![program.into()];
    };
    let holds_home = env::home_dir().is_some_and(|home| home.starts_with(prefix));
    if prefix.join("pyvenv.cfg").is_file() && !holds_home {
        return vec![prefix.into()];
    }
    let pythons = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    pythons
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name)))
        .filter(|packages| packages.join("deepseek_harness_runtime").is_dir())
        .chain([bin.into()])
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// Makes `files`, runs `command` (a link to the first of them, if it is not that one).
    fn dirs(command: &str, files: &[&str]) -> Vec<String> {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap();
        for file in files.iter().chain([&command]) {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        }
        for file in files {
            fs::write(root.join(file), "").unwrap();
            fs::set_permissions(root.join(file), fs::Permissions::from_mode(0o755)).unwrap();
        }
        if command != files[0] {
            symlink(root.join(files[0]), root.join(command)).unwrap();
        }
        let dirs = installation_dirs(&Launch { command: Some(root.join(command)), ..Launch::default() });
        dirs.iter().map(|dir| dir.strip_prefix(&root).unwrap().display().to_string()).collect()
    }

    #[test]
    fn an_installation_is_covered_and_its_surroundings_are_not() {
        assert_eq!(dirs("env/bin/dsh", &["env/bin/dsh", "env/pyvenv.cfg"]), ["env"]);
        assert_eq!(dirs("usr/bin/dsh", &["pipx/bin/dsh", "pipx/pyvenv.cfg"]), ["pipx", "usr/bin"]);
        let script = "usr/lib/node_modules/@deepseek-ai/dsh/lib/bin.js";
        assert_eq!(dirs("usr/bin/dsh", &[script]), ["usr/bin", "usr/lib/node_modules"]);
        let package = "usr/lib/python3.11/site-packages/deepseek_harness_runtime/__init__.py";
        assert_eq!(
            dirs("usr/bin/dsh", &["usr/bin/dsh", package]),
            ["usr/bin", "usr/lib/python3.11/site-packages"]
        );
        assert_eq!(dirs("projects/dsh.sh", &["projects/dsh.sh"]), ["projects/dsh.sh"]);
    }

    #[test]
    fn the_private_installation_counts_before_it_exists() {
        let env = vec![("PATH".into(), "/nonexistent".into())];
        let launch = Launch { install: true, state_dir: "/state".into(), env, ..Launch::default() };
        assert_eq!(installation_dirs(&launch), [Path::new("/state/dsh-0.2.1rc2")]);
    }
}
