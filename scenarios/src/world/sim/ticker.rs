//! The loop that moves a simulation forward.

use std::sync::Arc;

use turmoil::Sim;

use super::{
    IdleTime, Run,
    guard::{self, Blame, Heartbeat},
    network::NetworkSchedule,
    packets::Packets,
    server::ServerHost,
    skip::Skipper,
};
use crate::{
    model::{history::Event, scenario::Target},
    support::interrupt,
    world::StopCheck,
};

/// About two minutes of real time. It does not bind `--no-skip`.
const MAX_TICKS: u64 = 30_000_000;
/// A client that wakes in half of all ticks for this long, with no network traffic, is polling.
const POLLING_WINDOW_MS: u64 = 10_000;

pub(super) struct Ticker<'a, 'sim> {
    pub sim: &'a mut Sim<'sim>,
    pub run: &'a Run,
    pub servers: &'a [Arc<ServerHost>],
    pub network: NetworkSchedule<'a>,
    pub packets: Packets,
    pub stop: StopCheck,
}

/// The client's wake-ups since anything else last happened.
#[derive(Default)]
struct IdleWakeups {
    since_ms: u64,
    entries: usize,
    wakeups: u64,
}

impl Ticker<'_, '_> {
    /// Ticks until the script ends or the run is stopped. `skipper` is available after the first
    /// tick.
    pub fn run(mut self, heartbeat: &Heartbeat, skipper: impl FnOnce() -> Option<Skipper>) {
        let Run { time, recorder, idle_time, .. } = self.run;
        let skips = *idle_time == IdleTime::Skip;
        let mut finished = self.tick();
        let Some(mut skipper) = skipper() else { return };
        let mut idle = IdleWakeups::default();
        while !finished && let Some(ticks) = heartbeat.beat() {
            let (woke, arrival) = (skipper.client_woke(), self.packets.next_arrival());
            let eventful = arrival.is_some() || recorder.count() != idle.entries;
            if eventful {
                skipper.note_traffic();
            }
            if eventful || time.ms() - idle.since_ms > POLLING_WINDOW_MS {
                idle = IdleWakeups { since_ms: time.ms(), entries: recorder.count(), wakeups: 0 };
            }
            idle.wakeups += u64::from(woke);
            let stop = if idle.wakeups > POLLING_WINDOW_MS / 2 - 100 {
                Some(Event::Crash(
                    "it spins: it wakes every few milliseconds with nothing to do".to_owned(),
                ))
            } else if skips && ticks > MAX_TICKS {
                Some(Event::Stopped(
                    "the client is never idle for long enough to simulate this much time"
                        .to_owned(),
                ))
            } else {
                interrupt::is_requested().then(|| Event::Stopped("interrupted".to_owned()))
            };
            if let Some(event) = stop {
                return recorder.record(Target::Main, event);
            } else if (self.stop)(recorder) {
                return;
            }
            if skips && let Some(deadline) = self.next_deadline().into_iter().chain(arrival).min() {
                skipper.skip_to(deadline);
            }
            finished = self.tick();
        }
    }

    /// One millisecond on every host. Returns whether the script has ended.
    fn tick(&mut self) -> bool {
        let Run { time, client_host, recorder, .. } = self.run;
        let now = time.ms();
        self.network.apply(now, self.sim, &mut self.packets, &self.servers[0], recorder);
        self.packets.deliver(self.sim, now);
        client_host.fire_timers();
        self.servers.iter().for_each(|server| server.host.fire_timers());
        // Whatever runs in a tick and is not marked as the harness's is the client's.
        let finished = guard::blaming(Blame::Client, || self.sim.step());
        self.packets.schedule(self.sim, now);
        time.advance(1);
        finished.unwrap_or(true)
    }

    fn next_deadline(&self) -> Option<u64> {
        let running = self.servers.iter().skip(usize::from(self.network.is_down()));
        let hosts = running.map(|server| &server.host).chain([&self.run.client_host]);
        hosts
            .filter_map(|host| host.next_work())
            .chain(self.network.next_change(self.run.time.ms()))
            .min()
    }
}
