//! The error for input that fails validation.

use std::fmt::Display;

/// Why a fault, a setting or a name was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    pub(crate) fn new(reason: impl Display) -> Self {
        Self(reason.to_string())
    }
}

/// Fails with `reason` unless `condition` holds.
pub(crate) fn ensure(condition: bool, reason: impl Display) -> Result<(), Invalid> {
    if condition { Ok(()) } else { Err(Invalid::new(reason)) }
}
