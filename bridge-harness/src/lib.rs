#![doc = include_str!("../README.md")]

mod api;
mod attached;
mod blocking;
mod calls;
mod choice;
mod connection;
mod dsh;
mod follow;
mod home;
mod install;
mod launch;
mod listener;
mod loaded_agents;
mod login_url;
mod managed;
mod output;
mod plugin;
mod process;
mod record;
mod requests;
mod socket;
mod source;
mod state_dir;
mod supervisor;
mod tool_names;
mod venv;
mod version;
mod wire;

pub use choice::Choice;
pub use dsh::{Connect, Dsh};
pub use launch::{Launch, installation_dirs};
pub use managed::{LOG_FILE, end_leftover};
pub use plugin::{Plugin, PluginConfig};
pub use record::stored_link;
pub use version::{MINIMUM_VERSION, is_tested};
