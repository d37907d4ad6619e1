//! The variables of a task's commands. Only listed ones come from the server, so whoever happened to start
//! it leaves no mark on tasks.

use std::path::Path;

use crate::{
    policy::{Environment, PROXY_PORT},
    settings::{Settings, Task},
};

const OF_THE_USER: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ"];
/// How a command with full access finds the user's SSH agent, desktop and container engine.
const OF_THE_LOGIN: [&str; 8] = [
    "SSH_AUTH_SOCK",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST",
    "GNUPGHOME",
];
const OF_A_PROXY: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
/// Nobody reads colours or answers a pager or a password prompt.
const UNATTENDED: [(&str, &str); 5] = [
    ("NO_COLOR", "1"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

/// The server's variables, overruled by the user's for commands and by the caller's `PATH`.
pub fn of_user(settings: &Settings, task: &Task) -> Environment {
    let mut variables = settings.env.clone();
    variables.extend(settings.command_env.clone());
    variables.extend(task.path.clone().map(|path| ("PATH".into(), path)));
    variables
}

pub fn proxy_variables(variables: &Environment) -> Environment {
    only(variables, is_of_a_proxy)
}

pub fn confined(
    settings: &Settings,
    variables: &Environment,
    of_tools: &Environment,
    home: &Path,
) -> Environment {
    let mut env = base(settings, variables);
    // The tools' variables come without the credentials in their URLs.
    env.extend(of_tools.clone());
    env.retain(|name, _| !is_of_a_proxy(name) && name != "TMPDIR");
    let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
    for (name, value) in
        [("http_proxy", &*proxy), ("https_proxy", &proxy), ("no_proxy", "localhost,127.0.0.1,::1,0.0.0.0")]
    {
        env.extend([name.into(), name.to_uppercase()].map(|name| (name, value.into())));
    }
    // Without this, Node's `fetch` ignores the proxy.
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    env.insert("HOME".into(), home.to_string_lossy().into());
    env
}

pub fn full_access(settings: &Settings, variables: &Environment, of_tools: &Environment) -> Environment {
    let mut env = base(settings, variables);
    env.extend(only(variables, |name| {
        OF_THE_LOGIN.contains(&name) || is_of_a_proxy(name) || of_tools.contains_key(name)
    }));
    env
}

fn base(settings: &Settings, variables: &Environment) -> Environment {
    let mut env: Environment =
        UNATTENDED.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    env.extend(only(variables, |name| {
        OF_THE_USER.contains(&name) || name.starts_with("LC_") || settings.command_env.contains_key(name)
    }));
    env
}

fn is_of_a_proxy(name: &str) -> bool {
    OF_A_PROXY.iter().any(|known| known.eq_ignore_ascii_case(name))
}

fn only(variables: &Environment, is_wanted: impl Fn(&str) -> bool) -> Environment {
    variables
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
