//! `serve`: the server's life, from the lock to a clean stop.

use std::sync::Arc;

use bridge_api::Failure;
use bridge_cli::{
    ServeArgs, failure, port,
    settings::{self, Config},
    socket,
    state::{Fingerprint, ServerRecord, StateDir},
};
use bridge_harness::Dsh;
use bridge_mcp::{Lineage, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{hidden_env, logging, wiring};

/// Room for every connection, and for all else beside them.
const DESCRIPTORS: u64 = 8192;
/// In the mask of ignored signals.
const SIGHUP_BIT: u64 = 1;

pub async fn serve(args: ServeArgs, mut config: Config) -> Result<(), Failure> {
    let stop_signal = stop_signal()?;
    // Taken before the flags apply, because other commands see only the file.
    let fingerprint = Fingerprint::of(&config.settings);
    config.settings.host = args.host.unwrap_or(config.settings.host);
    config.settings.port = args.port.unwrap_or(config.settings.port);

    // All that can be refused comes before Harness is started.
    let state = StateDir(config.state_dir());
    state.create()?;
    state.claim()?;
    logging::start()?;
    raise_descriptor_limit();
    logging::keep_bounded(state.0, &config.harness_state_dir());
    state.withdraw();
    let port = port::listen(&config.settings, state).await?;
    let url = port.as_ref().map(|port| port.url.clone());
    let hidden_env = hidden_env::names(&config);
    let port_number = port.as_ref().map(|port| port.number);
    let sandboxes = Arc::new(settings::sandbox::open(&config, &hidden_env, port_number)?);
    let lineage = Lineage::begin().map_err(failure::system("marking the agent's processes"))?;
    let harness = Dsh::start(wiring::connect(&config, &hidden_env), bridge_api::HARNESS_WORDING).await;

    let served = async {
        let bridge = wiring::bridge(&config, Arc::clone(&sandboxes), harness.clone()).await?;
        let tasks = bridge.tasks.clone();
        let record = ServerRecord { pid: std::process::id(), url: url.clone(), fingerprint };
        let bound = socket::bind(state.0).map_err(failure::file("cannot make a socket in", state.0));
        let private = match bound.and_then(|private| state.publish(&record).map(|()| private)) {
            Ok(private) => private,
            Err(failure) => {
                tasks.shutdown().await;
                return Err(failure);
            }
        };
        let server = Server::start(bridge, lineage, private, port.map(|port| (port.listener, port.access)));
        tracing::info!("listening on {}", url.as_deref().unwrap_or("the private socket only"));

        stop_signal.await;
        tracing::info!("stopping");
        server.stop_accepting();
        tasks.shutdown().await;
        server.finish().await;
        Ok(())
    };
    let result = served.await;
    harness.stop().await;
    // An attached Harness works on, and needs its sandboxes.
    if config.settings.harness.url.is_none() {
        sandboxes.stop_all().iter().for_each(|error| tracing::warn!(%error, "cannot stop a sandbox"));
    }
    state.withdraw();
    result
}

/// The usual soft limit is 1,024. With fewer descriptors, the server takes fewer connections.
fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = DESCRIPTORS.min(maximum.unwrap_or(u64::MAX));
    if let Err(error) =
        setrlimit(Resource::Nofile, Rlimit { current: current.map(|soft| soft.max(wanted)), maximum })
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Listens from now on, so that a signal during start-up leaves no Harness behind either.
fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    let listen = |kind| signal(kind).map_err(failure::system("listening for signals"));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    // `nohup` asks for a hang-up to be ignored, and listening would undo that.
    let ignored = procfs::process::Process::myself().and_then(|own| own.status()).map_or(0, |own| own.sigign);
    let mut hangup = if ignored & SIGHUP_BIT == 0 { Some(listen(SignalKind::hangup())?) } else { None };
    // Once it has been listened for, a write past `ulimit -f` fails like any other, and kills nothing.
    listen(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).map(drop)?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    })
}
