//! The tools that the application sees.

use crate::{
    judge::{
        facts::{Facts, Listing, Operation, Server, within_by},
        ledger::Ledger,
    },
    model::{
        bounds,
        history::Outcome,
        scenario::{Target, Verb},
    },
    support::text::{clip, format_duration, plural},
};

pub(super) fn judge(facts: &Facts<'_>, target: Target, ledger: &mut Ledger<'_>) {
    let listings: Vec<_> = facts.servers().iter().map(Server::listings).collect();
    let controls = facts.controls_in(target, 0..usize::MAX);
    let edits: Vec<_> =
        controls.filter(|op| matches!(op.verb(), Verb::Connect | Verb::Reconfigure)).collect();
    let of = |look: &Operation<'_>| {
        let earlier = 0..look.answered().unwrap_or(usize::MAX);
        let configured = within_by(&edits, earlier, |op| op.asked).last();
        let server = configured.map_or(target, |op| op.request.entry.leads_to(target));
        Some((facts.server(server), listings.get(server as usize)?))
    };
    for look in facts
        .ops
        .iter()
        .filter(|op| op.target == target && op.verb() == Verb::Tools && op.step.is_some())
    {
        // A look that made its own listing must have read all of it.
        if let (Some((server, listings)), Some((at, Outcome::Tools(seen)))) =
            (of(look), look.answer)
            && let Some(own) = within_by(listings, look.asked..at, |it| it.at).last()
            && [look.asked, at].iter().all(|&at| server.tools_at(at).0 != *seen)
            && own.shows(seen)
            && !own.is_whole()
        {
            broke_off(own, look, ledger);
        }
    }
    callable(facts, target, ledger);
    let looks: Vec<_> = facts.probes(target).filter(|op| op.verb() == Verb::Tools).collect();
    if let (Some(first), Some(last)) = (looks.first(), looks.last())
        && let Some((server, listings)) = of(last)
    {
        after_recovery(facts, server, listings, [first, last], ledger);
    }
    let server = facts.server(target);
    let followed = server.exchanges.iter().filter(|it| it.method() == Some("tools/list"));
    ledger.met_each("empty-cursor", followed.filter(|it| it.cursor() == Some("")).map(|it| it.at));
    let whole = listings[target as usize].iter().filter(|it| it.pages > 1 && it.is_whole());
    ledger.met_each("pages-not-followed", whole.map(|listing| listing.last));
}

/// A client that has no tasks, and chooses the tools for its application, leaves out those that
/// need one.
fn callable(facts: &Facts<'_>, target: Target, ledger: &mut Ledger<'_>) {
    let uncallable = &facts.server(target).plan.settings.task_tools;
    for look in facts.ops.iter().filter(|op| op.target == target && !uncallable.is_empty()) {
        let Some((at, Outcome::Tools(seen))) = look.answer else { continue };
        match seen.iter().find(|tool| uncallable.contains(tool)) {
            Some(tool) => {
                let message =
                    format_args!("the application sees `{tool}`, which runs only as a task");
                ledger.broken("uncallable-tool", message, [look.asked, at]);
            }
            None => ledger.met_each("uncallable-tool", (!seen.is_empty()).then_some(at)),
        }
    }
}

fn after_recovery(
    facts: &Facts<'_>,
    server: &Server<'_>,
    listings: &[Listing<'_>],
    [first, last]: [&Operation<'_>; 2],
    ledger: &mut Ledger<'_>,
) -> Option<()> {
    let (at, outcome) = last.answer?;
    let (offered, change) = server.tools_at(at);
    let seen = if let Outcome::Tools(seen) = outcome { Some(seen) } else { None };
    if seen == Some(&offered) {
        let had_older_list =
            listings.first().zip(change).is_some_and(|(it, change)| it.at < change);
        ledger.met_each("stale-tools", had_older_list.then_some(at));
        ledger.met("wrong-tools", at);
        return None;
    }
    if facts.between(first.asked, last.asked) < bounds::CATCH_UP {
        return None;
    }
    let message = format!(
        "{} after a call succeeded, `tools` {}; the server offers [{}]",
        format_duration(facts.between(first.asked, at)),
        clip(&outcome.describe(), 200),
        clip(&offered.join(", "), 200),
    );
    let sources =
        listings.iter().filter(|it| it.at < at && seen.is_some_and(|seen| it.shows(seen)));
    let evidence = [last.asked, at].into_iter().chain(change);
    if let Some(old) = sources.clone().rfind(|listing| listing.is_whole()) {
        let excuse = facts.no_news_of_tools(server, old.at, at);
        ledger.unmet("stale-tools", excuse, message, evidence.chain([old.last]));
    } else if let Some(partial) = sources.clone().rfind(|listing| !listing.tools.is_empty()) {
        broke_off(partial, last, ledger);
    } else {
        ledger.broken("wrong-tools", message, evidence.chain(listings.last().map(|it| it.last)));
    }
    Some(())
}

/// The application was given a listing that stopped before its last page.
fn broke_off(listing: &Listing<'_>, look: &Operation<'_>, ledger: &mut Ledger<'_>) {
    let (rule, why) = match listing.unfollowed {
        Some("") => ("empty-cursor", "its `nextCursor` was the empty string"),
        Some(_) => ("pages-not-followed", "there was a `nextCursor`"),
        None => ("pages-not-followed", "the last of them failed"),
    };
    let message = format_args!(
        "the application sees {}: the client stopped after {}, although {why}",
        plural(listing.tools.len(), "tool"),
        plural(listing.pages, "page"),
    );
    ledger.broken(rule, message, [listing.last, look.asked].into_iter().chain(look.answered()));
}
