//! One request to a server, with all that came of it.

use std::time::Duration;

use mcp_fault_servers::{
    event::{Auth, Grant, Message, Outcome, Received, Responded, Sent, Side},
    fault::OAuthEndpoint,
    unstable::{Effect, is_mcp_path},
};
use serde_json::Value;

use crate::model::{adapter::OpId, history::token_owner, scenario::Target};

/// JSON-RPC's errors about the request itself, and MCP's about its headers and its revision.
const REFUSALS: [i64; 6] = [-32700, -32600, -32601, -32602, -32020, -32022];

pub(in crate::judge) struct Exchange<'a> {
    pub at: usize,
    pub target: Target,
    pub received: &'a Received,
    /// The application's call that it carries.
    pub call: Option<OpId>,
    pub responded: Option<(usize, &'a Responded)>,
    /// The first JSON-RPC reply.
    pub reply: Option<(usize, &'a Sent)>,
    pub ended: Option<StreamEnd>,
    pub ran: Option<ToolRun<'a>>,
    pub grant: Option<(usize, Grant, Outcome)>,
    /// Where a cancellation named it.
    pub cancelled: Option<usize>,
    /// The faults that hit it.
    pub faults: Vec<(usize, Effect)>,
    /// The latest `retry` field on its stream.
    pub retry: Option<(usize, Duration)>,
    /// Whether its stream has had an event id, from which it can be resumed.
    pub is_resumable: bool,
    /// For a GET that resumes: the event that it names, and the exchange whose stream that began.
    pub continues: Option<(usize, &'a Sent, u64)>,
    /// The GETs that resumed its stream.
    pub resumed_by: Vec<u64>,
}

#[derive(Clone, Copy)]
pub(in crate::judge) struct StreamEnd {
    pub at: usize,
    pub by: Side,
    /// Whether it had delivered the reply.
    pub complete: bool,
}

#[derive(Clone, Copy)]
pub(in crate::judge) struct ToolRun<'a> {
    pub at: usize,
    /// The digest of the true result.
    pub digest: &'a str,
    pub arguments: Option<&'a str>,
}

/// What the server's answer lets a client know of a request, whatever really happened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::judge) enum Fate {
    /// It did not run: the server turned it down, or asked for it again with more input.
    Refused,
    /// A 503 with `Retry-After`, which invites a repeat and proves nothing.
    Deferred,
    MayHaveRun,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(at: usize, target: Target, received: &'a Received) -> Self {
        let token = received.message.as_ref().and_then(|message| message.token.as_deref());
        Self {
            at,
            target,
            received,
            call: token.and_then(token_owner),
            responded: None,
            reply: None,
            ended: None,
            ran: None,
            grant: None,
            cancelled: None,
            faults: Vec::new(),
            retry: None,
            is_resumable: false,
            continues: None,
            resumed_by: Vec::new(),
        }
    }

    pub fn message(&self) -> Option<&'a Message> {
        self.received.message.as_deref()
    }

    pub fn id(&self) -> Option<&'a Value> {
        self.message()?.id.as_ref()
    }

    pub fn method(&self) -> Option<&'a str> {
        self.message()?.method.as_deref()
    }

    pub fn token(&self) -> Option<&'a str> {
        self.message()?.token.as_deref()
    }

    pub fn cursor(&self) -> Option<&'a str> {
        self.message()?.cursor.as_deref()
    }

    /// Whether it is a JSON-RPC request, which waits for a reply.
    pub fn is_request(&self) -> bool {
        self.id().is_some() && self.method().is_some()
    }

    /// Whether it is a use of the session: a listing or a call.
    pub fn is_work(&self) -> bool {
        matches!(self.method(), Some("tools/list" | "tools/call"))
    }

    pub fn verb(&self) -> Option<&'a str> {
        Some(&self.received.http.as_ref()?.verb)
    }

    pub fn auth(&self) -> Option<Auth> {
        self.received.http.as_ref()?.auth
    }

    pub fn oauth_endpoint(&self) -> Option<OAuthEndpoint> {
        self.received.http.as_ref()?.oauth
    }

    pub fn is_oauth(&self) -> bool {
        self.oauth_endpoint().is_some()
    }

    /// Whether it is for the MCP server. Looking for OAuth metadata, a client also tries paths that
    /// are neither that server's nor the OAuth server's.
    pub fn is_for_mcp(&self) -> bool {
        self.received.http.as_ref().is_none_or(|http| is_mcp_path(&http.path))
    }

    /// Whether it asks the MCP endpoint for a stream.
    pub fn is_get(&self) -> bool {
        self.verb() == Some("GET") && self.is_for_mcp()
    }

    /// The event id after which it resumes a stream.
    pub fn resumes(&self) -> Option<&'a str> {
        self.received.http.as_ref()?.last_event_id.as_deref()
    }

    pub fn status(&self) -> Option<u16> {
        self.responded.map(|(_, responded)| responded.status)
    }

    /// Where it was refused with `Retry-After`, and for how long.
    pub fn retry_after(&self) -> Option<(usize, Duration)> {
        let (at, responded) = self.responded.filter(|(_, it)| it.status >= 300)?;
        Some((at, Duration::from_millis(responded.retry_after_ms?)))
    }

    /// Whether it probed the era, and was refused in a way that tells of an older server.
    pub fn asks_for_fallback(&self) -> bool {
        self.method() == Some("server/discover") && matches!(self.status(), Some(400 | 404 | 405))
    }

    pub fn reply_message(&self) -> Option<&'a Message> {
        self.reply?.1.message.as_deref()
    }

    pub fn error_code(&self) -> Option<i64> {
        self.reply_message()?.error
    }

    /// Its reply, unless that is an error.
    pub fn result(&self) -> Option<(usize, &'a Sent)> {
        self.reply.filter(|_| self.reply_message().is_some_and(|it| it.error.is_none()))
    }

    /// Where it got a whole reply that is no error.
    pub fn served(&self) -> Option<usize> {
        self.result().and(self.replied())
    }

    /// Where it got a whole reply, which may be an error.
    pub fn replied(&self) -> Option<usize> {
        let (at, sent) = self.reply?;
        let delivered = self.ended.is_none_or(|end| end.complete || end.at < at);
        (delivered && !sent.damaged).then_some(at)
    }

    /// Where it got a reply of any kind, or an HTTP error.
    pub fn answered(&self) -> Option<usize> {
        let refusal = self.responded.filter(|(_, it)| it.status >= 400).map(|(at, _)| at);
        self.reply.map(|(at, _)| at).or(refusal)
    }

    /// Where its HTTP response was over.
    pub fn finished(&self) -> Option<usize> {
        let whole = self.responded.filter(|(_, it)| !it.stream).map(|(at, _)| at);
        whole.or(self.ended.map(|end| end.at))
    }

    /// The first fault that hit it.
    pub fn fault(&self) -> Option<usize> {
        self.faults.first().map(|(at, _)| *at)
    }

    pub fn hit_by(&self, wanted: impl Fn(Effect) -> bool) -> Option<usize> {
        self.faults.iter().find(|(_, effect)| wanted(*effect)).map(|(at, _)| *at)
    }

    pub fn fate(&self) -> Fate {
        let result_type = self.reply_message().and_then(|reply| reply.result_type.as_deref());
        match self.status() {
            Some(300..500) => Fate::Refused,
            _ if self.error_code().is_some_and(|code| REFUSALS.contains(&code)) => Fate::Refused,
            _ if result_type == Some("input_required") => Fate::Refused,
            Some(503) if self.retry_after().is_some() => Fate::Deferred,
            _ => Fate::MayHaveRun,
        }
    }
}
