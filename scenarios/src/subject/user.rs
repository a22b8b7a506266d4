//! The person behind the reference client in a scenario with OAuth, who consents to every login at
//! once.

use std::{io, sync::Arc};

use futures::future::BoxFuture;
use mcp_resilient_client::{
    auth::{self, Credentials, Login, MemoryStore},
    env::Environment,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::{Position, Url};

use super::Lines;
use crate::model::adapter::{Line, OAuth};

const MAX_PAGE_BYTES: u64 = 64 * 1024;

#[derive(Clone)]
pub(crate) struct User {
    /// What an earlier login left.
    pub tokens: OAuth,
    pub environment: Arc<dyn Environment>,
    pub events: Lines,
    pub name: Option<String>,
}

/// The credentials for one server, as the user's processes share them.
#[derive(Clone)]
pub(crate) struct SharedStore {
    store: MemoryStore,
    server: String,
}

impl SharedStore {
    pub fn new(server: &str) -> Self {
        Self { store: MemoryStore::default(), server: server.to_owned() }
    }

    pub fn put(&self, tokens: &OAuth) {
        if let OAuth { client_id: Some(id), access_token: Some(access), refresh_token, .. } = tokens
        {
            let credentials =
                refresh_token.iter().fold(Credentials::new(id, access), Credentials::refresh_token);
            self.store.insert(&self.server, credentials);
        }
    }
}

impl User {
    pub fn into_oauth(self, shared: SharedStore) -> auth::OAuth {
        shared.put(&self.tokens);
        auth::OAuth::default().store(shared.store).login(self)
    }

    pub fn prompt(&self) {
        let _ = self.events.send(Line::Login { name: self.name.clone() });
    }

    /// Opens the page as a browser would, and returns where it redirects to.
    async fn browse(&self, page: &str) -> io::Result<String> {
        let page = Url::parse(page).map_err(io::Error::other)?;
        let (host, port) = (page.host_str().unwrap_or_default(), page.port().unwrap_or(80));
        let mut socket = self.environment.dial(host, port).await?;
        let (target, authority) = (&page[Position::BeforePath..], page.authority());
        socket
            .write_all(
                format!("GET {target} HTTP/1.1\r\nhost: {authority}\r\nconnection: close\r\n\r\n")
                    .as_bytes(),
            )
            .await?;
        let mut response = String::new();
        socket.take(MAX_PAGE_BYTES).read_to_string(&mut response).await?;
        let mut headers = response.lines().filter_map(|line| line.split_once(':'));
        let location = headers.find(|(name, _)| name.eq_ignore_ascii_case("location"));
        location
            .map(|(_, url)| url.trim().to_owned())
            .ok_or_else(|| io::Error::other("the page did not redirect"))
    }
}

impl Login for User {
    fn redirect_uri(&self) -> String {
        "http://127.0.0.1/callback".to_owned()
    }

    fn authorize<'a>(&'a self, _: &'a str, page: &'a str) -> BoxFuture<'a, Result<String, String>> {
        self.prompt();
        Box::pin(async { self.browse(page).await.map_err(|error| error.to_string()) })
    }
}
