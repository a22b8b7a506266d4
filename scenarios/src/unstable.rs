//! Single runs and their numbers, for this workspace's benchmarks. Any release may change it.

use std::{path::Path, time::Duration};

use mcp_fault_servers::{Event as ServerEvent, Revision, Transport};

use crate::{
    judge::{self, Judged, Judgement},
    load::{ScenarioFile, corpus},
    model::{
        check::{Level, Verdict},
        history::{Entry, Event, History, Outcome},
        scenario::{Case, Matrix},
    },
    run::runner::{Client, Runner},
    subject::{mutants::FIXED_PARK, reference::Reference},
    suite::Error,
    world::sim::IdleTime,
};

/// How to simulate a [`Trial`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// As `mcp-chaos run` does.
    Skip,
    /// As `--no-skip` does.
    Tick,
    /// As `Skip`, with a client that waits 300 s between attempts once its retries are spent.
    FixedPark,
}

/// One run of the reference client, ready to be made.
pub struct Trial(Case);

impl Trial {
    /// The first run of a scenario file's text.
    pub fn parse(text: &str, transport: Transport, revision: Revision) -> Result<Self, Error> {
        let file =
            ScenarioFile::parse(Path::new("trial.toml"), text.as_bytes()).map_err(Error::new)?;
        let matrix =
            Matrix { transports: vec![transport], revisions: vec![revision], ..Matrix::default() };
        Self::all(&matrix, &file).next().ok_or_else(|| Error::new("the scenario has no such run"))
    }

    /// The runs that `mcp-chaos run` makes.
    pub fn corpus() -> Result<Vec<Self>, Error> {
        let files = corpus::built_in().map_err(Error::new)?;
        Ok(files.iter().flat_map(|file| Self::all(&Matrix::default(), file)).collect())
    }

    fn all(matrix: &Matrix, file: &ScenarioFile) -> impl Iterator<Item = Self> + use<> {
        matrix
            .cases(&file.name, &file.scenario, file.scenario.first_seed(None))
            .into_iter()
            .map(Self)
    }

    /// Whether it runs this scenario in this way.
    pub fn is(&self, scenario: &str, transport: Transport, revision: Revision) -> bool {
        self.0.name == scenario && self.0.transport == transport && self.0.revision == revision
    }

    /// The same with another seed.
    pub fn seeded(&self, seed: u64) -> Self {
        Self(Case { seed, ..self.0.clone() })
    }

    /// Simulates and judges it.
    pub fn run(&self, mode: Mode) -> Record {
        let client = if mode == Mode::FixedPark {
            Reference::mutated(&FIXED_PARK)
        } else {
            Reference::default()
        };
        let idle_time = if mode == Mode::Tick { IdleTime::Tick } else { IdleTime::Skip };
        let runner = Runner { idle_time, ..Runner::new(Client::simulated(client)) };
        let Judged { judgement, history } = runner.run(&self.0);
        let history = history.expect("the reference client can make every run");
        Record { history, judgement }
    }
}

/// A run that was made.
#[derive(PartialEq)]
pub struct Record {
    history: History,
    judgement: Judgement,
}

impl Record {
    fn judge(history: History) -> Self {
        Self { judgement: judge::judge(&history, Level::Practice), history }
    }

    /// Reads a saved history.
    pub fn read(path: &Path) -> Result<Self, Error> {
        History::read(path).map(Self::judge).map_err(Error::new)
    }

    /// Judges its history again, and returns whether it passes.
    pub fn passes_again(&self) -> bool {
        judge::judge(&self.history, Level::Practice).verdict == Verdict::Pass
    }

    /// The version that the client gave.
    pub fn client_version(&self) -> &str {
        &self.history.client.version
    }

    /// Whether every check held.
    pub fn passed(&self) -> bool {
        self.judgement.verdict == Verdict::Pass
    }

    /// The virtual time that it covers.
    pub fn length(&self) -> Duration {
        self.history.entries.last().map(Entry::time).unwrap_or_default()
    }

    /// When calls succeeded.
    pub fn successes(&self) -> impl Iterator<Item = Duration> {
        self.times(|event| matches!(event, Event::Answered { outcome: Outcome::Result(_), .. }))
    }

    /// How many sessions began.
    pub fn sessions(&self) -> usize {
        self.times(|event| matches!(event, Event::Server(ServerEvent::SessionStarted { .. })))
            .count()
    }

    /// As a report's profile has it: the time from the end of the run's one outage until a call
    /// succeeded, if one did, and the attempts to connect during it.
    pub fn recovery(&self) -> Option<(Option<Duration>, usize)> {
        let outage = self.judgement.measured.outage?;
        Some((outage.lag_ms.map(Duration::from_millis), outage.attempts))
    }

    fn times(&self, wanted: fn(&Event) -> bool) -> impl Iterator<Item = Duration> {
        self.history.entries.iter().filter(move |entry| wanted(&entry.event)).map(Entry::time)
    }
}
