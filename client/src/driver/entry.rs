//! Reading the server's entry afresh for each attempt.

use std::sync::Arc;

use rmcp::model::Tool;

use crate::{
    auth::{Authorizer, OAuth},
    config::{Endpoint, Entry, ServerConfig, Source},
    connection::Target,
    context::Context,
    failure::{Cause, Failure},
};

pub(super) struct Entries {
    name: Arc<str>,
    source: Box<dyn Source>,
    oauth: Option<OAuth>,
    /// The last entry that the source gave. It is used while the source is unreadable.
    last: Option<ServerConfig>,
    /// Where the latest attempt went.
    target: Option<Arc<Target>>,
}

/// What an attempt does if the source has disabled the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfDisabled {
    /// The application asked for the attempt, so the last entry is used.
    UseLastEntry,
    Fail,
}

impl Entries {
    pub fn new(name: Arc<str>, source: Box<dyn Source>, oauth: Option<OAuth>) -> Self {
        Self { name, source, oauth, last: None, target: None }
    }

    pub fn replace_source(&mut self, source: Box<dyn Source>) {
        self.source = source;
        self.last = None;
    }

    /// Whether an attempt would now go elsewhere than the latest did.
    pub fn changed(&mut self, context: &Context) -> bool {
        self.endpoint(context, IfDisabled::UseLastEntry).ok().as_ref()
            != self.target.as_ref().map(|target| &target.endpoint)
    }

    /// Where the next attempt goes. What was learnt of another endpoint is dropped.
    pub fn target(
        &mut self,
        context: &Context,
        if_disabled: IfDisabled,
    ) -> Result<Arc<Target>, Failure> {
        let endpoint = self.endpoint(context, if_disabled)?;
        // The old target is dropped only after the new one exists, so that a token refresh for the
        // same URL is not interrupted.
        let known = self.target.clone().filter(|target| target.endpoint == endpoint);
        let target = known.unwrap_or_else(|| {
            context.log.secrets.learn_entry(&endpoint);
            let authorizer = match &endpoint {
                Endpoint::Http(http) => {
                    Authorizer::for_endpoint(http, self.oauth.as_ref(), context)
                }
                Endpoint::Stdio(_) => None,
            };
            Arc::new(Target::new(endpoint, authorizer))
        });
        Ok(self.target.insert(target).clone())
    }

    /// The entry of the latest attempt. Before the first, the one that the source has now.
    pub fn current(&mut self) -> Option<&ServerConfig> {
        if self.last.is_none()
            && let Entry::Enabled(config) = self.source.load()
        {
            self.adopt(config);
        }
        self.last.as_ref()
    }

    /// Those of `tools` that the entry allows.
    pub fn allowed(&self, tools: &Arc<[Tool]>) -> Arc<[Tool]> {
        let allows = |tool: &&Tool| self.last.as_ref().is_none_or(|it| it.allows_tool(&tool.name));
        if tools.iter().all(|tool| allows(&tool)) {
            return tools.clone();
        }
        tools.iter().filter(allows).cloned().collect()
    }

    fn adopt(&mut self, config: ServerConfig) -> &ServerConfig {
        if self.last.as_ref() != Some(&config) {
            for warning in config.warnings() {
                tracing::warn!(server = &*self.name, "{warning}");
            }
        }
        self.last.insert(config)
    }

    pub fn authorizer(&self) -> Option<&Authorizer> {
        self.target.as_ref()?.authorizer.as_ref()
    }

    fn endpoint(
        &mut self,
        context: &Context,
        if_disabled: IfDisabled,
    ) -> Result<Endpoint, Failure> {
        let config = match self.source.load() {
            Entry::Enabled(config) => self.adopt(config),
            Entry::Unreadable(why) => self.last.as_ref().ok_or_else(|| {
                Failure::new(
                    Cause::Disconnected,
                    format!("the server's entry cannot be read: {why}"),
                )
            })?,
            Entry::Disabled => match &self.last {
                Some(last) if if_disabled == IfDisabled::UseLastEntry => last,
                _ => {
                    let message = "the server's entry is disabled or gone";
                    return Err(Failure::new(Cause::Disabled, message));
                }
            },
        };
        let invalid = |error| {
            Failure::new(Cause::Permanent, format!("the server's entry is invalid: {error}"))
        };
        config.resolve(&|name| context.variable(name)).map_err(invalid)
    }
}
