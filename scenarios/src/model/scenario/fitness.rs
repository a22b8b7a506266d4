//! Which runs a client can be given.

use mcp_fault_servers::{Action, Destination, Fault, Transport};

use super::{Case, NetworkKind, Scenario, Step, Verb};
use crate::model::{
    adapter::{Feature, Profile},
    bounds,
    check::Check,
};

/// An agent may cut a result of more bytes than this, to spare its model.
const LONGEST_RESULT_FOR_A_MODEL: u32 = 4_000;

impl Case {
    /// Why this client cannot be given this run, if it cannot.
    pub fn unfit_for(&self, client: &Profile) -> Option<String> {
        if !client.revisions.iter().any(|revision| revision == self.revision.as_str()) {
            return Some(format!("the client does not speak revision {}", self.revision));
        }
        if let Some(reason) = self.beyond_design(client) {
            return Some(reason.to_owned());
        }
        let changes_cursor = |fault: &Fault| match &fault.action {
            Action::Override(reply) => reply.cursor.is_some(),
            _ => false,
        };
        if client.claims(Feature::ManualPaging) && self.scenario.faults.iter().any(changes_cursor) {
            return Some("the client leaves paging to the application".to_owned());
        }
        let changes_blocks = |fault: &Fault| match &fault.action {
            Action::Override(reply) => {
                reply.set.keys().any(|it| it.to_lowercase().contains("content"))
            }
            _ => false,
        };
        if client.claims(Feature::TextOnly) && self.scenario.faults.iter().any(changes_blocks) {
            return Some("the client gives the application a result's text alone".to_owned());
        }
        let outlasts = |timeout| self.scenario.server.startup.duration() >= timeout;
        if self.transport == Transport::Stdio
            && bounds::standing_timeout(&self.scenario, client).is_some_and(outlasts)
        {
            return Some(
                "the server takes longer to start than the client's own timeout".to_owned(),
            );
        }
        let of_servers = self.servers().iter().flat_map(|&target| {
            let plan = self.server(target);
            let (settings, is_remote) = (plan.settings, plan.transport != Transport::Stdio);
            let leaves_origin = settings.moved.is_some_and(|moved| moved.to == Destination::Origin);
            [
                Some(Feature::of(plan.transport)),
                plan.uses_oauth().then_some(Feature::Oauth),
                (is_remote && settings.tls).then_some(Feature::Tls),
                (is_remote && leaves_origin).then_some(Feature::CrossOriginRedirects),
                (!settings.task_tools.is_empty()).then_some(Feature::FiltersTools),
            ]
            .into_iter()
            .flatten()
        });
        let has_dead_address =
            self.scenario.network.iter().any(|it| it.kind == NetworkKind::DeadAddress);
        of_servers
            .chain(self.scenario.answers.map(|_| Feature::Answers))
            .chain(has_dead_address.then_some(Feature::Addresses))
            .chain(self.scenario.needs.iter().copied())
            .chain(self.scenario.steps.iter().flat_map(|step| {
                // A cancellation that only sets the scene is left out for a client that has none.
                let sets_scene = step.at.duration() < self.scenario.begins();
                step.needs().filter(move |need| !(sets_scene && *need == Feature::Cancel))
            }))
            .find(|&feature| !client.claims(feature))
            .map(|feature| match feature {
                Feature::Policy => {
                    "the scenario is about the reference client's own policy".to_owned()
                }
                feature => format!("the client does not claim `{feature}`"),
            })
    }

    /// What in the client's declared design keeps it from this run.
    fn beyond_design(&self, client: &Profile) -> Option<&'static str> {
        let steps = &self.scenario.steps;
        let is_long = |step: &Step| step.bytes > Some(LONGEST_RESULT_FOR_A_MODEL);
        let needs_header =
            self.transport != Transport::Stdio && self.scenario.server.bearer.is_some();
        if client.claims(Feature::OperationsInTurn) && self.needs_overlap() {
            Some("the scenario needs operations to overlap, and the client takes them in turn")
        } else if client.claims(Feature::ThroughAModel) && steps.iter().any(is_long) {
            Some("the client may shorten a long result for its model")
        } else if client.claims(Feature::UrlOnly) && needs_header {
            Some("the client is given a URL, and no headers")
        } else if client.claims(Feature::OauthOnHttpOnly)
            && self.transport == Transport::Sse
            && self.scenario.server.oauth.is_some()
        {
            Some("the client has no OAuth on HTTP+SSE")
        } else {
            None
        }
    }

    /// Whether steps are meant to be under way together. Where nothing goes wrong and calls only
    /// have to work, they may as well come one after another.
    fn needs_overlap(&self) -> bool {
        let Scenario { check, rules, faults, .. } = &*self.scenario;
        if *check == Check::Contained && rules.is_empty() && faults.is_empty() {
            return false;
        }
        let is_work = |step: &&Step| matches!(step.verb, Verb::Call | Verb::Tools);
        let work = self.scenario.steps.iter().filter(is_work).enumerate();
        work.clone().any(|(place, step)| {
            let limits = [step.takes, step.cancel_after].into_iter().flatten();
            let lasts = limits.min().unwrap_or_default().duration();
            let meanwhile = step.at.duration()..step.at.duration() + lasts;
            let mut others = work.clone().filter(|(other, _)| *other != place);
            step.count > Some(1)
                || step.every.is_some_and(|every| every.duration() < lasts)
                || others.any(|(_, other)| meanwhile.contains(&other.at.duration()))
        })
    }
}
