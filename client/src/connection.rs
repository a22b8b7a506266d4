#![allow(dead_code, unused)]
use crate::{auth::Authorizer, config::Endpoint, failure::Failure, transport::*};
use std::sync::Arc;
pub(crate) struct Target {
    pub endpoint: Endpoint,
    pub authorizer: Option<Authorizer>,
}
impl Target {
    pub fn new(endpoint: Endpoint, authorizer: Option<Authorizer>) -> Self {
        Self { endpoint, authorizer }
    }
}
pub(crate) struct Connection {
    pub context: Arc<crate::context::Context>,
    pub notices: Notices,
    pub origin: Origin,
    pub session: Option<()>,
}
impl Connection {
    pub async fn run(self, _: Result<Arc<Target>, Failure>, _: tokio::sync::oneshot::Receiver<bool>) {
        todo!()
    }
}
