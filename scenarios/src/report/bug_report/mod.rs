//! A problem as Markdown for the client's tracker. It must make sense without mcp-chaos.

mod steps;
mod wire;

use std::fmt::{self, Write};

use mcp_fault_servers::Transport;

use super::{
    ClientRecord, FindingRecord, Report, RunRecord, SPECIFICATION,
    markdown::{block, code, sentence},
    problem::Problem,
    record::STAYED_DEAD,
};
use crate::{
    model::{
        check::{Check, Level},
        history::{Event, History, Stage},
    },
    support::text::plural,
};

const MAX_SCENARIOS: usize = 20;
const MAX_OTHER_FAULTS: usize = 6;

struct BugReport<'a> {
    report: &'a Report,
    problem: &'a Problem,
    run: &'a RunRecord,
    finding: &'a FindingRecord,
    history: Option<&'a History>,
}

/// Without the `history` of the problem's example, it has only the finding's own events.
pub(super) fn render(report: &Report, problem: &Problem, history: Option<&History>) -> String {
    let (run, finding) = problem.example(&report.runs);
    BugReport { report, problem, run, finding, history }.to_string()
}

impl fmt::Display for BugReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { report, problem, run, finding, history } = self;
        writeln!(f, "# {}\n", problem.title)?;
        let ClientRecord { name, version, package, mode, .. } = &report.client;
        let client = format!("{} {version}", package.as_ref().unwrap_or(name));
        writeln!(f, "- Client: {}", code(client.trim_end()))?;
        mode.iter().try_for_each(|mode| writeln!(f, "- Mode: {}", code(mode)))?;
        let transports: Vec<_> = problem.transports.iter().map(|&it| full_name(it)).collect();
        writeln!(f, "- Seen on: {}", transports.join(", "))?;
        writeln!(f, "- Kind of harm: {}", problem.harm)?;
        writeln!(f, "- {}\n", self.standing())?;
        if let Some(history) = history {
            let about = Vec::from_iter(history.case.scenario.about.split_whitespace()).join(" ");
            writeln!(f, "## The test\n\n{}\n", sentence(&about))?;
            writeln!(f, "## Steps to reproduce\n\n{}", steps::render(history, finding))?;
        }
        // A scenario's own expectation is part of the finding's message.
        let is_own = finding.check == Check::Expect;
        let expected = if is_own { "What the test above describes." } else { &problem.expected };
        writeln!(f, "## Expected\n\n{expected}\n")?;
        writeln!(f, "## Actual\n\n{}", self.actual())?;
        writeln!(f, "## Messages on the wire\n\n{}", wire::render(*history, finding))?;
        if !problem.mend.is_empty() && !is_own {
            writeln!(f, "## The usual fix\n\n{}\n", problem.mend)?;
        }
        if problem.runs.len() > 1 {
            writeln!(f, "## Where else it shows\n\n{}", self.elsewhere())?;
        }
        if !report.client.settings.is_empty() {
            writeln!(f, "## Settings\n\n{}", block("text", report.client.setting_lines()))?;
        }
        let version = env!("CARGO_PKG_VERSION");
        write!(
            f,
            "## Replay\n\nFound by mcp-chaos {version}, a resilience test for MCP clients, "
        )?;
        write!(f, "under its rule {}. ", code(&problem.rule_id))?;
        writeln!(f, "Times are on the test's own clock, which skips idle time.")?;
        if !run.replay.is_empty() {
            let language = if run.replay.starts_with("mcp-chaos") { "sh" } else { "rust" };
            write!(f, "\n{}", block(language, [run.replay.clone()]))?;
        }
        Ok(())
    }
}

impl BugReport<'_> {
    fn standing(&self) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ":/.-_#".contains(c);
        let page = self.finding.rule.as_ref();
        match page.filter(|url| url.starts_with(SPECIFICATION) && url.chars().all(is_plain)) {
            Some(url) => {
                let word = if self.finding.level == Level::Must { "MUST" } else { "SHOULD" };
                let (transport, revision) = (full_name(self.run.transport), self.run.revision);
                format!(
                    "On {transport} in {revision} it breaks a {word} of the specification: <{url}>"
                )
            }
            None => "The specification does not forbid it, but it harms applications".to_owned(),
        }
    }

    fn actual(&self) -> String {
        let Self { problem, run, finding, .. } = self;
        let follows =
            |it: &&FindingRecord| problem.also.contains(&it.rule_id) && it.check != Check::Expect;
        let findings: Vec<_> =
            [*finding].into_iter().chain(run.findings.iter().filter(follows)).collect();
        let says_dead = findings.iter().any(|it| it.check == Check::Recovers);
        let dead = (run.stayed_dead() && !says_dead).then(|| STAYED_DEAD.to_owned());
        block("text", findings.iter().map(|it| it.message.clone()).chain(dead))
    }

    fn elsewhere(&self) -> String {
        let Self { report, problem, finding, .. } = self;
        let scenarios = problem.scenarios(&report.runs);
        let names: Vec<_> = scenarios.iter().take(MAX_SCENARIOS).map(|it| code(it)).collect();
        let mut text = format!(
            "It shows in {} of {}: {}{}.\n",
            plural(problem.runs.len(), "test run"),
            plural(scenarios.len(), "scenario"),
            names.join(", "),
            if scenarios.len() > MAX_SCENARIOS { " and more" } else { "" },
        );
        // Only where the fault is part of the problem does another one say anything of it.
        let mut faults = Vec::from_iter(finding.fault.iter().map(|it| &it.text));
        let is_alike = |(_, other): &(_, &FindingRecord)| other.rule_id == problem.rule_id;
        let others = problem.breaches(&report.runs).filter(is_alike);
        for (_, other) in others.filter(|_| problem.fault_kind.is_some()) {
            let new = other.fault.as_ref().map(|it| &it.text).filter(|it| !faults.contains(it));
            faults.extend(new.filter(|_| faults.len() <= MAX_OTHER_FAULTS));
        }
        if faults.len() > 1 {
            text += "\nThe same happens if:\n\n";
            faults[1..].iter().for_each(|fault| _ = writeln!(text, "- {}", sentence(fault)));
        }
        text
    }
}

/// How many of the history's entries lead up to the finding.
fn extent(history: &History, finding: &FindingRecord) -> usize {
    let (entries, last) = (&history.entries, finding.evidence().last().copied());
    let shutdown = entries.iter().position(|it| it.event == Event::Stage(Stage::Shutdown));
    // Something that did not happen is known only at the end.
    let end = last.filter(|_| finding.rule_id != "expect/count").or(last.max(shutdown));
    end.map_or(entries.len(), |last| last.saturating_add(1).min(entries.len()))
}

fn full_name(transport: Transport) -> &'static str {
    match transport {
        Transport::Stdio => "stdio",
        Transport::Sse => "HTTP+SSE",
        _ => "Streamable HTTP",
    }
}
