//! Scenario files: what the servers and the application do, and what must hold. See
//! `docs/scenarios.md`.

/// Displays unit enums by the names that files use for them.
macro_rules! display_as_in_files {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

mod after;
mod case;
mod expect;
mod fitness;
mod network;
mod step;

use std::{collections::BTreeMap, fmt, time::Duration};

use mcp_fault_servers::{Fault, Revision, Settings, Span, Transport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::{
    after::Trouble,
    case::{Case, DEFAULT_REVISIONS, Matrix, NO_VARIANT, ServerPlan, usual_revisions},
    expect::{Counted, Expectation},
    network::{NetworkFault, NetworkKind},
    step::{ConfigEntry, Ending, State, Step, Verb},
};
use crate::model::{adapter::Feature, check::Check};

/// The version of the file format that this build writes.
pub(crate) const FORMAT: u32 = 1;

const DEFAULT_CALM: Duration = Duration::from_secs(60);

/// A scenario for mcp-chaos. Its name is the file's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    /// The version of the file format: 1.
    pub format: u32,
    /// What happens, and what a good client does about it.
    pub about: String,
    /// The public reports that this replays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<String>,
    /// Words to select it by. Its folder is one too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    /// The check that this is about. A run in which it has nothing to judge does not pass.
    pub check: Check,
    /// The rules of that check that this is about, such as `ping-unanswered`. By default all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<String>,
    /// Runs it again after each of these kinds of trouble.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Vec<Trouble>,
    /// What comes before this time only sets the scene: it earns no pass, and need not be harmless.
    #[serde(default, skip_serializing_if = "is_default")]
    pub begins: Option<Span>,
    /// Whether a client should shrug the faults off. By default, if `check` is `contained` and
    /// there is one server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub harmless: Option<bool>,
    /// The transports that it runs on. By default all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transports: Vec<Transport>,
    /// The era that it runs in. By default both.
    #[serde(default, skip_serializing_if = "is_default")]
    pub era: Option<Era>,
    /// The oldest revision that it runs on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Revision>,
    /// The revisions that it runs on, unless `--revision` is given. By default one for each era.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revisions: Vec<Revision>,
    /// The seed, unless `--seed` is given. By default 1. Only a race that other seeds miss needs
    /// it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed: Option<u64>,
    /// Features without which a client skips it, beyond those that its steps imply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<Feature>,
    /// When the faults end and the client must recover. By default after a minute.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calm: Option<Span>,
    /// An earlier calm, for real processes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub live_calm: Option<Span>,
    /// How long the application leaves the client alone after calm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quiet: Option<Span>,
    /// The application answers a server's roots, sampling and elicitation requests, after this
    /// long. By default it offers none of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answers: Option<Span>,
    /// The mutants that it catches, each with the check that fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kills: BTreeMap<String, Check>,
    /// The reference client's policy. Other clients get `keepalive` and `connect_timeout`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client: Map<String, Value>,
    /// How the server behaves with no fault.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server: Settings,
    /// What the server does wrong.
    #[serde(default, rename = "fault", skip_serializing_if = "is_default")]
    pub faults: Vec<Fault>,
    /// What the network does wrong.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Vec<NetworkFault>,
    /// Another server, for a pool or as the place that the first one moves to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub second: Option<SecondServer>,
    /// What the application does. It connects at the start, unless a step does.
    #[serde(default, rename = "step", skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    /// What must hold, beyond the general checks.
    #[serde(default, rename = "expect", skip_serializing_if = "is_default")]
    pub expectations: Vec<Expectation>,
    /// Versions of the scenario, each run on its own.
    #[serde(default, rename = "variant", skip_serializing_if = "is_default")]
    pub variants: Vec<Variant>,
}

/// A version of a scenario. Its faults, steps and expectations are added; its other keys replace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Variant {
    /// A short name, such as `busy`.
    pub name: String,
    pub transports: Vec<Transport>,
    pub era: Option<Era>,
    pub needs: Vec<Feature>,
    pub rules: Vec<String>,
    /// Adds to the scenario's `after`, for this variant alone.
    pub after: Vec<Trouble>,
    /// Replaces the policy key by key.
    pub client: Map<String, Value>,
    pub server: Option<Settings>,
    #[serde(rename = "fault")]
    pub faults: Vec<Fault>,
    pub network: Vec<NetworkFault>,
    #[serde(rename = "step")]
    pub steps: Vec<Step>,
    #[serde(rename = "expect")]
    pub expectations: Vec<Expectation>,
}

/// The second server of a scenario.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SecondServer {
    /// Its transport. By default the run's.
    #[serde(skip_serializing_if = "is_default")]
    pub transport: Option<Transport>,
    /// How it behaves with no fault.
    #[serde(skip_serializing_if = "is_default")]
    pub server: Settings,
    /// What it does wrong.
    #[serde(rename = "fault", skip_serializing_if = "is_default")]
    pub faults: Vec<Fault>,
}

/// One of a scenario's servers.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Target {
    #[default]
    Main,
    Second,
}

/// The two families of MCP revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Era {
    /// 2024-11-05 to 2025-11-25, with `initialize` and sessions.
    Handshake,
    /// 2026-07-28.
    Stateless,
}

display_as_in_files!(Target, Era, Trouble);

impl Era {
    pub fn of(revision: Revision) -> Self {
        if revision.is_stateless() { Self::Stateless } else { Self::Handshake }
    }
}

impl Scenario {
    pub fn calm(&self) -> Duration {
        self.calm.map_or(DEFAULT_CALM, Duration::from)
    }

    pub fn begins(&self) -> Duration {
        self.begins.map_or(Duration::ZERO, Duration::from)
    }

    pub fn quiet(&self) -> Duration {
        self.quiet.map_or(Duration::ZERO, Duration::from)
    }

    /// How long the application takes over a question of the server's.
    pub fn answer_time(&self) -> Duration {
        self.answers.map_or(Duration::ZERO, Duration::from)
    }

    /// A duration that its `[client]` table sets.
    pub fn policy_time(&self, key: &str) -> Option<Span> {
        self.client.get(key)?.as_str()?.parse().ok()
    }

    /// The seed of its first run, given the one that the user `chose`.
    pub fn first_seed(&self, chose: Option<u64>) -> u64 {
        chose.or(self.seed).unwrap_or(1)
    }

    /// Whether the client holds both servers at once, by name.
    pub fn is_pool(&self) -> bool {
        self.steps.iter().any(|step| step.server == Target::Second)
    }

    /// This scenario as each of its variants has it, or itself if it has none.
    pub fn written_versions(&self) -> Vec<(Option<String>, Scenario)> {
        if self.variants.is_empty() {
            return vec![(None, self.clone())];
        }
        self.variants
            .iter()
            .map(|variant| (Some(variant.name.clone()), self.with(variant.clone())))
            .collect()
    }

    fn with(&self, variant: Variant) -> Scenario {
        let mut merged = Scenario { variants: Vec::new(), ..self.clone() };
        if !variant.transports.is_empty() {
            merged.transports = variant.transports;
        }
        if !variant.rules.is_empty() {
            merged.rules = variant.rules;
        }
        merged.after.extend(variant.after);
        merged.era = variant.era.or(merged.era);
        merged.server = variant.server.unwrap_or(merged.server);
        merged.needs.extend(variant.needs);
        merged.client.extend(variant.client);
        merged.faults.extend(variant.faults);
        merged.network.extend(variant.network);
        merged.steps.extend(variant.steps);
        merged.expectations.extend(variant.expectations);
        merged
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
