//! Whether the user has asked every run to stop.

use std::sync::atomic::{AtomicBool, Ordering};

static REQUESTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

#[cfg(feature = "cli")]
pub(crate) fn request() {
    REQUESTED.store(true, Ordering::Relaxed);
}
