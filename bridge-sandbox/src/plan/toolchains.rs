//! The user's compilers, interpreters and package managers: what `PATH` leads to, and their known homes.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::planner::Planner;
use crate::{
    policy::{Access, Environment},
    readable::secrets_in,
};

/// Under the home folder. A project's virtual environment links to these, and its links grant nothing.
const KNOWN_HOMES: &str = ".rustup .cargo/bin .pyenv .nvm .volta .fnm .asdf .sdkman .rbenv .rvm .ghcup \
    .bun/bin .bun/install/global .deno/bin .conda/envs miniconda3 anaconda3 miniforge3 .tool-versions \
    .local/lib .local/pipx/venvs .local/pipx/shared .local/share/pipx/venvs .local/share/pipx/shared \
    .local/share/uv/python .local/share/uv/tools .local/share/fnm .local/share/mise";
const HOME_VARIABLES: [&str; 8] = [
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "NVM_DIR",
    "JAVA_HOME",
    "GOROOT",
    "UV_PYTHON_INSTALL_DIR",
    "UV_TOOL_DIR",
    "VOLTA_HOME",
];
/// Any of these shows that the folder above `bin` is one installation and nothing else.
const INSTALLATION_MARKS: [&str; 8] = [
    "pyvenv.cfg",
    "conda-meta",
    "Cellar",
    "versions",
    "pkg/tool",
    "lib/rustlib",
    "lib/jvm.cfg",
    "bin/m2.conf",
];
/// What programs in a `bin` folder look for beside it.
const BESIDE_BIN: [&str; 5] = ["lib", "lib64", "libexec", "include", "share"];

pub(super) fn add(planner: &mut Planner<'_>, env: &Environment) {
    let in_home = KNOWN_HOMES.split_whitespace().map(|name| planner.home.join(name));
    let named = HOME_VARIABLES.iter().filter_map(|name| env.get(*name)).map(PathBuf::from);
    for folder in in_home.chain(named).collect::<Vec<_>>() {
        planner.add(&folder, Access::Read);
    }
    for entry in std::env::split_paths(env.get("PATH").map_or("", String::as_str)) {
        let Some(folder) = planner.resolve(&entry).map(|it| it.real).filter(|it| it.is_dir()) else {
            continue;
        };
        add_program_folder(planner, &entry, &folder);
        // The system's own hold thousands of links, which all stay within the system.
        let is_the_systems =
            ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].iter().any(|it| folder == Path::new(it));
        if planner.view.shows(&folder) && !is_the_systems {
            add_entries(planner, &folder);
        }
    }
}

fn add_program_folder(planner: &mut Planner<'_>, given: &Path, real: &Path) {
    planner.add(given, Access::Read);
    if let Some(packages) = packages_around(real) {
        return planner.add(packages, Access::Read);
    }
    let Some(prefix) = real.parent().filter(|_| ["bin", "shims"].iter().any(|name| real.ends_with(name)))
    else {
        return;
    };
    if !planner.view.shows(real) || prefix == planner.home || prefix == planner.home.join(".local") {
        return;
    }
    let is_marked = |mark: &&str| prefix.join(mark).exists();
    // A task could have put a mark there, to show the folder around `bin` to a task of another project.
    if INSTALLATION_MARKS.iter().any(is_marked)
        && prefix.parent().is_some_and(|_| !planner.untrusted.iter().any(|it| it.starts_with(prefix)))
    {
        planner.add(prefix, Access::Read);
    } else {
        BESIDE_BIN.iter().for_each(|name| planner.add(&prefix.join(name), Access::Read));
    }
}

/// Follows the links among a folder's programs, and hides the secrets that lie among or below them.
fn add_entries(planner: &mut Planner<'_>, folder: &Path) {
    // Any other folder may be some project's, even if no task is known to have worked there.
    let in_home = folder.strip_prefix(&planner.home).ok().and_then(|rest| rest.iter().next());
    let is_the_users =
        in_home.is_some_and(|first| first == "bin" || first.as_encoded_bytes().starts_with(b"."));
    let is_system_wide = folder.starts_with("/usr") || folder.starts_with("/opt");
    let follows_links = is_the_users || is_system_wide;
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
        if kind.is_dir() && !is_system_wide && planner.is_trusted(&path) {
            let secrets = if planner.jail.is_sensitive_folder(&path) {
                None
            } else {
                secrets_in(planner.jail, &path, &|inner| !planner.is_trusted(inner))
            };
            secrets
                .unwrap_or(vec![path])
                .into_iter()
                .for_each(|secret| planner.view.set(secret, Access::Hidden));
        } else if kind.is_file()
            && planner.is_trusted(&path)
            && planner.jail.is_sensitive(&path)
            && !is_program(&path)
        {
            planner.view.set(path, Access::Hidden);
        } else if kind.is_symlink()
            && follows_links
            && let Some(target) = planner.resolve(&path).map(|it| it.real)
            && is_program(&target)
            && !planner.jail.is_sensitive(&target)
        {
            // A program that lies among other files, as in `~/Downloads`, comes alone.
            let is_installed = |folder: &&Path| folder.ends_with("bin") || packages_around(folder).is_some();
            if let Some(folder) =
                target.parent().filter(is_installed).filter(|_| !planner.view.shows(&target))
            {
                add_program_folder(planner, folder, folder);
            }
            planner.add(&path, Access::Read);
        }
    }
}

/// A program from npm needs the packages beside its own.
fn packages_around(folder: &Path) -> Option<&Path> {
    folder.ancestors().filter(|above| above.ends_with("node_modules")).last()
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
