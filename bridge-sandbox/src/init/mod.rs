//! The first process of a tier. It starts that tier's commands and does its file work.
//!
//! At the confined tiers it runs inside the sandbox, as pid 1, with no more rights than the agent. So the
//! kernel enforces the view on file tools too, and there is no path check that a swapped link could race.

mod children;
mod commands;
mod files;
mod lockdown;
mod running;

use std::{
    fs::File,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    thread,
    time::Duration,
};

use self::children::Children;
use crate::{
    channel::Channel,
    error::{Error, Result},
    policy::Environment,
    protocol::{Control, InitRequest, Setup},
};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const CONNECT_LIMIT: Duration = Duration::from_millis(500);

/// Serves the keeper on standard input. When the keeper goes, every command ends.
pub fn run() -> Result<()> {
    let mut keeper = Channel::new(io::stdin().as_fd().try_clone_to_owned()?);
    let Setup { env, lockdown } = keeper.receive()?;
    let handles = [File::open("/")?, File::open("/proc/self/ns/mnt")?, File::open("/proc/self/ns/net")?];
    // The restrictions bind only the calling thread and those that it starts, so they come first.
    match lockdown {
        Some(lockdown) => lockdown::apply(&lockdown)?,
        None => rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?,
    }
    keeper.send_with(&Ok::<_, Error>(()), &handles.each_ref().map(AsFd::as_fd))?;
    drop(handles);

    let (children, env) = (Children::start(), Arc::new(env));
    while let Ok(control) = keeper.receive() {
        let replied = match control {
            Control::Attach => {
                for client in keeper.take_descriptors() {
                    let (children, env) = (Arc::clone(&children), Arc::clone(&env));
                    // With no thread to be had, the connection closes, which the client reports.
                    let _ =
                        thread::Builder::new().spawn(move || serve(Channel::new(client), &children, &env));
                }
                Ok(())
            }
            Control::Listen(port) => send_sockets(&keeper, listen(port)),
            Control::Connect(port) => send_sockets(&keeper, connect(port)),
            Control::IsIdle => keeper.send(&Ok::<_, Error>(children.is_empty())),
            Control::List => keeper.send(&Ok::<_, Error>(running::list(&children))),
            Control::EndAll => keeper.send(&Ok::<_, Error>(children.end_all())),
        };
        if replied.is_err() {
            break;
        }
    }
    children.kill_all();
    Ok(())
}

fn serve(mut client: Channel, children: &Children, env: &Environment) -> io::Result<()> {
    client.send(&Ok::<_, Error>(()))?;
    loop {
        match client.receive()? {
            InitRequest::Spawn(spawn) => return commands::run(client, &spawn, env, children),
            InitRequest::File(request) => client.send(&files::perform(request))?,
        }
    }
}

fn send_sockets(keeper: &Channel, sockets: io::Result<Vec<OwnedFd>>) -> io::Result<()> {
    match sockets {
        Ok(sockets) => {
            keeper.send_with(&Ok::<_, Error>(()), &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        }
        Err(error) => keeper.send(&Err::<(), _>(Error::from(error))),
    }
}

fn listen(port: u16) -> io::Result<Vec<OwnedFd>> {
    let [v4, v6] = LOOPBACK.map(|address| TcpListener::bind((address, port)).map(OwnedFd::from));
    // IPv6 may be switched off.
    Ok([v4?].into_iter().chain(v6.ok()).collect())
}

fn connect(port: u16) -> io::Result<Vec<OwnedFd>> {
    let [v4, v6] = LOOPBACK
        .map(|address| move || TcpStream::connect_timeout(&SocketAddr::new(address, port), CONNECT_LIMIT));
    Ok(vec![v4().or_else(|_| v6())?.into()])
}
