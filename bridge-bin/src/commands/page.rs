//! The options of every command that lists.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::folder;

#[derive(clap::Args)]
pub struct Page {
    /// Only those of this folder
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// How many to show, at most 100 [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How many to skip
    #[arg(long, value_name = "N")]
    offset: Option<usize>,
}

impl Page {
    pub fn into_arguments(self) -> Result<Value, bridge_core::Failure> {
        Ok(json!({"cwd": self.cwd.map(folder).transpose()?, "limit": self.limit, "offset": self.offset}))
    }
}
