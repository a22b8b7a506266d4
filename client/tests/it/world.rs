//! An environment in which each host name leads to a fault server.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use mcp_fault_servers::{Event, FaultServer, Transport};
use mcp_resilient_client::{
    Builder, Client,
    env::{Child, Command, Environment, Socket},
};
use tokio::time::Instant;

#[derive(Default)]
pub struct World {
    pub vars: Mutex<BTreeMap<&'static str, &'static str>>,
    hosts: Mutex<BTreeMap<String, FaultServer>>,
    events: Arc<Mutex<Vec<Event>>>,
    wake_ups: Arc<AtomicUsize>,
}

impl World {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn builder(self: &Arc<Self>) -> Builder {
        Client::builder().environment(self.clone())
    }

    /// Starts a server at `http://HOST/mcp`, whose faults and settings `describe` adds.
    pub fn serve(
        &self,
        host: &str,
        describe: fn(mcp_fault_servers::Builder) -> mcp_fault_servers::Builder,
    ) -> FaultServer {
        let events = self.events.clone();
        let observed = FaultServer::builder(Transport::Http)
            .observer(move |event| events.lock().unwrap().push(event));
        let server = describe(observed).build().unwrap();
        let running = server.clone();
        tokio::spawn(async move { running.run().await });
        self.hosts.lock().unwrap().insert(host.to_owned(), server.clone());
        server
    }

    /// Counts events at all servers.
    pub fn count(&self, matches: impl Fn(&Event) -> bool) -> usize {
        self.events.lock().unwrap().iter().filter(|event| matches(event)).count()
    }

    /// How many of the clients' timers have fired.
    pub fn wake_ups(&self) -> usize {
        self.wake_ups.load(Relaxed)
    }
}

pub async fn sleep_secs(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

impl Environment for World {
    fn dial(&self, host: &str, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let connection =
            self.hosts.lock().unwrap().get(host).and_then(|server| server.accept().ok());
        Box::pin(async {
            let connection = connection.ok_or(io::ErrorKind::ConnectionRefused)?;
            let (near, mut far) = tokio::io::duplex(64 * 1024);
            tokio::spawn(async move { connection.serve_http(&mut far).await });
            Ok(Box::new(near) as Box<dyn Socket>)
        })
    }

    fn spawn(&self, _: &Command) -> BoxFuture<'static, io::Result<Child>> {
        async { Err(io::ErrorKind::NotFound.into()) }.boxed()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        let wake_ups = self.wake_ups.clone();
        tokio::time::sleep_until(deadline).map(move |()| _ = wake_ups.fetch_add(1, Relaxed)).boxed()
    }

    fn seed(&self) -> u64 {
        1
    }

    fn var(&self, name: &str) -> Option<String> {
        self.vars.lock().unwrap().get(name).map(ToString::to_string)
    }
}
