//! Lists the tools again when their `ttlMs` has passed, for a server that announces no changes.

use std::time::Duration;

use super::Session;
use crate::{
    lifecycle::Report,
    timing::{doubled, jittered},
};

/// Even a list that is stale at once is kept for this long.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);

/// What is known of the latest list of the tools.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    pub lifetime: Duration,
    /// Whether it differs from the one before.
    pub changed: bool,
}

impl Session {
    /// A stale list is fetched again at its next use. The application reads the tools without
    /// waiting, so one that is not used is fetched too, less and less often while it stays the
    /// same.
    pub(super) async fn keep_tools_fresh(&self) {
        let (policy, used) = (&self.context.policy, &self.context.interests.tools_used);
        let mut listings = self.last_listing.subscribe();
        let mut rng = fastrand::Rng::with_seed(self.context.env.seed());
        let mut unchanged = 0_u32;
        if listings.borrow().is_some() {
            listings.mark_changed();
        }
        while listings.changed().await.is_ok() {
            let Some(Listing { lifetime, changed }) = *listings.borrow_and_update() else {
                continue;
            };
            unchanged = if changed { 0 } else { unchanged.saturating_add(1) };
            self.context.sleep(lifetime.max(SHORTEST_LIFETIME)).await;
            // A use from the time when the list was fresh does not count.
            self.context.within(Duration::ZERO, used.notified()).await;
            let idle = doubled(SHORTEST_LIFETIME, unchanged, policy.keepalive);
            self.context.within(jittered(idle, policy.jitter, &mut rng), used.notified()).await;
            self.inbox.notices.report(Report::ToolsChanged).await;
        }
    }
}
