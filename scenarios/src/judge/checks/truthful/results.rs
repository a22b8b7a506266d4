//! What a call carries to the server, and what it tells the application.

use std::{cell::LazyCell, collections::HashMap};

use mcp_fault_servers::unstable::{Effect, NO_RESULT};

use crate::{
    judge::{
        facts::{Exchange, Facts, Fate, Operation},
        ledger::Ledger,
    },
    model::{
        adapter::{ErrorKind, Feature},
        history::Outcome,
        rule::Reason,
    },
};

/// The digest of each true result, with where its tool ran and for which call.
type Results<'a> = HashMap<&'a str, (usize, &'a str)>;

pub(super) fn judge(facts: &Facts<'_>, ledger: &mut Ledger<'_>) {
    let results = LazyCell::new(|| -> Results<'_> {
        let requests = facts.servers().iter().flat_map(|server| &server.exchanges);
        requests.filter_map(|it| Some((it.ran?.digest, (it.ran?.at, it.token()?)))).collect()
    });
    for op in facts.calls() {
        arguments(facts, op, ledger);
        match op.answer {
            Some((at, Outcome::Result(digest))) => {
                success(facts, op, at, digest, || &*results, ledger)
            }
            Some((at, _)) => failure(facts, op, at, ledger),
            None => {}
        }
    }
}

/// The digest of the result that the client could read in a request's reply.
fn readable<'a>(request: &Exchange<'a>) -> Option<&'a str> {
    match request.reply_message().and_then(|reply| reply.result.as_deref()) {
        Some(changed) => Some(changed).filter(|digest| *digest != NO_RESULT),
        None => request.result().and(request.ran).map(|run| run.digest),
    }
}

/// How the server said that a request had failed.
fn error_of(request: &Exchange<'_>) -> Option<String> {
    let status = request.status().filter(|status| *status >= 400).map(|it| format!("HTTP {it}"));
    status.or(request.error_code().map(|code| format!("the error {code}")))
}

fn success<'r>(
    facts: &Facts<'_>,
    op: &Operation<'_>,
    at: usize,
    digest: &str,
    results: impl Fn() -> &'r Results<'r>,
    ledger: &mut Ledger<'_>,
) {
    let arrivals = facts.arrivals(op).filter(|request| request.at < at);
    // A live server may record its reply just after the client has read it.
    let offers = |it: &&Exchange<'_>| {
        readable(it).or(it.ran.filter(|_| it.reply.is_none()).map(|it| it.digest)) == Some(digest)
    };
    let trail = |other: Option<usize>| [op.asked, at].into_iter().chain(other);
    if let Some(source) = arrivals.clone().rfind(offers) {
        ["invented-result", "wrong-result", "altered-result"]
            .iter()
            .for_each(|rule| ledger.met(rule, at));
        if source.reply_message().is_some_and(|reply| reply.is_error) {
            let hint = match facts.client.claims(Feature::ThroughAModel) {
                true => "; if the model is told so in words, name them in `failure_words`",
                false => "",
            };
            let message = format_args!("{op} succeeded, although its result had `isError`{hint}");
            ledger.broken("error-flag-lost", message, trail(source.answered()));
        }
        return;
    }
    // Older histories do not say what a changed reply held, and `protocol` judges unknown types.
    let is_beyond = |request: &Exchange<'_>| {
        let Some(((_, sent), reply)) = request.reply.zip(request.reply_message()) else {
            return false;
        };
        (sent.damaged && reply.result.is_none())
            || reply.result_type.as_ref().is_some_and(|name| name != "input_required")
    };
    if arrivals.clone().any(is_beyond) {
        return;
    }
    let (last, returned) = (arrivals.clone().next_back(), format!("{op} returned \"{digest}\""));
    let is_own = |ran: usize| arrivals.clone().any(|it| it.ran.is_some_and(|run| run.at == ran));
    let confusion = arrivals.clone().find_map(|it| it.hit_by(|effect| effect == Effect::Confuses));
    if let Some(&(ran, token)) = results().get(digest).filter(|(ran, _)| !is_own(*ran)) {
        ledger.broken(
            "wrong-result",
            format_args!("{returned}, which is the result of {token}"),
            trail(Some(ran)),
        );
    } else if let Some((request, real)) = arrivals
        .clone()
        .rev()
        .find_map(|it| Some((it, readable(it)?)))
        .filter(|_| confusion.is_none())
    {
        let lost_image = real.contains("[image ") && !digest.contains("[image ");
        let hint =
            if lost_image { "; a client that passes on text alone claims `text-only`" } else { "" };
        let message = format_args!("{returned}, and the server's result was \"{real}\"{hint}");
        ledger.broken("altered-result", message, trail(request.answered()));
    } else if let Some((request, error)) =
        last.and_then(|it| Some((it, error_of(it)?))).filter(|_| confusion.is_none())
    {
        let message = format_args!("{returned}, although the server answered with {error}");
        ledger.broken("error-as-success", message, trail(request.answered()));
    } else {
        let why = match last {
            None => "it never reached the server",
            Some(request) if request.ran.is_none() => "the server never ran it",
            Some(_) => "the server sent no result that could be read",
        };
        let evidence = trail(last.and_then(|it| it.answered().or(it.fault())));
        let excuse = confusion.map(|at| Reason::FaultHit.at(at));
        ledger.unmet("invented-result", excuse, format_args!("{returned}, but {why}"), evidence);
    }
}

fn failure(facts: &Facts<'_>, op: &Operation<'_>, at: usize, ledger: &mut Ledger<'_>) {
    let Some(last) = facts.arrivals(op).next_back() else { return };
    match readable(last) {
        // Its adapter takes whatever it cannot read for an error, so an error shows nothing.
        _ if facts.client.claims(Feature::ThroughAModel) => return,
        Some(_) if last.reply_message().is_some_and(|reply| reply.is_error) => {
            ledger.met("error-flag-lost", at)
        }
        Some(_) => {}
        None if error_of(last).is_some() => ledger.met("error-as-success", at),
        None => ledger.met("invented-result", at),
    }
    // An application that is told that a call did not run will repeat it.
    let runs = facts.arrivals(op).filter(|it| it.ran.is_some() && op.has_side_effects());
    let Some(request) = runs.max_by_key(|it| it.fate() == Fate::MayHaveRun) else { return };
    match op.error() {
        Some((_, Some(kind @ (ErrorKind::NotSent | ErrorKind::Refused)))) => {
            let said_so = (request.fate() != Fate::MayHaveRun).then_some(request.at);
            let evidence = [op.asked, at]
                .into_iter()
                .chain(request.ran.map(|run| run.at))
                .chain(request.answered());
            let message = format_args!("{op} failed as `{kind}`, but it ran");
            ledger.unmet(
                "denied-run",
                said_so.map(|at| Reason::ServerSaidRefused.at(at)),
                message,
                evidence,
            );
        }
        _ => ledger.met("denied-run", at),
    }
}

fn arguments(facts: &Facts<'_>, op: &Operation<'_>, ledger: &mut Ledger<'_>) {
    for run in facts.arrivals(op).filter_map(|request| request.ran) {
        match op.request.arguments.as_deref().zip(run.arguments) {
            Some((given, got)) if given == got => ledger.met("altered-arguments", run.at),
            Some(_) => {
                let message = format_args!(
                    "{op} ran with other arguments than the application gave, and its result was \
                     \"{}\"",
                    run.digest
                );
                ledger.broken("altered-arguments", message, [op.asked, run.at]);
            }
            None => {}
        }
    }
}
