//! Opening a connection: directly or through a proxy, plain or with TLS.

use std::{fmt, io, net::IpAddr, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::time::Instant;

use super::{
    HttpOptions, SendError,
    connection::{Link, Peer},
    tunnel::tunnel,
};
use crate::env::{Environment, Socket};

/// How long one address of a name may take before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// Scheme, host and port.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Origin {
    pub tls: bool,
    /// In lower case. An IPv6 address keeps its brackets.
    host: String,
    port: u16,
}

impl Origin {
    pub fn of(uri: &Uri) -> Result<Self, SendError> {
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), uri.host()) else {
            return Err(SendError::permanent(
                "only http and https are supported, for servers and for proxies",
            ));
        };
        let tls = scheme == "https";
        Ok(Self {
            tls,
            host: host.to_ascii_lowercase(),
            port: uri.port_u16().unwrap_or(if tls { 443 } else { 80 }),
        })
    }

    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.bare_host().parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) struct Dialer {
    env: Arc<dyn Environment>,
    options: HttpOptions,
}

impl Dialer {
    pub fn new(env: Arc<dyn Environment>, options: HttpOptions) -> Self {
        Self { env, options }
    }

    pub async fn connect(&self, origin: Origin) -> Result<Link, SendError> {
        let Some(proxy) = self.proxy_for(&origin) else {
            return Ok(Link { socket: self.open(&origin).await?, origin, peer: Peer::Server });
        };
        let socket = self
            .open(&Origin::of(proxy.uri())?)
            .await
            .map_err(|error| SendError { message: format!("proxy: {error}"), ..error })?;
        if !origin.tls {
            return Ok(Link { socket, origin, peer: Peer::Proxy(proxy.basic_auth().cloned()) });
        }
        let tunnel = Box::pin(tunnel(socket, &origin, proxy.basic_auth()));
        let socket = tunnel.await.map_err(|error| {
            SendError::unsent(format!("the proxy opened no tunnel to {origin}: {error}"))
        })?;
        let socket = Box::pin(self.options.secure(socket, &origin)).await?;
        Ok(Link { socket, origin, peer: Peer::Server })
    }

    async fn open(&self, origin: &Origin) -> Result<Box<dyn Socket>, SendError> {
        let socket = (self.race(origin).await)
            .map_err(|error| SendError::unsent(format!("cannot connect to {origin}: {error}")))?;
        if origin.tls { Box::pin(self.options.secure(socket, origin)).await } else { Ok(socket) }
    }

    /// The first socket that any of the origin's addresses gives.
    async fn race(&self, origin: &Origin) -> io::Result<Box<dyn Socket>> {
        let mut untried = self.env.resolve(origin.bare_host()).await?.into_iter();
        let mut dialling = FuturesUnordered::new();
        loop {
            dialling.extend(untried.next().map(|address| self.env.dial(&address, origin.port)));
            let has_more = untried.len() > 0;
            let head_start = async { self.env.sleep_until(Instant::now() + HEAD_START).await };
            tokio::select! {
                biased;
                dialled = dialling.next() => match dialled {
                    None => return Err(io::Error::other("the name has no address")),
                    Some(Err(_)) if has_more || !dialling.is_empty() => {}
                    Some(outcome) => return outcome,
                },
                () = head_start, if has_more => {}
            }
        }
    }

    fn proxy_for(&self, origin: &Origin) -> Option<Intercept> {
        // A proxy's loopback is not ours.
        if origin.is_loopback() {
            return None;
        }
        let var = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_uppercase()];
            spellings.iter().filter_map(|name| self.env.var(name)).find(|value| !value.is_empty())
        };
        let scheme = if origin.tls { "https" } else { "http" };
        let proxy = var(&format!("{scheme}_proxy")).or_else(|| var("all_proxy"))?;
        let exempt = var("no_proxy").unwrap_or_default();
        // The matcher takes `*` for every name, and for no address.
        if exempt.split(',').any(|host| host.trim() == "*") {
            return None;
        }
        let matcher = Matcher::builder().all(proxy).no(exempt).build();
        matcher.intercept(&format!("{scheme}://{origin}").parse().ok()?)
    }
}
