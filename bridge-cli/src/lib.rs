//! The command line of `hermes-dsh-bridge`: its settings, its state folder, and its commands.
//!
//! Commands are clients of the server's private socket, so each tool has one code path. They send the typed
//! requests of [`bridge_api::tools`], and start a server if none runs. The server itself is not here: the
//! binary hands it to [`main`], and builds it from a [`Config`](settings::Config).
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     bridge_cli::main(async |_args, config| {
//!         println!("a server would keep its state in {}", config.state_dir().display());
//!         Ok(())
//!     })
//! }
//! ```

mod client;
mod command_line;
mod commands;
mod connection;
mod detach;
mod dispatch;
pub mod env_file;
mod escape;
mod exit;
pub mod failure;
mod home_files;
mod input;
mod layout;
mod output;
pub mod port;
pub mod settings;
pub mod socket;
pub mod state;

pub use command_line::ServeArgs;
pub use dispatch::main;
pub use output::wants_colour;
