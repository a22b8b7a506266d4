//! Plain data that every other layer shares: what a run is to do, and what it did.

pub(crate) mod adapter;
pub(crate) mod bounds;
pub(crate) mod check;
pub(crate) mod fault_kind;
pub(crate) mod history;
pub(crate) mod measured;
pub(crate) mod rule;
pub(crate) mod scenario;
