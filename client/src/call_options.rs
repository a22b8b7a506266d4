//! The settings of a single call.

use std::{fmt, sync::Arc, time::Duration};

use rmcp::model::ProgressNotificationParam;

use crate::message::OnProgress;

/// How one call differs from the [`Policy`](crate::policy::Policy).
#[derive(Clone, Default)]
#[must_use]
pub struct CallOptions {
    pub(crate) timeout: Option<Duration>,
    pub(crate) extend_on_progress: Option<bool>,
    pub(crate) allow_resend: bool,
    pub(crate) on_progress: Option<OnProgress>,
}

impl CallOptions {
    /// Sets the time that the call may take, waiting for a connection included.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets each progress notification restart the timeout, up to the policy's `call_ceiling`. By
    /// default it does so unless the call has a [`timeout`](Self::timeout) of its own.
    pub fn extend_on_progress(self, extend_on_progress: bool) -> Self {
        Self { extend_on_progress: Some(extend_on_progress), ..self }
    }

    /// Lets the call be sent again after its reply was lost, although it may have run.
    ///
    /// Tools that the server marks as read-only or idempotent are sent again without this.
    pub fn allow_resend(self, allow_resend: bool) -> Self {
        Self { allow_resend, ..self }
    }

    /// Sets a function that is given the call's progress. It runs on the connection's reader, so it
    /// must be quick.
    pub fn on_progress(
        self,
        on_progress: impl Fn(ProgressNotificationParam) + Send + Sync + 'static,
    ) -> Self {
        Self { on_progress: Some(Arc::new(on_progress)), ..self }
    }
}

impl fmt::Debug for CallOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallOptions")
            .field("timeout", &self.timeout)
            .field("extend_on_progress", &self.extend_on_progress)
            .field("allow_resend", &self.allow_resend)
            .finish_non_exhaustive()
    }
}
