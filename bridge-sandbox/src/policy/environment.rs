//! The variables of a process.

use std::collections::BTreeMap;

/// Variables by name.
pub type Environment = BTreeMap<String, String>;
