//! Small tools that know nothing of MCP.

pub(crate) mod interrupt;
#[cfg(feature = "cli")]
pub(crate) mod socket;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod text;
