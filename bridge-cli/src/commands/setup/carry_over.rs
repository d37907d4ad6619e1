//! Taking the provider, model and API keys from an older Harness's home to the bridge's own.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use bridge_api::{ErrorCode, Failure, tools::ServerStatus};
use bridge_core::harness::HarnessState;
use serde_json::{Map, Value};

use super::edit::Edit;
use crate::{
    client::Client,
    env_file::API_KEY,
    home_files::{self, read_yaml},
    layout::plain,
    settings::Config,
};

/// The sections of Harness's settings that give the default model, and that describe providers.
const MODEL: &str = "agent-default-model";
const PROVIDERS: [&str; 2] = ["llm-deepseek", "llm-pi-ai"];
/// At its start, Harness takes in the sections of this file that it can use, and renames it.
const TO_IMPORT: &str = "settings.yaml";
const IMPORTED: &str = "settings.yaml.imported";
/// It does that just after it is ready.
const IMPORT_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
const SET_BY_HAND: &str =
    "set the provider up in the Web UI (`hermes-dsh-bridge ui`), set `model` in the bridge's settings";

pub struct CarryOver {
    from: PathBuf,
    to: PathBuf,
    keys: BTreeMap<String, String>,
    /// Empty once they have been carried over, so that later choices stay.
    sections: Result<Map<String, Value>, String>,
}

impl CarryOver {
    /// `None` unless Harness runs on the bridge's own home.
    pub async fn find(config: &Config) -> Option<Self> {
        if config.settings.harness.url.is_some() {
            return None;
        }
        // The server reports a choice that fails.
        let choice = config.launch().choose().await.ok()?;
        let (from, to) = (choice.old_home?, choice.home);
        let mut sections = if to.join(IMPORTED).exists() { Ok(Map::new()) } else { model_sections(&from) };
        // The bridge's own settings outrank Harness's default, and are the way past one that cannot be read.
        if config.settings.model.is_some() || config.settings.provider.is_some() {
            let mut providers = sections.unwrap_or_default();
            providers.remove(MODEL);
            sections = Ok(providers);
        }
        let mut keys = home_files::keys(&from);
        // A provider's key may be only in this shell, which a server that Hermes starts does not inherit.
        for name in sections.iter().flat_map(key_variables) {
            keys.extend(std::env::var(name).ok().filter(|key| !key.is_empty()).map(|key| (name.into(), key)));
        }
        Some(Self { from, to, keys, sections })
    }

    pub fn has_api_key(&self) -> bool {
        self.keys.contains_key(API_KEY)
    }

    pub fn edits(&self) -> Result<Vec<Edit>, Failure> {
        let mut edits = Vec::new();
        if !self.keys.is_empty() {
            // Harness looks here last, so a key in `harness.env` or from its Web UI still wins.
            edits.push(Edit::of_variables(self.to.join(".env"), &Vec::from_iter(self.keys.clone()))?);
        }
        if let Some(sections) = self.sections.as_ref().ok().filter(|sections| !sections.is_empty()) {
            // A provider's section can hold a key in a header.
            let shown = sections.keys().map(|name| format!("{name}: ***\n")).collect();
            let text = format!("{:#}\n", Value::Object(sections.clone()));
            edits.push(Edit::new(self.to.join(TO_IMPORT), shown, |_| Ok(text))?);
        }
        Ok(edits)
    }

    /// Fails with all that the running Harness has not taken over.
    pub async fn verify(&self, config: &Config) -> Result<(), Failure> {
        let (client, deadline) = (Client::starting(config).await?, Instant::now() + IMPORT_LIMIT);
        let (status, mut missing) = loop {
            let status = client.settled_status().await?;
            let missing = match &self.sections {
                Ok(wanted) => self.missing_settings(wanted, &status),
                Err(why) => break (status, vec![format!("the provider and model, since {why}")]),
            };
            if missing.is_empty() || status.harness.state == HarnessState::Down || Instant::now() > deadline {
                break (status, missing);
            }
            tokio::time::sleep(POLL).await;
        };
        let mut steps = Vec::new();
        if !missing.is_empty() {
            // This makes the next run try again.
            let _ = fs::remove_file(self.to.join(IMPORTED));
            steps.push(SET_BY_HAND.to_owned());
        }
        if status.has_api_key == Some(false) {
            missing.push("the API key".into());
            steps.push(format!("set {API_KEY}"));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let (what, why) = (missing.join(", "), format!("Harness does not run on {}", self.from.display()));
        let fix = match status.harness.error {
            Some(error) => format!("get Harness running, and run this command again. {error}"),
            None => format!("{}, and run this command again", steps.join(", ")),
        };
        Err(Failure::new(ErrorCode::NotCarriedOver, "cannot carry over", what, why, fix))
    }

    fn missing_settings(&self, wanted: &Map<String, Value>, status: &ServerStatus) -> Vec<String> {
        let taken = model_sections(&self.to).unwrap_or_default();
        let lost = PROVIDERS.iter().filter(|name| wanted.contains_key(**name) && !taken.contains_key(**name));
        let mut missing = Vec::from_iter(lost.map(|name| format!("the provider settings {name}")));
        let default = wanted.get(MODEL).unwrap_or(&Value::Null);
        // Harness takes any provider as its default, even one that it lacks or has no key for.
        if let Some(provider) = default.get("provider").map(plain) {
            let has_key = status.providers.as_ref().is_some_and(|providers| providers.contains(&provider));
            if !has_key || status.provider.as_ref() != Some(&provider) {
                missing.push(format!("the provider {provider} with its key"));
            }
        }
        if let Some(model) = default.get("model").map(plain)
            && status.model.as_ref() != Some(&model)
        {
            missing.push(format!("the model {model}"));
        }
        missing
    }
}

/// The sections on models that a home's patches and settings file give, by name.
fn model_sections(home: &Path) -> Result<Map<String, Value>, String> {
    let is_wanted = |name: &str, values: &Value| {
        (name == MODEL || PROVIDERS.contains(&name)) && values.as_object().is_some_and(|it| !it.is_empty())
    };
    let mut sections = Map::new();
    for patch in ["profiles/web/cordis.patch.yml", "cordis.patch.yml"].map(|name| home.join(name)) {
        let entries = read_yaml(&patch)?;
        for entry in
            entries.as_array().into_iter().flatten().filter(|it| is_wanted(&plain(&it["id"]), &it["config"]))
        {
            if has_expressions(&patch) {
                return Err(format!("{} holds expressions that only Harness can evaluate", patch.display()));
            }
            sections.insert(plain(&entry["id"]), entry["config"].clone());
        }
    }
    let settings = read_yaml(&home.join(TO_IMPORT))?;
    for (name, values) in settings.as_object().into_iter().flatten().filter(|(name, it)| is_wanted(name, it))
    {
        for (key, value) in values.as_object().into_iter().flatten() {
            sections.entry(name).or_insert(Value::Null)[key] = value.clone();
        }
    }
    Ok(sections)
}

/// The parser would take a `!!js` expression for plain text.
fn has_expressions(patch: &Path) -> bool {
    fs::read_to_string(patch).is_ok_and(|text| text.contains("!!js "))
}

/// The names of the variables in which the providers look for their keys.
fn key_variables(sections: &Map<String, Value>) -> impl Iterator<Item = &str> {
    let listed =
        sections.values().filter_map(|section| section["providers"].as_object()).flat_map(Map::values);
    sections.values().chain(listed).filter_map(|provider| provider["apiKeyEnv"].as_str())
}
