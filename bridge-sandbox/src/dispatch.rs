//! The `main` of the helper processes.

use std::{io, process::ExitCode};

use crate::{
    enter,
    error::{Error, Result},
    helper::{FLAG, NO_SANDBOX, Role},
    init, keeper,
    late_mount::LateMount,
    layout::Layout,
    low_ports,
    protocol::Spawn,
};

/// The exit code by which `env` and `chroot` also say that the command itself may not have run.
const HELPER_FAILED: u8 = 125;

/// Runs one of a sandbox's helpers if this process was started as one, and returns its exit code.
///
/// The program that is named in [`Settings`](crate::Settings) must call this first in its `main`, before
/// it starts a thread.
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != FLAG {
        return None;
    }
    let arguments: Vec<_> = arguments.map(|argument| argument.to_string_lossy().into_owned()).collect();
    Some(run_role(&arguments).unwrap_or_else(|error| {
        if let Error::Unavailable(why) = error {
            eprintln!("{why}");
            return NO_SANDBOX.into();
        }
        eprintln!("{error}");
        HELPER_FAILED.into()
    }))
}

fn run_role(arguments: &[String]) -> Result<ExitCode> {
    let misused = || Error::Io("a helper was started with the wrong arguments".into());
    let (name, arguments) = arguments.split_first().ok_or_else(misused)?;
    let layout = |root: &String, name: &String| Layout { root: root.into(), name: name.clone() };
    match (Role::ALL.into_iter().find(|role| role.name() == name), arguments) {
        (Some(Role::Keeper), [root, name]) => {
            // Whatever the starter had open must not reach a command.
            close_fds::set_fds_cloexec(3, &[]);
            keeper::run(layout(root, name))?;
        }
        (Some(Role::KeeperInView), [root, name]) => keeper::run_in_view(layout(root, name))?,
        (Some(Role::Init), []) => init::run()?,
        (Some(Role::LowPorts), []) => low_ports::open()?,
        (Some(Role::Mount), [mount]) => {
            serde_json::from_str::<LateMount>(mount).map_err(io::Error::from)?.run()?
        }
        (Some(Role::Enter), [root, name, tier, cwd, env, argv @ ..]) => {
            let env = serde_json::from_str(env).map_err(io::Error::from)?;
            let spawn = Spawn { argv: argv.to_vec(), cwd: cwd.into(), env, ..Spawn::default() };
            return enter::run(&layout(root, name), tier.parse().map_err(|_| misused())?, spawn);
        }
        _ => return Err(misused()),
    }
    Ok(ExitCode::SUCCESS)
}
