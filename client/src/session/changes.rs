//! Keeps a stream of change notifications open: the standalone GET, or `subscriptions/listen`.
//!
//! The [`Reopener`] decides whether and when the stream is opened again.

use std::{mem, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join},
};
use rmcp::model::{
    ClientRequest, SubscriptionFilter, SubscriptionsListenRequest, SubscriptionsListenRequestParams,
};
use tokio::time::Instant;
use tracing::Level;

use super::{
    Session,
    reopen::{Notifications, Reopener},
};
use crate::{
    event::Event, failure::Failure, lifecycle::Report, message::SendTracker, policy::Era,
    timing::after, transport::Transport,
};

impl Session {
    /// Boxed, so that an idle session holds the state of its own era only.
    pub(super) fn follow_changes(&self) -> BoxFuture<'_, ()> {
        match self.era() {
            Era::Stateless => self.follow_subscriptions().boxed(),
            _ => self.follow(self.advertised_changes(), Vec::new()).boxed(),
        }
    }

    async fn follow_subscriptions(&self) {
        // What was subscribed to before this session may have changed unseen.
        let mut unseen = self.subscribed_resources();
        loop {
            let mut filter = self.advertised_changes();
            let resources = self.subscribed_resources();
            filter.resource_subscriptions =
                Some(resources).filter(|it| !it.is_empty() && self.takes_subscriptions());
            let named = filter.resource_subscriptions.clone().unwrap_or_default();
            let is_told = filter.tools_list_changed.is_some();
            let stream = self.follow(filter, mem::take(&mut unseen));
            let following = async {
                if is_told {
                    stream.await;
                    self.keep_tools_fresh().await;
                } else {
                    join(stream, self.keep_tools_fresh()).await;
                }
            };
            tokio::select! {
                biased;
                () = self.resources_changed.notified() => {}
                () = following => return,
            }
            let pause = self.requested_delay().await;
            if !pause.is_zero() {
                self.context.sleep(pause).await;
            }
            // Nobody hears of a change between the old stream and the new.
            let wanted = self.context.interests.resources();
            unseen = named;
            unseen.retain(|uri| wanted.contains(uri));
        }
    }

    /// Resolves if there is no stream to be had. `unseen` has the resources to report as updated
    /// when it first opens.
    async fn follow(&self, filter: SubscriptionFilter, mut unseen: Vec<String>) {
        let notifications = if filter == SubscriptionFilter::default() {
            Notifications::NotAdvertised
        } else {
            Notifications::Advertised
        };
        let has_stream = match self.era() {
            Era::Stateless => notifications == Notifications::Advertised,
            _ => matches!(self.transport, Transport::Streamable(_)),
        };
        if !has_stream {
            return;
        }
        let seed = self.context.env.seed();
        let mut reopener = Reopener::new(&self.context.policy, seed, notifications);
        loop {
            let result = self.follow_once(&filter, &mut reopener, &mut unseen).await;
            let decision = reopener.ended(Instant::now(), result);
            if let Some(report) = decision.report {
                self.inbox.notices.report(report).await;
            }
            if !decision.reopen {
                break;
            }
            let delay = reopener.next_delay(self.requested_delay().await);
            self.context.sleep(delay).await;
        }
        if notifications == Notifications::Advertised {
            let message = "the server refuses to send change notifications";
            self.context.log.write(Level::INFO, "client", message);
            self.inbox.notices.emit(Event::NotificationsUnavailable).await;
        }
    }

    /// Opens one stream and reads it to its end.
    async fn follow_once(
        &self,
        filter: &SubscriptionFilter,
        reopener: &mut Reopener,
        unseen: &mut Vec<String>,
    ) -> Result<(), Failure> {
        let open_deadline = after(Instant::now(), self.context.policy.connect_timeout);
        let mut stream = pin!(async {
            tokio::select! {
                biased;
                result = self.listen(filter) => result,
                () = self.sockets_renewed.notified() => Ok(()),
            }
        });
        let subscribed = || self.inbox.subscribed.notified();
        // A stream can open and end within one poll.
        let early_result = tokio::select! {
            biased;
            () = subscribed() => None,
            result = &mut stream => match subscribed().now_or_never() {
                Some(()) => Some(result),
                None => return result,
            },
            () = self.context.env.sleep_until(open_deadline) => return Ok(()),
        };
        reopener.opened(Instant::now());
        // A change between the last list and this moment was announced to nobody.
        let may_have_missed = reopener.follows_gap() || self.listed.load(Relaxed);
        if filter.tools_list_changed.is_some() && may_have_missed {
            self.inbox.notices.report(Report::ToolsChanged).await;
        }
        if reopener.follows_gap() {
            *unseen = self.subscribed_resources();
        }
        for uri in mem::take(unseen) {
            self.inbox.notices.emit(Event::ResourceUpdated { uri }).await;
        }
        match early_result {
            Some(result) => result,
            None => stream.await,
        }
    }

    async fn listen(&self, filter: &SubscriptionFilter) -> Result<(), Failure> {
        match &self.transport {
            Transport::Streamable(http) if self.era() == Era::Handshake => http.listen().await,
            _ => {
                let params = SubscriptionsListenRequestParams::new(filter.clone());
                let request = SubscriptionsListenRequest::new(params);
                let request = ClientRequest::SubscriptionsListenRequest(request);
                self.request(request, SendTracker::default()).boxed().await.map(drop)
            }
        }
    }

    fn subscribed_resources(&self) -> Vec<String> {
        self.context.interests.resources().iter().cloned().collect()
    }

    /// How long the server wants us to wait before the stream is opened again.
    async fn requested_delay(&self) -> Duration {
        match &self.transport {
            Transport::Streamable(http) => http.pause_before_listening().await,
            _ => Duration::ZERO,
        }
    }

    /// Selects each kind of change that the server says it announces.
    fn advertised_changes(&self) -> SubscriptionFilter {
        let mut filter = SubscriptionFilter::default();
        let Some(server) = self.server() else { return filter };
        let capabilities = &server.capabilities;
        if capabilities.tools.as_ref().is_some_and(|list| list.list_changed == Some(true)) {
            filter.tools_list_changed = Some(true);
        }
        if capabilities.prompts.as_ref().is_some_and(|list| list.list_changed == Some(true)) {
            filter.prompts_list_changed = Some(true);
        }
        if capabilities.resources.as_ref().is_some_and(|list| list.list_changed == Some(true)) {
            filter.resources_list_changed = Some(true);
        }
        filter
    }
}
