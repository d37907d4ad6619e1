//! An MCP server through which Hermes delegates coding tasks to DeepSeek Harness
fn main() {}
