//! Runs one command for a client.

use std::{
    fs::File,
    io::{self, IsTerminal, PipeReader, Read, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use command_fds::{CommandFdExt, FdMapping};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Pid, Signal, kill_process_group, test_kill_process_group},
};

use super::children::Children;
use crate::{
    channel::Channel,
    error::Error,
    policy::Environment,
    protocol::{Output, Spawn},
};

/// How long a command whose client has gone gets to end by itself.
const GRACE: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 << 10;

/// Output on its way from a command to its client.
///
/// The command does not get the client's own pipe. A server that it leaves behind would hold that open,
/// and then die of its next line of output once the client had closed it.
struct Relay {
    from: PipeReader,
    to: Box<dyn Write>,
}

/// Sends what is written to it as [`Output`].
struct Messages {
    client: Channel,
    descriptor: i32,
}

impl Write for Messages {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let message = Output { output: BASE64_STANDARD.encode(bytes), descriptor: self.descriptor };
        self.client.send(&message).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn run(mut client: Channel, spawn: &Spawn, env: &Environment, children: &Children) -> io::Result<()> {
    let started = prepare(spawn, env, &mut client)
        .and_then(|(mut command, relays)| Ok((children.spawn(&mut command, relays.is_empty())?, relays)));
    let ((pid, mut exited), mut relays) = match started {
        Ok(started) => started,
        Err(error) => {
            let program = spawn.argv.first().map_or("", String::as_str);
            let why = format!("cannot run {program} in {}: {error}", spawn.cwd.display());
            return client.send(&Err::<u8, _>(Error::Io(why)));
        }
    };
    let replies = Channel::new(client.stream.try_clone()?);
    let (running, has_exited) = std::sync::mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        while let Ok(signal) = client.receive() {
            Signal::from_named_raw(signal).into_iter().for_each(|signal| _ = kill_process_group(pid, signal));
        }
        if has_exited.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
            end_group(pid);
        }
    })?;

    let mut chunk = vec![0; CHUNK_BYTES];
    while !copy_ready(&mut relays, Some(&exited), &mut chunk)? {}
    let mut code = [1];
    exited.read_exact(&mut code)?;
    drop(running);
    if spawn.is_check {
        let _ = kill_process_group(pid, Signal::KILL);
    }
    for Relay { from, to } in &mut relays {
        let written_by_now = rustix::io::ioctl_fionread(&*from)?;
        let _ = io::copy(&mut Read::take(&*from, written_by_now), to);
        *to = Box::new(io::sink());
    }
    let _ = replies.send(&Ok::<_, Error>(code[0]));
    drop(replies);
    while !relays.is_empty() {
        copy_ready(&mut relays, None, &mut chunk)?;
    }
    Ok(())
}

fn prepare(spawn: &Spawn, base: &Environment, client: &mut Channel) -> io::Result<(Command, Vec<Relay>)> {
    let mut env = base.clone();
    for (name, value) in &spawn.env {
        match value {
            Some(value) => env.insert(name.clone(), value.clone()),
            None => env.remove(name),
        };
    }
    let (name, arguments) = spawn.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    // A `PATH` without the system's folders must not take the shell itself away.
    let path = format!("{}:/usr/bin:/bin", env.get("PATH").map_or("/usr/bin", String::as_str));
    let program = which::which_in(name, Some(path), &spawn.cwd).map_err(io::Error::other)?;
    let mut command = Command::new(program);
    command.arg0(name).args(arguments).env_clear().envs(env).current_dir(&spawn.cwd).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());

    let (mut relays, mut further) = (Vec::new(), Vec::new());
    for (&number, mut descriptor) in spawn.descriptors.iter().zip(client.take_descriptors()) {
        if matches!(number, 1 | 2) && !descriptor.is_terminal() {
            let (from, for_command) = io::pipe()?;
            let to = File::from(std::mem::replace(&mut descriptor, for_command.into()));
            relays.push(Relay { from, to: Box::new(to) });
        }
        match number {
            0 => _ = command.stdin(descriptor),
            1 if spawn.is_check => _ = command.stderr(descriptor.try_clone()?).stdout(descriptor),
            1 => _ = command.stdout(descriptor),
            2 => _ = command.stderr(descriptor),
            _ => further.push(FdMapping { parent_fd: descriptor, child_fd: number }),
        }
    }
    if spawn.sends_output {
        let ((output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?);
        command.stdout(stdout).stderr(stderr);
        for (descriptor, from) in [(1, output), (2, errors)] {
            let client = Channel::new(client.stream.try_clone()?);
            relays.push(Relay { from, to: Box::new(Messages { client, descriptor }) });
        }
    }
    // Even an empty mapping would rule out `posix_spawn`, which is quicker than `fork`.
    if !further.is_empty() {
        command.fd_mappings(further).map_err(io::Error::other)?;
    }
    Ok((command, relays))
}

/// Waits for output and passes it on, dropping the relays that have ended. Returns whether `exited` is ready.
fn copy_ready(relays: &mut Vec<Relay>, exited: Option<&PipeReader>, chunk: &mut [u8]) -> io::Result<bool> {
    let pipes = relays.iter().map(|relay| &relay.from).chain(exited);
    let mut polled: Vec<_> =
        pipes.map(|pipe| PollFd::from_borrowed_fd(pipe.as_fd(), PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
    let ready: Vec<_> = polled.iter().map(|pipe| !pipe.revents().is_empty()).collect();
    let mut ready = ready.into_iter();
    relays.retain_mut(|Relay { from, to }| {
        if ready.next() != Some(true) {
            return true;
        }
        let size = from.read(chunk).unwrap_or(0);
        // A client that has gone is noticed on its connection.
        let _ = to.write_all(&chunk[..size]);
        size > 0
    });
    Ok(ready.next() == Some(true))
}

fn end_group(group: Pid) {
    let _ = kill_process_group(group, Signal::TERM);
    let began = std::time::Instant::now();
    while test_kill_process_group(group).is_ok() {
        if began.elapsed() > GRACE {
            let _ = kill_process_group(group, Signal::KILL);
            return;
        }
        thread::sleep(Duration::from_millis(10));
    }
}
