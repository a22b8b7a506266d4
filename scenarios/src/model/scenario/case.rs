//! From a scenario to its runs: one for each variant, transport, revision and seed.

use std::{sync::Arc, time::Duration};

use mcp_fault_servers::{Action, Fault, Revision, Settings, Transport, fault::Mutate};
use serde::{Deserialize, Serialize};

use super::{ConfigEntry, Era, Scenario, Step, Target, Trouble, Verb};
use crate::model::{adapter::Profile, check::Check};

/// The revisions that stand for their eras.
pub(crate) const DEFAULT_REVISIONS: [Revision; 2] = [Revision::V2025_11_25, Revision::V2026_07_28];

/// The revisions on which to run a client: for each era, the newest that it speaks. The runs of an
/// era that it lacks are listed as skipped, except for an agent or a bridge.
pub(crate) fn usual_revisions(client: &Profile) -> Vec<Revision> {
    let newest = |usual: Revision| {
        let mut of_era = Revision::ALL.iter().rev().filter(|it| Era::of(**it) == Era::of(usual));
        let spoken = of_era.find(|it| client.revisions.iter().any(|name| name == it.as_str()));
        spoken.copied().or((!client.is_hosted()).then_some(usual))
    };
    DEFAULT_REVISIONS.into_iter().filter_map(newest).collect()
}

/// Selects the version of a scenario that is no variant.
pub(crate) const NO_VARIANT: &str = "none";

/// Which runs to make of each scenario.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matrix {
    pub variant: Option<String>,
    pub transports: Vec<Transport>,
    pub revisions: Vec<Revision>,
    /// Whether to end the faults at `live_calm`.
    pub live: bool,
    /// The revisions for a scenario that names none. By default [`DEFAULT_REVISIONS`].
    pub usual_revisions: Vec<Revision>,
    /// Whether to leave out the versions that come after trouble.
    pub without_trouble: bool,
}

impl Matrix {
    /// The runs of one scenario for one seed, in a stable order.
    pub fn cases(&self, name: &str, scenario: &Scenario, seed: u64) -> Vec<Case> {
        let chosen = [&self.revisions, &scenario.revisions, &self.usual_revisions]
            .into_iter()
            .find(|list| !list.is_empty());
        let revisions = chosen.map_or(&DEFAULT_REVISIONS[..], Vec::as_slice);
        let mut cases = Vec::new();
        for (written, version) in scenario.written_versions() {
            let troubles = version.after.iter().filter(|_| !self.without_trouble);
            for trouble in [None].into_iter().chain(troubles.map(Some)) {
                let variant = trouble.map(|it| it.name(written.as_deref())).or(written.clone());
                let name_to_ask_for = variant.as_deref().unwrap_or(NO_VARIANT);
                if self.variant.as_deref().is_some_and(|wanted| wanted != name_to_ask_for) {
                    continue;
                }
                for &transport in Transport::ALL.iter().filter(|&it| allows(&self.transports, it)) {
                    for &revision in revisions {
                        let fitted = self.fit(&version, trouble, transport, revision);
                        cases.extend(fitted.map(|scenario| Case {
                            name: name.to_owned(),
                            variant: variant.clone(),
                            transport,
                            revision,
                            seed,
                            scenario: Arc::new(scenario),
                        }));
                    }
                }
            }
        }
        cases
    }

    /// The scenario as it runs on this transport and revision, unless it makes no sense there.
    fn fit(
        &self,
        scenario: &Scenario,
        after: Option<&Trouble>,
        transport: Transport,
        revision: Revision,
    ) -> Option<Scenario> {
        let second_transport =
            scenario.second.as_ref().and_then(|second| second.transport).unwrap_or(transport);
        let applies = allows(&scenario.transports, &transport)
            && transport.carries(revision)
            && second_transport.carries(revision)
            && scenario.era.is_none_or(|era| era == Era::of(revision))
            && scenario.since.is_none_or(|since| since <= revision);
        if !applies {
            return None;
        }
        let mut fitted = scenario.clone();
        fitted.faults.retain(|fault| fault.applies_to(transport, revision));
        if let Some(second) = &mut fitted.second {
            second.faults.retain(|fault| fault.applies_to(second_transport, revision));
        }
        if transport == Transport::Stdio {
            fitted.network.clear();
        }
        if fault_count(&fitted) == 0 && fault_count(scenario) > 0 {
            return None;
        }
        if let Some(trouble) = after {
            fitted = trouble.before(&fitted, transport);
        }
        if self.live {
            fitted.calm = fitted.live_calm.or(fitted.calm);
        }
        let targets =
            if fitted.is_pool() { &[Target::Second, Target::Main][..] } else { &[Target::Main] };
        for &server in targets {
            if fitted.first_transition(server).is_none_or(|step| step.verb == Verb::Close) {
                fitted.steps.insert(0, Step { verb: Verb::Connect, server, ..Step::default() });
            }
        }
        Some(fitted)
    }
}

fn allows<T: PartialEq>(filter: &[T], value: &T) -> bool {
    filter.is_empty() || filter.contains(value)
}

impl Scenario {
    /// The earliest step that connects to this server or closes its client.
    pub fn first_transition(&self, server: Target) -> Option<&Step> {
        let steps = self.steps.iter().filter(|step| step.server == server);
        steps.filter(|step| matches!(step.verb, Verb::Connect | Verb::Close)).min_by_key(|it| it.at)
    }

    /// The faults that every run leaves out, on any revision. Such a scenario tests less than it
    /// says.
    pub fn idle_faults(&self) -> Vec<&Fault> {
        let cases =
            Matrix { revisions: Revision::ALL.to_vec(), ..Matrix::default() }.cases("", self, 0);
        let of_second = self.second.iter().flat_map(|second| &second.faults);
        let of_variants = self
            .variants
            .iter()
            .flat_map(|it| it.faults.iter().map(|fault| (Target::Main, Some(&it.name), fault)));
        let faults = (self.faults.iter().map(|fault| (Target::Main, None, fault)))
            .chain(of_second.map(|fault| (Target::Second, None, fault)))
            .chain(of_variants);
        let is_idle = |&(target, variant, fault): &(Target, Option<&String>, &Fault)| {
            let mut cases =
                cases.iter().filter(|case| variant.is_none() || variant == case.variant.as_ref());
            !cases.any(|case| case.server(target).faults.contains(fault))
        };
        faults.filter(is_idle).map(|(.., fault)| fault).collect()
    }
}

fn fault_count(scenario: &Scenario) -> usize {
    scenario.faults.len()
        + scenario.network.len()
        + scenario.second.as_ref().map_or(0, |s| s.faults.len())
}

/// All that determines one run, apart from the client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Case {
    pub name: String,
    pub variant: Option<String>,
    pub transport: Transport,
    pub revision: Revision,
    pub seed: u64,
    /// With the variant applied, the opening `connect` spelt out, and only the faults that can fire
    /// here.
    pub scenario: Arc<Scenario>,
}

/// One server of a run.
pub(crate) struct ServerPlan<'a> {
    pub transport: Transport,
    pub settings: &'a Settings,
    pub faults: &'a [Fault],
}

impl Case {
    /// The servers that a world must start.
    pub fn servers(&self) -> &'static [Target] {
        if self.scenario.second.is_some() {
            &[Target::Main, Target::Second]
        } else {
            &[Target::Main]
        }
    }

    /// The servers that the application addresses.
    pub fn clients(&self) -> &'static [Target] {
        if self.scenario.is_pool() { self.servers() } else { &[Target::Main] }
    }

    pub fn server(&self, target: Target) -> ServerPlan<'_> {
        let scenario = &self.scenario;
        match (target, &scenario.second) {
            (Target::Second, Some(second)) => ServerPlan {
                transport: second.transport.unwrap_or(self.transport),
                settings: &second.server,
                faults: &second.faults,
            },
            _ => ServerPlan {
                transport: self.transport,
                settings: &scenario.server,
                faults: &scenario.faults,
            },
        }
    }

    /// A fault server for `target`. The world adds its clock and its observer.
    pub fn server_builder(&self, target: Target) -> mcp_fault_servers::Builder {
        let plan = self.server(target);
        mcp_fault_servers::FaultServer::builder(plan.transport)
            .revision(self.revision)
            .settings(plan.settings.clone())
            .faults(plan.faults.iter().cloned())
            .seed(self.seed.wrapping_add(target as u64))
    }

    /// Whether, once the scenario begins, nothing happens to this server that would excuse a new
    /// session or a failed call.
    pub fn is_harmless(&self, target: Target) -> bool {
        let (scenario, plan) = (&self.scenario, self.server(target));
        let sets_scene = |fault: &Fault| {
            let last = if fault.when.every.is_some() { None } else { fault.when.at };
            last.is_some_and(|at| at.duration() < scenario.begins())
                || fault.when.until.is_some_and(|until| until.duration() <= scenario.begins())
        };
        let untouched = plan.faults.iter().all(sets_scene)
            && plan.settings.session_idle.is_none()
            && (target != Target::Main || scenario.network.is_empty());
        let by_default = untouched || (scenario.check == Check::Contained && !scenario.is_pool());
        let well_configured =
            (scenario.steps.iter().filter(|step| step.server == target)).all(|step| {
                matches!(step.entry, None | Some(ConfigEntry::Right | ConfigEntry::Untyped))
            });
        well_configured && scenario.harmless.unwrap_or(by_default)
    }

    /// Whether a fault takes the client's credentials away, and the application brings no new ones
    /// afterwards.
    pub fn locks_out(&self, target: Target) -> bool {
        let is_mended = |fault: &Fault, by: &[Verb]| {
            let lost = fault.when.at.or(fault.when.from).unwrap_or_default();
            let mends =
                |step: &Step| by.contains(&step.verb) && step.at > lost && step.when.is_none();
            self.scenario.steps.iter().any(mends)
        };
        self.server(target).faults.iter().any(|fault| match fault.action {
            Action::Mutate(Mutate::Bearer(_)) => !is_mended(fault, &[Verb::Reconfigure]),
            Action::Mutate(Mutate::RevokeTokens) => {
                !is_mended(fault, &[Verb::Reconnect, Verb::Reconfigure])
            }
            _ => false,
        })
    }

    /// A name that is unique within a report and safe as a file's.
    pub fn file_stem(&self) -> String {
        let mut stem = self.name.clone();
        stem.extend(self.variant.iter().flat_map(|variant| [".", variant]));
        format!("{stem}.{}.{}.{}", self.transport, self.revision, self.seed)
    }
}

impl ServerPlan<'_> {
    pub fn uses_oauth(&self) -> bool {
        self.transport != Transport::Stdio && self.settings.oauth.is_some()
    }

    /// The static token that the server wants at `now`, as far as the file tells.
    pub fn bearer(&self, now: Duration) -> Option<&str> {
        let changes = self.faults.iter().filter_map(|fault| match (&fault.action, fault.when.at) {
            (Action::Mutate(Mutate::Bearer(token)), Some(at)) if at.duration() <= now => {
                Some((at, token))
            }
            _ => None,
        });
        let latest = changes.max_by_key(|(at, _)| *at).map(|(_, token)| token);
        latest.or(self.settings.bearer.as_ref()).map(String::as_str)
    }
}
