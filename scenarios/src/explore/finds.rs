//! From the many runs that went wrong to a few small files, one for each different way.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use super::{Explorer, render, shrink::shrink};
use crate::{
    judge,
    judge::Judged,
    load::ScenarioFile,
    model::{
        check::{Check, Verdict},
        history::summarize,
        scenario::{Case, Scenario},
    },
    run::runner::{Client, Runner},
    subject::reference::Reference,
    support::{
        interrupt,
        text::{clip, printable},
    },
    world::sim::IdleTime,
};

/// One broken rule seldom has more causes than this, and the others show once these are mended.
const FINDS_PER_SYMPTOM: usize = 3;
/// How many runs one shrinking may take, simulated and live.
const SHRINK_BUDGETS: (usize, usize) = (600, 30);
/// How many entries their histories may come to. This bounds the time, and unlike a clock it
/// repeats.
const SHRINK_ENTRIES: usize = 200_000;
const MAX_MESSAGE_CHARS: usize = 200;

/// How a run went wrong.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symptom {
    /// The client broke this rule of this check.
    Broke(Check, String),
    /// The run was cut short, or the client never worked at all.
    Unjudged,
}

impl Symptom {
    /// The most serious one of a run.
    pub fn of(judged: &Judged) -> Option<Self> {
        match (judged.judgement.verdict, &judged.history) {
            (Verdict::Fail, _) => judged
                .judgement
                .findings
                .first()
                .map(|first| Self::Broke(first.check, first.rule.clone())),
            (Verdict::Inconclusive, None) => Some(Self::Unjudged),
            (Verdict::Inconclusive, Some(history)) => {
                (!judge::is_sound(history)).then_some(Self::Unjudged)
            }
            _ => None,
        }
    }

    /// What the run says of this symptom, if it shows it.
    fn message(&self, judged: &Judged) -> Option<String> {
        let judgement = &judged.judgement;
        match self {
            Self::Broke(check, rule) => (judgement.findings.iter())
                .find(|finding| finding.check == *check && finding.rule == *rule)
                .filter(|_| judgement.verdict == Verdict::Fail)
                .map(|finding| finding.message.clone()),
            Self::Unjudged => {
                judgement.reason.clone().filter(|_| Self::of(judged) == Some(Self::Unjudged))
            }
        }
    }
}

/// A run that went wrong, as it was generated.
pub(super) struct Suspect {
    /// Its place in the exploration, from 1.
    pub number: u64,
    pub scenario: Scenario,
    pub judged: Judged,
}

/// The runs with one symptom.
#[derive(Default)]
pub(super) struct Suspects {
    /// The earliest ones.
    kept: Vec<Suspect>,
    count: usize,
}

impl Suspects {
    const MAX_KEPT: usize = 40;

    pub fn push(&mut self, suspect: Suspect) {
        self.count += 1;
        if self.kept.len() < Self::MAX_KEPT {
            self.kept.push(suspect);
        }
    }
}

/// A shrunk scenario, with the run of its final text.
pub(crate) struct Find {
    pub file: ScenarioFile,
    pub case: Case,
    pub judged: Judged,
    /// How many more of the explored runs seem to have the same cause.
    pub alike: usize,
}

impl Explorer<'_> {
    /// Shrinks the first suspect, and then each that lacks something which every find so far needs.
    pub(super) fn examine(&self, symptom: &Symptom, suspects: &Suspects) -> Vec<Find> {
        let mut finds: Vec<Find> = Vec::new();
        let mut unsorted = suspects.count - suspects.kept.len();
        for suspect in &suspects.kept {
            let has = ingredients(&suspect.scenario);
            if let Some(find) =
                finds.iter_mut().find(|find| ingredients(&find.file.scenario).is_subset(&has))
            {
                find.alike += 1;
            } else if finds.len() == FINDS_PER_SYMPTOM
                || (interrupt::is_requested() && !finds.is_empty())
            {
                unsorted += 1;
            } else {
                let new = self.reduce(symptom, suspect);
                let needs = ingredients(&new.file.scenario);
                match finds.iter_mut().find(|find| ingredients(&find.file.scenario) == needs) {
                    Some(find) => find.alike += 1,
                    None => finds.push(new),
                }
            }
        }
        finds.first_mut().into_iter().for_each(|first| first.alike += unsorted);
        finds
    }

    fn reduce(&self, symptom: &Symptom, suspect: &Suspect) -> Find {
        let budget = if self.runner.client.is_live() { SHRINK_BUDGETS.1 } else { SHRINK_BUDGETS.0 };
        let (mut last, mut entries, mut passable) = (None, 0, false);
        let shrunk = shrink(suspect.scenario.clone(), budget, |candidate| {
            let may_run = entries < SHRINK_ENTRIES && !interrupt::is_requested();
            let judged = may_run.then(|| self.runner.run(&self.case("", candidate)));
            entries += judged
                .iter()
                .flat_map(|judged| &judged.history)
                .map(|it| it.entries.len())
                .sum::<usize>();
            let Some(shown) = judged.filter(|judged| symptom.message(judged).is_some()) else {
                return false;
            };
            let is_passable = self.is_passable(symptom, candidate);
            let adopted = is_passable || !passable;
            if adopted {
                (last, passable) = (Some(shown), is_passable);
            }
            adopted
        });
        let mut judged = last.unwrap_or_else(|| suspect.judged.clone());
        let file = self.write_up(symptom, suspect.number, shrunk, &judged);
        let case = self.case(&file.name, &file.scenario);
        judged.history.iter_mut().for_each(|history| history.case = case.clone());
        Find { file, case, judged, alike: 0 }
    }

    /// Whether a sound client would pass the file. One in which its faults never fire would be no
    /// regression test.
    fn is_passable(&self, symptom: &Symptom, scenario: &Scenario) -> bool {
        let Symptom::Broke(check, _) = symptom else { return false };
        let case = self.case("", &Scenario { check: *check, ..scenario.clone() });
        let client = Client::simulated(Reference::default());
        Runner { client, idle_time: IdleTime::Skip, fail_on: self.runner.fail_on }
            .run(&case)
            .judgement
            .verdict
            == Verdict::Pass
    }

    fn write_up(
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
            Symptom::Broke(check, rule) => {
                scenario.about = format!("With {client}, `{check}` failed: {message}.");
                self.make_main_check(&mut scenario, *check);
                format!(
                    "{check}-{}",
                    rule.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
                )
            }
            Symptom::Unjudged => {
                scenario.about = format!("With {client}, nothing could be judged: {message}.");
                "inconclusive".to_owned()
            }
        };
        let comment = format!(
            "Shrunk from run {number} of `mcp-chaos explore --seed {}`. To keep it, give it a name and an \
             `about` that say what happens.",
            self.seed
        );
        let name = format!("{stem}-{:06x}.toml", hasher.finish() >> 40);
        ScenarioFile::parse(Path::new(&name), render::file(&comment, &scenario).as_bytes())
            .expect("the generator and the shrinker make only valid scenarios")
    }

    /// The default of `harmless` depends on the main check. The key is written only where it
    /// differs.
    fn make_main_check(&self, scenario: &mut Scenario, check: Check) {
        let spared = |scenario: &Scenario| {
            let case = self.case("", scenario);
            case.clients().iter().map(|&target| case.is_harmless(target)).collect::<Vec<_>>()
        };
        let by_default = Scenario { check, harmless: None, ..scenario.clone() };
        if spared(&by_default) == spared(scenario) {
            scenario.harmless = None;
        }
        scenario.check = check;
    }
}

/// One bug may break several rules, and then shrinks to the same run for each.
pub(super) fn merged(finds: impl Iterator<Item = Find>) -> Vec<Find> {
    let run = |find: &Find| Scenario {
        about: String::new(),
        check: Check::default(),
        harmless: None,
        ..find.file.scenario.clone()
    };
    let mut distinct: Vec<Find> = Vec::new();
    for find in finds {
        match distinct.iter_mut().find(|earlier| run(earlier) == run(&find)) {
            Some(earlier) => earlier.alike += 1 + find.alike,
            None => distinct.push(find),
        }
    }
    distinct
}

/// The kinds of things that happen in a scenario.
fn ingredients(scenario: &Scenario) -> BTreeSet<String> {
    let actions = scenario
        .faults
        .iter()
        .filter_map(|fault| summarize(&fault.action).split([' ', '=']).next().map(str::to_owned));
    let network = scenario.network.iter().map(|fault| fault.kind.to_string());
    actions.chain(network).chain(scenario.steps.iter().map(|step| step.verb.to_string())).collect()
}
