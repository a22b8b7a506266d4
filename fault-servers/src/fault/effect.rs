//! What each action does to a client, in the few terms in which a judge thinks.

use super::{Action, Certificate, Corrupt, How, Inject, Mutate, Stall, Stalled};
use crate::span::Span;

/// A client may fairly refuse a message of more bytes than this.
pub const LARGEST_USUAL_REPLY: usize = 1_000_000;

/// What a fault does to a client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Every message still arrives, and is valid.
    Nothing,
    /// The reply is valid, and comes in pieces with pauses between.
    Slows,
    /// A line or an event that is no message comes beside the messages.
    Junk,
    /// Something extra may be taken for a reply, or run into the next message.
    Confuses,
    /// The request's reply is replaced, edited or damaged.
    Spoils,
    /// Nothing comes back.
    Stalls {
        /// What is silent.
        scope: Scope,
        /// For how long.
        length: Length,
        /// Whether the server stops reading too.
        deaf: bool,
    },
    /// Something ends, and what was on its way is lost.
    Ends(Scope),
    /// The server cannot be reached.
    Down(Length),
    /// Sessions or their events are forgotten, with no sign until they are next used.
    Forgets,
    /// Access tokens stop working, and a refresh mends that.
    ExpiresTokens,
    /// The credentials stop working, and only a person can mend that.
    RevokesCredentials,
}

/// How far an effect reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// One request.
    Request,
    /// One socket or process.
    Connection,
    /// One session, on whichever socket.
    Session,
}

/// How long an effect lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// This long.
    For(Span),
    /// Until the faults end.
    UntilCalm,
    /// Even after that.
    Forever,
}

/// What this action does to a client. No arm is a catch-all, so a new action must be placed here.
pub fn effect(action: &Action) -> Effect {
    let until_calm = |lasting: Option<Span>| lasting.map_or(Length::UntilCalm, Length::For);
    match action {
        Action::Ask(_) | Action::Certificate(Certificate::Renewed) => Effect::Nothing,
        Action::Refuse | Action::Certificate(_) => Effect::Down(Length::For(Span::ZERO)),
        Action::Outage(outage) => Effect::Down(until_calm(outage.lasting)),
        Action::Cut(cut) => Effect::Ends(match cut.how {
            How::Exit => Scope::Session,
            How::End | How::Close | How::Reset => Scope::Connection,
        }),
        Action::Stall(Stall { what, lasting, permanent }) => Effect::Stalls {
            scope: match what {
                Stalled::Reply | Stalled::Headers => Scope::Request,
                Stalled::Connection | Stalled::Reading => Scope::Connection,
                Stalled::Session => Scope::Session,
            },
            length: if *permanent { Length::Forever } else { until_calm(*lasting) },
            deaf: *what == Stalled::Reading,
        },
        Action::Override(reply) if reply.valid => Effect::Nothing,
        Action::Override(_)
        | Action::Corrupt(Corrupt::Truncated | Corrupt::InvalidUtf8 | Corrupt::DeeplyNested) => {
            Effect::Spoils
        }
        Action::Reshape(shape) if shape.pad > LARGEST_USUAL_REPLY => Effect::Spoils,
        Action::Reshape(shape) if shape.split.is_some() => Effect::Slows,
        Action::Corrupt(Corrupt::Duplicated) | Action::Reshape(_) | Action::Habits(_) => {
            Effect::Nothing
        }
        Action::Inject(inject) => of_injection(inject),
        Action::Mutate(Mutate::Tools(_)) => Effect::Nothing,
        Action::Mutate(Mutate::ForgetSessions | Mutate::LoseEvents) => Effect::Forgets,
        Action::Mutate(Mutate::ExpireTokens) => Effect::ExpiresTokens,
        Action::Mutate(Mutate::RevokeTokens | Mutate::ForgetClients | Mutate::Bearer(_)) => {
            Effect::RevokesCredentials
        }
    }
}

fn of_injection(inject: &Inject) -> Effect {
    let Inject { notify, message, line, raw: _, fill: _, stderr, count: _, every: _, lasting: _ } =
        inject;
    match (message, line) {
        _ if *stderr || notify.is_some() => Effect::Nothing,
        (Some(message), _) if message["method"].is_string() => Effect::Nothing,
        (Some(message), _) if message.get("id").is_none() => Effect::Junk,
        (_, Some(line)) if !line.contains("\"id\"") => Effect::Junk,
        _ => Effect::Confuses,
    }
}
