//! Issues a scenario's steps on time, and ends the faults.

use std::{collections::BTreeMap, iter::repeat_n, time::Duration};

use super::{Played, World, application::Application};
use crate::model::{
    adapter::OpId,
    bounds,
    history::{Event, Stage},
    scenario::{Step, Target, Verb},
};

/// How many times the client's resources are measured between the start and calm.
const SAMPLES: u32 = 10;

enum Item {
    /// A step's time has come, though it may have to wait for the client.
    Due(usize),
    /// The state that a step waited for was reported `after` ago.
    Triggered(usize),
    Cancel(OpId),
    Sample,
    Calm,
    /// The end of the quiet time.
    End,
}

/// What is to be done, by time and then in the order of planning.
#[derive(Default)]
struct Schedule {
    items: BTreeMap<(Duration, u64), Item>,
    planned: u64,
}

impl Schedule {
    fn plan(&mut self, at: Duration, item: Item) {
        self.planned += 1;
        self.items.insert((at, self.planned), item);
    }

    fn next_time(&self) -> Option<Duration> {
        self.items.first_key_value().map(|((at, _), _)| *at)
    }

    fn take_due(&mut self, now: Duration) -> Option<(Duration, Item)> {
        let ((at, _), item) =
            self.items.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        Some((at, item))
    }
}

pub(super) async fn play(app: &mut Application<'_, impl World>) -> Played {
    let scenario = &app.case.scenario;
    let (calm, end) = (scenario.calm(), scenario.calm() + scenario.quiet());
    let mut schedule = Schedule::default();
    (0..=SAMPLES).for_each(|n| schedule.plan(calm * n / SAMPLES, Item::Sample));
    schedule.plan(calm, Item::Calm);
    schedule.plan(end, Item::End);
    for (index, step) in
        scenario.steps.iter().enumerate().filter(|(_, step)| step.at.duration() <= end)
    {
        schedule.plan(step.at.into(), Item::Due(index));
    }
    let mut player = Player { schedule, waiting: Vec::new() };
    loop {
        player.release(app);
        if let Some((at, item)) = player.schedule.take_due(app.world.now()) {
            player.handle(app, at, item);
        } else if let Some(next) = player.schedule.next_time() {
            app.listen(next).await?;
        } else if !player.is_blocked(app) || !app.listen(end + bounds::PATIENCE).await? {
            return Ok(());
        }
    }
}

struct Player {
    schedule: Schedule,
    /// Steps that are due and wait for the client. A repeating step stands here once, however often
    /// it fell due.
    waiting: Vec<usize>,
}

impl Player {
    fn handle(&mut self, app: &mut Application<'_, impl World>, at: Duration, item: Item) {
        let scenario = &app.case.scenario;
        match item {
            Item::Due(index) => {
                let step = &scenario.steps[index];
                let until = step
                    .until
                    .map_or(scenario.calm(), Duration::from)
                    .min(scenario.calm() + scenario.quiet());
                if let Some(next) =
                    step.every.map(|every| at + every.duration()).filter(|next| *next < until)
                {
                    self.schedule.plan(next, Item::Due(index));
                }
                if !self.waiting.contains(&index) {
                    self.waiting.extend(repeat_n(index, rounds(app, step).0));
                }
            }
            Item::Triggered(index) => self.issue(app, index),
            Item::Cancel(id) => app.cancel(id),
            Item::Sample => app.sample(),
            Item::Calm => {
                app.recorder.record(Target::Main, Event::Stage(Stage::Calm));
                app.world.calm();
            }
            Item::End => {}
        }
    }

    /// Issues the waiting steps that the client is now ready for.
    fn release(&mut self, app: &mut Application<'_, impl World>) {
        let steps = &app.case.scenario.steps;
        // Where operations go in turn, not even a close overtakes a step that is waiting.
        let reach = if app.in_turn { 1 } else { usize::MAX };
        while let Some(place) =
            self.waiting.iter().take(reach).position(|&index| is_ready(app, &steps[index]))
        {
            let index = self.waiting.remove(place);
            match steps[index].after {
                Some(after) => {
                    self.schedule.plan(app.world.now() + after.duration(), Item::Triggered(index))
                }
                None => self.issue(app, index),
            }
        }
    }

    fn issue(&mut self, app: &mut Application<'_, impl World>, index: usize) {
        let step = &app.case.scenario.steps[index];
        for _ in 0..rounds(app, step).1 {
            let id = app.ask(step, Some(index));
            if let Some(delay) = step.cancel_after {
                self.schedule.plan(app.world.now() + delay.duration(), Item::Cancel(id));
            }
        }
    }

    /// Whether a step waits only for another operation to end. One that waits for a state has had
    /// its time.
    fn is_blocked(&self, app: &Application<'_, impl World>) -> bool {
        self.waiting.iter().any(|&index| app.case.scenario.steps[index].when.is_none())
    }
}

/// How often a step is issued, and how many operations it makes each time.
fn rounds(app: &Application<'_, impl World>, step: &Step) -> (usize, usize) {
    let count = step.count.unwrap_or(1) as usize;
    if app.in_turn { (count, 1) } else { (1, count) }
}

fn is_ready(app: &Application<'_, impl World>, step: &Step) -> bool {
    match step.when {
        Some(state) => app.state(step.server) == Some(&state.to_string()),
        None if step.verb != Verb::Close && app.is_occupied() => false,
        None => step.eager || !app.is_in_transition(step.server),
    }
}
