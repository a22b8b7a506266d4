//! What every part of one client shares.

use std::{sync::Arc, time::Duration};

use rmcp::model::Implementation;
use tokio::time::Instant;

use crate::{
    env::Environment, handlers::Handlers, interests::Interests, log::ServerLog, net::HttpOptions,
    policy::Policy, seams::Seams, timing::after,
};

pub(crate) struct Context {
    /// The server's name in the application.
    pub name: Arc<str>,
    pub policy: Policy,
    pub env: Arc<dyn Environment>,
    pub identity: Implementation,
    pub handlers: Handlers,
    pub http: HttpOptions,
    pub seams: Seams,
    pub log: ServerLog,
    pub interests: Arc<Interests>,
    pub variables: Option<Variables>,
}

/// The application's own values for `${NAME}` references.
pub(crate) type Variables = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

impl Context {
    /// The value of a `${NAME}` reference.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables.as_ref().and_then(|own| own(name)).or_else(|| self.env.var(name))
    }

    pub async fn sleep(&self, wait: Duration) {
        if !wait.is_zero() {
            self.env.sleep_until(after(Instant::now(), wait)).await;
        }
    }

    /// The future's output, if it comes in time. No timer is set for a future that is ready.
    pub async fn within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep(limit) => None,
        }
    }

    /// How long each graceful step of a close may take.
    pub fn close_grace(&self) -> Duration {
        self.policy.shutdown_timeout / 5
    }
}
