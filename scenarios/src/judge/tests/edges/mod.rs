//! The edge of each limit and of each excuse, with one file for each check.
//!
//! A row tells one story twice. With `over` false, the rule ends as the row says. With `over` true,
//! one thing is changed and the rule is broken.

mod at_most_once;
mod bounded;
mod clean_exit;
mod contained;
mod credentials;
mod expect;
mod paced;
mod protocol;
mod recovers;
mod settles;
mod truthful;

use super::story::Story;
use crate::{
    judge::checks,
    model::{
        check::Check,
        rule::{self, Reason, Rule},
    },
};

/// The worst end that any of a rule's obligations came to.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    /// None arose, or none was settled.
    Unbound,
    Met,
    Excused(Reason),
    Broken,
}

struct Row {
    rule: &'static Rule,
    about: &'static str,
    end: End,
    /// With `over` false, and true.
    stories: [Story; 2],
}

/// The rows of one check.
struct Table {
    check: Check,
    rule: Option<&'static Rule>,
    rows: Vec<Row>,
}

impl Table {
    fn of(check: Check) -> Self {
        let mut table = Self { check, rule: None, rows: Vec::new() };
        match check {
            Check::Settles => settles::rows(&mut table),
            Check::Recovers => recovers::rows(&mut table),
            Check::Paced => paced::rows(&mut table),
            Check::AtMostOnce => at_most_once::rows(&mut table),
            Check::Contained => contained::rows(&mut table),
            Check::Protocol => protocol::rows(&mut table),
            Check::Truthful => truthful::rows(&mut table),
            Check::CleanExit => clean_exit::rows(&mut table),
            Check::Bounded => bounded::rows(&mut table),
            Check::Credentials => credentials::rows(&mut table),
            Check::Expect => expect::rows(&mut table),
        }
        table
    }

    /// The rows that follow are about this rule.
    fn rule(&mut self, name: &str) {
        self.rule = rule::of(self.check).find(|rule| rule.name == name);
        assert!(self.rule.is_some(), "`{}` has no rule `{name}`", self.check);
    }

    fn unbound(&mut self, about: &'static str, story: impl Fn(bool) -> Story) {
        self.add(End::Unbound, about, &story);
    }

    fn met(&mut self, about: &'static str, story: impl Fn(bool) -> Story) {
        self.add(End::Met, about, &story);
    }

    fn excused(&mut self, reason: Reason, about: &'static str, story: impl Fn(bool) -> Story) {
        self.add(End::Excused(reason), about, &story);
    }

    fn add(&mut self, end: End, about: &'static str, story: &dyn Fn(bool) -> Story) {
        let rule = self.rule.expect("a row comes after its rule");
        self.rows.push(Row { rule, about, end, stories: [false, true].map(story) });
    }
}

/// The last number that an upper limit allows, or the first that it does not.
fn at_most(limit: u64, over: bool) -> u64 {
    limit + u64::from(over)
}

/// The same for a lower limit.
fn at_least(limit: u64, over: bool) -> u64 {
    limit - u64::from(over)
}

fn end_of(rule: &Rule, story: &Story) -> End {
    let (tallies, findings) = checks::apply(&story.facts(), |check| check == rule.check);
    let Some(tally) = tallies.iter().find(|tally| tally.rule == rule) else { return End::Unbound };
    assert_eq!(findings.iter().any(|it| it.rule == rule), tally.broken > 0, "{}", rule.id);
    match tally.excused.keys().next() {
        _ if tally.broken > 0 => End::Broken,
        Some(&reason) => End::Excused(reason),
        None => End::Met,
    }
}

/// Every row holds, and each of the check's rules and each of their excuses has a row.
fn assert_edges(check: Check) {
    let (rows, mut wrong) = (Table::of(check).rows, Vec::new());
    for Row { rule, about, end, stories } in &rows {
        let expected = [*end, End::Broken];
        let found = stories.each_ref().map(|story| end_of(rule, story));
        if found != expected {
            wrong.push(format!("{}: {about}: expected {expected:?}, found {found:?}", rule.id));
        }
    }
    for rule in rule::of(check) {
        let ends: Vec<_> = rows.iter().filter(|row| row.rule == rule).map(|row| row.end).collect();
        if ends.is_empty() {
            wrong.push(format!("{} has no row", rule.id));
        }
        let untried = rule.excuses.iter().filter(|&&it| !ends.contains(&End::Excused(it)));
        wrong.extend(untried.map(|reason| format!("{} has no row for `{reason}`", rule.id)));
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

macro_rules! test_each {
    ($($name:ident: $check:ident,)*) => {$(
        #[test]
        fn $name() {
            assert_edges(Check::$check);
        }
    )*};
}

test_each! {
    of_settles: Settles,
    of_recovers: Recovers,
    of_paced: Paced,
    of_at_most_once: AtMostOnce,
    of_contained: Contained,
    of_protocol: Protocol,
    of_truthful: Truthful,
    of_clean_exit: CleanExit,
    of_bounded: Bounded,
    of_credentials: Credentials,
    of_expect: Expect,
}
