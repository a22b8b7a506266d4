//! What may be asked of a client in a scenario that no person has read. The generator and the
//! shrinker both obey it.

use std::time::Duration;

use mcp_fault_servers::{
    Action, Fault, Revision, Span, Transport, Trigger,
    fault::{Corrupt, How, Inject, Mutate, Notice, On, Phase, Stalled},
};

use crate::model::scenario::{DEFAULT_REVISIONS, Era, NetworkKind, Scenario, Step, Target, Verb};

/// A deadline that leaves a call this much time to spare is met, even if the client must first
/// reconnect.
const SPARE_TIME: Duration = Duration::from_secs(20);
/// No client may take a pause this short for a failure.
const BLIP: Span = Span::from_secs(1);

/// The one transport and revision that a generated scenario runs on.
pub(super) fn wire(scenario: &Scenario) -> (Transport, Revision) {
    let usual = DEFAULT_REVISIONS[usize::from(scenario.era == Some(Era::Stateless))];
    (scenario.transports[0], scenario.revisions.first().copied().unwrap_or(usual))
}

/// Whether the application uses the client as it is meant to be used, and each fault makes sense.
pub(super) fn is_fair(scenario: &Scenario) -> bool {
    let of_main = scenario.steps.iter().filter(|step| step.server == Target::Main);
    let mut turns: Vec<_> =
        of_main.filter(|step| matches!(step.verb, Verb::Connect | Verb::Close)).collect();
    turns.sort_by_key(|step| step.at);
    let take_turns = turns.windows(2).all(|pair| pair[0].verb != pair[1].verb);
    // Such a step keeps no order with the others, so nothing may depend on its having happened.
    let unordered = |step: &&Step| step.when.is_some() || step.eager;
    let in_order = turns.iter().rev().skip(1).all(|step| !unordered(step));
    let connects_first =
        turns.first().is_none_or(|step| step.verb == Verb::Close || step.at == Span::ZERO);
    let moves = scenario
        .steps
        .iter()
        .any(|step| step.entry.unwrap_or_default().leads_to(Target::Main) != Target::Main);
    take_turns
        && in_order
        && connects_first
        // Two clients of one server could not be told apart.
        && !(moves && scenario.is_pool())
        && scenario.faults.iter().all(|fault| can_fire(scenario, fault))
}

/// Whether this scenario's server has what the fault works on, and the run will end.
pub(super) fn can_fire(scenario: &Scenario, fault: &Fault) -> bool {
    let ((transport, revision), server, when) = (wire(scenario), &scenario.server, &fault.when);
    // The checks must be able to tell from the file whether the client still has credentials.
    let once = when.at.is_some() && when.every.is_none();
    // A host that is down changes its key only once it is back, which may be after the user has
    // copied the old one.
    let crashes = scenario.network.iter().any(|fault| fault.kind == NetworkKind::Crash);
    let has_object = match &fault.action {
        Action::Mutate(Mutate::ForgetSessions) => server.sessions,
        Action::Mutate(Mutate::LoseEvents) => server.event_ids,
        Action::Mutate(Mutate::ExpireTokens) => server.oauth.is_some(),
        Action::Mutate(Mutate::RevokeTokens) => server.oauth.is_some() && once,
        Action::Mutate(Mutate::Bearer(_)) => server.bearer.is_some() && once && !crashes,
        Action::Mutate(Mutate::Tools(_)) => server.tools,
        Action::Inject(extra) => !multiplies(when, extra),
        _ => true,
    };
    has_object
        && fault.applies_to(transport, revision)
        && (when.oauth.is_none() || server.oauth.is_some())
}

/// Whether the injections breed without end, whatever the client does: each answer to a ping is a
/// request too.
fn multiplies(when: &Trigger, extra: &Inject) -> bool {
    let is_unlimited = !when.is_timed() && when.nth.or(when.first).is_none();
    let picks_answers = matches!(when.on, On::Request | On::Connect)
        && when.method.is_none()
        && when.tool.is_none();
    is_unlimited && picks_answers && (extra.notify == Some(Notice::Ping) || extra.every.is_some())
}

/// The value of the scenario's `harmless` key.
pub(super) fn harmless(scenario: &Scenario) -> Option<bool> {
    let (transport, revision) = wire(scenario);
    let Scenario { faults, network, server, .. } = scenario;
    // A spoilt call may hold up the others.
    let takes_turns = scenario.client.contains_key("max_concurrent_calls");
    // A client may fairly distrust a server whose calls keep failing, so one such fault is the
    // limit.
    let shrugged_off = faults.iter().all(|fault| is_harmless(fault, transport, revision))
        && faults.iter().filter(|fault| costs_one_call(fault, transport)).count()
            <= usize::from(!takes_turns)
        && network.is_empty()
        && server.session_idle.is_none();
    let patient = scenario.steps.iter().all(|step| has_time_to_spare(scenario, step));
    match (patient, shrugged_off || is_only_busy(scenario)) {
        (true, true) => Some(true),
        // The default: the second server is untouched, and must be spared.
        (true, false) if scenario.is_pool() => None,
        _ => Some(false),
    }
}

/// Whether all that happens is one call, during which the server attends to nothing else.
fn is_only_busy(scenario: &Scenario) -> bool {
    let Scenario { faults, steps, network, server, .. } = scenario;
    let ([Fault { when, action: Action::Stall(stall), .. }], [step]) = (&faults[..], &steps[..])
    else {
        return false;
    };
    let waits_it_out =
        |(busy, timeout): (Span, Span)| busy.duration() + SPARE_TIME <= timeout.duration();
    *when == Trigger::default().method("tools/call").nth(1)
        && *step == Step { verb: Verb::Call, at: step.at, timeout: step.timeout, ..Step::default() }
        && stall.what == Stalled::Session
        && stall.lasting.zip(step.timeout).is_some_and(waits_it_out)
        && network.is_empty()
        && server.session_idle.or(server.ping_every).is_none()
}

fn has_time_to_spare(scenario: &Scenario, step: &Step) -> bool {
    let deadline =
        step.timeout.or(scenario.policy_time("call_timeout")).map_or(Duration::MAX, Span::duration);
    let takes = step.takes.map_or(Duration::ZERO, Span::duration);
    let holds_up_others =
        takes > BLIP.duration() && scenario.client.contains_key("max_concurrent_calls");
    step.verb != Verb::Call || (takes + SPARE_TIME <= deadline && !holds_up_others)
}

/// Whether every client should keep its session through this fault, and serve the calls that it
/// does not hit.
pub(super) fn is_harmless(fault: &Fault, transport: Transport, revision: Revision) -> bool {
    let when = &fault.when;
    let on_ping = when.on == On::Probe && !revision.is_stateless();
    // Only on stdio does the specification say that silence means an older server.
    let on_discover = when.method.as_deref() == Some("server/discover")
        && !revision.is_stateless()
        && transport == Transport::Stdio;
    // On HTTP+SSE that stream is the session itself.
    let on_optional_stream = when.on == On::Listen && transport == Transport::Http;
    let harmless = match &fault.action {
        Action::Reshape(_) | Action::Mutate(Mutate::ExpireTokens) => {
            when.oauth.is_none() && is_rare(fault)
        }
        Action::Mutate(Mutate::Tools(change)) => change.remove.is_empty(),
        Action::Habits(habits) => !habits.lock,
        Action::Inject(extra) => {
            let on_a_line =
                transport == Transport::Stdio && (extra.line.is_some() || extra.message.is_some());
            extra.stderr || extra.notify.is_some() || on_a_line
        }
        Action::Corrupt(how) => *how == Corrupt::Duplicated && transport == Transport::Stdio,
        Action::Stall(stall) => {
            let ignores =
                (on_ping || on_discover) && stall.what == Stalled::Reply && when.bytes.is_none();
            ignores
                || (stall.what == Stalled::Reply
                    && stall.lasting.is_some_and(|pause| pause <= BLIP))
        }
        Action::Override(reply) => {
            let unsupported = reply.error.as_ref().is_some_and(|error| error.code == -32601);
            (on_ping && unsupported) || (on_optional_stream && reply.status == Some(405))
        }
        Action::Cut(cut) => on_optional_stream && when.phase == Phase::Sent && cut.how == How::End,
        _ => false,
    };
    harmless || costs_one_call(fault, transport)
}

/// Tokens that expire at every request never work.
fn is_rare(fault: &Fault) -> bool {
    !matches!(fault.action, Action::Mutate(_))
        || (fault.when.at.is_some() && fault.when.every.is_none())
}

/// Whether it spoils a single call, and leaves no doubt that the server is there.
fn costs_one_call(fault: &Fault, transport: Transport) -> bool {
    let when = &fault.when;
    let one_call = when.nth.is_some()
        && !when.per_session
        && (when.tool.is_some() || when.method.as_deref() == Some("tools/call"));
    let Action::Override(reply) = &fault.action else { return false };
    let turned_down = transport == Transport::Http && matches!(reply.status, Some(429 | 500));
    one_call && (reply.error.is_some() || turned_down)
}
