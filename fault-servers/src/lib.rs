//! MCP servers that misbehave on a script.
