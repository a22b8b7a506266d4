//! Makes runs in whichever world the client lives in, several at a time.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
};

use crate::{
    adapter::protocol::Profile,
    checks::{self, Judgement, Level, Verdict},
    history::History,
    interrupt,
    scenario::Case,
    sim::{self, Inhabitant},
};

/// The client under test.
pub(crate) enum Client {
    Simulated(Arc<dyn Inhabitant>),
}

impl Client {
    pub fn profile(&self) -> Profile {
        match self {
            Self::Simulated(client) => client.profile(),
        }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self, Self::Simulated(_))
    }
}

pub(crate) struct Runner {
    pub client: Client,
    /// Whether the simulation skips idle time.
    pub skip: bool,
    pub fail_on: Level,
}

/// A run and its verdict. One that was skipped beforehand has no history.
pub(crate) struct Judged {
    pub judgement: Judgement,
    pub history: Option<History>,
}

impl Judged {
    fn not_run(verdict: Verdict, reason: String) -> Self {
        Self { judgement: Judgement::without_run(verdict, reason), history: None }
    }
}

impl Runner {
    pub fn run(&self, case: &Case) -> Judged {
        if let Some(reason) = case.unfit_for(&self.client.profile()) {
            return Judged::not_run(Verdict::Skip, reason);
        }
        match &self.client {
            Client::Simulated(client) => {
                self.judge(sim::run(case, client, sim::Options { skip: self.skip, fail_on: self.fail_on }))
            }
        }
    }

    fn judge(&self, history: History) -> Judged {
        Judged { judgement: checks::judge(&history, self.fail_on), history: Some(history) }
    }
}

pub(crate) fn all_cores() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// Does `work` on each item, `jobs` at a time, and hands each result and its item's index to `done` on this thread.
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
    let next =
        || items.lock().unwrap_or_else(PoisonError::into_inner).next().filter(|_| !interrupt::is_requested());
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
