//! Makes and judges one run, in whichever world the client lives in.

use std::{num::NonZeroUsize, sync::Arc};

use super::parallel::all_cores;
#[cfg(feature = "cli")]
use crate::world::live::{Adapter, RunError};
use crate::{
    judge::{self, EarlyStop, Judged},
    model::{
        adapter::Profile,
        check::{Level, Verdict},
        history::History,
        scenario::Case,
    },
    subject::SimClient,
    world::{
        StopCheck,
        sim::{self, IdleTime},
    },
};

/// The client under test.
pub(crate) enum Client {
    Simulated(Arc<dyn SimClient>),
    #[cfg(feature = "cli")]
    Live(Box<Adapter>),
}

impl Client {
    pub fn simulated(client: impl SimClient) -> Self {
        Self::Simulated(Arc::new(client))
    }

    pub fn profile(&self) -> Profile {
        match self {
            Self::Simulated(client) => client.profile(),
            #[cfg(feature = "cli")]
            Self::Live(adapter) => adapter.profile().clone(),
        }
    }

    /// How many runs to make at a time, unless the user says.
    pub fn jobs(&self) -> NonZeroUsize {
        match self {
            Self::Simulated(_) => all_cores(),
            #[cfg(feature = "cli")]
            Self::Live(adapter) => all_cores().saturating_mul(adapter.runs_per_core()),
        }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self, Self::Simulated(_))
    }
}

pub(crate) struct Runner {
    pub client: Client,
    /// For a simulated client.
    pub idle_time: IdleTime,
    pub fail_on: Level,
}

impl Runner {
    /// With the defaults of `mcp-chaos run`.
    pub fn new(client: Client) -> Self {
        Self { client, idle_time: IdleTime::Skip, fail_on: Level::Practice }
    }

    pub fn run(&self, case: &Case) -> Judged {
        if let Some(reason) = case.unfit_for(&self.client.profile()) {
            return Judged::not_run(Verdict::Skip, reason);
        }
        match &self.client {
            Client::Simulated(client) => {
                self.judge(sim::run(case, client, self.idle_time, self.stop_check(case)))
            }
            #[cfg(feature = "cli")]
            Client::Live(adapter) => super::confirm::confirmed(|attempt| {
                match adapter.run(case, attempt, |case| self.stop_check(case)) {
                    Ok(history) => self.judge(history),
                    Err(RunError::Skip(reason)) => Judged::not_run(Verdict::Skip, reason),
                    Err(RunError::Broken(reason)) => Judged::not_run(Verdict::Inconclusive, reason),
                }
            }),
        }
    }

    fn stop_check(&self, case: &Case) -> StopCheck {
        let mut early_stop = EarlyStop::new(case, &self.client.profile(), self.fail_on);
        Box::new(move |recorder| early_stop.stops(recorder))
    }

    fn judge(&self, history: History) -> Judged {
        Judged { judgement: judge::judge(&history, self.fail_on), history: Some(history) }
    }
}
