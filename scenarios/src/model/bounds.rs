//! The time that a client is given. These are generous on purpose; `docs/checks.md` states them.

use std::time::Duration;

use crate::model::{adapter::Profile, scenario::Verb};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The longest that an operation may take when the client honours no deadline for it.
pub(crate) const CEILING: Duration = secs(360);
/// How long one login may add to that.
pub(crate) const LOGIN: Duration = secs(600);
/// How far past its deadline a call may end.
const LATENESS: Duration = secs(3);
/// The same for other clients, which may first spend a few seconds on telling the server.
const OTHERS_LATENESS: Duration = secs(10);
/// The longest that a close may take.
const CLOSING: Duration = secs(60);
/// How soon a call must end after a failure that the client could see.
pub(crate) const PROMPTLY: Duration = secs(20);
/// How soon after the faults a call must succeed.
pub(crate) const RECOVERY: Duration = secs(900);
/// How soon after recovery the tools must be the server's.
pub(crate) const CATCH_UP: Duration = secs(400);
/// How long a process or a stream may outlive its close.
pub(crate) const CLEAN_UP: Duration = secs(15);
/// How long a closed client is watched.
pub(crate) const LINGER: Duration = secs(40);

/// How long an operation may take. `takes` is how long the tool itself needs.
pub(crate) fn allowed(
    op: Verb,
    timeout: Option<Duration>,
    takes: Option<Duration>,
    client: &Profile,
) -> Duration {
    match (op, timeout) {
        (Verb::Close, _) => CLOSING,
        (_, Some(timeout)) if client.honours.contains("timeout_ms") => {
            timeout + if client.is_ours() { LATENESS } else { OTHERS_LATENESS }
        }
        _ => CEILING + takes.unwrap_or_default(),
    }
}
