#![allow(dead_code, unused)]
use crate::{failure::Failure, lifecycle::*, transport::Origin};
use rmcp::model::*;
use serde_json::Value;
use std::sync::Arc;
pub(crate) enum Request {
    Call { method: &'static str, params: Value },
    List,
}
impl Request {
    pub const PROMPTS: Self = Self::List;
    pub const RESOURCES: Self = Self::List;
    pub const RESOURCE_TEMPLATES: Self = Self::List;
    pub fn is_repeatable(&self, _: &[Tool]) -> bool {
        todo!()
    }
}
pub(crate) struct Session;
impl Session {
    pub fn is_stdio(&self) -> bool {
        todo!()
    }
    pub fn renew_sockets(&self) {}
    pub fn server(&self) -> Option<&Arc<ServerPeerInfo>> {
        None
    }
    pub async fn probe(&self, _: Probe) -> Result<(), Failure> {
        todo!()
    }
    pub async fn list_tools(&self, _: &Origin) -> Result<Arc<[Tool]>, Failure> {
        todo!()
    }
    pub async fn perform(&self, _: &Request, _: Origin) -> Result<Value, Failure> {
        todo!()
    }
}
