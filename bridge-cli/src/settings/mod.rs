//! The settings: their keys, how the file is read, and what follows from them.

mod config;
mod keys;
mod load;
mod places;
pub mod sandbox;
mod secrets;
mod webhook;

pub use config::Config;
pub use keys::{AgentSettings, HarnessSettings, Settings};
pub use places::Places;
pub use secrets::{AuthToken, Secret, SecretUrl};
pub use webhook::Webhook;
