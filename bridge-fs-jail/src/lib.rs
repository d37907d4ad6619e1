//! Decides where an agent may work.
//!
//! [`Folders`] holds the rule: the roots that are open, and the protected folders that stay closed.
//!
//! ```
//! use bridge_fs_jail::{ErrorKind, Folders};
//!
//! let home = tempfile::tempdir()?;
//! let folders = Folders::new(home.path().into(), vec![], vec![home.path().join(".secrets")])?;
//! assert!(folders.task_folder(None)?.ends_with("dsh-workspace"));
//! assert_eq!(folders.task_folder(Some("~".as_ref())).unwrap_err().kind, ErrorKind::TooWide);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod folders;

pub use error::{ErrorKind, JailError};
pub use folders::Folders;
