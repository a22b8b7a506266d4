//! The resilience test for MCP clients.
