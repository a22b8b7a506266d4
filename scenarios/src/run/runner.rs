//! Makes runs in whichever world the client lives in, several at a time.

use std::{
    num::NonZeroUsize,
    sync::{Arc, mpsc},
    thread,
};

use parking_lot::Mutex;

use crate::{
    judge,
    judge::{EarlyStop, Finding, Judged},
    model::{
        adapter::Profile,
        check::{Level, Verdict},
        history::History,
        scenario::Case,
    },
    subject::SimClient,
    support::interrupt,
    world::{
        StopCheck,
        live::{Adapter, Attempt, RunError},
        sim,
        sim::IdleTime,
    },
};

/// The client under test.
pub(crate) enum Client {
    Simulated(Arc<dyn SimClient>),
    Live(Adapter),
}

impl Client {
    pub fn simulated(client: impl SimClient) -> Self {
        Self::Simulated(Arc::new(client))
    }

    pub fn profile(&self) -> Profile {
        match self {
            Self::Simulated(client) => client.profile(),
            Self::Live(adapter) => adapter.profile().clone(),
        }
    }

    /// How many runs to make at a time, unless the user says.
    pub fn jobs(&self) -> NonZeroUsize {
        match self {
            Self::Simulated(_) => all_cores(),
            Self::Live(adapter) => all_cores().saturating_mul(adapter.runs_per_core()),
        }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self, Self::Simulated(_))
    }
}

pub(crate) struct Runner {
    pub client: Client,
    /// For a simulated client.
    pub idle_time: IdleTime,
    pub fail_on: Level,
}

impl Runner {
    /// With the defaults of `mcp-chaos run`.
    pub fn new(client: Client) -> Self {
        Self { client, idle_time: IdleTime::Skip, fail_on: Level::Practice }
    }

    pub fn run(&self, case: &Case) -> Judged {
        if let Some(reason) = case.unfit_for(&self.client.profile()) {
            return Judged::not_run(Verdict::Skip, reason);
        }
        match &self.client {
            Client::Simulated(client) => {
                self.judge(sim::run(case, client, self.idle_time, self.stop_check(case)))
            }
            Client::Live(adapter) => confirmed(|attempt| {
                match adapter.run(case, attempt, |case| self.stop_check(case)) {
                    Ok(history) => self.judge(history),
                    Err(RunError::Skip(reason)) => Judged::not_run(Verdict::Skip, reason),
                    Err(RunError::Broken(reason)) => Judged::not_run(Verdict::Inconclusive, reason),
                }
            }),
        }
    }

    fn stop_check(&self, case: &Case) -> StopCheck {
        let mut early_stop = EarlyStop::new(case, &self.client.profile(), self.fail_on);
        Box::new(move |recorder| early_stop.stops(recorder))
    }

    fn judge(&self, history: History) -> Judged {
        Judged { judgement: judge::judge(&history, self.fail_on), history: Some(history) }
    }
}

/// Real processes do not repeat exactly, so a live failure stands only if two of three runs show
/// it.
fn confirmed(mut run: impl FnMut(Attempt) -> Judged) -> Judged {
    let failed = |judged: &Judged| judged.judgement.verdict == Verdict::Fail;
    let first = run(Attempt::First);
    if !failed(&first) {
        return first;
    }
    let mut failures = vec![first];
    let mut other = None;
    for _ in 0..2 {
        let mut again = run(Attempt::Again);
        let is_repeat = |finding: &Finding| {
            let mut earlier = failures.iter().flat_map(|failure| &failure.judgement.findings);
            earlier.any(|earlier| (earlier.check, earlier.level) == (finding.check, finding.level))
        };
        // The most serious finding comes first, and is the one that failed the run.
        if failed(&again) && again.judgement.findings.first().is_some_and(is_repeat) {
            again.judgement.findings.retain(is_repeat);
            return again;
        } else if failed(&again) {
            failures.push(again);
        } else {
            other = Some(again);
        }
    }
    let once = &failures[0].judgement.findings[0];
    let message = format!("in one run of three, {}", once.message);
    match other.filter(|_| failures.len() == 1) {
        Some(mut judged) => {
            judged.judgement.findings.push(Finding {
                level: Level::Warning,
                message,
                evidence: Vec::new(),
                ..once.clone()
            });
            judged
        }
        None => Judged::not_run(Verdict::Inconclusive, format!("three runs disagreed: {message}")),
    }
}

pub(crate) fn all_cores() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// Does `work` on each item, `jobs` at a time, and hands each result and its item's index to `done`
/// on this thread.
///
/// After an interrupt no item is begun, and the results of those under way are dropped.
pub(crate) fn in_parallel<T, R: Send>(
    items: impl Iterator<Item = T> + Send,
    jobs: NonZeroUsize,
    work: impl Fn(T) -> R + Sync,
    mut done: impl FnMut(usize, R),
) {
    let workers = jobs.get().min(items.size_hint().1.unwrap_or(usize::MAX));
    let items = Mutex::new(items.enumerate());
    let next = || items.lock().next().filter(|_| !interrupt::is_requested());
    let (sender, results) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..workers {
            let (sender, next, work) = (sender.clone(), &next, &work);
            scope.spawn(move || {
                while let Some((index, item)) = next() {
                    let result = work(item);
                    if !interrupt::is_requested() {
                        let _ = sender.send((index, result));
                    }
                }
            });
        }
        drop(sender);
        results.into_iter().for_each(|(index, result)| done(index, result));
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        judge::Judgement,
        model::check::{
            Check,
            Check::{Paced, Settles},
        },
    };

    /// What runs that fail these checks, one after another, come to, and how many of them were
    /// made.
    fn outcome(runs: &[&[Check]]) -> (Verdict, Vec<(Check, Level)>, usize) {
        let mut made = 0;
        let Judged { judgement, .. } = confirmed(|_| {
            let finding = |&check| Finding {
                check,
                rule: String::new(),
                level: Level::Practice,
                message: String::new(),
                page: None,
                evidence: Vec::new(),
                repeats: 0,
            };
            let findings: Vec<_> = runs[made].iter().map(finding).collect();
            made += 1;
            let verdict = if findings.is_empty() { Verdict::Pass } else { Verdict::Fail };
            Judged { judgement: Judgement { verdict, reason: None, findings }, history: None }
        });
        (
            judgement.verdict,
            judgement.findings.iter().map(|finding| (finding.check, finding.level)).collect(),
            made,
        )
    }

    #[test]
    fn a_live_pass_needs_one_run_and_a_failure_two() {
        assert_eq!(outcome(&[&[]]), (Verdict::Pass, vec![], 1));
        assert_eq!(
            outcome(&[&[Settles], &[Settles, Paced]]),
            (Verdict::Fail, vec![(Settles, Level::Practice)], 2)
        );
        assert_eq!(outcome(&[&[Settles], &[], &[Settles]]).0, Verdict::Fail);
    }

    #[test]
    fn a_failure_that_does_not_repeat_is_only_a_warning() {
        assert_eq!(
            outcome(&[&[Settles], &[], &[]]),
            (Verdict::Pass, vec![(Settles, Level::Warning)], 3)
        );
    }

    #[test]
    fn runs_that_fail_in_different_ways_are_inconclusive() {
        assert_eq!(outcome(&[&[Settles], &[Paced], &[]]).0, Verdict::Inconclusive);
    }
}
