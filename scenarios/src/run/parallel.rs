//! Work on several threads.

use std::{num::NonZeroUsize, sync::mpsc, thread};

use parking_lot::Mutex;

use crate::support::interrupt;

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
    let next = || if interrupt::is_requested() { None } else { items.lock().next() };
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
