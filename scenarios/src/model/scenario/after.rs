//! The `after` key: the same scenario again, once the client has been through some trouble.

use std::time::Duration;

use mcp_fault_servers::{
    Action, Fault, Span, Transport, Trigger,
    fault::{Cut, Inject, Override, RpcError},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Ending, Scenario, Step, Verb};
use crate::model::adapter::Feature;

/// When the scenario itself begins. Any client has got over the trouble by then.
const BEGINS: Span = Span::from_secs(60);

/// What a client goes through before a scenario begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Trouble {
    /// A line or an event that is no message.
    Junk,
    /// A call that gets a JSON-RPC error, and over HTTP one that gets status 500.
    Error,
    /// A call that passes its deadline.
    Timeout,
    /// A call that the application cancels.
    Cancel,
    /// All four of those, one after another.
    Hiccups,
    /// The server drops the client, which connects again.
    Reconnect,
    /// The server drops the client just as the scenario begins, so that what it does to a first
    /// connection happens to the second.
    Drop,
    /// The scenario itself, so that each duty falls due a second time.
    Itself,
}

impl Trouble {
    /// The name of the variant that `variant` becomes.
    pub fn name(self, variant: Option<&str>) -> String {
        variant.map_or(format!("after-{self}"), |variant| format!("{variant}-after-{self}"))
    }

    /// The variant that one of these names was made from, if `name` is one.
    pub fn plain_variant(name: &str) -> Option<Option<&str>> {
        let (plain, trouble) = name.rsplit_once("after-")?;
        serde_json::from_value::<Self>(trouble.into()).ok()?;
        if plain.is_empty() { Some(None) } else { plain.strip_suffix('-').map(Some) }
    }

    /// `scenario`, which has no variants, with this trouble before it.
    pub fn before(self, scenario: &Scenario, transport: Transport) -> Scenario {
        let (wait, (faults, steps)) = match self {
            Self::Itself => (Span::from(scenario.calm()), first_round(scenario)),
            _ => (BEGINS, self.prelude(transport)),
        };
        let mut later = postponed(scenario, wait);
        let connects = |step: &Step| step.verb == Verb::Connect && step.at == wait;
        later.steps.retain(|step| !connects(step));
        later.needs.extend(match self {
            Self::Reconnect | Self::Drop => Some(Feature::Reconnect),
            Self::Cancel => Some(Feature::Cancel),
            _ => None,
        });
        if self == Self::Drop {
            later.harmless = Some(false);
            // A client that connects on demand needs to be asked.
            later.steps.insert(0, call(wait.duration() + Duration::from_millis(500)));
        }
        // Habits belong to every process, so they are neither postponed nor doubled.
        later.faults.splice(0..0, faults.into_iter().filter(|fault| !is_habit(fault)));
        later.steps.splice(0..0, steps);
        later
    }

    fn prelude(self, transport: Transport) -> (Vec<Fault>, Vec<Step>) {
        let secs = Span::from_secs;
        let call = |at: u64| call(Duration::from_secs(at));
        let sleep = |at| Step { tool: Some("sleep".into()), takes: Some(secs(8)), ..call(at) };
        let hit = |at, action: Action| {
            let when = Trigger::default().tool("echo").from(secs(at)).until(BEGINS).nth(1);
            Fault::new(when, action)
        };
        let has = |hiccup| self == hiccup || self == Self::Hiccups;
        let look = |at| Step { at: secs(at), verb: Verb::Tools, ..Step::default() };
        let (mut faults, mut steps) = (Vec::new(), vec![look(1), call(2)]);
        if has(Self::Junk) {
            faults.push(hit(4, Inject::default().line("Listening...").into()));
            steps.push(call(5));
        }
        if has(Self::Error) {
            let error = RpcError::new(-32603, "Internal error");
            faults.push(hit(9, Override::default().error(error).into()));
            steps.extend([call(10), call(14)]);
        }
        if has(Self::Error) && transport != Transport::Stdio {
            faults.push(hit(17, Override::default().status(500).into()));
            steps.extend([call(18), call(22)]);
        }
        if has(Self::Timeout) {
            // Alone, it must happen. Among the others it may be missing.
            let ends = (self == Self::Timeout).then_some(Ending::Timeout);
            steps.push(Step { timeout: Some(secs(3)), ends, ..sleep(25) });
        }
        if has(Self::Cancel) {
            steps.push(Step { cancel_after: Some(secs(2)), ..sleep(35) });
        }
        let drop = |at| Fault::new(Trigger::default().at(at), Cut::default());
        match self {
            Self::Reconnect => {
                faults.push(drop(secs(5)));
                steps.extend([call(20), call(35), look(45)]);
            }
            Self::Drop => faults.push(drop(BEGINS)),
            _ => {}
        }
        steps.push(call(50));
        (faults, steps)
    }
}

fn call(at: Duration) -> Step {
    Step { at: at.into(), ..Step::default() }
}

fn is_habit(fault: &Fault) -> bool {
    matches!(fault.action, Action::Habits(_))
}

/// The faults and steps of a scenario, confined to its own length and expecting nothing.
fn first_round(scenario: &Scenario) -> (Vec<Fault>, Vec<Step>) {
    let end = Span::from(scenario.calm());
    let (mut faults, mut steps) = (scenario.faults.clone(), scenario.steps.clone());
    for fault in faults.iter_mut().filter(|it| it.when.at.is_none() || it.when.every.is_some()) {
        fault.when.until.get_or_insert(end);
    }
    for step in &mut steps {
        step.until = step.every.and(step.until.or(Some(end)));
        step.expect_nothing();
    }
    (faults, steps)
}

/// The scenario `wait` later. Only the expectations that bind every client are kept, since the
/// others describe a client with no past.
fn postponed(scenario: &Scenario, wait: Span) -> Scenario {
    let later = |time: Span| Span::from(time.duration() + wait.duration());
    let from = |time: Option<Span>| Some(later(time.unwrap_or_default()));
    let mut moved = scenario.clone();
    moved.after.clear();
    moved.begins = from(scenario.begins);
    moved.calm = from(Some(scenario.calm().into()));
    moved.live_calm = scenario.live_calm.map(later);
    for Fault { when, action, .. } in &mut moved.faults {
        match when.at {
            Some(at) => when.at = Some(later(at)),
            None if matches!(action, Action::Habits(_)) => {}
            None => when.from = from(when.from),
        }
        when.until = when.until.map(later);
    }
    for fault in &mut moved.network {
        (fault.from, fault.until) = (later(fault.from), fault.until.map(later));
    }
    for step in &mut moved.steps {
        (step.at, step.until) = (later(step.at), step.until.map(later));
        if !step.everyone {
            step.expect_nothing();
        }
    }
    moved.expectations.retain(|expect| expect.everyone && expect.count.is_some());
    for expect in &mut moved.expectations {
        (expect.from, expect.until) = (from(expect.from), expect.until.map(later));
    }
    moved
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scenario() -> Scenario {
        let text = "format = 1\nabout = ''\ncheck = 'settles'\ncalm = '30s'\n\
                    fault = [{ when = { tool = 'charge', nth = 1 }, do.stall = {} }]\n\
                    step = [{ at = '1s', do = 'call', tool = 'charge', ends = 'timeout' }]";
        toml::from_str(text).unwrap()
    }

    #[test]
    fn the_scenario_follows_the_trouble_and_its_faults_count_from_there() {
        let later = Trouble::Hiccups.before(&scenario(), Transport::Http);
        let (fault, step) = (later.faults.last().unwrap(), later.steps.last().unwrap());
        assert_eq!((later.faults.len(), fault.when.from), (4, Some(BEGINS)));
        assert_eq!((step.at, step.ends), (Span::from_secs(61), None));
        assert_eq!((later.begins, later.calm), (Some(BEGINS), Some(Span::from_secs(90))));
    }

    #[test]
    fn after_itself_each_round_has_its_own_faults() {
        let twice = Trouble::Itself.before(&scenario(), Transport::Stdio);
        let half = Some(Span::from_secs(30));
        let windows: Vec<_> = twice.faults.iter().map(|it| (it.when.from, it.when.until)).collect();
        assert_eq!(windows, [(None, half), (half, None)]);
        assert!(twice.steps.iter().map(|step| step.at.as_millis()).eq([1_000, 31_000]));
    }
}
