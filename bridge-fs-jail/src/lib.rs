#![doc = include_str!("../README.md")]

mod error;
mod folders;
mod handle;
mod jail;
mod list;
pub mod names;
mod read;
mod resolved;
mod sensitive;
mod visible;
mod write;

pub use error::{ErrorKind, JailError};
pub use folders::Folders;
pub use handle::{Kind, Metadata};
pub use jail::Jail;
pub use list::{Entry, Listing};
pub use read::{Page, PageRequest, Position};
pub use sensitive::SensitiveNames;
pub use write::WriteMode;
