//! Joins problems that show in different runs or under different rules, and look like one bug.

use std::collections::BTreeSet;

use super::Problem;
use crate::{
    model::{fault_kind::FaultKind, rule::Harm},
    report::RunRecord,
};

/// `problems` has the most harmful first. A problem that two others could explain stays apart.
pub(super) fn join(problems: &mut Vec<Problem>, runs: &[RunRecord]) {
    for place in (0..problems.len()).rev() {
        let effect = &problems[place];
        let mut causes = (0..problems.len()).filter(|&other| {
            let cause = &problems[other];
            is_symptom_of(effect, cause)
                || is_same_crash(effect, cause)
                || (other < place && always_comes_with(effect, cause, runs))
        });
        if let (Some(cause), None) = (causes.next(), causes.next()) {
            let effect = problems.remove(place);
            absorb(&mut problems[cause - usize::from(cause > place)], effect);
        }
    }
}

/// Calls fail after a kind of fault that, in other runs, hangs the client.
fn is_symptom_of(effect: &Problem, cause: &Problem) -> bool {
    effect.rule_id == "contained/call-failed"
        && cause.harm == Harm::Hang
        && effect.fault_kind.is_some_and(|kind| cause.fault_kind == Some(kind))
        && effect.transports == cause.transports
}

/// An HTTP library ends a long silence with an error, as it does a broken connection.
fn is_same_crash(effect: &Problem, cause: &Problem) -> bool {
    [effect, cause].iter().all(|it| it.rule_id == "contained/crash")
        && effect.fault_kind == Some(FaultKind::Silence)
        && cause.fault_kind == Some(FaultKind::ConnectionLost)
        && effect.transports.is_subset(&cause.transports)
}

/// The same fault breaks both rules in several runs, and no run breaks one alone.
fn always_comes_with(effect: &Problem, cause: &Problem, runs: &[RunRecord]) -> bool {
    let provoked = |problem: &Problem| -> Option<BTreeSet<_>> {
        let breaches = problem.breaches(runs);
        breaches.map(|(run, finding)| Some((&run.id, finding.fault_kind()?))).collect()
    };
    effect.runs.len() > 1
        && effect.runs.len() == cause.runs.len()
        && provoked(effect).is_some_and(|it| provoked(cause) == Some(it))
}

fn absorb(cause: &mut Problem, effect: Problem) {
    let had: BTreeSet<_> = cause.places.iter().map(|(run, _)| *run).collect();
    for (id, place) in effect.runs.into_iter().zip(effect.places) {
        if !had.contains(&place.0) {
            cause.runs.push(id);
            cause.places.push(place);
        }
    }
    cause.also.extend(effect.also.into_iter().chain([effect.rule_id]));
    cause.also.remove(&cause.rule_id);
    cause.level = cause.level.max(effect.level);
    cause.known &= effect.known;
}
