//! When a run in progress is stopped.

use mcp_fault_servers::TokioClock;

use super::story::Story;
use crate::{
    judge::{EarlyStop, judge},
    model::{
        check::Level,
        history::{Event, History, Recorder},
        scenario::Target,
    },
};

struct Run {
    history: History,
    early_stop: EarlyStop,
    recorder: Recorder,
}

impl Run {
    /// A run that begins as `story` does.
    fn new(Story { history, .. }: Story, fail_on: Level) -> Self {
        let early_stop = EarlyStop::new(&history.case, &history.client, fail_on);
        let recorder = Recorder::new(TokioClock::default());
        history.entries.iter().for_each(|it| recorder.record(it.server, it.event.clone()));
        Self { history, early_stop, recorder }
    }

    fn stops_at(&mut self, entries: usize) -> bool {
        for _ in self.recorder.count()..entries {
            self.recorder.record(Target::Main, Event::Login {});
        }
        self.early_stop.stops(&self.recorder)
    }

    fn reason(self) -> Option<String> {
        judge(&self.recorder.finish(&self.history.case, &self.history.client), Level::Must).reason
    }
}

#[test]
fn a_failed_run_ends_at_the_first_look() {
    let mut run = Run::new(Story::stdio().crash(), Level::Practice);
    assert_eq!([8_191, 8_192].map(|entries| run.stops_at(entries)), [false, true]);
    assert_eq!(run.reason().unwrap(), "the run was cut short: a check has already failed");
}

#[test]
fn the_looks_become_ever_rarer() {
    let mut run = Run::new(Story::stdio(), Level::Practice);
    assert!(!run.stops_at(8_192));
    run.recorder.record(Target::Main, Event::Crash("boom".into()));
    assert_eq!([65_535, 65_536].map(|entries| run.stops_at(entries)), [false, true]);
}

#[test]
fn a_finding_below_the_threshold_stops_nothing() {
    assert!(!Run::new(Story::stdio().crash(), Level::Should).stops_at(8_192));
}

#[test]
fn an_unmet_expectation_leaves_the_general_checks_their_time() {
    let story = Story::stdio().ours().with("[[expect]]\ncount = 'attempts'\nat_most = 0").refuse();
    assert_eq!(story.judged().findings.len(), 1);
    assert!(!Run::new(story, Level::Practice).stops_at(8_192));
}

#[test]
fn a_sound_run_ends_at_the_limit_of_a_history() {
    let mut run = Run::new(Story::stdio(), Level::Practice);
    assert_eq!((1..3_000_000).find(|&entries| run.stops_at(entries)), Some(2_000_000));
    let entries = run.recorder.entries();
    assert!(matches!(&entries[2_000_000].event, Event::Stopped(why) if why.contains("limit")));
}
