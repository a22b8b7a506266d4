//! The names of the checks, of their levels and of the verdicts.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A promise that a client makes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    /// Every operation ends by its deadline, and soon after a failure that the client could see.
    Settles,
    /// After the faults end, a call succeeds within a bound, unaided.
    #[default]
    Recovers,
    /// Attempts are bounded and fall off while failure lasts; `retry` and `Retry-After` are obeyed.
    Paced,
    /// No call with side effects runs twice.
    AtMostOnce,
    /// A harmless fault causes no crash, respawn or new session, and spares other calls.
    Contained,
    /// The wire obeys the specification.
    Protocol,
    /// Results are the server's own, and the application sees the server's tools.
    Truthful,
    /// No process, socket or traffic outlives a close or an abandoned attempt.
    CleanExit,
    /// Memory, descriptors, idle CPU and log volume level off.
    Bounded,
    /// One refresh per expiry; good tokens survive; no unattended login prompt.
    Credentials,
    /// The scenario's own expectations hold.
    Expect,
}

/// How serious a finding is, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Worth knowing. It never fails a run.
    Warning,
    /// The specification is silent, but users are harmed.
    Practice,
    /// It breaks a SHOULD of the specification.
    Should,
    /// It breaks a MUST of the specification.
    Must,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a run showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// A check found a broken promise.
    Fail,
    /// The run did not test what it set out to.
    Inconclusive,
    /// Every check held.
    Pass,
    /// The scenario does not apply to this client.
    Skip,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
