//! Stands in for HTTPS when the crate is built without its `tls` feature.

use crate::fault::Certificate;

/// There is none.
pub(super) enum Authority {}

impl Authority {
    pub fn new() -> Result<Self, &'static str> {
        Err("mcp-fault-servers was built without its `tls` feature")
    }

    pub fn pem(&self) -> String {
        match *self {}
    }

    pub async fn accept<S>(&self, _: S, _: Option<Certificate>) -> Option<S> {
        match *self {}
    }
}
