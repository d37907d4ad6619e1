//! One running tier of a sandbox, as the keeper holds it: its first process, and its listeners.

use std::{
    io::{self, Read},
    net::{TcpListener, TcpStream},
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
    thread::{self, JoinHandle},
};

use bridge_core::SandboxMode;
use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{Shutdown, shutdown},
};
use serde::de::DeserializeOwned;

use super::{
    bubblewrap::{Caches, Launch},
    ledger::Ledger,
    proxy, scratch, tunnel,
};
use crate::{
    channel::Channel,
    error::{Error, Result},
    helper::{self, Role},
    late_mount::LateMount,
    layout::Layout,
    low_ports,
    policy::{Access, PROXY_PORT, Policy, View},
    processes::MARK,
    protocol::{Control, Lockdown, Running, Setup},
    readable::Readable,
};

pub struct Tier {
    pub mode: SandboxMode,
    control: Mutex<Channel>,
    root: OwnedFd,
    mount_namespace: OwnedFd,
    network_namespace: OwnedFd,
    listeners: Mutex<Vec<Arc<TcpListener>>>,
    reaper: Mutex<Option<JoinHandle<()>>>,
}

impl Tier {
    pub fn start(layout: &Layout, policy: &Policy, ledger: &Arc<Ledger>, mode: SandboxMode) -> Result<Self> {
        std::fs::create_dir_all(scratch::folder_of(layout, mode))?;
        if mode == SandboxMode::DangerFullAccess {
            let mut env = policy.full_access_env.clone();
            env.insert(MARK.into(), layout.live().to_string_lossy().into());
            return Self::spawn(
                helper::command(helper::OWN_PROGRAM, Role::Init),
                &Setup { env, lockdown: None },
                mode,
            );
        }
        let view = ledger.view(policy);
        let sockets = view.paths(&Access::Socket).map(Path::to_owned).collect();
        let lockdown = Some(Lockdown { owner: policy.owner, sockets });
        let setup = Setup { env: policy.confined_env.clone(), lockdown };
        let spawn = |caches| {
            let launch = Launch::new(layout, policy, view.clone(), mode)?;
            let tier = Self::spawn(launch.command(caches)?, &setup, mode)?;
            launch.verify(&tier.root).map(|()| tier)
        };
        // Overlays need bubblewrap 0.11, and a file system that can hold their upper layer.
        let tier = spawn(Caches::Warm).or_else(|_| spawn(Caches::Cold))?;

        let for_proxy = Arc::clone(ledger);
        tier.listen(PROXY_PORT, move |client| _ = proxy::serve(client, &for_proxy))?;
        ledger.local_ports().into_iter().try_for_each(|port| tier.forward(port, ledger))?;
        Ok(tier)
    }

    fn spawn(mut command: Command, setup: &Setup, mode: SandboxMode) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let spawned =
            command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut child =
            spawned.map_err(|error| Error::Unavailable(format!("{:?}: {error}", command.get_program())))?;
        drop(command);
        let mut control = Channel::new(ours);
        let handles =
            control.call::<()>(setup).ok().and_then(|()| control.take_descriptors().try_into().ok());
        let Some::<[OwnedFd; 3]>([root, mount_namespace, network_namespace]) = handles else {
            drop(control);
            return Err(Error::Unavailable(error_output(child)));
        };
        let reaper = Some(thread::spawn(move || _ = child.wait())).into();
        Ok(Self {
            mode,
            control: control.into(),
            root,
            mount_namespace,
            network_namespace,
            listeners: Mutex::default(),
            reaper,
        })
    }

    pub fn is_confined(&self) -> bool {
        self.mode != SandboxMode::DangerFullAccess
    }

    pub fn is_alive(&self) -> bool {
        let control = self.control.lock();
        poll(&mut [PollFd::new(&control.stream, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Control) -> Result<T> {
        self.control.lock().call(request)
    }

    pub fn has_work(&self) -> bool {
        self.ask::<Vec<Running>>(&Control::List).is_ok_and(|running| !running.is_empty())
    }

    pub fn attach(&self, client: BorrowedFd<'_>) -> io::Result<()> {
        self.control.lock().send_with(&Control::Attach, &[client])
    }

    /// A connection to a port of the tier's own loopback.
    pub fn connect(&self, port: u16) -> Result<TcpStream> {
        let connection = self.sockets(&Control::Connect(port))?.pop();
        connection.map(Into::into).ok_or_else(|| Error::Io("no connection came back".into()))
    }

    /// Makes a port of this machine appear on the tier's loopback.
    pub fn forward(&self, port: u16, ledger: &Arc<Ledger>) -> Result<()> {
        if port < low_ports::FIRST_UNPRIVILEGED {
            change_namespace(&self.network_namespace, helper::command(helper::OWN_PROGRAM, Role::LowPorts))?;
        }
        let ledger = Arc::clone(ledger);
        let listening = self.listen(port, move |client| _ = proxy::forward(client, port, &ledger));
        listening.map_err(|error| Error::host(format_args!("localhost:{port}"), error))
    }

    fn listen(&self, port: u16, serve: impl Fn(TcpStream) + Clone + Send + Sync + 'static) -> Result<()> {
        for socket in self.sockets(&Control::Listen(port))? {
            let (listener, serve) = (Arc::new(TcpListener::from(socket)), serve.clone());
            self.listeners.lock().push(Arc::clone(&listener));
            thread::spawn(move || tunnel::serve_each(listener.incoming(), serve));
        }
        Ok(())
    }

    fn sockets(&self, request: &Control) -> Result<Vec<OwnedFd>> {
        let mut control = self.control.lock();
        control.call::<()>(request)?;
        Ok(control.take_descriptors())
    }

    /// Adds a path to read to the running tier, whose view so far is `view`.
    pub fn mount(&self, readable: &Readable, view: &View) -> Result<()> {
        let mut command = helper::command(helper::OWN_PROGRAM, Role::Mount);
        command.arg(
            serde_json::to_string(&LateMount::new(readable, view.mounts(self.mode)))
                .map_err(io::Error::from)?,
        );
        change_namespace(&self.mount_namespace, command).map_err(|error| Error::path(&readable.path, error))
    }

    /// Returns once its processes have gone.
    pub fn stop(&self) {
        self.hang_up();
        if let Some(reaper) = self.reaper.lock().take() {
            let _ = reaper.join();
        }
    }

    fn hang_up(&self) {
        let _ = shutdown(&self.control.lock().stream, Shutdown::Both);
        self.listeners.lock().iter().for_each(|listener| _ = shutdown(listener, Shutdown::Both));
    }
}

impl Drop for Tier {
    fn drop(&mut self) {
        self.hang_up();
    }
}

fn change_namespace(namespace: &OwnedFd, mut helper: Command) -> io::Result<()> {
    let output = helper.stdin(namespace.try_clone()?).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(())
}

fn error_output(mut child: Child) -> String {
    let mut words = String::new();
    if let Some(mut errors) = child.stderr.take() {
        let _ = errors.read_to_string(&mut words);
    }
    match child.wait() {
        Ok(status) if words.trim().is_empty() => format!("bubblewrap ended with {status}"),
        _ => words.trim().to_owned(),
    }
}
