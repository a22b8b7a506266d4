//! From the checks' findings to one verdict, which is a pass only if the run tested what it set out
//! to.

use mcp_fault_servers::{
    Action, Fault, Span,
    fault::{Cut, How, On, Stall, Stalled, Verb},
};

use super::{CHECKS, Check, Coverage, Finding, Level, Verdict, apply, run::Run, unscripted};
use crate::model::{
    adapter::{Feature, Profile},
    history::{Event, History, Recorder, Stage, summarize},
    scenario::{Case, Target},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Judgement {
    pub verdict: Verdict,
    /// Why it is skipped or inconclusive.
    pub reason: Option<String>,
    /// The most serious first, and then by time.
    pub findings: Vec<Finding>,
}

impl Judgement {
    /// For a run that could not be made at all.
    pub fn without_run(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: Some(reason.into()), findings: Vec::new() }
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
    judge_run(&Run::new(&history.case, &history.client, &history.entries), fail_on)
}

/// Whether the run came to its end with a client that works, so that the checks' silence means
/// something.
pub(crate) fn is_sound(history: &History) -> bool {
    let run = Run::new(&history.case, &history.client, &history.entries);
    run.stage(Stage::End).is_some() && worked(&run)
}

fn judge_run(run: &Run<'_>, fail_on: Level) -> Judgement {
    let mut findings = Vec::new();
    let mut main = Coverage::Nothing;
    let is_scripted = run.stage(Stage::Unscripted).is_none();
    for &(check, judge) in if is_scripted { &CHECKS[..] } else { &unscripted::CHECKS } {
        let (coverage, found) = apply(check, judge, run);
        findings.extend(found);
        if check == run.case.scenario.check {
            main = coverage;
        }
    }
    findings.sort_by_key(|finding| {
        (
            std::cmp::Reverse(finding.level),
            finding.check == Check::Expect,
            finding.evidence.last().copied(),
        )
    });
    if findings.iter().any(|finding| finding.level >= fail_on.max(Level::Practice)) {
        return Judgement { verdict: Verdict::Fail, reason: None, findings };
    }
    match if is_scripted { doubt(run, main) } else { unscripted::doubt(run, &main, &findings) } {
        Some((verdict, reason)) => Judgement { verdict, reason: Some(reason), findings },
        None => Judgement { verdict: Verdict::Pass, reason: None, findings },
    }
}

/// Whether a fault fires only if the client does something that it is free not to do: ping, probe
/// the era, listen for notifications, resume a stream, end its session, ask for progress or keep an
/// idle socket.
pub(super) fn needs_optional_behaviour(Fault { when, action, .. }: &Fault) -> bool {
    const METHODS: [&str; 4] =
        ["ping", "server/discover", "subscriptions/listen", "notifications/cancelled"];
    let hits_socket = matches!(
        action,
        Action::Cut(Cut { how: How::Close | How::Reset, .. })
            | Action::Stall(Stall { what: Stalled::Connection | Stalled::Reading, .. })
    );
    matches!(when.on, On::Probe | On::Listen | On::Resume)
        || matches!(when.verb, Some(Verb::Get | Verb::Delete))
        || when.method.as_deref().is_some_and(|method| METHODS.contains(&method))
        || matches!(action, Action::Inject(_))
        || (hits_socket && (when.is_timed() || when.delay > Span::ZERO))
}

/// Why a run with no failure is not a pass either.
fn doubt(run: &Run<'_>, main: Coverage) -> Option<(Verdict, String)> {
    let inconclusive = |reason: String| Some((Verdict::Inconclusive, reason));
    if run.stage(Stage::End).is_none() {
        return inconclusive(match run.entries.last().map(|entry| &entry.event) {
            Some(Event::Stopped(reason)) => format!("the run was cut short: {reason}"),
            _ => "the run was cut short".to_owned(),
        });
    }
    if !worked(run) {
        return inconclusive(
            "no call succeeded, even on a fresh connection to a healthy server".to_owned(),
        );
    }
    if let Some((target, fault)) = unfired(run) {
        let fault_words =
            format!("`{}` when `{}`", summarize(&fault.action), summarize(&fault.when));
        return match () {
            () if run.client.is_ours() => {
                inconclusive(format!("a fault never fired: {fault_words}"))
            }
            () if needs_optional_behaviour(fault) => Some((
                Verdict::Skip,
                format!(
                    "the client never did the optional thing that this fault needs: {fault_words}"
                ),
            )),
            () if !run.client.claims(Feature::Reconnect) && !run.survived(target) => Some((
                Verdict::Skip,
                format!(
                    "the client does not claim `reconnect`, so it never met this fault: \
                     {fault_words}"
                ),
            )),
            () => inconclusive(format!("a fault never fired: {fault_words}")),
        };
    }
    let mut steps = run.case.scenario.steps.iter().enumerate();
    if let Some((_, step)) = steps.find(|(index, step)| {
        step.when.is_some() && !run.ops().any(|op| op.request.step == Some(*index))
    }) {
        return inconclusive(format!("a step never happened: {}", summarize(step)));
    }
    match main {
        Coverage::Judged => None,
        Coverage::Skipped(reason) => Some((Verdict::Skip, reason)),
        Coverage::Nothing => {
            inconclusive(format!("`{}` had nothing to judge", run.case.scenario.check))
        }
    }
}

/// Whether the client ever did real work: a tool ran for it, or, where there are no tools, the
/// server answered it.
fn worked(run: &Run<'_>) -> bool {
    let can_call =
        run.case.server(Target::Main).settings.tools && !run.case.locks_out(Target::Main);
    run.calls().any(|op| op.succeeded() && run.arrivals(op).any(|exchange| exchange.ran.is_some()))
        || (!can_call && run.exchanges(Target::Main).any(|exchange| exchange.served().is_some()))
}

pub(super) fn unfired<'a>(run: &Run<'a>) -> Option<(Target, &'a Fault)> {
    run.case.servers().iter().find_map(|&target| {
        let faults = run.case.server(target).faults;
        let mut fired = vec![false; faults.len()];
        run.fired(target).for_each(|(_, which, _)| fired[which.fault] = true);
        Some((target, &faults[fired.iter().position(|fired| !fired)?]))
    })
}

/// Watches a run in progress, so that a client that storms for days is stopped as soon as it has
/// failed.
pub(crate) struct EarlyStop {
    case: Case,
    client: Profile,
    fail_on: Level,
    next_look: usize,
}

impl EarlyStop {
    const FIRST_LOOK: usize = 8_192;
    const MAX_ENTRIES: usize = 2_000_000;

    pub fn new(case: &Case, client: &Profile, fail_on: Level) -> Self {
        Self { case: case.clone(), client: client.clone(), fail_on, next_look: Self::FIRST_LOOK }
    }

    /// Whether to stop now. If so, the history says why. It is cheap to ask often.
    pub fn stops(&mut self, recorder: &Recorder) -> bool {
        let count = recorder.count();
        if count < self.next_look {
            return false;
        }
        self.next_look = (self.next_look * 8).min(Self::MAX_ENTRIES);
        let judged =
            judge_run(&Run::new(&self.case, &self.client, &recorder.entries()), self.fail_on);
        // A general check says more than a scenario's own expectation, so it gets the time to fail
        // too.
        let is_general =
            |finding: &Finding| finding.check != Check::Expect && finding.level >= self.fail_on;
        let reason = match judged.verdict {
            Verdict::Fail if judged.findings.iter().any(is_general) => {
                "a check has already failed".to_owned()
            }
            _ if count >= Self::MAX_ENTRIES => {
                format!("the history reached its limit of {} entries", Self::MAX_ENTRIES)
            }
            _ => return false,
        };
        recorder.record(Target::Main, Event::Stopped(reason));
        true
    }
}

#[cfg(test)]
mod tests {
    use mcp_fault_servers::TokioClock;

    use super::{super::story::*, *};

    const ON_PING: &str = "when.method = 'ping'\ndo.stall = {}";
    const ON_CHARGE: &str = "when.tool = 'charge'\ndo.stall = {}";

    fn working(mut story: HistoryBuilder) -> HistoryBuilder {
        let call = story.connect().recovery().probe();
        story.succeed(call);
        story
    }

    fn verdict(story: &mut HistoryBuilder) -> (Verdict, String) {
        let judgement = judge(&story.end().history(), Level::Practice);
        (judgement.verdict, judgement.reason.unwrap_or_default())
    }

    #[test]
    fn a_run_passes_only_if_its_fault_fired() {
        let mut story = working(HistoryBuilder::stdio().with_fault(ON_CHARGE));
        let reason = "a fault never fired: `stall` when `tool=charge`".to_owned();
        assert_eq!(verdict(&mut story), (Verdict::Inconclusive, reason));
        assert_eq!(verdict(story.fault(None)).0, Verdict::Pass);
    }

    #[test]
    fn optional_behaviour_that_never_showed_skips_other_clients_only() {
        assert_eq!(
            verdict(&mut working(HistoryBuilder::stdio().with_fault(ON_PING))).0,
            Verdict::Skip
        );
        assert_eq!(
            verdict(&mut working(HistoryBuilder::stdio().ours().with_fault(ON_PING))).0,
            Verdict::Inconclusive
        );
    }

    #[test]
    fn a_client_that_never_works_passes_nothing() {
        let mut story = HistoryBuilder::stdio().harmful();
        let call = story.connect().call("echo", None);
        assert!(matches!(verdict(story.fail(call)), (Verdict::Inconclusive, reason)
                if reason.contains("no call succeeded")));
    }

    #[test]
    fn an_unfinished_run_is_not_a_pass() {
        assert_eq!(
            judge(&working(HistoryBuilder::stdio()).history(), Level::Practice).verdict,
            Verdict::Inconclusive
        );
    }

    #[test]
    fn a_finding_below_the_threshold_is_reported_but_passes() {
        let mut story = working(HistoryBuilder::stdio());
        let history = story.push(Event::Crash("boom".into())).end().history();
        assert_eq!(judge(&history, Level::Practice).verdict, Verdict::Fail);
        let lenient = judge(&history, Level::Should);
        assert_eq!((lenient.verdict, lenient.findings.len()), (Verdict::Pass, 1));
    }

    #[test]
    fn a_fault_is_optional_if_it_needs_a_stream_a_probe_or_an_idle_socket() {
        for (fault, optional) in [
            ("when.on = 'listen'\ndo.cut = {}", true),
            ("when.verb = 'DELETE'\ndo.cut = {}", true),
            ("do.inject.notify = 'progress'", true),
            ("when.at = '1s'\ndo.cut.how = 'reset'", true),
            ("when.delay = '1s'\ndo.cut.how = 'reset'", true),
            ("do.cut.how = 'reset'", false),
            ("when.at = '1s'\ndo.cut = {}", false),
        ] {
            assert_eq!(
                needs_optional_behaviour(&toml::from_str(fault).unwrap()),
                optional,
                "{fault}"
            );
        }
    }

    #[test]
    fn a_fault_that_never_fired_is_a_skip_for_a_client_that_died_and_claims_no_reconnect() {
        for (story, survives, expected) in [
            (HistoryBuilder::stdio().without_reconnect(), false, Verdict::Skip),
            (HistoryBuilder::stdio().without_reconnect(), true, Verdict::Inconclusive),
            (HistoryBuilder::stdio(), false, Verdict::Inconclusive),
        ] {
            let mut story = story.with_fault(ON_CHARGE);
            let call = story.call("echo", None);
            story.succeed(call);
            let mut story = if survives { working(story) } else { story };
            assert_eq!(verdict(&mut story).0, expected);
        }
    }

    #[test]
    fn a_step_that_waits_for_a_state_must_happen() {
        let mut story =
            working(HistoryBuilder::stdio().with("[[step]]\ndo = 'call'\nwhen = 'parked'"));
        assert!(verdict(&mut story).1.contains("a step never happened"));
        let call = story.call("echo", None);
        assert_eq!(verdict(story.succeed(call)).0, Verdict::Pass);
    }

    #[test]
    fn a_run_is_sound_once_it_has_ended_with_a_tool_that_ran_for_a_call_that_succeeded() {
        let mut story = HistoryBuilder::stdio();
        let call = story.call("echo", None);
        let exchange = story.arrives(call);
        assert!(!is_sound(&story.ran(exchange).fail(call).end().history()));

        let mut story = working(HistoryBuilder::stdio());
        assert!(!is_sound(&story.history()) && is_sound(&story.end().history()));
    }

    #[test]
    fn any_answer_shows_a_working_client_only_where_no_call_can_succeed() {
        for (scenario, sound) in [
            ("", false),
            ("server.tools = false", true),
            ("[[fault]]\ndo.mutate = 'revoke-tokens'", true),
        ] {
            let mut story = HistoryBuilder::http().with(scenario);
            assert!(!is_sound(&story.end().history()));
            assert_eq!(is_sound(&story.list(&[]).history()), sound, "{scenario}");
        }
    }

    #[test]
    fn a_scenarios_own_expectation_is_reported_after_the_general_checks() {
        let mut story =
            HistoryBuilder::stdio().ours().with("[[expect]]\ncount = 'runs'\nat_least = 1");
        let history = story.push(Event::Crash("boom".into())).end().history();
        let checks =
            judge(&history, Level::Practice).findings.into_iter().map(|finding| finding.check);
        assert!(checks.eq([Check::Contained, Check::Expect]));
    }

    #[test]
    fn early_stop_ends_a_failed_run_at_its_next_look_and_looks_ever_less_often() {
        let History { case, client, .. } = HistoryBuilder::stdio().history();
        let (mut early_stop, recorder) =
            (EarlyStop::new(&case, &client, Level::Practice), Recorder::new(TokioClock::default()));
        let mut stops_at = |count| {
            (recorder.count()..count)
                .for_each(|_| recorder.record(Target::Main, Event::State("serving".into())));
            early_stop.stops(&recorder)
        };
        assert!(!stops_at(8_192));
        recorder.record(Target::Main, Event::Crash("boom".into()));
        assert_eq!([65_535, 65_536].map(stops_at), [false, true]);
        let reason = judge(&recorder.finish(&case, &client), Level::Must).reason;
        assert_eq!(reason.as_deref(), Some("the run was cut short: a check has already failed"));
    }

    #[test]
    fn early_stop_ends_a_sound_run_at_the_limit_of_a_history() {
        let History { case, client, .. } = HistoryBuilder::stdio().history();
        let (mut early_stop, recorder) =
            (EarlyStop::new(&case, &client, Level::Practice), Recorder::new(TokioClock::default()));
        let stopped_at = (1..3_000_000).find(|_| {
            recorder.record(Target::Main, Event::State(String::new()));
            early_stop.stops(&recorder)
        });
        assert_eq!(stopped_at, Some(2_000_000));
        assert!(matches!(&recorder.entries()[2_000_000].event, Event::Stopped(why)
                if why.contains("limit")));
    }
}
