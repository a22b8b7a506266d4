//! From the ledger to one verdict, which is a pass only if the run tested what it set out to.

use std::time::Duration;

use mcp_fault_servers::{
    Action, Fault, Span,
    fault::{Cut, How, OAuthEndpoint, On, Stall, Stalled, Verb, WrongId},
};

use super::{
    Finding, Tally, checks,
    facts::{Facts, Operation, Server},
    measure::measure,
    unscripted,
};
use crate::model::{
    adapter::Feature,
    bounds::GRACE,
    check::{Check, Level, Verdict},
    fault_kind::FaultKind,
    history::{History, Stage, summarize},
    measured::Measured,
    rule::{self, Rule},
    scenario::{Ending, Target},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Judgement {
    pub verdict: Verdict,
    /// Why it is skipped or inconclusive.
    pub reason: Option<String>,
    /// The most serious first, and then by time.
    pub findings: Vec<Finding>,
    /// Each rule that laid an obligation on the client.
    pub rules: Vec<Tally>,
    /// Whether a call succeeded after the faults without a fresh client, if one was tried.
    pub survived: Option<bool>,
    /// From the first such try until one succeeded.
    pub recovery: Option<Duration>,
    /// How many attempts to connect the client made.
    pub attempts: usize,
    pub measured: Measured,
}

impl Judgement {
    /// For a run that could not be made at all.
    pub fn without_run(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self {
            verdict,
            reason: Some(reason.into()),
            findings: Vec::new(),
            rules: Vec::new(),
            survived: None,
            recovery: None,
            attempts: 0,
            measured: Measured::default(),
        }
    }
}

/// A run and its verdict. One that was skipped beforehand has no history.
#[derive(Clone)]
pub(crate) struct Judged {
    pub judgement: Judgement,
    pub history: Option<History>,
}

impl Judged {
    pub fn not_run(verdict: Verdict, reason: String) -> Self {
        Self { judgement: Judgement::without_run(verdict, reason), history: None }
    }
}

/// Judges a history. A finding of level `fail_on` or above fails it.
pub(crate) fn judge(history: &History, fail_on: Level) -> Judgement {
    let facts = Facts::new(&history.case, &history.client, &history.entries);
    let mut judgement = Judgement { measured: measure(&facts), ..judge_facts(&facts, fail_on) };
    if !judgement.findings.is_empty() {
        let all = facts.provocations();
        // Neither new tools nor a question is a reason for a call to hang, or for a client to stay
        // dead, where something worse has happened.
        let is_mild = |kind| matches!(kind, FaultKind::ToolsChanged | FaultKind::Question);
        let breaking = Vec::from_iter(all.iter().copied().filter(|it| !is_mild(it.kind)));
        let questions =
            Vec::from_iter(all.iter().copied().filter(|it| it.kind == FaultKind::Question));
        for finding in &mut judgement.findings {
            let among = |suspects| facts.provocation_of(suspects, &finding.evidence);
            finding.provocation = match finding.rule.check {
                Check::Settles | Check::Recovers => among(&breaking).or_else(|| among(&questions)),
                _ => among(&all),
            };
        }
    }
    judgement
}

/// Whether the run came to its end with a client that works, so that the checks' silence means
/// something.
pub(crate) fn is_sound(history: &History) -> bool {
    let facts = Facts::new(&history.case, &history.client, &history.entries);
    facts.stage(Stage::End).is_some() && worked(&facts)
}

pub(super) fn judge_facts(facts: &Facts<'_>, fail_on: Level) -> Judgement {
    let (rules, mut findings) = checks::apply(facts, |_| true);
    findings.sort_by_key(|it| {
        let is_general = it.rule.check != Check::Expect;
        (std::cmp::Reverse((it.level, is_general)), it.evidence.last().copied())
    });
    let fails = findings.iter().any(|it| it.level >= fail_on.max(Level::Practice));
    let doubt = || match facts.is_scripted() {
        true => doubt(facts, &rules),
        false => unscripted::doubt(facts, &rules, &findings),
    };
    let (verdict, reason) = match (!fails).then(doubt) {
        None => (Verdict::Fail, None),
        Some(None) => (Verdict::Pass, None),
        Some(Some((verdict, reason))) => (verdict, Some(reason)),
    };
    let clients = facts.case.clients().iter();
    let survived = clients.clone().filter_map(|&target| facts.survived(target)).min();
    let recovery = clients.filter(|_| survived == Some(true)).filter_map(|&target| {
        let (first, last) =
            (facts.unaided_calls(target).next()?, facts.unaided_calls(target).last()?);
        Some(facts.between(first.asked, last.answered()?))
    });
    let scripted = |starts: &[usize]| starts.partition_point(|&at| at < facts.scripted_end());
    let attempts = facts.servers().iter().map(|it| scripted(&it.attempts.starts)).sum();
    let (recovery, measured) = (recovery.max(), Measured::default());
    Judgement { verdict, reason, findings, rules, survived, recovery, attempts, measured }
}

/// Whether a fault fires only if the client does something that it is free not to do: ping, probe
/// the era, listen for notifications, resume a stream, end its session, ask for progress, offer
/// input, number its requests, send some header or field, keep an idle socket, or ask again for its
/// tools or the OAuth server's metadata.
pub(super) fn needs_optional_behaviour(Fault { when, action, .. }: &Fault) -> bool {
    const METHODS: [&str; 5] = [
        "ping",
        "server/discover",
        "subscriptions/listen",
        "notifications/cancelled",
        "tools/list",
    ];
    let hits_socket = matches!(
        action,
        Action::Cut(Cut { how: How::End | How::Close | How::Reset, .. })
            | Action::Stall(Stall { what: Stalled::Connection | Stalled::Reading, .. })
    );
    matches!(when.on, On::Probe | On::Listen | On::Resume)
        || matches!(when.verb, Some(Verb::Get | Verb::Delete))
        || when.method.as_deref().is_some_and(|method| METHODS.contains(&method))
        || when.oauth == Some(OAuthEndpoint::Metadata)
        || matches!(action, Action::Inject(_) | Action::Ask(_))
        || matches!(action, Action::Override(it) if it.id == Some(WrongId::String))
        || !(when.header.is_empty() && when.form.is_empty())
        || (hits_socket && (when.is_timed() || when.delay > Span::ZERO))
}

/// Why a run with no failure is not a pass either.
fn doubt(facts: &Facts<'_>, rules: &[Tally]) -> Option<(Verdict, String)> {
    let inconclusive = |reason: String| Some((Verdict::Inconclusive, reason));
    if facts.stage(Stage::End).is_none() {
        let reason = facts.stopped.map(|reason| format!(": {reason}")).unwrap_or_default();
        return inconclusive(format!("the run was cut short{reason}"));
    }
    if facts.each_call_starts_slowly(Target::Main) {
        let why = "the client starts a child for each call, and this one is too slow for that";
        return Some((Verdict::Skip, why.to_owned()));
    }
    if !worked(facts) {
        let reason = "no call succeeded, even on a fresh connection to a healthy server";
        return inconclusive(reason.to_owned());
    }
    if let Some((target, fault)) = unfired(facts) {
        if let Some(why) = why_without_effect(facts.server(target), fault) {
            return inconclusive(format!("a fault {why}: {}", describe(fault)));
        }
        return Some(match why_unmet(facts, target, fault) {
            Some(why) => (Verdict::Skip, format!("{why}: {}", describe(fault))),
            None => (Verdict::Inconclusive, format!("a fault never fired: {}", describe(fault))),
        });
    }
    let happened = |index| facts.ops.iter().any(|op| op.request.step == Some(index));
    let mut steps = facts.case.scenario.steps.iter().enumerate();
    if let Some((_, step)) = steps.find(|(index, step)| step.when.is_some() && !happened(*index)) {
        // The states are the client's own, and another design need not pass through ours.
        let verdict = if facts.bounds.has_policy { Verdict::Inconclusive } else { Verdict::Skip };
        return Some((verdict, format!("a step never happened: {}", summarize(step))));
    }
    let begins = facts.begins();
    let is_spared = |op: &Operation<'_>| {
        op.succeeded() && op.step.is_some_and(|step| step.ends == Some(Ending::Timeout))
    };
    if let Some(op) = facts.calls().take_while(|op| op.asked < begins).find(|op| is_spared(op)) {
        return Some((Verdict::Skip, format!("{op} did not time out, so the scene was not set")));
    }
    nothing_met(facts, rules)
}

pub(super) fn describe(fault: &Fault) -> String {
    format!("`{}` when `{}`", summarize(&fault.action), summarize(&fault.when))
}

/// What in the scenario itself kept a fault from doing anything.
fn why_without_effect(server: &Server<'_>, fault: &Fault) -> Option<String> {
    let plan = &server.plan;
    if let Some(setting) = fault.missing_setting(plan.settings, plan.transport) {
        return Some(format!("changes nothing without the server's setting `{setting}`"));
    }
    // An id that is a string already is the client's choice.
    let is_tried = server.without_effect.iter().any(|&index| plan.faults.get(index) == Some(fault));
    let is_about_id =
        matches!(&fault.action, Action::Override(it) if it.id == Some(WrongId::String));
    (is_tried && !is_about_id).then(|| "changed nothing in the replies that it picked".to_owned())
}

/// What in the client's own design kept a fault from firing.
fn why_unmet(facts: &Facts<'_>, target: Target, fault: &Fault) -> Option<&'static str> {
    let client = Some(facts.client).filter(|_| !facts.bounds.has_policy)?;
    let was_held = |op: &Operation<'_>| {
        facts.arrivals(op).next().is_none_or(|it| facts.between(op.asked, it.at) > GRACE)
    };
    let failed_unrun = |op: &Operation<'_>| {
        let is_picked = op.step.is_some()
            && op.request.tool == fault.when.tool
            && facts.time(op.asked) >= fault.when.from.unwrap_or_default().duration();
        is_picked && op.error().is_some() && facts.arrivals(op).all(|it| it.ran.is_none())
    };
    if facts.survived(target) == Some(false) && !client.claims(Feature::Reconnect) {
        Some("the client stayed dead, and does not claim `reconnect`, so it never met this fault")
    } else if began_without_client(facts, target) {
        Some("the client was not yet back from the drop before the scenario, and missed this fault")
    } else if needs_optional_behaviour(fault) {
        Some("the client never did the optional thing that this fault needs")
    } else if client.claims(Feature::SessionPerCall)
        && (fault.when.is_timed() || fault.when.session.is_some() || fault.when.delay > Span::ZERO)
    {
        Some("the client keeps no session for this fault to hit")
    } else if client.claims(Feature::OneCallAtATime) && facts.calls().any(was_held) {
        Some("the client makes one call at a time, so it held back the one that this fault needs")
    } else if facts.ops.iter().any(|op| facts.waited_its_turn(op)) {
        Some("the client takes operations in turn, so the one that this fault needs came too late")
    } else if facts.calls().any(failed_unrun) {
        Some("the call that this fault needs failed before it ran")
    } else {
        None
    }
}

fn began_without_client(facts: &Facts<'_>, target: Target) -> bool {
    let begun = facts.first_after(facts.case.scenario.begins());
    facts.not_yet_back(facts.server(target), begun).is_some()
}

/// The rules that the scenario is about.
pub(super) fn is_main(facts: &Facts<'_>, rule: &Rule) -> bool {
    let scenario = &facts.case.scenario;
    // Where the faults do harm, not crashing is all that `contained` can ask of every client.
    let is_only_duty = scenario.check == Check::Contained
        && !facts.case.clients().iter().any(|&target| facts.case.is_harmless(target));
    let by_default = scenario.rules.is_empty() && (!rule.always_due || is_only_duty);
    rule.check == scenario.check && (by_default || scenario.rules.contains(&rule.name))
}

/// Why the run shows nothing, if it met no obligation of those rules.
fn nothing_met(facts: &Facts<'_>, rules: &[Tally]) -> Option<(Verdict, String)> {
    let mut tallies = rules.iter().filter(|tally| is_main(facts, tally.rule));
    if tallies.clone().any(|tally| tally.was_tested) {
        return None;
    }
    let (scenario, is_other) = (&facts.case.scenario, !facts.bounds.has_policy);
    let main: Vec<_> = rule::of(scenario.check).filter(|rule| is_main(facts, rule)).collect();
    let is_dead = facts.case.clients().iter().any(|&it| facts.survived(it) == Some(false));
    let excuse = tallies.find_map(|tally| Some((tally.rule, tally.excused.keys().next()?)));
    let is_optional = !scenario.rules.is_empty() || main.iter().all(|rule| rule.unless.is_some());
    let unless =
        main.iter().find_map(|rule| rule.unless.as_ref()).filter(|_| is_optional && is_other);
    let skip = if is_dead && !facts.client.claims(Feature::Reconnect) {
        "the client stayed dead, and does not claim `reconnect`".to_owned()
    } else if let Some((rule, reason)) = excuse {
        format!("`{}` was excused as `{reason}`, and nothing else was left to judge", rule.id)
    } else if began_without_client(facts, Target::Main) {
        "the client was not yet back from the drop before the scenario".to_owned()
    } else if let Some(unless) = unless {
        format!("nothing to judge: the client {unless}")
    } else if scenario.check == Check::Truthful && facts.client.claims(Feature::ThroughAModel) {
        "nothing to judge: the client's errors are prose".to_owned()
    } else if facts.ops.iter().any(|op| facts.waited_its_turn(op)) {
        "nothing to judge: the client takes operations in turn, and some came too late".to_owned()
    } else if scenario.check == Check::Expect && is_other {
        "its expectations are about the reference client's own policy".to_owned()
    } else {
        return Some((Verdict::Inconclusive, format!("`{}` had nothing to judge", scenario.check)));
    };
    Some((Verdict::Skip, skip))
}

/// Whether the client ever did real work: a tool ran for it, or, where there are no tools, the
/// server answered it.
fn worked(facts: &Facts<'_>) -> bool {
    let server = facts.server(Target::Main);
    let can_call = server.plan.settings.tools && !facts.case.locks_out(Target::Main);
    facts.calls().any(|op| op.succeeded() && facts.arrivals(op).any(|it| it.ran.is_some()))
        || (!can_call && server.exchanges.iter().any(|exchange| exchange.served().is_some()))
}

pub(super) fn unfired<'a>(facts: &Facts<'a>) -> Option<(Target, &'a Fault)> {
    facts.servers().iter().find_map(|server| {
        let mut fired = vec![false; server.plan.faults.len()];
        server.fired.iter().for_each(|firing| fired[firing.hit.fault] = true);
        Some((server.target, &server.plan.faults[fired.iter().position(|fired| !fired)?]))
    })
}
