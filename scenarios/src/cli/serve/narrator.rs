//! Shows a served run as it goes, and gives its verdict.

use std::{collections::BTreeSet, path::Path, time::Duration};

use nix::{sys::signal, unistd::Pid};
use serde_json::{Value, json};

use super::cannot_serve;
use crate::{
    cli::{CommandResult, Error, console::Console, timeline},
    judge,
    model::{
        check::Level,
        history::Entry,
        scenario::{Case, Verb},
    },
    report::{
        files::OutDir,
        terminal::{DOUBTFUL, GOOD, status},
        transcript,
    },
    serve::{Service, run_dir},
    support::{
        interrupt,
        text::{format_duration, printable},
    },
};

/// How long a run in the background stays, once nobody seems to need it.
const LINGER: Duration = Duration::from_secs(30);
/// A client that has had no child for this long may have left, so the verdict so far is written.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Narrator<'a> {
    pub out: Option<&'a Path>,
    pub fail_on: Level,
    pub has_upstream: bool,
}

impl Narrator<'_> {
    pub async fn in_foreground(&self, service: &mut Service, entry: &Value) -> CommandResult {
        self.announce(service.case(), entry["url"].as_str().unwrap_or("stdio"));
        Console::line("Add this to your client's configuration:\n");
        format!("{:#}\n\n", json!({"mcpServers": {"chaos": entry}}))
            .lines()
            .map(printable)
            .for_each(Console::line);
        Console::line("The clock starts when it connects. Ctrl-C gives the verdict early.\n");
        while !service.is_over() && !interrupt::is_requested() {
            show_events(service).await?;
        }
        self.conclude(service)
    }

    /// After the verdict the server stays, healthy, so that a respawn does not begin the faults
    /// again.
    pub async fn in_background(&self, service: &mut Service, client: Pid) -> CommandResult {
        run_dir::detach().map_err(cannot_serve)?;
        self.announce(service.case(), "stdio");
        Console::line(format_args!(
            "`kill {}` ends this run and gives its verdict.\n",
            std::process::id()
        ));
        let is_stopped = |service: &Service| {
            let signs = [
                service.is_over(),
                !service.has_connections(),
                signal::kill(client, None).is_err(),
            ];
            let is_needless = signs.into_iter().filter(|&sign| sign).count() >= 2;
            interrupt::is_requested() || (is_needless && service.quiet_for() >= LINGER)
        };
        let mut has_new_events = false;
        while !service.is_over() && !is_stopped(service) {
            has_new_events |= show_events(service).await?;
            if has_new_events && !service.has_connections() && service.quiet_for() >= PAUSE {
                Console::line(status(
                    DOUBTFUL,
                    "So far",
                    "no child is running; if the client has left:",
                ));
                self.report(service)?;
                has_new_events = false;
            }
        }
        let outcome = self.conclude(service);
        while !is_stopped(service) {
            service.tick().await.map_err(cannot_serve)?;
        }
        outcome
    }

    fn announce(&self, case: &Case, place: &str) {
        let variant =
            case.variant.as_ref().map(|variant| format!("/{variant}")).unwrap_or_default();
        let what = format!("{}{variant} ({}) on {place}", case.name, case.revision);
        Console::line(status(GOOD, "Serving", printable(&what)));
        let calls = case.scenario.steps.iter().filter(|step| step.verb == Verb::Call);
        let tools: BTreeSet<_> = calls.map(|step| step.tool()).chain(["echo"]).collect();
        let tools = tools.iter().map(|tool| format!("`{tool}`")).collect::<Vec<_>>().join(" and ");
        let tools = if self.has_upstream {
            "a tool".to_owned()
        } else {
            format!("{tools}, each time with a new `token`")
        };
        let about = case.scenario.about.split_whitespace().collect::<Vec<_>>().join(" ");
        let task = format!(
            "The faults last {}. Have one client call {tools}, during them and after the last. Do \
             not restart it.",
            format_duration(case.scenario.calm()),
        );
        Console::line(format_args!("\n{}\n\n{}", printable(&about), printable(&task)));
    }

    fn conclude(&self, service: &mut Service) -> CommandResult {
        let entries = service.end();
        show(service, &entries);
        let exit = self.report(service)?;
        Console::line(status(
            DOUBTFUL,
            "Unjudged",
            "what the application saw: settles, truthful, bounded, expect",
        ));
        Ok(exit)
    }

    fn report(&self, service: &Service) -> CommandResult {
        // A fresh `OutDir` each time, as one keeps the first timeline that it is given for a seed.
        let (history, out) = (service.history(), self.out.map(OutDir::create).transpose()?);
        let file = out.as_ref().map(|out| out.save_history(&history)).transpose()?;
        let judgement = judge::judge(&history, self.fail_on);
        timeline::conclude(history, judgement, self.fail_on, file, out.as_ref())
    }
}

/// Returns whether anything happened.
async fn show_events(service: &mut Service) -> Result<bool, Error> {
    let entries = service.tick().await.map_err(cannot_serve)?;
    show(service, &entries);
    Ok(!entries.is_empty())
}

fn show(service: &Service, entries: &[Entry]) {
    entries.iter().for_each(|entry| Console::line(transcript::line(entry, service.case())));
}
