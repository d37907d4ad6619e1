//! The real Hermes, run once against the scripted model.

use std::collections::HashSet;
use std::fs;
use std::process::Output;

use serde_json::{Value, json};

use crate::model::conversation::{items, messages, text_of};
use crate::model::placeholder::embedded_json;
use crate::{Scratch, Step, install, script, within};

const SERVER: &str = "dsh";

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
        let (home, model) = (scratch.home().join(".hermes"), scratch.model());
        fs::create_dir(&home).unwrap();
        fs::write(home.join("config.yaml"), self.config(model.url()).to_string()).unwrap();

        let mut command = tokio::process::Command::from(scratch.command(install::hermes()));
        command.args(["-z", &script(steps)]).env("HERMES_HOME", home).env("TMPDIR", scratch.root());
        // Harness's key must not offer Hermes a second provider.
        command.env_remove("DEEPSEEK_API_KEY");
        // Any look-up beyond loopback goes to the model as a proxy, which refuses them.
        command.env("HTTP_PROXY", model.url()).env("HTTPS_PROXY", model.url()).env("NO_PROXY", "127.0.0.1");
        let Output { status, stdout, stderr } =
            within("Hermes", command.kill_on_drop(true).output()).await.expect("Hermes starts");
        let output = String::from_utf8_lossy(&stdout).into_owned();
        assert!(
            status.success(),
            "Hermes ended with {status}:\n{output}{}",
            String::from_utf8_lossy(&stderr)
        );
        HermesRun::new(&model.agent_requests(), output)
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
        Self { tools: tools.map(str::to_owned).collect(), results: results.map(text_of).collect(), output }
    }

    /// The MCP server's tools that were offered, without Hermes's prefix.
    pub fn server_tools(&self) -> Vec<&str> {
        self.tools.iter().filter_map(|tool| tool.strip_prefix(&prefix())).collect()
    }

    /// The JSON that the server sent as result number `index`, without Hermes's wrapping.
    pub fn reply(&self, index: usize) -> Value {
        let result = &self.results[index];
        embedded_json(result)
            .and_then(|wrapped| serde_json::from_str(wrapped["result"].as_str()?).ok())
            .unwrap_or_else(|| panic!("Hermes's model got no JSON reply: {result}"))
    }
}

fn prefix() -> String {
    format!("mcp__{SERVER}__")
}
