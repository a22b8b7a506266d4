//! The channel from a connection to its driver.

use tokio::sync::mpsc;

use crate::{
    event::Event,
    lifecycle::{Epoch, Report},
};

/// What a connection tells its driver.
pub(crate) enum Notice {
    /// An input for the lifecycle machine.
    Report(Report),
    /// An event that goes straight to the application.
    Event(Event),
}

/// Sends one connection's notices, each marked with the connection's epoch.
#[derive(Clone)]
pub(crate) struct NoticeSender {
    pub epoch: Epoch,
    pub sender: mpsc::Sender<(Epoch, Notice)>,
}

impl NoticeSender {
    pub async fn report(&self, report: Report) {
        self.send(Notice::Report(report)).await;
    }

    pub async fn emit(&self, event: Event) {
        self.send(Notice::Event(event)).await;
    }

    async fn send(&self, notice: Notice) {
        // Without a driver there is nobody to tell, and this task is being aborted.
        _ = self.sender.send((self.epoch, notice)).await;
    }
}
