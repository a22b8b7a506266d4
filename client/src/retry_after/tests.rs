//! Every short sequence of refusals, waits and fallbacks.

use super::*;
use crate::exhaustive::{Model, Reached, ensure, explore};

const SECOND: Duration = Duration::from_secs(1);
const MAX: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
enum Step {
    Wait(Duration),
    Refusal(Option<Duration>),
    Discover,
    BeginFallback(Option<Duration>),
    FallbackSucceeded,
    Clear,
}

#[derive(Clone)]
struct Observer {
    machine: RetryAfter,
    now: Instant,
    /// When each pause that still counts was asked for, and its length.
    pauses: Vec<(Instant, Duration)>,
    discovers: u32,
    owed_after_fallback: Option<Duration>,
}

impl Observer {
    /// What is left of the longest pause.
    fn owed(&self) -> Duration {
        let left =
            |&(asked, pause): &(Instant, Duration)| pause.min(MAX).saturating_sub(self.now - asked);
        self.pauses.iter().map(left).max().unwrap_or_default()
    }

    fn check(&self, reached: &mut Reached) -> Result<(), &'static str> {
        let (now, owed) = (self.now, self.owed());
        let remaining = self.machine.remaining(now);
        ensure(remaining != Some(Duration::ZERO), "a pause that is over is no pause")?;
        ensure(remaining.unwrap_or_default() >= owed, "every pause is waited out")?;
        ensure(remaining.unwrap_or_default() <= owed, "nothing waits longer than it was asked")?;
        for due_in in [Duration::ZERO, SECOND, 2 * MAX] {
            let sent = self.machine.postpone(now + due_in);
            ensure(sent == now + due_in.max(owed), "a request waits until the pause is over")?;
        }
        let carried = self.owed_after_fallback.unwrap_or_default();
        for last in [None, Some(SECOND)] {
            let wait = self.machine.for_next_attempt(now, last).unwrap_or_default();
            let longest = owed.max(carried).max(last.unwrap_or_default());
            ensure(wait == longest, "the next attempt waits out the longest pause")?;
        }
        if owed.is_zero() && self.pauses.iter().any(|(_, pause)| *pause > MAX) {
            reached.insert("a long pause ends at the maximum");
        }
        if carried > owed {
            reached.insert("a pause outlasts a fallback");
        }
        Ok(())
    }
}

impl Model for Observer {
    type Step = Step;

    fn steps(&self) -> Vec<Step> {
        let pauses = [None, Some(Duration::ZERO), Some(SECOND), Some(Duration::MAX)];
        let mut steps = pauses.map(Step::Refusal).to_vec();
        steps.extend([None, Some(2 * SECOND)].map(Step::BeginFallback));
        steps.extend([SECOND, 2 * SECOND].map(Step::Wait));
        steps.extend([Step::Discover, Step::FallbackSucceeded, Step::Clear]);
        steps
    }

    fn take(&mut self, step: Step, reached: &mut Reached) -> Result<(), &'static str> {
        match step {
            Step::Wait(time) => self.now += time,
            Step::Refusal(pause) => {
                let recorded = self.machine.record(self.now, pause);
                ensure(recorded == pause.min(Some(MAX)), "a pause is cut to the maximum")?;
                self.pauses.extend(pause.map(|pause| (self.now, pause)));
            }
            Step::Discover => {
                let (case, expected) = match (self.discovers, self.owed().is_zero()) {
                    (_, true) => ("a discover outside a pause is sent", true),
                    (0, false) => ("the first discover is sent during a pause", true),
                    (_, false) => ("a repeated discover is not sent during a pause", false),
                };
                reached.insert(case);
                ensure(self.machine.admit_discover(self.now) == expected, case)?;
                self.discovers += 1;
            }
            Step::BeginFallback(pause) => {
                self.machine.begin_fallback(pause);
                (self.pauses, self.discovers, self.owed_after_fallback) = (Vec::new(), 0, pause);
            }
            Step::FallbackSucceeded => {
                self.machine.fallback_succeeded();
                self.owed_after_fallback = None;
            }
            Step::Clear => {
                self.machine.clear();
                (self.pauses, self.discovers, self.owed_after_fallback) = (Vec::new(), 0, None);
            }
        }
        self.check(reached)
    }
}

#[test]
fn every_short_sequence_waits_exactly_as_long_as_the_server_asked() {
    let observer = Observer {
        machine: RetryAfter::new(MAX),
        now: Instant::now(),
        pauses: Vec::new(),
        discovers: 0,
        owed_after_fallback: None,
    };
    let cases = [
        "a long pause ends at the maximum",
        "a pause outlasts a fallback",
        "a discover outside a pause is sent",
        "the first discover is sent during a pause",
        "a repeated discover is not sent during a pause",
    ];
    assert_eq!(explore(&observer, 5), cases.into());
}
