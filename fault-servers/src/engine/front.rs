//! What stands in front of an HTTP server: a redirect, a firewall and a load balancer.

use super::{
    Engine,
    conn::{OutboxItem, Pipe},
    ids::{ConnId, increment},
};
use crate::{
    event::Event,
    front::{Destination, Moved},
    protocol::MCP_PATH,
    wire::http::{self, Body, Headers, Reply, Request},
};

const COOKIE: &str = "node";
/// Where the endpoint is once it has moved.
const NEW_PATH: &str = "/mcp/";

/// The node to which the load balancer has sent a request.
#[derive(Debug, Clone, Copy)]
pub(super) struct Route {
    pub node: u64,
    /// Whether the request's cookie chose it, if the balancer sets one.
    pub by_cookie: Option<bool>,
}

impl Route {
    pub fn pin(self, headers: &mut Headers) {
        if self.by_cookie == Some(false) {
            headers.set("set-cookie", format!("{COOKIE}={}; Path=/; HttpOnly", self.node));
        }
    }
}

impl Engine {
    /// Redirects a request for the endpoint's old address, and says whether it did. One for the new
    /// address is given the usual path.
    pub(super) fn redirect(&mut self, conn: ConnId, request: &mut Request) -> bool {
        let Some(Moved { status, to }) = self.settings.moved else { return false };
        if request.path != MCP_PATH {
            if request.path == NEW_PATH {
                request.path = MCP_PATH.into();
            }
            return false;
        }
        let location = match to {
            Destination::Path => NEW_PATH.to_owned(),
            Destination::Origin => {
                let host = request.headers.get("host").unwrap_or("localhost");
                let (name, port) = host.split_at(host.rfind(':').unwrap_or(host.len()));
                let other = match name {
                    "localhost" => "127.0.0.1".to_owned(),
                    "127.0.0.1" | "[::1]" => "localhost".to_owned(),
                    _ => format!("www.{name}"),
                };
                format!("{}://{other}{port}{NEW_PATH}", self.settings.scheme())
            }
        };
        let mut headers = Headers::default();
        headers.set("location", location);
        headers.set("content-length", "0");
        self.push(conn, OutboxItem::Bytes(Pipe::Main, http::head(status, &headers)));
        self.emit(Event::Redirected { conn: conn.into(), status });
        true
    }

    pub(super) fn check_firewall(&self, request: &Request) -> Result<(), Reply> {
        let lacks = |name: &&String| {
            request.headers.get(&name.to_ascii_lowercase()).is_none_or(str::is_empty)
        };
        match self.settings.required_headers.iter().find(lacks) {
            Some(name) => {
                let page = format!("<html>Blocked: the request has no {name} header</html>");
                Err(Reply::new(403, Body::Text(page)))
            }
            None => Ok(()),
        }
    }

    pub(super) fn route(&mut self, request: &Request) -> Option<Route> {
        let balancer = self.settings.balancer?;
        let pinned = request.headers.cookie(COOKIE).and_then(|node| node.parse().ok());
        let pinned = pinned.filter(|&node| balancer.affinity && node < balancer.nodes);
        let node = pinned.unwrap_or_else(|| increment(&mut self.counters.routed) % balancer.nodes);
        Some(Route { node, by_cookie: balancer.affinity.then_some(pinned.is_some()) })
    }
}
