//! A path jail for agents' file access
