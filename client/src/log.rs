//! What the client logs, and how it keeps that short: a flapping server must not fill a disk.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Level, debug, error, info, warn};

use crate::{
    event::{State, Status},
    policy::Policy,
    secrets::Secrets,
    text::printable,
    timing::RateLimit,
};

/// The lines that a server causes. One rate limit covers all of its connections.
pub(crate) struct ServerLog {
    server: Arc<str>,
    /// The limit, and how many lines it has dropped since the last that passed.
    limit: Mutex<(RateLimit, u64)>,
    pub secrets: Secrets,
}

impl ServerLog {
    pub fn new(server: Arc<str>, policy: &Policy) -> Self {
        Self {
            server,
            limit: Mutex::new((RateLimit::new(policy.log_burst, policy.log_interval), 0)),
            secrets: Secrets::default(),
        }
    }

    pub fn write(&self, level: Level, source: &str, text: &str) {
        // A line that is filtered out must not count against the rate limit.
        if level > tracing::level_filters::LevelFilter::current() {
            return;
        }
        let Some(dropped) = self.admit() else { return };
        let (server, dropped, text) =
            (&*self.server, (dropped > 0).then_some(dropped), printable(&self.secrets.mask(text)));
        match level {
            Level::ERROR => error!(server, source, dropped, "{text}"),
            Level::WARN => warn!(server, source, dropped, "{text}"),
            Level::INFO => info!(server, source, dropped, "{text}"),
            _ => debug!(server, source, dropped, "{text}"),
        }
    }

    fn admit(&self) -> Option<u64> {
        let (limit, dropped) = &mut *self.limit.lock();
        if limit.admit(Instant::now()) {
            return Some(mem::take(dropped));
        }
        *dropped += 1;
        None
    }
}

/// Logs changes of state. A lost connection, a new reason to park and a revival are warnings.
/// Retries and repeats are logged at debug level.
#[derive(Default)]
pub(crate) struct StateLog {
    proven: bool,
    /// Why the server last parked, unless it has proven itself since.
    parked_for: Option<Arc<str>>,
    revival_announced: bool,
}

impl StateLog {
    pub fn proven(&mut self) {
        *self = Self { proven: true, ..Self::default() };
    }

    pub fn transition(
        &mut self,
        server: &str,
        from: State,
        to: State,
        reason: &Arc<str>,
        status: &Status,
    ) {
        let was_proven = from == State::Serving && mem::take(&mut self.proven);
        match to {
            State::Closing if was_proven && status.last_error.is_some() => {
                warn!(server, "connection lost: {reason}");
            }
            State::Parked if self.parked_for.replace(reason.clone()).as_ref() != Some(reason) => {
                warn!(server, "parked: {reason}");
            }
            State::Serving
                if self.parked_for.is_some()
                    && !mem::replace(&mut self.revival_announced, true) =>
            {
                warn!(server, "revived");
            }
            _ => debug!(server, %from, "{to}: {reason}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tracing_test::traced_test;

    use super::*;
    use crate::config::Endpoint;

    #[test]
    #[traced_test]
    fn a_server_cannot_echo_its_credentials_into_the_log() {
        let env = [("API_KEY", "hunter2!"), ("DATA_DIR", "/srv/data")]
            .map(|(name, value)| (name.into(), value.into()));
        let log = ServerLog::new("files".into(), &Policy::default());
        let mut command = crate::env::Command::default();
        command.env = env.into();
        log.secrets.learn_entry(&Endpoint::Stdio(command));
        log.write(Level::ERROR, "stderr", "hunter2! does not open /srv/data");
        assert!(logs_contain("[redacted] does not open /srv/data"));
    }

    #[tokio::test(start_paused = true)]
    #[traced_test]
    async fn a_flood_of_server_lines_is_capped_and_the_loss_is_counted() {
        let log = ServerLog::new("files".into(), &Policy::default());
        for line in 0..150 {
            log.write(Level::ERROR, "log", &format!("line {line}."));
        }
        assert!(logs_contain("line 99. server=\"files\"") && !logs_contain("line 100."));
        tokio::time::advance(Duration::from_secs(1)).await;
        log.write(Level::ERROR, "log", "later");
        assert!(logs_contain("dropped=50"));
    }
}
