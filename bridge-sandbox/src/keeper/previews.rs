//! Lets a browser on this machine reach a server that was left running on a sandbox's own loopback.

use std::{
    collections::HashMap,
    io::{self, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread,
};

use bridge_core::SandboxMode;
use parking_lot::Mutex;

use super::{tier::Tier, tunnel};

pub struct Previews {
    /// Cookies ignore ports, so under `localhost` the agent's server would get those of the user's other sites.
    host_name: String,
    urls: Mutex<HashMap<(SandboxMode, u16), String>>,
}

impl Previews {
    pub fn new(sandbox: &str) -> Self {
        Self { host_name: format!("{sandbox}.localhost"), urls: Mutex::default() }
    }

    pub fn url(&self, tier: &Arc<Tier>, port: u16) -> io::Result<String> {
        let mut urls = self.urls.lock();
        if let Some(url) = urls.get(&(tier.mode, port)) {
            return Ok(url.clone());
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let authority = format!("{}:{}", self.host_name, listener.local_addr()?.port());
        let url = format!("http://{authority}/");
        urls.insert((tier.mode, port), url.clone());
        let tier = Arc::downgrade(tier);
        thread::spawn(move || {
            tunnel::serve_each(listener.incoming(), move |browser| {
                _ = serve(&browser, &authority, &tier, port)
            });
        });
        Ok(url)
    }
}

/// A browser uses a connection for one name only, so only its first request is checked.
fn serve(browser: &TcpStream, authority: &str, tier: &Weak<Tier>, port: u16) -> io::Result<()> {
    let head = tunnel::read_head(browser)?;
    if !head
        .headers
        .iter()
        .any(|(name, value)| name == "host" && value.eq_ignore_ascii_case(authority.as_bytes()))
    {
        return tunnel::respond(browser, "421 Misdirected Request", "Use the URL in the task's result.");
    }
    let Some(mut server) = tier.upgrade().and_then(|tier| tier.connect(port).ok()) else {
        return tunnel::respond(browser, "502 Bad Gateway", "The task's server has stopped.");
    };
    server.write_all(&head.bytes)?;
    tunnel::join(browser, &server)
}
