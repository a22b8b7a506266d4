//! `report.html`: one file that works offline. This writes the data, and the scripts beside it draw
//! it.
//!
//! Of the seeds that end in the same way only the lowest is shown, so more seeds make no larger a
//! page.

mod timeline;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::{Value, json};

use self::timeline::Timeline;
use super::{GroupKey, Problem, Report, RunRecord};
use crate::{
    model::{check::Verdict, history::History, rule, scenario::Scenario},
    support::text::printable,
};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// These become one module, so each comes after those that it imports, and its imports take one
/// line each.
const SCRIPTS: [&str; 12] = [
    include_str!("data.js"),
    include_str!("dom.js"),
    include_str!("address.js"),
    include_str!("terms.js"),
    include_str!("layout.js"),
    include_str!("chart.js"),
    include_str!("events.js"),
    include_str!("matrix.js"),
    include_str!("problems.js"),
    include_str!("run.js"),
    include_str!("overview.js"),
    include_str!("main.js"),
];

/// The most events in the timeline of a run that needs looking into, and in that of any other.
const MAX_EVENTS: (usize, usize) = (600, 150);
/// Past this, the page has no more timelines. Those of failures come first.
const MAX_TIMELINE_BYTES: usize = 16 << 20;
/// Past this, its folds no longer open.
const MAX_FOLDED_BYTES: usize = 8 << 20;
const MAX_SEEDS_LISTED: usize = 20;

/// What the page needs from each run beyond its record, gathered while the history is in hand.
#[derive(Default)]
pub(super) struct TimelineStore(Mutex<BTreeMap<GroupKey, TimelineSample>>);

struct TimelineSample {
    seed: u64,
    scenario: Arc<Scenario>,
    /// The timeline and what its folds hold, as JSON.
    parts: Option<[String; 2]>,
}

impl TimelineStore {
    /// Keeps the run unless a lower seed has ended in the same way. The order of offers does not
    /// matter.
    pub fn offer(&self, run: &RunRecord, scenario: &Arc<Scenario>, history: Option<&History>) {
        let group_key = run.group_key();
        let is_wanted = |samples: &BTreeMap<GroupKey, TimelineSample>| {
            samples.get(&group_key).is_none_or(|kept| run.seed < kept.seed)
        };
        if !is_wanted(&self.samples()) {
            return;
        }
        let is_clean = run.findings.is_empty() && run.verdict != Verdict::Inconclusive;
        let limit = if is_clean { MAX_EVENTS.1 } else { MAX_EVENTS.0 };
        let parts = history.map(|history| {
            let (timeline, folded) = Timeline::new(history, &run.evidence(), limit);
            [embeddable(&timeline), embeddable(&folded)]
        });
        let mut samples = self.samples();
        if is_wanted(&samples) {
            samples.insert(
                group_key,
                TimelineSample { seed: run.seed, scenario: scenario.clone(), parts },
            );
        }
    }

    fn samples(&self) -> MutexGuard<'_, BTreeMap<GroupKey, TimelineSample>> {
        self.0.lock()
    }

    pub fn write(&self, report: &Report, out: &mut dyn Write) -> io::Result<()> {
        let samples = self.samples();
        let (mut outcomes, mut scenarios) = (Vec::new(), BTreeMap::new());
        let (mut timelines, mut folds) = (String::new(), String::new());
        let mut outcome_of = BTreeMap::new();
        for (place, (group_key, runs)) in report.groups().into_iter().enumerate() {
            let sample = samples.get(&group_key).filter(|sample| sample.seed == runs[0].seed);
            if let Some(TimelineSample { scenario, .. }) = sample {
                let about = scenario.about.split_whitespace().collect::<Vec<_>>().join(" ");
                let facts = json!({"about": about, "sources": scenario.sources});
                scenarios.insert(printable(&runs[0].scenario), facts);
            }
            // Each has an element of its own, so that the browser parses only those that are
            // opened.
            if let Some([timeline, folded]) = sample.and_then(|sample| sample.parts.as_ref())
                && timelines.len() + timeline.len() <= MAX_TIMELINE_BYTES
            {
                timelines += &data_element(&format!("timeline-{place}"), timeline);
                if folded != "{}" && folds.len() + folded.len() <= MAX_FOLDED_BYTES {
                    folds += &data_element(&format!("folded-{place}"), folded);
                }
            }
            outcome_of.extend(runs.iter().map(|run| (&run.id, place)));
            // Seeds are text, as JavaScript's numbers cannot hold them all.
            let seeds: Vec<_> =
                runs.iter().take(MAX_SEEDS_LISTED).map(|run| run.seed.to_string()).collect();
            outcomes.push(json!({"run": runs[0], "count": runs.len(), "seeds": seeds}));
        }
        let problem = |it: &Problem| {
            let mut seen = BTreeSet::new();
            let own = it.runs.iter().map(|id| outcome_of[id]).filter(|place| seen.insert(*place));
            let mut problem = json!(it);
            problem["outcomes"] = own.collect();
            problem["runs"] = it.runs.len().into();
            problem["finding"] = json!(it.example(&report.runs).1);
            problem
        };
        let stale = report.stale.iter();
        let stale = stale.map(|it| format!("{it} no longer fails; remove it from the baseline."));
        let mut index = json!({
            "client": report.client.to_string(),
            "settings": report.client.setting_lines(),
            "notices": Vec::from_iter(report.gaps().into_iter().chain(stale)),
            "virtual_ms": report.runs.iter().map(|run| run.virtual_ms).fold(0, u64::saturating_add),
            "problems": Vec::from_iter(report.problems.iter().map(problem)),
            "profile": report.profile.table(),
            "terms": terms(),
            "scenarios": scenarios,
            "outcomes": outcomes,
        });
        spell_out(&mut index);
        let index = data_element("index", &embeddable(&index));
        let lines = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
        let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
        let content = format!(
            "<style>\n{STYLE}</style>\n{index}{timelines}{folds}<script \
             type=\"module\">\n{script}</script>"
        );
        out.write_all(PAGE.replacen("<!-- content -->", &content, 1).as_bytes())
    }
}

/// What the names of the checks, the rules and the excuses mean.
fn terms() -> Value {
    let rules = || rule::all().iter();
    json!({
        "checks": BTreeMap::from_iter(rules().map(|it| (it.check, &it.about_check))),
        "rules": BTreeMap::from_iter(rules().map(|it| (&it.id, [&it.title, &it.expected]))),
        "excuses": rule::excuses(),
    })
}

/// JSON that cannot end the element that holds it.
fn embeddable(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the page's data is plain").replace('<', "\\u003c")
}

fn data_element(id: &str, json: &str) -> String {
    format!("<script type=\"application/json\" id=\"{id}\">{json}</script>\n")
}

/// A browser, like a terminal, hides control characters and obeys the marks that reorder text.
fn spell_out(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text),
        Value::Array(items) => items.iter_mut().for_each(spell_out),
        Value::Object(members) => members.values_mut().for_each(spell_out),
        _ => {}
    }
}
