//! The rules that keep a generated scenario fair: a correct client must be able to pass it. The
//! generator and the shrinker both obey them.

use std::time::Duration;

use mcp_fault_servers::{
    Action, Fault, Revision, Span, Transport, Trigger,
    fault::{How, Inject, Mutate, Notice, On, Phase, Stalled},
    unstable::{Effect, Length, effect},
};

use crate::model::scenario::{DEFAULT_REVISIONS, Era, NetworkKind, Scenario, Step, Target, Verb};

/// A call with this much time to spare must meet its deadline, even if the client has to reconnect.
const SPARE_TIME: Duration = Duration::from_secs(20);
/// No client may treat a pause this short as a failure.
const HARMLESS_PAUSE: Span = Span::from_secs(1);

/// The one transport and revision that a generated scenario runs on.
pub(super) fn protocol(scenario: &Scenario) -> (Transport, Revision) {
    let default = DEFAULT_REVISIONS[usize::from(scenario.era == Some(Era::Stateless))];
    (scenario.transports[0], scenario.revisions.first().copied().unwrap_or(default))
}

/// The trigger for the first `tools/call`.
pub(super) fn first_call() -> Trigger {
    Trigger::default().method("tools/call").nth(1)
}

/// Whether the application uses the client as it is meant to be used, and each fault makes sense.
pub(super) fn is_fair(scenario: &Scenario) -> bool {
    let of_main = scenario.steps.iter().filter(|step| step.server == Target::Main);
    let mut connects_and_closes: Vec<_> =
        of_main.filter(|step| matches!(step.verb, Verb::Connect | Verb::Close)).collect();
    connects_and_closes.sort_by_key(|step| step.at);
    let alternate = connects_and_closes.windows(2).all(|pair| pair[0].verb != pair[1].verb);
    // A step that waits for a state, or is eager, may run out of order. So only the last `connect`
    // or `close` may be one.
    let unordered = |step: &&Step| step.when.is_some() || step.eager;
    let in_order = connects_and_closes.iter().rev().skip(1).all(|step| !unordered(step));
    let connects_first = connects_and_closes
        .first()
        .is_none_or(|step| step.verb == Verb::Close || step.at == Span::ZERO);
    let moves = scenario
        .steps
        .iter()
        .any(|step| step.entry.unwrap_or_default().leads_to(Target::Main) != Target::Main);
    alternate
        && in_order
        && connects_first
        // Two clients of one server could not be told apart.
        && !(moves && scenario.is_pool())
        && scenario.faults.iter().all(|fault| can_fire(scenario, fault))
}

/// Whether this scenario's server has what the fault works on, and the run will end.
pub(super) fn can_fire(scenario: &Scenario, fault: &Fault) -> bool {
    let ((transport, revision), server, when) = (protocol(scenario), &scenario.server, &fault.when);
    // The checks must be able to tell from the file whether the client still has credentials.
    let once = when.at.is_some() && when.every.is_none();
    // A host that is down changes its key only once it is back, which may be after the user has
    // copied the old one.
    let crashes = scenario.network.iter().any(|fault| fault.kind == NetworkKind::Crash);
    let has_target = match &fault.action {
        Action::Mutate(Mutate::ForgetSessions) => server.sessions,
        Action::Mutate(Mutate::RevokeTokens | Mutate::ForgetClients) => once,
        Action::Ask(_) => scenario.answers.is_some() || !revision.is_stateless(),
        Action::Mutate(Mutate::Bearer(_)) => server.bearer.is_some() && once && !crashes,
        Action::Mutate(Mutate::Tools(_)) => server.tools,
        Action::Inject(injection) => !multiplies(when, injection),
        _ => true,
    };
    has_target
        && fault.applies_to(transport, revision)
        && fault.missing_setting(server, transport).is_none()
}

/// Whether the injections multiply without limit, whatever the client does. For example, the
/// client's response to an injected ping matches the trigger again.
fn multiplies(when: &Trigger, injection: &Inject) -> bool {
    let is_unlimited = !when.is_timed() && when.nth.or(when.first).is_none();
    let matches_responses = matches!(when.on, On::Request | On::Connect)
        && when.method.is_none()
        && when.tool.is_none();
    is_unlimited
        && matches_responses
        && (injection.notify == Some(Notice::Ping) || injection.every.is_some())
}

/// The value of the scenario's `harmless` key.
pub(super) fn harmless(scenario: &Scenario) -> Option<bool> {
    let (transport, revision) = protocol(scenario);
    let Scenario { faults, network, server, .. } = scenario;
    // With a limit on concurrent calls, one failing call may hold up the others.
    let limits_concurrency = scenario.client.contains_key("max_concurrent_calls");
    // A client may fairly distrust a server whose calls keep failing, so one such fault is the
    // limit.
    let faults_are_harmless = faults.iter().all(|fault| is_harmless(fault, transport, revision))
        && faults.iter().filter(|fault| fails_one_call(fault, transport)).count()
            <= usize::from(!limits_concurrency)
        && network.is_empty()
        && server.session_idle.is_none();
    let deadlines_are_loose = scenario.steps.iter().all(|step| has_time_to_spare(scenario, step));
    match (deadlines_are_loose, faults_are_harmless || is_only_busy(scenario)) {
        (true, true) => Some(true),
        // By default the client of the second server, which has no faults, must be unaffected.
        (true, false) if scenario.is_pool() => None,
        _ => Some(false),
    }
}

/// Whether the scenario is a single call, during which the server is too busy to answer anything
/// else.
fn is_only_busy(scenario: &Scenario) -> bool {
    let Scenario { faults, steps, network, server, .. } = scenario;
    let ([Fault { when, action: Action::Stall(stall), .. }], [step]) = (&faults[..], &steps[..])
    else {
        return false;
    };
    let timeout_is_longer =
        |(busy, timeout): (Span, Span)| busy.duration() + SPARE_TIME <= timeout.duration();
    *when == first_call()
        && *step == Step { verb: Verb::Call, at: step.at, timeout: step.timeout, ..Step::default() }
        && stall.what == Stalled::Session
        && stall.lasting.zip(step.timeout).is_some_and(timeout_is_longer)
        && network.is_empty()
        && server.session_idle.or(server.ping_every).is_none()
}

fn has_time_to_spare(scenario: &Scenario, step: &Step) -> bool {
    let deadline =
        step.timeout.or(scenario.policy_time("call_timeout")).map_or(Duration::MAX, Span::duration);
    let questions = scenario.faults.iter().filter(|it| matches!(it.action, Action::Ask(_))).count();
    let takes = step.takes.map_or(Duration::ZERO, Span::duration)
        + scenario.answer_time() * questions as u32;
    let holds_up_others =
        takes > HARMLESS_PAUSE.duration() && scenario.client.contains_key("max_concurrent_calls");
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
    let harmless = match (effect(&fault.action), &fault.action) {
        (Effect::Nothing, Action::Mutate(Mutate::Tools(change))) => change.remove.is_empty(),
        (Effect::Nothing, Action::Habits(habits)) => !habits.lock,
        (Effect::Nothing, Action::Inject(it)) if it.stderr || it.notify.is_some() => true,
        // Over HTTP these come on a stream that a client may fairly give up.
        (Effect::Nothing, Action::Inject(_) | Action::Corrupt(_)) | (Effect::Junk, _) => {
            transport == Transport::Stdio
        }
        (Effect::Confuses, action) => {
            let is_framed =
                matches!(action, Action::Inject(it) if it.raw.is_none() && it.fill.is_none());
            is_framed && transport == Transport::Stdio
        }
        (Effect::Nothing | Effect::Slows | Effect::ExpiresTokens, _) => {
            when.oauth.is_none() && mutates_at_most_once(fault)
        }
        (Effect::Stalls { length, .. }, action) => {
            let ignores = (on_ping || on_discover) && when.bytes.is_none();
            let is_brief = matches!(length, Length::For(pause) if pause <= HARMLESS_PAUSE);
            matches!(action, Action::Stall(it) if it.what == Stalled::Reply)
                && (ignores || is_brief)
        }
        (Effect::Spoils, Action::Override(reply)) => {
            let unsupported = reply.error.as_ref().is_some_and(|error| error.code == -32601);
            (on_ping && unsupported) || (on_optional_stream && reply.status == Some(405))
        }
        (Effect::Ends(_), Action::Cut(cut)) => {
            on_optional_stream && when.phase == Phase::Sent && cut.how == How::End
        }
        (Effect::Spoils | Effect::Ends(_) | Effect::Down(_), _)
        | (Effect::Forgets | Effect::RevokesCredentials, _) => false,
    };
    harmless || fails_one_call(fault, transport)
}

/// Whether a change of server state happens only once. Tokens that expire at every request would
/// never work.
fn mutates_at_most_once(fault: &Fault) -> bool {
    !matches!(fault.action, Action::Mutate(_))
        || (fault.when.at.is_some() && fault.when.every.is_none())
}

/// Whether it fails a single call, with a response that shows that the server is alive.
fn fails_one_call(fault: &Fault, transport: Transport) -> bool {
    let when = &fault.when;
    let one_call = when.nth.is_some()
        && !when.per_session
        && (when.tool.is_some() || when.method.as_deref() == Some("tools/call"));
    let Action::Override(reply) = &fault.action else { return false };
    let rejected = transport == Transport::Http && matches!(reply.status, Some(429 | 500));
    one_call && (reply.error.is_some() || rejected)
}
