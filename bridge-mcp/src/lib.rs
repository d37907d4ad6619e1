//! The MCP tools and HTTP transport of hermes-dsh-bridge
