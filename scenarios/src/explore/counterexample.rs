//! Reduces the many failing runs to a few small scenario files, one for each distinct failure.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use super::{
    Explorer,
    failure::{FailingRun, FailingRuns, Symptom},
    render,
    shrink::shrink,
};
use crate::{
    judge::Judged,
    load::ScenarioFile,
    model::{
        check::{Check, Verdict},
        history::summarize,
        scenario::{Case, Scenario},
    },
    run::runner::{Client, Runner},
    subject::{SimClient, reference::Reference},
    support::{
        interrupt,
        text::{clip, printable},
    },
};

/// One broken rule seldom has more causes than this. Any others show once these are fixed.
const MAX_PER_SYMPTOM: usize = 3;
/// How many runs shrinking one failure may take.
const MAX_SHRINK_RUNS_SIMULATED: usize = 600;
const MAX_SHRINK_RUNS_LIVE: usize = 30;
/// How many history entries those runs may record in total. Unlike a timeout, this bounds the work
/// deterministically.
const MAX_SHRINK_ENTRIES: usize = 200_000;
const MAX_MESSAGE_CHARS: usize = 200;

/// A shrunk scenario, with the run of its final text.
pub(crate) struct Counterexample {
    pub file: ScenarioFile,
    pub case: Case,
    pub judged: Judged,
    /// How many more of the explored runs seem to have the same cause.
    pub duplicates: usize,
}

impl Explorer<'_> {
    /// Shrinks the runs that have one symptom. A run counts as a duplicate, and is not shrunk, if
    /// its scenario has every kind of fault and step that an earlier counterexample has.
    pub(super) fn shrink_group(
        &self,
        symptom: &Symptom,
        failures: &FailingRuns,
    ) -> Vec<Counterexample> {
        let mut counterexamples: Vec<Counterexample> = Vec::new();
        let mut unexamined = failures.count - failures.kept.len();
        for failing in &failures.kept {
            let kinds = event_kinds(&failing.scenario);
            if let Some(known) = counterexamples
                .iter_mut()
                .find(|known| event_kinds(&known.file.scenario).is_subset(&kinds))
            {
                known.duplicates += 1;
            } else if counterexamples.len() == MAX_PER_SYMPTOM
                || (interrupt::is_requested() && !counterexamples.is_empty())
            {
                unexamined += 1;
            } else {
                let new = self.minimize(symptom, failing);
                let new_kinds = event_kinds(&new.file.scenario);
                match counterexamples
                    .iter_mut()
                    .find(|known| event_kinds(&known.file.scenario) == new_kinds)
                {
                    Some(known) => known.duplicates += 1,
                    None => counterexamples.push(new),
                }
            }
        }
        if let Some(first) = counterexamples.first_mut() {
            first.duplicates += unexamined;
        }
        counterexamples
    }

    fn minimize(&self, symptom: &Symptom, failing: &FailingRun) -> Counterexample {
        let budget = if self.runner.client.is_live() {
            MAX_SHRINK_RUNS_LIVE
        } else {
            MAX_SHRINK_RUNS_SIMULATED
        };
        let (mut last, mut entries, mut best_passes_reference) = (None, 0, false);
        let shrunk = shrink(failing.scenario.clone(), budget, |candidate| {
            if entries >= MAX_SHRINK_ENTRIES || interrupt::is_requested() {
                return false;
            }
            let judged = self.runner.run(&self.case("", candidate));
            entries += judged.history.as_ref().map_or(0, |history| history.entries.len());
            if symptom.message(&judged).is_none() {
                return false;
            }
            // Once the reference client passes the scenario, no later edit may change that.
            let passes_reference = self.passes_reference(symptom, candidate);
            let adopted = passes_reference || !best_passes_reference;
            if adopted {
                (last, best_passes_reference) = (Some(judged), passes_reference);
            }
            adopted
        });
        let mut judged = last.unwrap_or_else(|| failing.judged.clone());
        let file = self.to_file(symptom, failing.number, shrunk, &judged);
        let case = self.case(&file.name, &file.scenario);
        if let Some(history) = &mut judged.history {
            history.case = case.clone();
        }
        Counterexample { file, case, judged, duplicates: 0 }
    }

    /// Whether the reference client passes a scenario that the client under test has just failed.
    /// If it does not, for example because the faults never fire, the file is no use as a
    /// regression test.
    fn passes_reference(&self, symptom: &Symptom, scenario: &Scenario) -> bool {
        let Symptom::BrokenRule(check, _) = symptom else { return false };
        let tested = &self.runner.client;
        // A mutant that is judged as an outsider is compared with the reference client as one.
        let reference = Reference::default();
        let reference = if tested.profile().is_ours() || tested.is_live() {
            reference
        } else {
            reference.into_outsider()
        };
        if !tested.is_live() && tested.profile().name == reference.profile().name {
            // It is the one that has just failed, so there is no need to run it again.
            return false;
        }
        let case = self.case("", &Scenario { check: *check, ..scenario.clone() });
        let runner =
            Runner { fail_on: self.runner.fail_on, ..Runner::new(Client::simulated(reference)) };
        runner.run(&case).judgement.verdict == Verdict::Pass
    }

    fn to_file(
        &self,
        symptom: &Symptom,
        number: u64,
        mut scenario: Scenario,
        judged: &Judged,
    ) -> ScenarioFile {
        let mut hasher = DefaultHasher::new();
        render::file("", &scenario).hash(&mut hasher);
        let client = printable(&clip(&self.runner.client.profile().name, 60));
        let message = symptom.message(judged).unwrap_or_default();
        let message = printable(&clip(&message, MAX_MESSAGE_CHARS));
        let stem = match symptom {
            Symptom::BrokenRule(check, rule) => {
                scenario.about = format!("With {client}, `{check}` failed: {message}.");
                self.set_main_check(&mut scenario, *check);
                format!(
                    "{check}-{}",
                    rule.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
                )
            }
            Symptom::Inconclusive => {
                scenario.about = format!("With {client}, nothing could be judged: {message}.");
                "inconclusive".to_owned()
            }
        };
        let comment = format!(
            "Shrunk from run {number} of `mcp-chaos explore --seed {}`. To keep it, give it a \
             name and an `about` that say what happens.",
            self.seed
        );
        let name = format!("{stem}-{:06x}.toml", hasher.finish() >> 40);
        ScenarioFile::parse(Path::new(&name), render::file(&comment, &scenario).as_bytes())
            .expect("the generator and the shrinker make only valid scenarios")
    }

    /// The default of `harmless` depends on the main check. The key is written only where it
    /// differs.
    fn set_main_check(&self, scenario: &mut Scenario, check: Check) {
        let harmless_for = |scenario: &Scenario| {
            let case = self.case("", scenario);
            case.clients().iter().map(|&target| case.is_harmless(target)).collect::<Vec<_>>()
        };
        let by_default = Scenario { check, harmless: None, ..scenario.clone() };
        if harmless_for(&by_default) == harmless_for(scenario) {
            scenario.harmless = None;
        }
        scenario.check = check;
    }
}

/// Merges counterexamples that make the same run, as happens when one bug breaks several rules.
pub(super) fn merge_duplicates(
    counterexamples: impl Iterator<Item = Counterexample>,
) -> Vec<Counterexample> {
    let run = |counterexample: &Counterexample| Scenario {
        about: String::new(),
        check: Check::default(),
        harmless: None,
        ..counterexample.file.scenario.clone()
    };
    let mut distinct: Vec<Counterexample> = Vec::new();
    for counterexample in counterexamples {
        match distinct.iter_mut().find(|earlier| run(earlier) == run(&counterexample)) {
            Some(earlier) => earlier.duplicates += 1 + counterexample.duplicates,
            None => distinct.push(counterexample),
        }
    }
    distinct
}

/// The kinds of fault and step in a scenario.
fn event_kinds(scenario: &Scenario) -> BTreeSet<String> {
    let actions = scenario
        .faults
        .iter()
        .filter_map(|fault| summarize(&fault.action).split([' ', '=']).next().map(str::to_owned));
    let network = scenario.network.iter().map(|fault| fault.kind.to_string());
    actions.chain(network).chain(scenario.steps.iter().map(|step| step.verb.to_string())).collect()
}
