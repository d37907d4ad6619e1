//! File access for an agent, inside a path jail that cannot be raced.
//!
//! [`Folders`] says which folders are open and which stay closed, [`SensitiveNames`] which files are secret
//! wherever they lie, and [`Jail`] reads, lists and writes within both.
//!
//! A path is first resolved to its real form, and that is what is judged. It is then opened through
//! directory handles, following no link. So what is opened is exactly what was judged: if a
//! link has been swapped in meanwhile, the open fails.
//!
//! A hard link is the file itself, so one inside a root is open wherever its other names are.
//!
//! ```
//! use bridge_fs_jail::{ErrorKind, Folders, Jail, PageRequest, SensitiveNames, WriteMode};
//!
//! let (home, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! let folders = Folders::new(home.path().into(), vec![root.path().into()], vec![])?;
//! let jail = Jail::new(folders, SensitiveNames::new(["*.sqlite"])?);
//!
//! jail.write("notes/a.txt".as_ref(), b"one\r\ntwo\r\n", WriteMode::CreateNew)?;
//! assert_eq!(jail.read("notes/a.txt".as_ref(), PageRequest::default())?.lines, ["one", "two"]);
//! assert_eq!(jail.stat("../x".as_ref()).unwrap_err().kind, ErrorKind::OutsideRoots);
//! assert_eq!(jail.stat(".ENV".as_ref()).unwrap_err().kind, ErrorKind::Sensitive);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod folders;
mod handle;
mod jail;
mod list;
pub mod names;
mod read;
mod screened;
mod sensitive;
mod write;

pub use error::{ErrorKind, JailError};
pub use folders::Folders;
pub use handle::{Kind, Metadata};
pub use jail::Jail;
pub use list::{Entry, Listing};
pub use read::{Page, PageRequest, Position};
pub use sensitive::SensitiveNames;
pub use write::WriteMode;
