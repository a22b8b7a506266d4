//! Real time that begins with the client's first contact, so that its user need not hurry to set it
//! up.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use mcp_fault_servers::{Clock, TokioClock};
use tokio::sync::SetOnce;

#[derive(Clone, Default)]
pub(super) struct Stopwatch(Arc<SetOnce<TokioClock>>);

impl Stopwatch {
    /// Only the first call has an effect.
    pub fn start(&self) {
        let _ = self.0.set(TokioClock::default());
    }
}

impl Clock for Stopwatch {
    fn now(&self) -> Duration {
        self.0.get().map_or(Duration::ZERO, Clock::now)
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        let clock = self.0.clone();
        Box::pin(async move {
            if !deadline.is_zero() {
                clock.wait().await.sleep_until(deadline).await;
            }
        })
    }
}
