//! The rules, as data. They are written in `scenarios/rules/`, one file for each check.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use mcp_fault_servers::{Revision, Transport};
use serde::{Deserialize, Serialize};

use super::check::{Check, Level};

const FILES: [(Check, &str); 11] = [
    (Check::Settles, include_str!("../../rules/settles.toml")),
    (Check::Recovers, include_str!("../../rules/recovers.toml")),
    (Check::Paced, include_str!("../../rules/paced.toml")),
    (Check::AtMostOnce, include_str!("../../rules/at-most-once.toml")),
    (Check::Contained, include_str!("../../rules/contained.toml")),
    (Check::Protocol, include_str!("../../rules/protocol.toml")),
    (Check::Truthful, include_str!("../../rules/truthful.toml")),
    (Check::CleanExit, include_str!("../../rules/clean-exit.toml")),
    (Check::Bounded, include_str!("../../rules/bounded.toml")),
    (Check::Credentials, include_str!("../../rules/credentials.toml")),
    (Check::Expect, include_str!("../../rules/expect.toml")),
];

/// One duty of a client.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    #[serde(skip)]
    pub check: Check,
    /// `CHECK/NAME`. Reports hold it, so it never changes.
    #[serde(skip)]
    pub id: String,
    /// What its check is about.
    #[serde(skip)]
    pub about_check: String,
    pub name: String,
    /// What is wrong when it is broken.
    pub title: String,
    /// Set if unrelated bugs can break it, so that each kind of fault makes a problem of its own.
    /// It begins that problem's title.
    pub title_by_fault: Option<String>,
    /// Whether any hang or lost connection can break it too. It then joins that problem.
    #[serde(default)]
    pub symptom: bool,
    /// A rule whose breach leads to this one's, which then joins that problem.
    pub follows: Option<String>,
    pub harm: Harm,
    pub expected: String,
    /// How clients usually mend it.
    pub mend: String,
    /// Its level where no source applies. By default `practice`.
    level: Option<Level>,
    #[serde(default)]
    pub sources: Vec<Source>,
    /// The only reasons for which one of its obligations can be excused.
    #[serde(default)]
    pub excuses: Vec<Reason>,
    /// What a client does, or is free not to do, that keeps the duty from ever arising.
    pub unless: Option<String>,
    /// Whether every run meets it as it ends. It then earns a pass only where it is named.
    #[serde(default)]
    pub always_due: bool,
    /// How far it can be judged when the application cannot be seen. By default not at all.
    pub unscripted: Option<Unscripted>,
}

/// Where the specification states a rule.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Source {
    pub level: Level,
    pub page: String,
    pub since: Option<Revision>,
    pub until: Option<Revision>,
    pub transport: Option<Transport>,
}

/// What a broken rule does to users, from the worst to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Harm {
    Effect,
    Hang,
    Dead,
    Storm,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unscripted {
    /// No request of an application's could excuse it.
    Certain,
    /// The application may have asked for it.
    Warning,
}

/// Why one obligation is excused. `scenarios/rules/excuses.toml` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Reason {
    ApplicationAsked,
    ApplicationInterrupted,
    NotRead,
    ReadLate,
    WayBlocked,
    SessionLeft,
    ToldToWait,
    FaultHit,
    FaultNearby,
    DeadlineReached,
    FailureExpected,
    Reconnecting,
    LoggingIn,
    NoReconnect,
    FirstConnectFailed,
    NeedsLogin,
    DeclaredDesign,
    PolicyAllows,
    SessionIdle,
    SessionSilent,
    ServerSaidRefused,
    NewSession,
    NewCredentials,
    OlderRevision,
    ChangeUnannounced,
    NoticeLost,
    SharedByProcess,
    AnswerLost,
    CredentialsRefused,
}

/// Every rule, in the order of the checks.
pub(crate) fn all() -> &'static [Rule] {
    #[derive(Deserialize)]
    struct File {
        about: String,
        rule: Vec<Rule>,
    }
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
        let read = |(check, text): (Check, &str)| {
            let File { about, rule } = toml::from_str(text).expect("the built-in rules are valid");
            rule.into_iter().map(move |rule| {
                let id = format!("{check}/{}", rule.name);
                Rule { check, id, about_check: about.clone(), ..rule }
            })
        };
        FILES.into_iter().flat_map(read).collect()
    });
    &RULES
}

pub(crate) fn find(id: &str) -> Option<&'static Rule> {
    all().iter().find(|rule| rule.id == id)
}

pub(crate) fn of(check: Check) -> impl Iterator<Item = &'static Rule> {
    all().iter().filter(move |rule| rule.check == check)
}

/// Every excuse, with its explanation.
pub(crate) fn excuses() -> &'static BTreeMap<Reason, String> {
    static EXCUSES: LazyLock<BTreeMap<Reason, String>> = LazyLock::new(|| {
        toml::from_str(include_str!("../../rules/excuses.toml")).expect("the excuses are valid")
    });
    &EXCUSES
}

impl Rule {
    /// The level where the specification does not state it.
    pub fn own_level(&self) -> Level {
        self.level.unwrap_or(Level::Practice)
    }

    /// Its level on this transport and revision, and the page that states it there.
    pub fn standing(&self, transport: Transport, revision: Revision) -> (Level, Option<String>) {
        let applies = |source: &&Source| {
            source.since.is_none_or(|since| since <= revision)
                && source.until.is_none_or(|until| revision <= until)
                && source.transport.is_none_or(|only| only == transport)
        };
        match self.sources.iter().find(applies) {
            Some(source) => (source.level, Some(format!("{revision}/{}", source.page))),
            None => (self.own_level(), None),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Effect => "wrong or repeated effects",
            Self::Hang => "hangs and crashes",
            Self::Dead => "lost connections and calls",
            Self::Storm => "storms and leaks",
            Self::Other => "other",
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ids_are_unique_and_the_excuses_in_use_are_those_that_are_explained() {
        let ids: BTreeSet<_> = all().iter().map(|rule| &rule.id).collect();
        assert_eq!(ids.len(), all().len());
        let used: BTreeSet<_> = all().iter().flat_map(|rule| &rule.excuses).collect();
        assert!(all().iter().flat_map(|rule| &rule.follows).all(|id| ids.contains(id)));
        assert!(used.into_iter().eq(excuses().keys()));
    }

    #[test]
    fn a_level_depends_on_the_revision_and_the_transport() {
        use {Level::*, Revision::*, Transport::*};
        for (id, transport, revision, level, page) in [
            ("protocol/cancel-untold", Stdio, V2026_07_28, Must, Some("basic/transports/stdio")),
            ("protocol/cancel-untold", Http, V2025_11_25, Should, Some("basic/transports")),
            ("protocol/cancel-untold", Stdio, V2024_11_05, Practice, None),
            ("protocol/pkce-missing", Sse, V2024_11_05, Practice, None),
            ("truthful/empty-cursor", Http, V2025_11_25, Practice, None),
            ("truthful/empty-cursor", Http, V2026_07_28, Must, Some("server/utilities/pagination")),
            ("paced/extra-connections", Http, V2025_11_25, Warning, None),
        ] {
            let rule = find(id).unwrap();
            let page = page.map(|page| format!("{revision}/{page}"));
            assert_eq!(rule.standing(transport, revision), (level, page), "{id}");
        }
    }
}
