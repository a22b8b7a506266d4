//! Real histories that are cut short, or have lost entries.

use std::{sync::LazyLock, time::Duration};

use crate::{
    judge::judge,
    load::corpus,
    model::{
        check::{Level, Verdict},
        history::{Entry, Event, History, Stage},
        scenario::{Matrix, Target},
    },
    run::runner::{Client, Runner},
    subject::reference::Reference,
};

const LONGEST_CALM: Duration = Duration::from_secs(120);
const MOST_ENTRIES: usize = 1_000;

/// The reference client's passes of one case of each short scenario.
static PASSES: LazyLock<Vec<History>> = LazyLock::new(|| {
    let runner = Runner::new(Client::simulated(Reference::default()));
    let mut rng = fastrand::Rng::with_seed(1);
    let files = corpus::select(&[] as &[&str]).unwrap();
    let short = files.iter().filter(|file| file.scenario.calm() <= LONGEST_CALM);
    let cases = short.filter_map(|it| {
        rng.choice(Vec::from_iter(Matrix::default().cases(&it.name, &it.scenario, 1)))
    });
    let runs = cases.map(|case| runner.run(&case));
    let passes = runs.filter(|run| run.judgement.verdict == Verdict::Pass);
    let histories: Vec<_> = passes
        .filter_map(|run| run.history)
        .filter(|it| it.entries.len() <= MOST_ENTRIES)
        .collect();
    assert!(histories.len() >= 20, "only {} histories", histories.len());
    histories
});

/// An early stop judges such a history, so it must accuse nobody of what is merely still to come.
#[test]
fn a_pass_that_is_cut_short_is_inconclusive() {
    let mut rng = fastrand::Rng::with_seed(2);
    for whole in PASSES.iter() {
        let mut history = whole.clone();
        let end = whole.entries.iter().position(|it| it.event == Event::Stage(Stage::End)).unwrap();
        for kept in (1..=end).rev().filter(|_| rng.u8(..4) == 0) {
            history.entries.truncate(kept);
            let judgement = judge(&history, Level::Practice);
            let (name, findings) = (history.case.file_stem(), judgement.findings);
            assert_eq!(judgement.verdict, Verdict::Inconclusive, "{name} at {kept}: {findings:?}");
        }
    }
}

/// Drops a few entries, most of them, or one stretch.
fn drop_entries(entries: &mut Vec<Entry>, rng: &mut fastrand::Rng) {
    match rng.u8(..3) {
        0 => entries.retain(|_| rng.u8(..16) > 0),
        1 => entries.retain(|_| rng.u8(..3) == 0),
        _ => {
            let from = rng.usize(..=entries.len());
            entries.drain(from..rng.usize(from..=entries.len()));
        }
    }
}

#[test]
fn a_history_that_has_lost_entries_is_judged_on_those_that_are_left() {
    let (mut rng, mut failures) = (fastrand::Rng::with_seed(3), 0);
    for whole in PASSES.iter().cycle().take(1_500) {
        let mut history = whole.clone();
        drop_entries(&mut history.entries, &mut rng);
        if rng.bool() {
            history.client = history.client.features([]);
        }
        if rng.u8(..4) == 0 {
            history.entries.retain(|entry| matches!(entry.event, Event::Server(_)));
            let event = Event::Stage(Stage::Unscripted);
            history.entries.insert(0, Entry { ms: 0, server: Target::Main, event });
        }
        let judgement = judge(&history, Level::Practice);
        let excuses = judgement.rules.iter().flat_map(|tally| tally.excused.values());
        let findings = judgement.findings.iter().flat_map(|finding| &finding.evidence);
        let mut evidence = findings.chain(excuses.map(|(_, at)| at));
        assert!(evidence.all(|&at| at < history.entries.len()), "{}", history.case.file_stem());
        failures += usize::from(judgement.verdict == Verdict::Fail);
    }
    assert!(failures > 100, "the damage led to only {failures} failures");
}
