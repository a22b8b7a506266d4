//! Counts what a simulated client logs, for the `bounded` check.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tracing::{Event, Level, Metadata, Subscriber, level_filters::LevelFilter, span};

/// Counts the lines that an application would see at the usual level, `info`.
#[derive(Clone, Default)]
pub(super) struct LogCounter(Arc<AtomicU64>);

impl LogCounter {
    pub fn lines(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Subscriber for LogCounter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // What rmcp says as its loop ends depends on a random tie, which skipping time would
        // change.
        let least = if metadata.target() == "rmcp::service" { Level::WARN } else { Level::INFO };
        metadata.is_event()
            && *metadata.level() <= least
            && !metadata.target().starts_with("turmoil")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, _: &Event<'_>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
