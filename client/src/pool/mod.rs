//! Many servers behind one catalogue of tools.

mod catalogue;
mod files;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::Arc,
};

use catalogue::Catalogue;
pub use catalogue::PoolTool;
use futures::{Stream, future::join_all, stream};
use parking_lot::{Mutex, MutexGuard};
use rmcp::model::CallToolResult;
use serde_json::Value;
use tokio::{sync::watch, task::JoinSet};

use crate::{
    builder::Builder,
    call_options::CallOptions,
    client::Client,
    config::{ServerConfig, Source},
    error::{Error, ErrorKind},
    event::Event,
};

/// Named servers with one catalogue of tools.
///
/// Every server has a [`Client`] of its own, so a slow or broken one never delays another, and the
/// pool adds no task or timer unless it [follows](Self::follow) a file. Clones share the servers.
/// Dropping the last one closes them in the background, except those of which the application still
/// holds a `Client`. Methods that add or remove servers panic outside a tokio runtime.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    builder: Builder,
    state: Mutex<State>,
}

struct State {
    members: BTreeMap<String, Member>,
    catalogue: Catalogue,
    /// `None` once the pool is closed.
    changed: Option<watch::Sender<()>>,
    watchers: JoinSet<()>,
    /// The warnings about files that have been logged.
    notes: BTreeSet<String>,
    /// The closing of servers that have left, which [`Pool::close`] waits for.
    closing: JoinSet<()>,
}

struct Member {
    client: Client,
    /// The file that it came from, and its entry there.
    from_file: Option<(PathBuf, ServerConfig)>,
}

impl Pool {
    /// An empty pool, whose clients `builder` makes. Its [`on_event`](Builder::on_event) hears from
    /// every server.
    pub fn new(builder: Builder) -> Self {
        let state = State {
            members: BTreeMap::new(),
            catalogue: Catalogue::default(),
            changed: Some(watch::Sender::new(())),
            watchers: JoinSet::new(),
            notes: BTreeSet::new(),
            closing: JoinSet::new(),
        };
        Self(Arc::new(Shared { builder, state: Mutex::new(state) }))
    }

    /// Adds a server and starts it in the background. One that had the name is closed.
    pub fn insert(&self, name: impl Into<String>, source: impl Source) -> Client {
        self.insert_with(&self.0.builder, name, source)
    }

    /// Like [`insert`](Self::insert), for a server that needs a policy or handlers of its own.
    pub fn insert_with(
        &self,
        builder: &Builder,
        name: impl Into<String>,
        source: impl Source,
    ) -> Client {
        let client = self.build(builder, name.into(), Box::new(source));
        self.state().add(Member { client: client.clone(), from_file: None });
        client
    }

    /// Withdraws a server's tools and closes it in the background. Returns whether there was one of
    /// this name.
    pub fn remove(&self, name: &str) -> bool {
        self.state().remove(name)
    }

    /// The client of one server, for its status, resources and prompts.
    pub fn client(&self, name: &str) -> Option<Client> {
        self.state().members.get(name).map(|member| member.client.clone())
    }

    /// All clients, by name.
    pub fn clients(&self) -> Vec<Client> {
        self.state().members.values().map(|member| member.client.clone()).collect()
    }

    /// Waits until every server has started or parked, and returns the names and errors of those
    /// that parked.
    ///
    /// Nothing needs this: each server's tools can be used as soon as it has listed them. Dropping
    /// the future stops no server.
    pub async fn ready(&self) -> Vec<(String, Error)> {
        let started = |client: Client| async move {
            Some((client.name().to_owned(), client.start().await.err()?))
        };
        join_all(self.clients().into_iter().map(started)).await.into_iter().flatten().collect()
    }

    /// The tools of all servers that are up, by name.
    pub fn tools(&self) -> Arc<[PoolTool]> {
        self.state().catalogue.tools()
    }

    /// Yields whenever [`tools`](Self::tools) may have changed since it last did, and ends when the
    /// pool is closed.
    pub fn tool_changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        let changes = self.state().changed.as_ref().map(watch::Sender::subscribe);
        Box::pin(stream::unfold(changes, |changes| async {
            let mut changes = changes?;
            changes.changed().await.ok().map(|()| ((), Some(changes)))
        }))
    }

    /// Calls a tool by its name in the catalogue.
    ///
    /// # Errors
    /// As for [`Client::call_tool`]. A name that no server has is [`ErrorKind::NotSent`].
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<CallToolResult, Error> {
        self.call_tool_with(name, arguments, CallOptions::default()).await
    }

    /// Calls a tool by its name in the catalogue, with options.
    ///
    /// # Errors
    /// As for [`call_tool`](Self::call_tool).
    pub async fn call_tool_with(
        &self,
        name: &str,
        arguments: Value,
        options: CallOptions,
    ) -> Result<CallToolResult, Error> {
        let unknown =
            || Error::new(ErrorKind::NotSent, format!("no server in the pool has a tool {name:?}"));
        let (client, tool) = self.state().route(name).ok_or_else(unknown)?;
        client.call_tool_with(&tool, arguments, options).await
    }

    /// Closes all servers at once, for good. A server that is added afterwards is never started.
    pub async fn close(&self) {
        let mut closing = {
            let mut state = self.state();
            state.watchers.abort_all();
            while let Some(name) = state.members.keys().next().cloned() {
                state.remove(&name);
            }
            state.changed = None;
            std::mem::take(&mut state.closing)
        };
        while closing.join_next().await.is_some() {}
    }

    fn build(&self, builder: &Builder, name: String, source: Box<dyn Source>) -> Client {
        let pool = Arc::downgrade(&self.0);
        let observed = builder.clone().on_event(move |server, event| {
            if let (Event::ToolsChanged { .. }, Some(pool)) = (event, pool.upgrade()) {
                Self(pool).state().republish(server);
            }
        });
        observed.spawn(name, source)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}

impl State {
    fn add(&mut self, member: Member) {
        if self.changed.is_none() {
            return self.close_in_background(member.client);
        }
        let name = member.client.name().to_owned();
        self.remove(&name);
        member.client.start_in_background();
        self.members.insert(name, member);
    }

    fn remove(&mut self, name: &str) -> bool {
        let Some(member) = self.members.remove(name) else { return false };
        self.catalogue.remove(name);
        self.notify_change();
        self.close_in_background(member.client);
        true
    }

    fn close_in_background(&mut self, client: Client) {
        // The task only waits. It may be dropped with the pool before it has run.
        client.close_in_background();
        while self.closing.try_join_next().is_some() {}
        self.closing.spawn(async move { client.close().await });
    }

    /// Reads the list from the member, since the event may be a late one from a client that it has
    /// replaced.
    fn republish(&mut self, server: &str) {
        if let Some(member) = self.members.get(server) {
            self.catalogue.publish(server, &member.client.tools());
            self.notify_change();
        }
    }

    fn notify_change(&self) {
        if let Some(changed) = &self.changed {
            changed.send_replace(());
        }
    }

    fn route(&self, name: &str) -> Option<(Client, String)> {
        let (server, tool) = self.catalogue.route(name)?;
        Some((self.members.get(server)?.client.clone(), tool.to_owned()))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.clients()).finish()
    }
}
