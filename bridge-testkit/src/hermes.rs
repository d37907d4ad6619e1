//! The real Hermes, run once or as a gateway, against the scripted model.

use std::collections::HashSet;
use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::model::conversation::{items, messages, text_of};
use crate::model::placeholder::embedded_json;
use crate::process::{Server, show_log_on_panic};
use crate::{Model, Scratch, Step, free_port, install, script, within};

const SERVER: &str = "dsh";
const GATEWAY_LOG: &str = "gateway.log";

/// One `hermes -z` run, in a world and with a model of its own.
#[derive(Default)]
#[must_use]
pub struct Hermes {
    server: Option<(String, String)>,
}

/// What Hermes's model was shown.
#[derive(Debug)]
pub struct HermesRun {
    /// The names of the tools offered, Hermes's own included.
    pub tools: Vec<String>,
    /// The system prompt.
    pub system: String,
    /// Each tool result, in order and byte for byte.
    pub results: Vec<String>,
    /// What Hermes printed as its answer.
    pub output: String,
}

impl Hermes {
    /// A Hermes with no MCP server.
    pub fn new() -> Self {
        Self::default()
    }

    /// A Hermes whose one MCP server, `dsh`, is at `url`.
    pub fn with_server(url: impl Into<String>, token: impl Into<String>) -> Self {
        Self { server: Some((url.into(), token.into())) }
    }

    /// The step that calls one of that server's tools.
    pub fn call(tool: &str, args: Value) -> Step {
        Step::tool(format!("{}{tool}", prefix()), args)
    }

    /// Plays `steps` to their end. Panics if Hermes fails.
    pub async fn run(&self, steps: impl IntoIterator<Item = Step>) -> HermesRun {
        let scratch = Scratch::new();
        let model = scratch.model();
        play(configured(&scratch, &self.config(model.url())), model, steps).await
    }

    fn config(&self, model_url: &str) -> Value {
        let mut config = json!({
            "model": {
                "provider": "custom",
                "default": "scripted",
                "api_key": "none",
                "context_length": 200_000,
                "base_url": format!("{model_url}/v1"),
            },
            // The default of 1.5 s is tight on a busy machine.
            "mcp_discovery_timeout": 30,
            // Both would download programs.
            "security": {"allow_lazy_installs": false, "tirith_enabled": false},
        });
        if let Some((url, token)) = &self.server {
            let headers = json!({"Authorization": format!("Bearer {token}")});
            config["mcp_servers"] = json!({SERVER: {"url": url, "headers": headers}});
        }
        config
    }
}

impl HermesRun {
    fn new(requests: &[Value], output: String) -> Self {
        let first = requests.first().unwrap_or_else(|| panic!("Hermes never called its model:\n{output}"));
        let tools = items(&first["tools"]).iter().filter_map(|tool| tool["function"]["name"].as_str());
        // As first shown, since later requests may shorten old results.
        let mut seen = HashSet::new();
        let results = requests
            .iter()
            .flat_map(|request| messages(request, "tool"))
            .filter(|result| seen.insert(result["tool_call_id"].as_str()));
        let system = messages(first, "system").map(text_of).collect();
        Self {
            system,
            tools: tools.map(str::to_owned).collect(),
            results: results.map(text_of).collect(),
            output,
        }
    }

    /// The JSON that the server sent as result number `index`, without Hermes's wrapping.
    pub fn reply(&self, index: usize) -> Value {
        let result = &self.results[index];
        embedded_json(result)
            .and_then(|wrapped| serde_json::from_str(wrapped["result"].as_str()?).ok())
            .unwrap_or_else(|| panic!("Hermes's model got no JSON reply: {result}"))
    }
}

/// `hermes gateway run` with one webhook route, in a world and with a model of its own.
pub struct Gateway {
    server: Option<Server>,
    scratch: Scratch,
    port: u16,
}

impl Gateway {
    /// The key that the route's events must be signed with.
    pub const SECRET: &str = "the-gateway-route-secret";

    /// Picks a free port and starts nothing.
    pub fn prepare() -> Self {
        Self { server: None, scratch: Scratch::new(), port: free_port() }
    }

    /// Where events go.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/webhooks/{SERVER}", self.port)
    }

    /// The model, whose prompt for an event is `Harness task ID: EVENT_TYPE`.
    pub fn model(&self) -> &Model {
        self.scratch.model()
    }

    /// Starts it and waits until it listens.
    pub async fn start(&mut self) {
        let route = json!({"secret": Self::SECRET, "prompt": "Harness task {task.id}: {event_type}", "deliver": "log"});
        let extra = json!({"host": "127.0.0.1", "port": self.port, "routes": {SERVER: route}});
        let mut config = Hermes::new().config(self.model().url());
        config["platforms"] = json!({"webhook": {"enabled": true, "extra": extra}});
        let mut command = configured(&self.scratch, &config);
        command.args(["gateway", "run"]);
        let server = self.server.insert(Server::spawn(command, &self.scratch.root().join(GATEWAY_LOG)));
        server
            .ready("the gateway to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok())
            .await;
    }

    /// Ends it and waits for the exit.
    pub fn stop(&mut self) {
        self.server = None;
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        show_log_on_panic(&self.scratch.root().join(GATEWAY_LOG));
    }
}

/// A Hermes that lives in a test's own world, with a model of its own and settings as a person writes them.
pub struct HermesHome {
    scratch: Scratch,
    model: Model,
}

impl HermesHome {
    /// Writes a commented, block-style `config.yaml` that names no MCP server.
    pub fn new(scratch: &Scratch) -> Self {
        let model = Model::start();
        let mut text = "# My settings, 我的设置\n".to_owned();
        for (name, value) in Hermes::new().config(model.url()).as_object().unwrap() {
            let inside = value.as_object().map_or_else(
                || format!(" {value}"),
                |block| block.iter().map(|(key, value)| format!("\n  {key}: {value}")).collect(),
            );
            text += &format!("\n{name}:{inside}  # about {name}\n");
        }
        write_config(scratch, &text);
        Self { scratch: scratch.clone(), model }
    }

    /// A file in Hermes's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        home(&self.scratch).join(name)
    }

    /// `hermes` with no arguments.
    pub fn command(&self) -> Command {
        command(&self.scratch, &self.model)
    }

    /// Plays `steps` to their end. Panics if Hermes fails.
    pub async fn run(&self, steps: impl IntoIterator<Item = Step>) -> HermesRun {
        play(self.command(), &self.model, steps).await
    }
}

async fn play(command: Command, model: &Model, steps: impl IntoIterator<Item = Step>) -> HermesRun {
    let (mut command, earlier) = (tokio::process::Command::from(command), model.agent_requests().len());
    command.args(["-z", &script(steps)]);
    let Output { status, stdout, stderr } =
        within("Hermes", command.kill_on_drop(true).output()).await.expect("Hermes starts");
    let output = String::from_utf8_lossy(&stdout).into_owned();
    assert!(status.success(), "Hermes ended with {status}:\n{output}{}", String::from_utf8_lossy(&stderr));
    HermesRun::new(&model.agent_requests()[earlier..], output)
}

fn home(scratch: &Scratch) -> PathBuf {
    scratch.home().join(".hermes")
}

fn write_config(scratch: &Scratch, text: &str) {
    fs::create_dir_all(home(scratch)).unwrap();
    fs::write(home(scratch).join("config.yaml"), text).unwrap();
}

/// `hermes`, with `config` written to a home in `scratch`.
fn configured(scratch: &Scratch, config: &Value) -> Command {
    write_config(scratch, &config.to_string());
    command(scratch, scratch.model())
}

fn command(scratch: &Scratch, model: &Model) -> Command {
    let mut command = scratch.command(install::hermes());
    command.env("HERMES_HOME", home(scratch)).env("TMPDIR", scratch.root());
    // Harness's key must not offer Hermes a second provider.
    command.env_remove("DEEPSEEK_API_KEY");
    // Any look-up beyond loopback goes to the model as a proxy, which refuses them.
    command.env("HTTP_PROXY", model.url()).env("HTTPS_PROXY", model.url()).env("NO_PROXY", "127.0.0.1");
    command
}

fn prefix() -> String {
    format!("mcp__{SERVER}__")
}
