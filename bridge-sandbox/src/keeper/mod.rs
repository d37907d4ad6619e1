//! The process that owns one sandbox from outside: it starts the tiers, runs the proxy and guards git.
//!
//! It depends on neither the bridge nor Harness, so a task's commands go on while either restarts.

mod bubblewrap;
mod calls;
mod ledger;
mod previews;
mod proxy;
mod scratch;
mod tier;
mod tunnel;
mod worktree_view;
mod writers;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::{fs::MetadataExt, net::UnixListener},
    },
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use bridge_core::SandboxMode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::{
    calls::Calls, ledger::Ledger, previews::Previews, tier::Tier, worktree_view::Mask, writers::WriterWatch,
};
use crate::{
    channel::Channel,
    error::{Error, Result},
    layout::{self, Layout, SOCKET},
    policy::{Host, Policy},
    processes,
    protocol::{AccessRequest, Background, Challenge, Control, Findings, KeeperRequest, Running},
};

const TICK: Duration = Duration::from_secs(1);
/// How long the sandbox of a finished task stays for a person who goes on in its session.
const LINGER: Duration = Duration::from_secs(600);

struct Keeper {
    layout: Layout,
    policy: Policy,
    ledger: Arc<Ledger>,
    calls: Calls,
    writers: WriterWatch,
    mask: Option<Mask>,
    tiers: Mutex<BTreeMap<SandboxMode, Arc<Tier>>>,
    previews: Previews,
    /// The keeper stays until then, even if no task holds it and nothing runs.
    stay_until: Mutex<Instant>,
}

/// Closes its standard error once a keeper listens, be it this one or another.
pub fn run(layout: Layout) -> Result<()> {
    // This fails only if the starter has made it a session's leader already.
    let _ = rustix::process::setsid();
    let policy: Policy = layout::read_json(&layout.policy())?;
    let Some(_lock) = lock(&layout)? else { return Ok(()) };
    let Some(worktree) = &policy.worktree else { return keep(layout, policy, close_errors) };
    let keeper = worktree_view::start_keeper(&layout, &policy, worktree)?;
    close_errors()?;
    Ok(worktree_view::follow(keeper)?)
}

/// Writes an empty line to its standard error once it listens.
pub fn run_in_view(layout: Layout) -> Result<()> {
    let policy = layout::read_json(&layout.policy())?;
    keep(layout, policy, || io::stderr().write_all(b"\n").and_then(|()| close_errors()))
}

fn close_errors() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?)
}

fn keep(layout: Layout, policy: Policy, say_ready: fn() -> io::Result<()>) -> Result<()> {
    let live = layout.live();
    // A keeper that exits by itself removes its socket.
    let keeper_was_killed = fs::remove_file(live.join(SOCKET)).is_ok();
    let listener = layout::at_socket(&live, UnixListener::bind)?;
    scratch::create(&layout)?;

    let ledger = Arc::new(Ledger::open(&layout, &policy));
    // A later keeper has missed what was written before it.
    let is_first = File::create_new(live.join("watched")).is_ok();
    let watched = policy.shared_folder.as_deref().filter(|_| is_first);
    let keeper = Arc::new(Keeper {
        writers: watched.map(WriterWatch::start).unwrap_or_default(),
        calls: Calls::new(&layout, &policy, Arc::clone(&ledger)),
        mask: policy.worktree.as_ref().map(|worktree| Mask::of(&layout, worktree)),
        previews: Previews::new(&layout.name),
        stay_until: Mutex::new(Instant::now() + LINGER),
        tiers: Mutex::default(),
        layout,
        policy,
        ledger,
    });
    // An earlier keeper may have been killed in the middle of a command.
    keeper.end_full_access_leftovers();
    keeper.calls.recover(keeper_was_killed);
    say_ready()?;

    let server = Arc::clone(&keeper);
    thread::spawn(move || {
        tunnel::serve_each(listener.incoming(), move |client| _ = server.serve(Channel::new(client)));
    });
    loop {
        thread::sleep(TICK);
        keeper.calls.sweep_between_calls(|| keeper.git_is_out_of_reach());
        keeper.writers.look_for_rest(|| keeper.is_idle());
        if !keeper.layout.live().join(SOCKET).exists() || keeper.may_exit() {
            keeper.exit(None);
        }
    }
}

/// Makes this the sandbox's only keeper, or returns `None` if another one serves it.
fn lock(layout: &Layout) -> io::Result<Option<File>> {
    loop {
        fs::create_dir_all(layout.live())?;
        // A keeper that is leaving may remove the folder at any moment.
        if let Ok(folder) = File::open(layout.live())
            && folder.try_lock().is_ok()
            && folder.metadata()?.nlink() > 0
        {
            return Ok(Some(folder));
        }
        if layout::at_socket(&layout.live(), std::os::unix::net::UnixStream::connect).is_ok() {
            return Ok(None);
        }
        thread::sleep(Duration::from_millis(5));
    }
}

impl Keeper {
    fn serve(&self, mut client: Channel) -> io::Result<()> {
        // A session under Harness's own sandbox can read any file and reach this socket, but cannot write here.
        let link = format!("client-{}", uuid::Uuid::new_v4().simple());
        client.send(&Challenge { link: link.clone() })?;
        let mut request = client.receive();
        fs::remove_file(self.layout.live().join(link))?;

        let (mut is_in_call, mut is_at_work) = (false, false);
        let mut set_at_work = |now| match (std::mem::replace(&mut is_at_work, now), now) {
            (false, true) => self.writers.call_works(),
            (true, false) => self.writers.call_rests(|| self.is_idle()),
            _ => {}
        };
        while let Ok(current) = request {
            let reply = match current {
                KeeperRequest::Attach { tier } => match self.attach(&client, tier) {
                    Ok(()) => break,
                    Err(error) => Err(error),
                },
                KeeperRequest::Begin { tier } if !is_in_call => {
                    is_in_call = true;
                    *self.stay_until.lock() = Instant::now() + LINGER;
                    set_at_work(true);
                    // If this fails, a file that the user has added shows, which is no reason to stop the task.
                    let _ = self.mask.as_ref().map(Mask::refresh);
                    self.calls.begin(tier).map(|()| Value::Null)
                }
                KeeperRequest::Pause | KeeperRequest::Resume => {
                    set_at_work(is_in_call && matches!(current, KeeperRequest::Resume));
                    Ok(Value::Null)
                }
                KeeperRequest::Settle => {
                    if std::mem::take(&mut is_in_call) {
                        self.calls.end(|| self.git_is_out_of_reach());
                    }
                    set_at_work(false);
                    Ok(json!(self.ledger.take_notices()))
                }
                KeeperRequest::Release => {
                    let _ = fs::remove_file(self.layout.held());
                    *self.stay_until.lock() = Instant::now();
                    if self.may_exit() {
                        self.exit(Some(&client));
                    }
                    Ok(json!(false))
                }
                KeeperRequest::Stop => self.exit(Some(&client)),
                other => self.answer(other),
            };
            request = client.send(&reply).and_then(|()| client.receive());
        }
        if is_in_call {
            self.calls.end(|| self.git_is_out_of_reach());
        }
        set_at_work(false);
        Ok(())
    }

    /// The requests that do not depend on their connection.
    fn answer(&self, request: KeeperRequest) -> Result<Value> {
        Ok(match request {
            KeeperRequest::Start { tier } => self.tier(tier).map(|_| Value::Null)?,
            KeeperRequest::Escalate => {
                self.calls.escalate(|| self.git_is_out_of_reach());
                Value::Null
            }
            KeeperRequest::Judge(wanted) => json!(!self.ledger.judge(&self.policy, &wanted)?.is_empty()),
            KeeperRequest::Grant(wanted) => self.grant(&wanted).map(|()| Value::Null)?,
            KeeperRequest::Admit { url } => {
                let url = url.parse().map_err(|error| Error::host(&url, error))?;
                self.ledger.admit(&Host::of_url(&url)?).map(|_| Value::Null)?
            }
            KeeperRequest::Finish { stop } => json!(self.finish(stop)?),
            _ => return Err(Error::Io("a request came out of turn".into())),
        })
    }

    fn attach(&self, client: &Channel, tier: SandboxMode) -> Result<()> {
        Ok(self.tier(tier)?.attach(client.stream.as_fd())?)
    }

    /// The tier, started now if it does not run.
    fn tier(&self, mode: SandboxMode) -> Result<Arc<Tier>> {
        let mut tiers = self.tiers.lock();
        if let Some(tier) = tiers.get(&mode).filter(|tier| tier.is_alive()) {
            return Ok(Arc::clone(tier));
        }
        tiers.remove(&mode);
        if mode == SandboxMode::WorkspaceWrite {
            scratch::make_build_folders(&self.policy)?;
            self.calls.guard()?;
        }
        let tier = Arc::new(Tier::start(&self.layout, &self.policy, &self.ledger, mode)?);
        tiers.insert(mode, Arc::clone(&tier));
        Ok(tier)
    }

    fn running_tiers(&self) -> Vec<Arc<Tier>> {
        self.tiers.lock().values().filter(|tier| tier.is_alive()).cloned().collect()
    }

    /// Whether no command runs at any tier. A shell that waits on a terminal is none.
    fn is_idle(&self) -> bool {
        !self.running_tiers().iter().any(|tier| tier.has_work())
    }

    /// Whether no confined command runs that could write a git folder.
    fn git_is_out_of_reach(&self) -> bool {
        let writers = self.tiers.lock().get(&SandboxMode::WorkspaceWrite).cloned();
        writers.is_none_or(|tier| tier.ask(&Control::IsIdle).unwrap_or(true))
    }

    fn grant(&self, wanted: &AccessRequest) -> Result<()> {
        let grants = self.ledger.judge(&self.policy, wanted)?;
        // The lock is held until the grants are stored, so that a tier cannot start in between and miss them.
        let tiers = self.tiers.lock();
        let (view, ports) = (self.ledger.view(&self.policy), self.ledger.local_ports());
        let new_ports = grants.local_ports().into_iter().filter(|port| !ports.contains(port));
        let new_ports: Vec<_> = new_ports.collect();
        for tier in tiers.values().filter(|tier| tier.is_confined() && tier.is_alive()) {
            grants.read.iter().try_for_each(|readable| tier.mount(readable, &view))?;
            new_ports.iter().try_for_each(|port| tier.forward(*port, &self.ledger))?;
        }
        Ok(self.ledger.add(grants)?)
    }

    fn finish(&self, stop: bool) -> Result<Findings> {
        let mut background = Vec::new();
        let tiers_to_keep = if stop { Vec::new() } else { self.running_tiers() };
        for tier in &tiers_to_keep {
            for Running { command, port } in tier.ask::<Vec<_>>(&Control::List).unwrap_or_default() {
                let url = port.map(|port| self.previews.url(tier, port)).transpose()?;
                background.push(Background { command, url });
            }
        }
        if background.is_empty() {
            self.end_commands();
        }
        self.calls.finish(|| self.git_is_out_of_reach());
        let discarded = scratch::discarded(&self.layout, &self.policy);
        Ok(Findings { background, discarded, writers: self.writers.writers(), ..self.ledger.findings() })
    }

    /// Ends every command, and returns whether there were any.
    fn end_commands(&self) -> bool {
        let ended =
            self.running_tiers().into_iter().filter(|tier| tier.ask(&Control::EndAll) == Ok(true)).count();
        self.end_full_access_leftovers();
        ended > 0
    }

    /// Without a pid namespace, commands outlive a first process that was killed.
    fn end_full_access_leftovers(&self) {
        if scratch::folder_of(&self.layout, SandboxMode::DangerFullAccess).exists() {
            processes::end_marked(&self.layout.live());
        }
    }

    fn may_exit(&self) -> bool {
        !self.layout.held().exists()
            && *self.stay_until.lock() <= Instant::now()
            && !self.calls.any()
            && self.is_idle()
    }

    /// Ends every command, tells `client` whether there was one, and cleans up. The connection ends with the process.
    fn exit(&self, client: Option<&Channel>) -> ! {
        static EXITING: Mutex<()> = Mutex::new(());
        let _only_this_thread = EXITING.lock();
        let _ = fs::remove_file(self.layout.live().join(SOCKET));
        let any_ran = self.end_commands();
        self.calls.close();
        let is_over = !self.layout.held().exists();
        let mut tiers = self.tiers.lock();
        if is_over {
            scratch::remove_build_folders(&self.layout, &self.policy);
        }
        if let Some(client) = client {
            let _ = client.send(&Ok::<_, Error>(any_ran));
        }
        std::mem::take(&mut *tiers).values().for_each(|tier| tier.stop());
        if is_over {
            scratch::remove(&self.layout);
        }
        std::process::exit(0)
    }
}
