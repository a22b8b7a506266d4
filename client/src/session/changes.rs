//! Keeping a stream of change notifications open: the standalone GET, or `subscriptions/listen`.
//!
//! Calls do not depend on this stream, so its failures never cost the connection, unless they show
//! that the session is gone.

use std::{pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures::FutureExt;
use rmcp::model::{ClientRequest, ErrorCode};
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use tracing::Level;

use super::Session;
use crate::{
    event::Event,
    failure::{Cause, Failure},
    lifecycle::Report,
    message::Ticket,
    pace::{after, doubled, jittered},
    policy::Era,
    transport::Transport,
};

/// A stream that lasts this long has worked. A bare 200 has not.
const WORTHWHILE: Duration = Duration::from_secs(10);

/// Which changes to ask for, as `subscriptions/listen` spells them.
type Filter = Map<String, Value>;

impl Session {
    pub(super) async fn follow_changes(&self) {
        let wanted = self.announced_changes();
        let has_stream = match self.era() {
            Era::Stateless => !wanted.is_empty(),
            _ => matches!(self.transport, Transport::Streamable(_)),
        };
        if !has_stream {
            return;
        }
        let policy = &self.context.policy;
        let mut rng = fastrand::Rng::with_seed(self.context.env.seed());
        let (mut ever_opened, mut tries) = (false, 0u32);
        loop {
            let (open_for, outcome) = self.follow_once(&wanted, tries > 0).await;
            ever_opened |= open_for.is_some();
            let worked = open_for.is_some_and(|time| time >= WORTHWHILE);
            let seamless = worked && outcome.is_ok();
            if let Err(failure) = outcome
                && !self.worth_reopening(failure, ever_opened, !wanted.is_empty()).await
            {
                break;
            }
            tries = if worked { 1 } else { tries.saturating_add(1) };
            let pause = doubled(policy.backoff, tries - 1, policy.parked_max);
            let pause = jittered(pause, policy.jitter, &mut rng).max(Duration::from_millis(1));
            // A stream that was replaced in good order leaves as short a gap as the server allows.
            let pause = if seamless { Duration::ZERO } else { pause };
            self.context.sleep(pause.max(self.pause_asked_for().await)).await;
        }
        if !wanted.is_empty() {
            self.context.log.write(
                Level::INFO,
                "client",
                "the server refuses to send change notifications",
            );
            self.inbox.notices.emit(Event::NotificationsUnavailable).await;
        }
    }

    /// Follows one stream to its end. Also returns for how long it was open, if it opened.
    async fn follow_once(
        &self,
        wanted: &Filter,
        after_gap: bool,
    ) -> (Option<Duration>, Result<(), Failure>) {
        let asked = Instant::now();
        let mut stream = pin!(async {
            tokio::select! {
                biased;
                outcome = self.listen(wanted) => outcome,
                () = self.sockets_renewed.notified() => Ok(()),
            }
        });
        let subscribed = || self.inbox.subscribed.notified();
        let ended_at_once = tokio::select! {
            biased;
            () = subscribed() => None,
            outcome = &mut stream => match subscribed().now_or_never() {
                Some(()) => Some(outcome),
                None => return (None, outcome),
            },
            () = self.context.env.sleep_until(after(asked, self.context.policy.connect_timeout)) => {
                return (None, Ok(()));
            }
        };
        let opened = Instant::now();
        // Whatever changed since the server listed its tools was announced to nobody.
        if wanted.contains_key("toolsListChanged") && (after_gap || self.listed.load(Relaxed)) {
            self.inbox.notices.report(Report::ToolsChanged).await;
        }
        let outcome = match ended_at_once {
            Some(outcome) => outcome,
            None => stream.await,
        };
        (Some(opened.elapsed()), outcome)
    }

    async fn listen(&self, wanted: &Filter) -> Result<(), Failure> {
        match &self.transport {
            Transport::Streamable(http) if self.era() == Era::Handshake => http.listen().await,
            _ => {
                let request = json!({ "method": "subscriptions/listen", "params": { "notifications": wanted } });
                let request = serde_json::from_value(request).expect("this is a listen request");
                self.request(ClientRequest::SubscriptionsListenRequest(request), Ticket::default())
                    .await
                    .map(drop)
            }
        }
    }

    async fn pause_asked_for(&self) -> Duration {
        match &self.transport {
            Transport::Streamable(http) => http.pause_before_listening().await,
            _ => Duration::ZERO,
        }
    }

    /// `promised` is whether the server has said that it announces changes.
    async fn worth_reopening(&self, failure: Failure, ever_opened: bool, promised: bool) -> bool {
        let notices = &self.inbox.notices;
        match failure.cause {
            Cause::SessionLost if ever_opened => notices.report(Report::Failed(failure)).await,
            // A 404 may only mean that there is no such route. A probe can tell.
            Cause::SessionLost => {
                notices.report(Report::Doubt).await;
                return false;
            }
            Cause::Disconnected | Cause::Unauthorized => notices.report(Report::Doubt).await,
            _ => {
                // A success that is no stream may be the server's home page, or a gateway that
                // stands in for a moment.
                let unsupported = (matches!(failure.status, Some(200..300)) && !promised)
                    || matches!(failure.status, Some(400 | 404..=406 | 501))
                    || failure.code() == Some(ErrorCode::METHOD_NOT_FOUND);
                return !unsupported || (ever_opened && failure.status != Some(405));
            }
        }
        true
    }

    /// Each kind of change that the server says it announces.
    fn announced_changes(&self) -> Filter {
        let capabilities = json!(self.server().map(|server| &server.capabilities));
        let announced = ["tools", "prompts", "resources"]
            .into_iter()
            .filter(|list| capabilities[list]["listChanged"] == true);
        announced.map(|list| (format!("{list}ListChanged"), true.into())).collect()
    }
}
