//! Repository chores
fn main() {}
