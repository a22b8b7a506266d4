//! Signalling a stdio process, and learning how it ended.

use tokio::sync::watch;

use super::FaultServer;
use crate::{
    engine::ConnId,
    termination::{Exit, Signal, SignalTarget},
};

/// The client's view of a stdio process that it has spawned.
#[derive(Debug, Clone)]
pub struct Process {
    pub(super) server: FaultServer,
    pub(super) id: ConnId,
    pub(super) exit: watch::Receiver<Option<Exit>>,
}

impl Process {
    /// Delivers a signal. It does nothing once the whole group is gone.
    pub fn signal(&self, signal: Signal, target: SignalTarget) {
        self.server.engine().signal(self.id, signal, target);
    }

    /// Resolves when the client's own child has exited: the launcher if there is one, else the
    /// server.
    pub async fn exited(&self) -> Exit {
        let mut exit = self.exit.clone();
        let ended = exit.wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
        ended.unwrap_or(Exit::Signal(Signal::Kill))
    }

    /// How the client's own child ended, if it has.
    pub fn try_exited(&self) -> Option<Exit> {
        *self.exit.borrow()
    }
}
