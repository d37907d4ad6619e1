//! The options of every command that lists.

use std::path::PathBuf;

use bridge_api::{Failure, tools::Paging};

use crate::input;

#[derive(clap::Args)]
pub struct ListArgs {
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

impl ListArgs {
    pub fn cwd(&self) -> Result<Option<PathBuf>, Failure> {
        self.cwd.clone().map(input::folder).transpose()
    }

    pub fn paging(&self) -> Paging {
        Paging { offset: self.offset, limit: self.limit }
    }
}
