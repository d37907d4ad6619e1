//! A real headless Chromium, driven over the DevTools protocol.

use std::fs;
use std::path::PathBuf;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use uuid::Uuid;

use crate::process::Server;
use crate::{Scratch, eventually, within};

const FLAGS: [&str; 12] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--lang=en-US",
    "--window-size=1280,900",
    "--remote-debugging-port=0",
];

/// On a machine with only loopback the browser says that it is offline, and pages then do not connect.
const ONLINE: &str = "Object.defineProperty(navigator, 'onLine', { get: () => true })";

/// One tab of a browser with an empty profile, which reaches only 127.0.0.1. Ended on drop.
pub struct Browser {
    tab: WebSocketStream<MaybeTlsStream<TcpStream>>,
    last_id: u64,
    // Declared before the world, so that it ends before that is removed.
    _server: Server,
    _scratch: Scratch,
}

impl Browser {
    /// The Chrome or Chromium on `PATH`. Chrome comes first, as Ubuntu's `chromium` is a confined snap.
    pub fn program() -> Option<PathBuf> {
        ["google-chrome", "chromium"].into_iter().find_map(|name| which::which(name).ok())
    }

    /// Starts the browser and goes to `url`.
    pub async fn open(scratch: &Scratch, url: &str) -> Self {
        let profile = scratch.root().join(format!("browser-{}", Uuid::new_v4()));
        let mut command = scratch.command(Self::program().expect("chromium or google-chrome is on PATH"));
        command.args(FLAGS).arg(format!("--user-data-dir={}", profile.display())).arg("about:blank");
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut server = Server::spawn(command, &profile.with_extension("log"));
        let announced = || {
            Some(fs::read_to_string(profile.join("DevToolsActivePort")).ok()?.split_once('\n')?.0.to_owned())
        };
        let port = server.ready("the browser to listen", announced).await;

        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let address = eventually("the browser's tab", async || {
            let reply = http.get(format!("http://127.0.0.1:{port}/json/list")).send().await.ok()?;
            let tab = reply.json::<Vec<Value>>().await.ok()?.into_iter().find(|it| it["type"] == "page")?;
            tab["webSocketDebuggerUrl"].as_str().map(str::to_owned)
        })
        .await;
        let (tab, _) = within("the tab's socket", connect_async(address)).await.unwrap();
        let mut browser = Self { tab, last_id: 0, _server: server, _scratch: scratch.clone() };
        browser.send("Page.enable", json!({})).await;
        browser.send("Page.addScriptToEvaluateOnNewDocument", json!({"source": ONLINE})).await;
        browser.send("Page.navigate", json!({"url": url})).await;
        browser
    }

    /// Reloads the page, and waits until the old one has gone.
    pub async fn reload(&mut self) {
        self.send("Runtime.evaluate", json!({"expression": "window.stale = true"})).await;
        self.send("Page.reload", json!({})).await;
        self.until("!window.stale").await;
    }

    /// Waits for an element with this role whose text holds `words`, and clicks it.
    pub async fn click(&mut self, role: &str, words: &str) {
        let click = format!("(found => (found?.click(), !!found))({})", element(role, words));
        self.until(&click).await;
    }

    /// Waits until the page has such an element.
    pub async fn wait_for(&mut self, role: &str, words: &str) {
        self.until(&format!("!!{}", element(role, words))).await;
    }

    /// Waits until the page has no such element.
    pub async fn wait_until_gone(&mut self, role: &str, words: &str) {
        self.until(&format!("!{}", element(role, words))).await;
    }

    /// Shows the page's text whenever it changes, which explains a failure.
    async fn until(&mut self, condition: &str) {
        let expression = format!("[{condition}, document.body?.innerText]");
        let mut shown = Value::Null;
        eventually(condition, async || {
            let reply =
                self.send("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
            let outcome = &mut reply.await["result"]["value"];
            if outcome[1] != shown {
                shown = outcome[1].take();
                eprintln!("page: {shown}");
            }
            (outcome[0] == true).then_some(())
        })
        .await;
    }

    /// A command's result; null if it failed, as one may while the page is being replaced.
    async fn send(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let command = json!({"id": self.last_id, "method": method, "params": params});
        self.tab.send(Message::text(command.to_string())).await.unwrap();
        loop {
            let message = within(method, self.tab.next()).await.expect("the tab is open").unwrap();
            let mut reply: Value = serde_json::from_slice(&message.into_data()).unwrap_or_default();
            if reply["id"] == self.last_id {
                return reply["result"].take();
            }
        }
    }
}

/// An expression for the last enabled match, which is the innermost where they nest.
fn element(role: &str, words: &str) -> String {
    let (selector, words) = (json!(format!("{role}, [role={role}]")), json!(words));
    format!(
        "[...document.querySelectorAll({selector})].findLast(it => !it.disabled && it.innerText.includes({words}))"
    )
}
