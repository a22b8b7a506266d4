//! Ctrl-C. The first asks every run to stop, so that what finished is still reported. A second ends
//! the process.

use std::thread;

use crate::support::interrupt;

/// The exit status of a process that SIGINT ended, by the shells' convention.
const FORCED: i32 = 130;

/// Takes over the signals that ask a process to end. If that fails, they keep their usual effect.
pub(super) fn watch() {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_io().build() else {
        return;
    };
    let Ok(mut signals) = runtime.block_on(async { Signals::new() }) else { return };
    thread::spawn(move || {
        runtime.block_on(async {
            signals.next().await;
            interrupt::request();
            signals.next().await;
            std::process::exit(FORCED)
        })
    });
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
