//! The reference client and its mutants behind the adapter protocol. Both worlds use this same
//! translation.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mcp_fault_servers::Revision;
use mcp_resilient_client::{
    self as client, CallOptions, Client, Event, HttpOptions, Policy, Pool, config::ServerConfig,
    env::Environment,
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{
    Handler, Lines, Reply, answers,
    user::{SharedStore, User},
};
use crate::{
    model::adapter::{ErrorKind, Failure, Feature, Line, OAuth, Op, Options, Profile, Request},
    subject::{
        SimClient, Timers,
        mutants::{Mutant, Parts},
    },
};

#[derive(Clone, Copy, Default)]
pub(crate) struct Reference {
    mutant: Option<&'static Mutant>,
    is_outsider: bool,
}

impl Reference {
    /// `reference` or `mutant:NAME`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "reference" => Some(Self::default()),
            _ => name
                .strip_prefix("mutant:")
                .and_then(crate::subject::mutants::find)
                .map(Self::mutated),
        }
    }

    pub fn mutated(mutant: &'static Mutant) -> Self {
        Self { mutant: Some(mutant), is_outsider: false }
    }

    /// The same client, judged as anyone else's is.
    pub fn into_outsider(self) -> Self {
        Self { is_outsider: true, ..self }
    }
}

impl SimClient for Reference {
    fn profile(&self) -> Profile {
        use Feature::*;
        let name =
            self.mutant.map_or("reference".to_owned(), |mutant| format!("mutant:{}", mutant.name));
        let profile = Profile::new(name, env!("CARGO_PKG_VERSION"))
            .features([
                Stdio,
                Http,
                Sse,
                Reconnect,
                Keepalive,
                Cancel,
                States,
                Control,
                Pool,
                Policy,
                Oauth,
                Answers,
                Subscribe,
                LogLevel,
                Progress,
                FiltersTools,
                SharedStore,
                Tls,
                CrossOriginRedirects,
                Addresses,
            ])
            .revisions(Revision::ALL)
            .honours(["keepalive_ms", "connect_timeout_ms", "timeout_ms"]);
        if self.is_outsider { profile.into_outsider() } else { profile }
    }

    fn timers(&self) -> Timers {
        Timers::Declared
    }

    fn start(&self, environment: Arc<dyn Environment>, events: Lines) -> Arc<dyn Handler> {
        let pool = Arc::new(Pool::new(Client::builder()));
        Arc::new(Clients {
            mutant: self.mutant,
            environment,
            events,
            pool,
            by_name: Mutex::default(),
        })
    }
}

struct Clients {
    mutant: Option<&'static Mutant>,
    environment: Arc<dyn Environment>,
    events: Lines,
    /// Holds the clients that have a name.
    pool: Arc<Pool>,
    by_name: Mutex<BTreeMap<Option<String>, NamedClient>>,
}

#[derive(Clone)]
struct NamedClient {
    client: Client,
    pool: Option<Arc<Pool>>,
    reconfigure: fn(&Client, ServerConfig),
    /// The store that other processes write to.
    store: SharedStore,
}

impl Handler for Clients {
    fn handle(self: Arc<Self>, Request { op, name, .. }: Request) -> Reply {
        // Looked up before the first await, so that operations meet the clients in the order in
        // which they were asked.
        let client = match &op {
            Op::Connect { server, options, oauth } => {
                self.build(name, server, options, oauth.as_ref())
            }
            _ => self
                .clients()
                .get(&name)
                .cloned()
                .ok_or_else(|| Failure::new("there has been no `connect`")),
        };
        Box::pin(async move { perform(client?, op).await })
    }
}

async fn perform(
    NamedClient { client, pool, reconfigure, store }: NamedClient,
    op: Op,
) -> Result<Value, Failure> {
    match op {
        Op::Connect { .. } => client.start().await?,
        Op::Tools => return Ok(tools(&client, pool.as_deref())),
        Op::Call { tool, arguments, timeout_ms } => {
            let mut options = CallOptions::default();
            if let Some(ms) = timeout_ms {
                options = options.timeout(Duration::from_millis(ms));
            }
            return Ok(json!(client.call_tool_with(&tool, arguments.into(), options).await?));
        }
        Op::Close => client.close().await,
        Op::Reconnect => client.reconnect(),
        Op::Reconfigure { server } => reconfigure(&client, entry(&server)?),
        Op::Subscribe { uri } => client.subscribe(&uri).await?,
        Op::Unsubscribe { uri } => client.unsubscribe(&uri).await?,
        Op::LogLevel { level } => {
            client
                .set_log_level(serde_json::from_value(level.into()).map_err(Failure::new)?)
                .await?
        }
        Op::StoreTokens { oauth } => store.put(&oauth),
        Op::Cancel { .. } | Op::Unknown => return Err(Failure::new("unknown operation")),
    }
    Ok(Value::Null)
}

fn tools(client: &Client, pool: Option<&Pool>) -> Value {
    let Some(pool) = pool else {
        return client.tools().iter().map(|tool| json!(tool.name)).collect();
    };
    pool.tools()
        .iter()
        .filter(|entry| entry.server == client.name())
        .map(|entry| json!(entry.tool.name))
        .collect()
}

impl Clients {
    fn clients(&self) -> MutexGuard<'_, BTreeMap<Option<String>, NamedClient>> {
        self.by_name.lock()
    }

    /// Makes the client of this name, in place of any earlier one.
    fn build(
        &self,
        name: Option<String>,
        server: &Value,
        options: &Options,
        oauth: Option<&OAuth>,
    ) -> Result<NamedClient, Failure> {
        let user = oauth.map(|tokens| User {
            tokens: tokens.clone(),
            environment: self.environment.clone(),
            events: self.events.clone(),
            name: name.clone(),
        });
        let mut parts = Parts {
            policy: policy(options)?,
            environment: self.environment.clone(),
            seams: Default::default(),
            user,
            reconfigure: Client::reconfigure,
            side_effect: |_, _, _| {},
            shares_store: true,
        };
        if let Some(mutant) = self.mutant {
            (mutant.apply)(&mut parts);
        }
        let (events, label, pool) =
            (self.events.clone(), name.clone(), name.as_ref().map(|_| self.pool.clone()));
        let siblings = pool.as_ref().map(Arc::downgrade).unwrap_or_default();
        let mut builder = Client::builder();
        if let Some(ms) = options.answer_after_ms {
            builder =
                builder.handlers(answers::after(Duration::from_millis(ms), &self.environment));
        }
        if let Some(pem) = &options.root_certificate {
            let trusting =
                HttpOptions::default().without_native_roots().root_certificates(pem.as_bytes());
            builder = builder.http(trusting.map_err(Failure::new)?);
        }
        let builder =
            builder.policy(parts.policy).environment(parts.environment).seams(parts.seams);
        let mut builder = builder.on_event(move |server, event| {
            if let Some(pool) = siblings.upgrade() {
                (parts.side_effect)(&pool, server, event);
            }
            if let Event::StateChanged { to, .. } = event {
                let _ = events.send(Line::State { state: to.to_string(), name: label.clone() });
            }
        });
        let url = server["url"].as_str().unwrap_or_default();
        let store = SharedStore::new(url);
        if let Some(user) = parts.user {
            let own = if parts.shares_store { store.clone() } else { SharedStore::new(url) };
            builder = builder.oauth(user.into_oauth(own));
        }
        let client = match &name {
            Some(name) => self.pool.insert_with(&builder, name, entry(server)?),
            None => builder.build("main", entry(server)?),
        };
        let named = NamedClient { client, pool, reconfigure: parts.reconfigure, store };
        self.clients().insert(name, named.clone());
        Ok(named)
    }
}

fn entry(server: &Value) -> Result<ServerConfig, Failure> {
    serde_json::from_value(server.clone()).map_err(Failure::new)
}

fn policy(options: &Options) -> Result<Policy, Failure> {
    let mut policy: Policy =
        serde_json::from_value(options.policy.clone().into()).map_err(Failure::new)?;
    if let Some(ms) = options.keepalive_ms {
        policy.keepalive = Duration::from_millis(ms);
        // Asking for a keepalive turns it on for stdio too, unless the policy says otherwise.
        policy.stdio_keepalive |= !options.policy.contains_key("stdio_keepalive");
    }
    if let Some(ms) = options.connect_timeout_ms {
        policy.connect_timeout = Duration::from_millis(ms);
    }
    Ok(policy)
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        let kind = match error.kind() {
            client::ErrorKind::NotSent => ErrorKind::NotSent,
            client::ErrorKind::Refused => ErrorKind::Refused,
            client::ErrorKind::Timeout => ErrorKind::Timeout,
            client::ErrorKind::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Unknown,
        };
        Self { error: error.to_string(), kind: Some(kind) }
    }
}
