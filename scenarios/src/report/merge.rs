//! Joins the outputs of several shards into one.

use std::collections::{BTreeMap, BTreeSet};

use super::{Report, RunRecord, Shards, baseline::Baseline, files::OutDir, junit, stored::Stored};
use crate::model::history::History;

/// Copies the histories to `out`, and returns the report for the caller to save. `note` is told of
/// each history that cannot be read.
pub(crate) fn merge(
    mut parts: Vec<Stored>,
    out: &OutDir,
    mut note: impl FnMut(String),
) -> Result<Report, String> {
    ensure_they_fit(&parts)?;
    let shards = shards(&parts)?;
    parts.sort_by_key(|part| part.report.shards.as_ref().map(|it| it.held.clone()));
    let mut placed = Vec::new();
    for (number, Stored { folder, report }) in parts.iter_mut().enumerate() {
        let times = junit::read_times(&folder.join("junit.xml"));
        for (index, mut run) in std::mem::take(&mut report.runs).into_iter().enumerate() {
            run.elapsed = times.get(&run.title()).copied();
            match run.history.take().map(|file| History::read(&folder.join(file))) {
                Some(Ok(history)) => {
                    out.keep_timeline(&run, &history.case.scenario, Some(&history));
                    run.history = Some(out.save_history(&history)?);
                }
                Some(Err(error)) => note(format!("a history is left out: {error}")),
                None => {}
            }
            // The shards of one plan took its runs in turn.
            placed.push((
                if report.shards.is_some() { (0, index) } else { (number + 1, index) },
                run,
            ));
        }
    }
    placed.sort_by_key(|(place, _)| *place);
    let mut seen = BTreeSet::new();
    placed.retain(|(_, run)| seen.insert(run.id.clone()));
    let runs = by_scenario(placed.into_iter().map(|(_, run)| run).collect());

    let reports = || parts.iter().map(|part| &part.report);
    let (client, fail_on) = (parts[0].report.client.clone(), parts[0].report.fail_on);
    Ok(Report {
        interrupted: reports().any(|it| it.interrupted),
        not_run: reports().map(|it| it.not_run).fold(0, usize::saturating_add),
        shards,
        // An entry may still fail with a seed that another shard had.
        stale: Baseline::listing(reports().flat_map(|it| it.stale.clone())).stale(&runs),
        ..Report::of(client, fail_on, runs)
    })
}

fn ensure_they_fit(parts: &[Stored]) -> Result<(), String> {
    let (first, mut seen) = (parts.first().ok_or("there is nothing to merge")?, BTreeMap::new());
    for Stored { folder, report } in parts {
        let (one, other) = (first.folder.display(), folder.display());
        if report.client != first.report.client {
            let (ours, theirs) = (&first.report.client, &report.client);
            return Err(format!(
                "{one} is about {ours}, and {other} about {theirs}; `mcp-chaos compare` takes \
                 different clients"
            ));
        } else if report.fail_on != first.report.fail_on {
            return Err(format!("{one} and {other} were made with different `--fail-on`"));
        }
        for run in &report.runs {
            // Two shards of an exploration can come to the same counterexample.
            let held = report.shards.as_ref().map(|it| &it.held);
            if let Some((earlier, theirs)) = seen.insert(&run.id, (folder, held))
                && (held.is_none() || theirs.is_none() || held == theirs)
            {
                let earlier = earlier.display();
                return Err(format!("the run {} is in both {earlier} and {other}", run.id));
            }
        }
    }
    Ok(())
}

/// The shards that the parts hold together, unless that is all of them.
fn shards(parts: &[Stored]) -> Result<Option<Shards>, String> {
    let mut sharded = parts.iter().filter_map(|it| Some((&it.folder, it.report.shards.as_ref()?)));
    let held: BTreeSet<_> = sharded.clone().flat_map(|(_, it)| it.held.clone()).collect();
    let Some((first, whole)) = sharded.next() else { return Ok(None) };
    let (first, count) = (first.display(), whole.count);
    for (other, shards) in sharded.map(|(folder, shards)| (folder.display(), shards)) {
        if shards.count != count {
            return Err(format!(
                "{first} is one of {count} shards, and {other} one of {}",
                shards.count
            ));
        } else if shards.of != whole.of {
            return Err(format!("{first} and {other} are shards of different scenarios or seeds"));
        }
    }
    let held: Vec<_> = held.into_iter().filter(|it| (1..=count).contains(it)).collect();
    Ok(((held.len() as u64) < count).then(|| Shards { held, ..whole.clone() }))
}

/// Brings the runs of each scenario together, where its first one is.
fn by_scenario(mut runs: Vec<RunRecord>) -> Vec<RunRecord> {
    let mut firsts = BTreeMap::new();
    for (place, run) in runs.iter().enumerate() {
        firsts.entry(run.scenario.clone()).or_insert(place);
    }
    runs.sort_by_key(|run| firsts[&run.scenario]);
    runs
}
