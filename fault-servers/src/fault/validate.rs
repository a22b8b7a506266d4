//! Rejects faults that contradict themselves or exceed a limit.

use http::{HeaderName, HeaderValue};

use super::{
    Action, Habits, How, Inject, Mutate, Notice, On, Override, Phase, Reshape, Stalled, Trigger,
    Verb, limits,
};
use crate::{
    invalid::{Invalid, ensure},
    span::Span,
};

pub(super) fn trigger(when: &Trigger) -> Result<(), Invalid> {
    let counts = [
        ("nth", when.nth),
        ("first", when.first),
        ("connection", when.connection),
        ("session", when.session),
    ];
    for (key, count) in counts {
        ensure(count != Some(0), format_args!("`{key}` counts from 1"))?;
    }
    ensure(
        when.nth.is_none() || (when.skip == 0 && when.first.is_none()),
        "`nth` excludes `skip` and `first`",
    )?;
    ensure(
        when.probability.is_none_or(|p| p > 0.0 && p <= 1.0),
        "`probability` must be above 0 and at most 1",
    )?;
    let start = when.at.max(when.from).unwrap_or_default();
    ensure(
        when.until.is_none_or(|until| start < until),
        "`until` must come after `from` and `at`",
    )?;
    ensure(when.at.is_none() || when.from.is_none(), "choose one of `at` and `from`")?;
    ensure(
        when.bytes.is_none() || when.phase == Phase::Before,
        "choose one of `bytes` and `phase`",
    )?;
    ensure(when.bytes.is_none() || when.delay == Span::ZERO, "choose one of `bytes` and `delay`")?;
    limits::period("every", when.every)?;
    request_keys(when)
}

/// The keys that describe a request must describe one that can exist.
fn request_keys(when: &Trigger) -> Result<(), Invalid> {
    let names_message = when.method.is_some() || when.tool.is_some();
    if !matches_requests(when) {
        let describes_request = names_message
            || when.verb.is_some()
            || when.oauth.is_some()
            || !when.header.is_empty()
            || when.bytes.is_some()
            || when.phase != Phase::Before;
        ensure(
            !describes_request,
            "`method`, `tool`, `verb`, `oauth`, `header`, `phase` and `bytes` describe a request, \
             so they do not go with `at`, `every` or `on = \"connect\"`; \
             for a window use `from` and `until`",
        )?;
        ensure(!when.per_session, "`per_session` counts requests")?;
    }
    ensure(when.form.is_empty() || when.oauth.is_some(), "`form` needs `oauth`")?;
    for name in when.header.keys() {
        let is_valid = HeaderName::try_from(name).is_ok();
        ensure(is_valid, format_args!("the header {name:?} has a character that HTTP forbids"))?;
    }
    ensure(when.paged.is_none() || when.method.is_some(), "`paged` needs `method`")?;
    ensure(!when.is_timed() || when.on == On::Request, "choose one of `on` and `at` or `every`")?;
    ensure(!names_message || when.on == On::Request, "choose one of `on` and `method` or `tool`")?;
    ensure(
        !names_message || when.verb.is_none_or(|verb| verb == Verb::Post),
        "only a POST carries a message",
    )?;
    ensure(
        when.tool.is_none() || when.method.as_deref().is_none_or(|method| method == "tools/call"),
        "`tool` goes only with the method \"tools/call\"",
    )?;
    ensure(
        when.oauth.is_none()
            || (!names_message && when.on == On::Request && when.session.is_none()),
        "`oauth` excludes `on`, `method`, `tool` and `session`",
    )
}

fn matches_requests(when: &Trigger) -> bool {
    !when.is_timed() && when.on != On::Connect
}

pub(super) fn action(action: &Action) -> Result<(), Invalid> {
    match action {
        Action::Cut(cut) => {
            ensure(cut.status == 0 || cut.how == How::Exit, "`status` needs `how = \"exit\"`")
        }
        Action::Stall(stall) => ensure(
            !stall.permanent
                || (stall.lasting.is_none()
                    && matches!(stall.what, Stalled::Connection | Stalled::Session)),
            "`permanent` needs `what = \"connection\"` or `\"session\"`, and no `for`",
        ),
        Action::Override(reply) => override_reply(reply),
        Action::Reshape(shape) => reshape(shape),
        Action::Inject(injection) => inject(injection),
        Action::Mutate(Mutate::Tools(change)) => {
            ensure(change.add.len() + change.remove.len() > 0, "`tools` needs `add` or `remove`")?;
            limits::at_most("add", change.add.len(), limits::TOOLS)
        }
        Action::Habits(habits) => ensure(*habits != Habits::default(), "`habits` names no habit"),
        _ => Ok(()),
    }
}

fn override_reply(reply: &Override) -> Result<(), Invalid> {
    ensure(
        *reply != Override::default().permanent(reply.permanent).valid(reply.valid),
        "`override` changes nothing",
    )?;
    ensure(
        reply.status.is_none_or(|status| (200..600).contains(&status)),
        "`status` must be 200 to 599",
    )?;
    ensure(
        reply.body.is_none() || (reply.error.is_none() && !reply.edits()),
        "`body` is the whole reply",
    )?;
    ensure(
        reply.status.is_none() || reply.error.is_some() || !reply.edits(),
        "`status` leaves no JSON to edit",
    )?;
    ensure(
        !reply.valid || (reply.error.is_none() && reply.status.is_none_or(|status| status < 300)),
        "`valid` does not go with an error",
    )?;
    for (name, value) in &reply.headers {
        let valid = HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok();
        ensure(valid, format_args!("the header {name:?} has a character that HTTP forbids"))?;
        let is_template = name.eq_ignore_ascii_case("retry-after") && value.starts_with("{in");
        ensure(
            !is_template || super::template::wait_in_template(value).is_some(),
            "write a date in `Retry-After` as \"{in 30s}\", at most a year ahead",
        )?;
    }
    for pointer in reply.pointers() {
        ensure(
            pointer.starts_with('/'),
            format_args!("{pointer:?} is not a JSON pointer, like \"/result\""),
        )?;
        limits::at_most(
            "the depth of a pointer",
            pointer.matches('/').count(),
            limits::POINTER_DEPTH,
        )?;
    }
    Ok(())
}

fn reshape(shape: &Reshape) -> Result<(), Invalid> {
    ensure(*shape != Reshape::default(), "`reshape` changes nothing")?;
    ensure(shape.split != Some(0), "`split` must be at least 1")?;
    ensure(shape.split.is_some() || shape.gap == Span::ZERO, "`gap` needs `split`")?;
    limits::at_most("pad", shape.pad, limits::BYTES)?;
    limits::at_most("pad / split", shape.split.map_or(0, |split| shape.pad / split), limits::COPIES)
}

fn inject(injection: &Inject) -> Result<(), Invalid> {
    let sizes = [
        injection.notify.map(|_| 0),
        injection.message.as_ref().map(|message| message.to_string().len()),
        injection.line.as_ref().map(String::len),
        injection.raw.as_ref().map(String::len),
        injection.fill,
    ];
    let [size] = sizes.into_iter().flatten().collect::<Vec<_>>()[..] else {
        return Err(Invalid::new(
            "`inject` needs exactly one of `notify`, `message`, `line`, `raw` and `fill`",
        ));
    };
    let count = injection.count.unwrap_or(1);
    ensure(count > 0, "`count` must be at least 1")?;
    ensure(
        !injection.stderr || (injection.notify.is_none() && injection.message.is_none()),
        "stderr carries no messages",
    )?;
    ensure(injection.every.is_some() || injection.lasting.is_none(), "`for` needs `every`")?;
    limits::at_most("count", count, limits::COPIES)?;
    limits::at_most("the size of a burst", size.saturating_mul(count), limits::BYTES)?;
    limits::period("every", injection.every)
}

pub(super) fn pairing(when: &Trigger, action: &Action) -> Result<(), Invalid> {
    let immediate = when.delay == Span::ZERO;
    let needs_reply = match action {
        Action::Refuse | Action::Habits(_) | Action::Certificate(_) => {
            return ensure(
                when.on == On::Connect && immediate,
                "this action needs `on = \"connect\"` and no `delay`",
            );
        }
        Action::Ask(_) => {
            let picks_calls = when.tool.is_some() || when.method.as_deref() == Some("tools/call");
            return ensure(
                picks_calls && when.phase == Phase::Before && when.bytes.is_none() && immediate,
                "`ask` needs `tool` or the method \"tools/call\", and no `phase`, `bytes` or \
                 `delay`",
            );
        }
        Action::Override(Override { permanent: true, .. }) if when.oauth.is_some() => {
            return Err(Invalid::new("`permanent` needs a request in a session, so not `oauth`"));
        }
        Action::Override(_) | Action::Corrupt(_) | Action::Reshape(_) => true,
        Action::Stall(stall) => matches!(stall.what, Stalled::Reply | Stalled::Headers),
        Action::Inject(injection) if injection.notify == Some(Notice::Progress) => {
            ensure(
                matches_requests(when) && when.phase != Phase::Sent,
                "progress needs a request that is open",
            )?;
            false
        }
        _ => false,
    };
    ensure(
        !needs_reply || (matches_requests(when) && when.phase != Phase::Sent && immediate),
        "this action works on a reply, so it needs a request, in the phase `before` or `after`, \
         and no `delay`",
    )?;
    ensure(
        when.bytes.is_none() || matches!(action, Action::Cut(_) | Action::Stall(_)),
        "`bytes` goes only with `cut` and `stall`",
    )
}
