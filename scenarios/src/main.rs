//! The `mcp-chaos` command.

fn main() {}
