//! Configuring and validating a server.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use super::{FaultServer, tls::Authority};
use crate::{
    clock::{Clock, TokioClock},
    engine::{Engine, Observer},
    event::Event,
    fault::Fault,
    invalid::{Invalid, ensure},
    protocol::{Revision, Transport},
    settings::Settings,
    upstream::Upstream,
};

impl FaultServer {
    /// Starts to describe a server. By default it speaks 2025-11-25 and has no faults.
    pub fn builder(transport: Transport) -> Builder {
        Builder {
            transport,
            revision: Revision::V2025_11_25,
            settings: Settings::default(),
            faults: Vec::new(),
            seed: 0,
            clock: None,
            upstream: None,
            observer: Box::new(drop),
        }
    }
}

/// Describes a [`FaultServer`].
#[must_use]
pub struct Builder {
    transport: Transport,
    revision: Revision,
    settings: Settings,
    faults: Vec<Fault>,
    seed: u64,
    clock: Option<Arc<dyn Clock>>,
    upstream: Option<Arc<dyn Upstream>>,
    observer: Observer,
}

impl Builder {
    /// The newest revision that it speaks. A server with a handshake also speaks the earlier ones.
    pub fn revision(self, revision: Revision) -> Self {
        Self { revision, ..self }
    }

    /// How it behaves when no fault fires.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Adds a fault.
    pub fn fault(self, fault: Fault) -> Self {
        self.faults([fault])
    }

    /// Adds faults, in order.
    pub fn faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.faults.extend(faults);
        self
    }

    /// Seeds the faults that have a `probability`.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The source of time. By default tokio's, counted from [`build`](Self::build).
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// Puts the faults in front of a real server.
    pub fn upstream(self, upstream: impl Upstream) -> Self {
        Self { upstream: Some(Arc::new(upstream)), ..self }
    }

    /// Receives every event, in order. It runs under the server's lock, so it must not call the
    /// server.
    pub fn observer(self, observer: impl FnMut(Event) + Send + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Makes the server, unless a fault or a setting is invalid or the transport lacks the
    /// revision.
    pub fn build(self) -> Result<FaultServer, Invalid> {
        let Self { transport, revision, settings, faults, seed, clock, upstream, observer } = self;
        ensure(
            transport.carries(revision),
            format_args!("revision {revision} has no {transport} transport"),
        )?;
        settings.validate()?;
        for (index, fault) in faults.iter().enumerate() {
            fault
                .validate()
                .map_err(|why| Invalid::new(format_args!("fault {}: {why}", index + 1)))?;
        }
        let authority = (settings.tls && transport != Transport::Stdio).then(Authority::new);
        let authority =
            authority.transpose().map_err(|why| Invalid::new(format_args!("`tls`: {why}")))?;
        let clock = clock.unwrap_or_else(|| Arc::new(TokioClock::default()));
        let mut engine =
            Engine::new(transport, revision, settings, faults, seed, observer, clock.clone());
        if let Some(upstream) = upstream {
            engine.forward_to(upstream);
        }
        Ok(FaultServer {
            engine: Arc::new(Mutex::new(engine)),
            forwarded: Arc::default(),
            clock,
            authority: authority.map(Arc::new),
            timer_task: Arc::default(),
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("transport", &self.transport)
            .field("revision", &self.revision)
            .finish_non_exhaustive()
    }
}
