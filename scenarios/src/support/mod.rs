//! Small tools that know nothing of MCP.

pub(crate) mod interrupt;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod text;
