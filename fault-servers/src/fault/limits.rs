//! The sizes and rates past which a fault or a setting is refused.

use crate::{
    invalid::{Invalid, ensure},
    span::Span,
};

/// Bytes that one use of an action may add.
pub(crate) const BYTES: usize = 64 << 20;
/// Copies in one burst.
pub(crate) const COPIES: usize = 100_000;
/// Tools that a server offers.
pub(crate) const TOOLS: usize = 10_000;
/// Steps in a JSON pointer. Each nests the reply, and serialising that takes stack.
pub(crate) const POINTER_DEPTH: usize = 64;
/// The shortest period of anything that repeats.
const PERIOD: Span = Span::from_millis(10);

pub(crate) fn at_most(key: &str, value: usize, limit: usize) -> Result<(), Invalid> {
    ensure(value <= limit, format_args!("`{key}` is {value}, and the limit is {limit}"))
}

pub(crate) fn period(key: &str, value: Option<Span>) -> Result<(), Invalid> {
    ensure(
        value.is_none_or(|value| value >= PERIOD),
        format_args!("`{key}` must be at least {PERIOD}"),
    )
}
