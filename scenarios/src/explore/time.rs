//! Shorthand for the many times that the generator and the shrinker write out.

use mcp_fault_servers::Span;

pub(super) const fn ms(millis: u64) -> Span {
    Span::from_millis(millis)
}

pub(super) const fn secs(seconds: u64) -> Span {
    Span::from_secs(seconds)
}

pub(super) fn later(at: Span, by: Span) -> Span {
    ms(at.as_millis() + by.as_millis())
}
