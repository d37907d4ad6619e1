//! End-to-end tests: the built binary, a real Harness and the real Hermes. Only the model is scripted.

#![expect(clippy::unwrap_used, reason = "a test's helper should fail its test at once")]

mod approvals;
mod cases;
mod changes;
mod chaos;
mod checks;
mod commands;
mod cost;
mod doctor;
mod example_client;
mod false_done;
mod files;
mod hermes;
mod hung_mount;
mod landing;
mod limits;
mod look_up;
mod lost_work;
mod mcp;
mod needles;
mod official_clients;
mod old_home;
mod operation;
mod own_agent;
mod plans;
mod plugin;
mod policy;
mod queue;
mod queue_faults;
mod recovery;
mod released_state;
mod sandbox;
mod secrets;
mod serve;
mod sessions;
mod setup;
mod shell;
mod stdio;
mod store;
mod task_commands;
mod tasks;
mod versions;
mod web_ui;
mod webhooks;
mod world;
