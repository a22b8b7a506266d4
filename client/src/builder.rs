//! Setting a client up.

use std::{fmt, sync::Arc};

use rmcp::model::Implementation;
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::{
    auth::OAuth,
    client::Client,
    config::Source,
    context::{Context, Variables},
    driver::{Driver, Observer, View},
    env::Environment,
    error::Error,
    event::Event,
    handlers::Handlers,
    log::ServerLog,
    net::HttpOptions,
    policy::Policy,
    seams::Seams,
    system::System,
};

/// Everything about a client except its server. One builder can make many clients.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) policy: Policy,
    pub(crate) env: Arc<dyn Environment>,
    identity: Implementation,
    handlers: Handlers,
    oauth: Option<OAuth>,
    http: HttpOptions,
    variables: Option<Variables>,
    observers: Vec<Observer>,
    seams: Seams,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            env: Arc::new(System::default()),
            identity: Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")),
            handlers: Handlers::default(),
            oauth: None,
            http: HttpOptions::default(),
            variables: None,
            observers: Vec::new(),
            seams: Seams::default(),
        }
    }
}

impl Client {
    /// Begins setting a client up.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Sets the timeouts, budgets and limits.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Replaces the real sockets, processes and timers.
    pub fn environment(self, env: Arc<dyn Environment>) -> Self {
        Self { env, ..self }
    }

    /// Sets the name and version that servers are told.
    pub fn identity(self, name: impl Into<String>, version: impl Into<String>) -> Self {
        Self { identity: Implementation::new(name, version), ..self }
    }

    /// Offers servers sampling, elicitation or roots.
    pub fn handlers(self, handlers: Handlers) -> Self {
        Self { handlers, ..self }
    }

    /// Uses OAuth with HTTP servers that ask for it.
    pub fn oauth(self, oauth: OAuth) -> Self {
        Self { oauth: Some(oauth), ..self }
    }

    /// Sets the trusted roots and the client certificate.
    pub fn http(self, http: HttpOptions) -> Self {
        Self { http, ..self }
    }

    /// Supplies values for the `${NAME}` references in entries, ahead of the environment's
    /// variables. VS Code's `${input:api-key}` is asked for as `input:api-key`.
    ///
    /// It runs on the client's task before each attempt, so it must be quick.
    pub fn variables(
        self,
        value_of: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { variables: Some(Arc::new(value_of)), ..self }
    }

    /// Adds a function that is given the server's name and each event, in order and without loss.
    ///
    /// It runs on the client's task, so it must be quick. [`Client::events`] suits slower readers.
    pub fn on_event(mut self, observer: impl Fn(&str, &Event) + Send + Sync + 'static) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    #[doc(hidden)]
    pub fn seams(self, seams: Seams) -> Self {
        Self { seams, ..self }
    }

    /// Makes an idle client. `name` stands for the server in logs and events.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn build(&self, name: impl Into<String>, source: impl Source) -> Client {
        self.spawn(name.into(), Box::new(source))
    }

    /// Not generic, so that the driver's task is compiled once, in this crate.
    pub(crate) fn spawn(&self, name: String, source: Box<dyn Source>) -> Client {
        let Self { policy, env, identity, handlers, oauth, http, variables, observers, seams } =
            self.clone();
        let (name, policy) = (Arc::<str>::from(name), policy.clamped());
        let view = Arc::new(View::new(name.clone(), observers));
        let (log, handlers) = (ServerLog::new(name.clone(), &policy), handlers.allowed_by(&policy));
        let interests = view.interests.clone();
        let context = Context {
            name,
            policy,
            env,
            identity,
            handlers,
            http,
            seams,
            log,
            interests,
            variables,
        };
        let (commands, receiver) = mpsc::unbounded_channel();
        let driver = Driver::new(context, view.clone(), source, oauth, receiver);
        tokio::spawn(driver.run().in_current_span());
        Client::new(commands, view)
    }

    /// Makes a client and [starts](Client::start) it.
    ///
    /// # Errors
    /// If the start fails. The client is then dropped; [`build`](Self::build) one to let it keep
    /// trying.
    pub async fn connect(
        &self,
        name: impl Into<String>,
        source: impl Source,
    ) -> Result<Client, Error> {
        let client = self.build(name, source);
        client.start().await?;
        Ok(client)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("policy", &self.policy).finish_non_exhaustive()
    }
}
