//! Makes a failing scenario as small and as plain as it can be while it still fails in the same
//! way.
//!
//! It edits the scenario as a tree of keys and values, so it needs no code for any one fault or
//! step.

use std::{collections::BTreeSet, path::Path};

use mcp_fault_servers::Span;
use serde_json::{Value, json};

use super::{
    fairness, render,
    time::{ms, secs},
};
use crate::{load::ScenarioFile, model::scenario::Scenario};

/// Keys that say which run is made or how it is judged. They are never dropped.
const REQUIRED_KEYS: [&str; 3] = ["transports", "era", "harmless"];
/// Keys whose times may be made earlier or shorter. Periods and timeouts are left alone, since
/// shortening them could make the scenario unfair to the client.
const TIME_KEYS: [&str; 9] =
    ["calm", "quiet", "at", "from", "until", "for", "delay", "after", "takes"];
const ROUND_TIMES: [Span; 8] =
    [secs(1), secs(2), secs(5), secs(10), secs(30), secs(120), secs(600), secs(1_500)];

/// The smallest scenario found for which `still_fails` holds, after asking it at most `budget`
/// times.
pub(super) fn shrink(
    scenario: Scenario,
    budget: usize,
    mut still_fails: impl FnMut(&Scenario) -> bool,
) -> Scenario {
    let mut shrinker =
        Shrinker { best: scenario, tried: BTreeSet::new(), budget, still_fails: &mut still_fails };
    // Ending the faults early comes second, as it makes every later try cheaper.
    let passes: [Pass; 4] =
        [without_an_item, with_an_earlier_calm, without_a_key, with_a_simpler_time];
    loop {
        let mut changed = false;
        for pass in passes {
            changed |= shrinker.apply(pass);
        }
        if !changed {
            return shrinker.best;
        }
    }
}

/// Returns every tree that one kind of edit makes from this one.
type Pass = fn(&Value) -> Vec<Value>;

struct Shrinker<'a> {
    best: Scenario,
    /// The text of every candidate so far.
    tried: BTreeSet<String>,
    budget: usize,
    still_fails: &'a mut dyn FnMut(&Scenario) -> bool,
}

impl Shrinker<'_> {
    /// Goes once through the edits of a pass, and returns whether any was kept.
    fn apply(&mut self, pass: Pass) -> bool {
        let (mut rejected, mut changed) = (0, false);
        loop {
            let mut candidates = pass(&json!(self.best)).into_iter().skip(rejected);
            let Some(skipped) = candidates.position(|candidate| self.try_adopt(candidate)) else {
                return changed;
            };
            (rejected, changed) = (rejected + skipped, true);
        }
    }

    fn try_adopt(&mut self, tree: Value) -> bool {
        let Ok(mut candidate) = serde_json::from_value::<Scenario>(tree) else { return false };
        candidate.harmless = fairness::harmless(&candidate);
        let text = render::file("", &candidate);
        let is_worth_a_run = self.tried.len() < self.budget
            && candidate != self.best
            && fairness::is_fair(&candidate)
            && ScenarioFile::parse(Path::new(""), text.as_bytes()).is_ok()
            && self.tried.insert(text);
        let adopted = is_worth_a_run && (self.still_fails)(&candidate);
        if adopted {
            self.best = candidate;
        }
        adopted
    }
}

fn without_an_item(tree: &Value) -> Vec<Value> {
    let count = |list: &str| tree[list].as_array().map_or(0, Vec::len);
    let items = ["fault", "network", "step"]
        .into_iter()
        .flat_map(|list| (0..count(list)).map(move |n| (list, n)));
    let without = |(list, index): (&str, usize)| {
        let mut tree = tree.clone();
        if let Some(items) = tree[list].as_array_mut() {
            items.remove(index);
        }
        tree
    };
    items.map(without).collect()
}

fn without_a_key(tree: &Value) -> Vec<Value> {
    // Without `calm` the faults last a minute, which is no simpler than a shorter time.
    let is_optional =
        |member: &Member| !REQUIRED_KEYS.contains(&member.key.as_str()) && member.key != "calm";
    let without = |member: Member| {
        let mut tree = tree.clone();
        if let Some(Value::Object(table)) = tree.pointer_mut(&member.parent) {
            table.remove(&member.key);
        }
        tree
    };
    members(tree).into_iter().filter(is_optional).map(without).collect()
}

fn with_an_earlier_calm(tree: &Value) -> Vec<Value> {
    let calm = times(tree).into_iter().filter(|(member, _)| member.key == "calm");
    calm.flat_map(|(member, time)| simpler(time).map(move |new| with_time(tree, [&member], new)))
        .collect()
}

/// Tries moving all equal times together first, so that a race between them is preserved.
fn with_a_simpler_time(tree: &Value) -> Vec<Value> {
    let times = times(tree);
    let mut candidates = Vec::new();
    for (member, time) in &times {
        let equals = || times.iter().filter(|(_, other)| other == time).map(|(member, _)| member);
        for new in simpler(*time) {
            candidates.extend([with_time(tree, equals(), new), with_time(tree, [member], new)]);
        }
    }
    candidates
}

fn simpler(time: Span) -> impl Iterator<Item = Span> {
    let whole_seconds = ms(time.as_millis() / 1_000 * 1_000);
    ROUND_TIMES
        .into_iter()
        .chain([whole_seconds])
        .filter(move |&new| Span::ZERO < new && new < time)
}

fn with_time<'a>(tree: &Value, members: impl IntoIterator<Item = &'a Member>, time: Span) -> Value {
    let mut tree = tree.clone();
    for member in members {
        if let Some(table) = tree.pointer_mut(&member.parent) {
            table[&member.key] = json!(time);
        }
    }
    tree
}

/// A key of one of the tree's tables.
struct Member {
    /// The table, as a JSON pointer.
    parent: String,
    key: String,
}

/// Every key in the tree, the outer ones first.
fn members(tree: &Value) -> Vec<Member> {
    let mut members = Vec::new();
    let mut queue = std::collections::VecDeque::from([(String::new(), tree)]);
    while let Some((pointer, value)) = queue.pop_front() {
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            queue.push_back((format!("{pointer}/{index}"), item));
        }
        // `message` and `set` hold JSON that a fault sends, so their keys are not the scenario's.
        for (key, inner) in value.as_object().into_iter().flatten() {
            members.push(Member { parent: pointer.clone(), key: key.clone() });
            if !matches!(key.as_str(), "message" | "set") {
                queue.push_back((format!("{pointer}/{key}"), inner));
            }
        }
    }
    members
}

fn times(tree: &Value) -> Vec<(Member, Span)> {
    let with_value = |member: Member| {
        let time = tree.pointer(&member.parent)?[&member.key].as_str()?.parse().ok()?;
        Some((member, time))
    };
    members(tree)
        .into_iter()
        .filter(|member| TIME_KEYS.contains(&member.key.as_str()))
        .filter_map(with_value)
        .collect()
}
