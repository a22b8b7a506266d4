//! The reference client and its mutants behind the adapter protocol.
#![allow(dead_code)]
use super::{
    Handler, Lines,
    protocol::{Feature, Profile},
};
use crate::{
    mutants::Mutant,
    sim::{Inhabitant, Timers},
};
use mcp_fault_servers::Revision;
use mcp_resilient_client::env::Environment;
use std::sync::Arc;
#[derive(Clone, Copy, Default)]
pub(crate) struct Reference {
    mutant: Option<&'static Mutant>,
}

impl Reference {
    /// `reference` or `mutant:NAME`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "reference" => Some(Self::default()),
            _ => name.strip_prefix("mutant:").and_then(crate::mutants::find).map(Self::mutated),
        }
    }

    pub fn mutated(mutant: &'static Mutant) -> Self {
        Self { mutant: Some(mutant) }
    }
}

impl Inhabitant for Reference {
    fn profile(&self) -> Profile {
        use Feature::*;
        let name = self.mutant.map_or("reference".to_owned(), |mutant| format!("mutant:{}", mutant.name));
        Profile::new(name, env!("CARGO_PKG_VERSION"))
            .features([Stdio, Http, Sse, Reconnect, Keepalive, Cancel, States, Control, Pool, Policy, Oauth])
            .revisions(Revision::ALL)
            .honours(["keepalive_ms", "connect_timeout_ms", "timeout_ms"])
    }

    fn timers(&self) -> Timers {
        Timers::Declared
    }

    fn start(&self, _: Arc<dyn Environment>, _: Lines) -> Arc<dyn Handler> {
        unimplemented!("the client's handle")
    }
}
