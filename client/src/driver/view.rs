//! What the driver shows to the client's handles.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use rmcp::model::{ServerPeerInfo, Tool};

use crate::{
    event::{Event, Events, State, Status, Subscriber},
    interests::Interests,
    text::printable,
};

pub(crate) type Observer = Arc<dyn Fn(&str, &Event) + Send + Sync>;

pub(crate) struct View {
    pub name: Arc<str>,
    pub interests: Arc<Interests>,
    observers: Vec<Observer>,
    snapshot: Mutex<Snapshot>,
}

#[derive(Default)]
struct Snapshot {
    status: Status,
    tools: Arc<[Tool]>,
    subscribers: Vec<Subscriber>,
    finished: bool,
}

impl View {
    pub fn new(name: Arc<str>, observers: Vec<Observer>) -> Self {
        Self { name, interests: Arc::default(), observers, snapshot: Mutex::default() }
    }

    pub fn status(&self) -> Status {
        self.snapshot.lock().status.clone()
    }

    pub fn tools(&self) -> Arc<[Tool]> {
        self.snapshot.lock().tools.clone()
    }

    pub fn subscribe(&self) -> Events {
        let (subscriber, events) = Subscriber::new();
        let mut snapshot = self.snapshot.lock();
        snapshot.subscribers.retain(Subscriber::listens);
        if !snapshot.finished {
            snapshot.subscribers.push(subscriber);
        }
        events
    }

    pub(super) fn set_status(&self, status: Status) {
        let mut snapshot = self.snapshot.lock();
        snapshot.status = Status { server: snapshot.status.server.take(), ..status };
    }

    pub(super) fn set_server(&self, server: Option<Arc<ServerPeerInfo>>) {
        self.snapshot.lock().status.server = server;
    }

    pub(super) fn set_tools(&self, tools: Arc<[Tool]>) {
        let old = std::mem::replace(&mut self.snapshot.lock().tools, tools.clone());
        if old == tools {
            return;
        }
        let (added, removed) = (only_in(&tools, &old), only_in(&old, &tools));
        let list = |names: &[String]| printable(&names.join(" "));
        tracing::info!(
            server = &*self.name,
            added = list(&added),
            removed = list(&removed),
            "the tools changed"
        );
        self.emit(&Event::ToolsChanged { added, removed });
    }

    pub(super) fn emit(&self, event: &Event) {
        self.snapshot.lock().subscribers.retain_mut(|subscriber| subscriber.offer(event));
        // Outside the lock, so that an observer may read the status and the tools.
        for observer in &self.observers {
            observer(&self.name, event);
        }
    }

    /// Marks the client as closed. The driver has finished, or has been dropped.
    pub(super) fn finish(&self) {
        let mut snapshot = self.snapshot.lock();
        let status = Status { state: State::Closed, next_attempt: None, ..snapshot.status.clone() };
        *snapshot = Snapshot { status, finished: true, ..Snapshot::default() };
    }
}

fn only_in(these: &[Tool], those: &[Tool]) -> Vec<String> {
    let those: BTreeSet<_> = those.iter().map(|tool| &tool.name).collect();
    these
        .iter()
        .filter(|tool| !those.contains(&tool.name))
        .map(|tool| tool.name.to_string())
        .collect()
}
