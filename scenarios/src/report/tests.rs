//! Whatever somebody does to a history's file, it is refused, or else judged and shown without a
//! panic.

use super::{Report, RunRecord, bug_report, html::TimelineStore, junit, terminal, transcript};
use crate::{
    judge::{self, Judged},
    load::corpus,
    model::{check::Level, history::History, scenario::Matrix},
    run::runner::{Client, Runner},
    subject::reference::Reference,
    support::testing::damage,
};

fn saved_histories() -> Vec<String> {
    let client = Client::simulated(Reference::default());
    let runner = Runner::new(client);
    let files = corpus::select(&["child-exit-mid-call", "hang-mid-call"]).unwrap();
    let cases =
        files.iter().flat_map(|file| Matrix::default().cases(&file.name, &file.scenario, 1));
    let save = |history: History| {
        let mut file = Vec::new();
        history.write(&mut file).unwrap();
        String::from_utf8(file).unwrap()
    };
    cases.filter_map(|case| runner.run(&case).history).map(save).collect()
}

/// Deletes, repeats or damages a line, or changes one of its numbers.
fn edit(lines: &mut Vec<String>, rng: &mut fastrand::Rng) {
    let index = if rng.u8(..8) == 0 { 0 } else { rng.usize(..lines.len()) };
    let line = lines[index].clone();
    match rng.u8(..8) {
        0 if index > 0 => lines.truncate(index),
        1 | 2 if index > 0 => _ = lines.remove(index),
        3 => lines.insert(index, line),
        4 => lines[index] = String::from_utf8_lossy(&damage(line.as_bytes(), rng)).into(),
        5 => lines.push(renumber(&line, 0, u64::MAX)),
        _ => {
            lines[index] = renumber(&line, rng.usize(1..6), [0, 1, 2, 99, u64::MAX][rng.usize(..5)])
        }
    }
}

fn renumber(line: &str, nth: usize, number: u64) -> String {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut starts = line
        .match_indices("\":")
        .map(|(index, _)| index + 2)
        .filter(|&index| line[index..].starts_with(is_digit));
    let Some(start) = starts.nth(nth) else { return line.to_owned() };
    format!("{}{number}{}", &line[..start], line[start..].trim_start_matches(is_digit))
}

fn judge_and_show(history: History) {
    let judgement = judge::judge(&history, Level::Practice);
    transcript::print(&history, &judgement.findings, transcript::Repeats::Folded, drop);
    let (case, client, timelines) =
        (history.case.clone(), history.client.clone(), TimelineStore::default());
    let judged = Judged { judgement, history: Some(history) };
    let run = RunRecord::new(&case, &judged, String::new());
    timelines.offer(&run, &case.scenario, judged.history.as_ref());
    let report = Report::new(&client, Level::Practice, vec![run]);
    for problem in &report.problems {
        bug_report::render(&report, problem, judged.history.as_ref());
    }
    terminal::conclusion(&report, None);
    timelines.write(&report, &mut std::io::sink()).unwrap();
    junit::write(&report, &mut std::io::sink()).unwrap();
}

#[test]
fn an_edited_history_never_causes_a_panic() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for file in saved_histories().iter().cycle().take(600) {
        let mut lines: Vec<_> = file.lines().map(str::to_owned).collect();
        (0..rng.usize(1..8)).for_each(|_| edit(&mut lines, &mut rng));
        if let Ok(history) = History::parse(lines.join("\n").as_bytes()) {
            accepted += 1;
            judge_and_show(history);
        }
    }
    assert!(accepted > 100, "only {accepted} edited histories got as far as the checks");
}
