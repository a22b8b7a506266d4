//! The time that a client is given. These are generous on purpose; `docs/checks.md` states them.

use std::time::Duration;

use crate::model::{
    adapter::Profile,
    scenario::{Scenario, Verb},
};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The longest that an operation may take when the client has no known deadline for it.
pub(crate) const CEILING: Duration = secs(360);
/// How long such an operation is watched, to tell a long timeout from none.
pub(crate) const PATIENCE: Duration = secs(900);
/// A default timeout that is longer than this is as good as none.
const LONGEST_DEFAULT: Duration = secs(3_600);
/// How long progress may keep extending an operation.
pub(crate) const LONGEST_PROGRESS: Duration = secs(3_600);
/// How long one login may add to an operation.
pub(crate) const LOGIN: Duration = secs(600);
/// Every client should wait this long for a child to start. One that takes longer may cost
/// attempts.
pub(crate) const USUAL_START: Duration = secs(30);
/// The longest that a close may take.
pub(crate) const CLOSING: Duration = secs(60);
/// How soon a call must end after a failure that the client could see.
pub(crate) const PROMPTLY: Duration = secs(20);
/// How long a client has for a message that it owes, such as the answer to a ping.
pub(crate) const GRACE: Duration = secs(5);
/// How soon after the faults a call must succeed.
pub(crate) const RECOVERY: Duration = secs(900);
/// How soon after recovery the tools must be the server's.
pub(crate) const CATCH_UP: Duration = secs(400);
/// How long a process or a stream may outlive its close.
pub(crate) const CLEAN_UP: Duration = secs(15);
/// How long a closed client is watched.
pub(crate) const LINGER: Duration = secs(40);

/// All that differs between what the reference client promises and what any client owes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// How far past its deadline a call may end.
    pub lateness: Duration,
    /// Whether each call may bring an attempt to connect.
    pub connects_on_demand: bool,
    /// Whether the client may give up for good when its first connect fails.
    pub may_abandon_first_connect: bool,
    /// How long a session must be idle before the client may end it.
    pub idle_session: Duration,
    /// Whether idle sockets and the child's stderr may belong to the rest of the process.
    pub shares_process: bool,
    /// Whether the scenario's policy, and its expectations of that policy, apply.
    pub has_policy: bool,
}

impl Bounds {
    const STRICT: Self = Self {
        lateness: secs(3),
        connects_on_demand: false,
        may_abandon_first_connect: false,
        idle_session: Duration::MAX,
        shares_process: false,
        has_policy: true,
    };
    const GENEROUS: Self = Self {
        // Some clients first spend a few seconds on telling the server.
        lateness: secs(10),
        connects_on_demand: true,
        may_abandon_first_connect: true,
        idle_session: secs(60),
        shares_process: true,
        has_policy: false,
    };

    pub fn of(client: &Profile) -> Self {
        if client.is_ours() { Self::STRICT } else { Self::GENEROUS }
    }
}

/// The deadline that the client is known to give an operation for which the application named
/// `timeout`.
pub(crate) fn deadline(
    op: Verb,
    timeout: Option<Duration>,
    scenario: &Scenario,
    client: &Profile,
) -> Option<Duration> {
    let own = timeout.filter(|_| client.honours.contains("timeout_ms"));
    own.or_else(|| standing_timeout(scenario, client)).filter(|_| op == Verb::Call)
}

/// The one timeout that the client was given for the server, or else the one that it declares.
pub(crate) fn standing_timeout(scenario: &Scenario, client: &Profile) -> Option<Duration> {
    let declared = client.default_timeout_ms.map(Duration::from_millis);
    server_timeout(scenario, client)
        .or(declared.filter(|it| !it.is_zero() && *it <= LONGEST_DEFAULT))
}

/// The timeout to give a client that takes one for the whole server: the shortest that the scenario
/// names, unless a call that should succeed or be cancelled needs longer.
pub(crate) fn server_timeout(scenario: &Scenario, client: &Profile) -> Option<Duration> {
    const SPARE: Duration = secs(5);
    const USUAL: Duration = secs(30);
    client.honours.get("server_timeout_ms")?;
    let steps = scenario.steps.iter().filter(|step| step.at.duration() >= scenario.begins());
    let shortest = steps.clone().filter_map(|step| step.timeout).min().map_or(USUAL, Into::into);
    let needs = steps.filter_map(|step| {
        let lasts = step.cancel_after.or(step.takes);
        lasts.filter(|lasts| step.timeout.is_none_or(|timeout| *lasts < timeout))
    });
    let needs = needs.chain(Some(scenario.server.startup).filter(|it| it.as_millis() > 0));
    let needs = needs.chain(scenario.answers);
    Some(needs.map(|takes| takes.duration() + SPARE).fold(shortest, Duration::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calls_deadline_is_its_own_then_the_servers_then_the_declared_one() {
        let steps = "format = 1\nabout = ''\ncheck = 'settles'\nstep = [\
                     { do = 'call', timeout = '10s' }, \
                     { do = 'call', tool = 'sleep', takes = '15s' }, \
                     { do = 'call', tool = 'sleep', takes = '90s', timeout = '20s' }]";
        let scenario: Scenario = toml::from_str(steps).unwrap();
        let client = || Profile::new("c", "1").default_timeout(secs(5));
        for (client, expected) in [
            (client().honours(["timeout_ms", "server_timeout_ms"]), Some(10)),
            (client().honours(["server_timeout_ms"]), Some(20)),
            (client(), Some(5)),
            (client().default_timeout(secs(3_601)), None),
            (client().default_timeout(secs(0)), None),
            (Profile::new("c", "1"), None),
        ] {
            let found = deadline(Verb::Call, Some(secs(10)), &scenario, &client);
            assert_eq!(found, expected.map(secs));
        }
    }
}
