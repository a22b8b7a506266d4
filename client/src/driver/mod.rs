//! The task that moves things in and out of one lifecycle machine. It decides nothing.

mod entry;
mod view;

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use rmcp::model::Tool;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::Instant,
};
use tracing::Instrument;

use self::entry::Entries;
pub(crate) use self::view::{Observer, View};
use crate::{
    auth::{Authorizer, OAuth},
    call_options::CallOptions,
    config::Source,
    connection::{Connection, Established},
    context::Context,
    error::{Error, ErrorKind},
    event::{Event, State},
    failure::Failure,
    lifecycle::{CallId, Epoch, Input, Lifecycle, Machine, Order, Output, Probe, Report},
    log::Journal,
    message::Origin,
    session::{Request, Session},
    transport::{Notice, Notices},
};

/// What a handle asks of the driver.
pub(crate) enum Command {
    /// Without a waiter, the start cannot be abandoned.
    Start(Option<oneshot::Sender<Result<(), Error>>>),
    /// A waiter for the start has gone.
    AbandonStart,
    Call(CallId, Call),
    Cancel(CallId),
    Reconnect(Option<Box<dyn Source>>),
    Close,
}

pub(crate) struct Call {
    pub request: Arc<Request>,
    pub options: CallOptions,
    pub reply: oneshot::Sender<Result<Value, Error>>,
}

/// A request that the machine has ordered and may abort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Call(CallId),
    Probe(Probe),
    Refresh,
}

enum Yield {
    Nothing,
    Result(Value),
    Tools(Arc<[Tool]>),
}

type Finished = (Epoch, Job, Result<Yield, Failure>);

/// The driver's end of a connection. Dropping it kills the connection.
struct Link {
    /// `None` once the session has arrived, or the connection has been told to close.
    established: Option<oneshot::Receiver<Established>>,
    session: Option<Arc<Session>>,
    jobs: BTreeMap<Job, AbortHandle>,
    close: Option<oneshot::Sender<bool>>,
    _task: JoinSet<()>,
}

impl Link {
    fn abort(&mut self, which: impl Fn(Job) -> bool) {
        self.jobs.extract_if(.., |&job, _| which(job)).for_each(|(_, job)| job.abort());
    }
}

pub(crate) struct Driver {
    context: Arc<Context>,
    view: Arc<View>,
    machine: Box<dyn Machine>,
    entries: Entries,
    journal: Journal,
    commands: mpsc::UnboundedReceiver<Command>,
    notices: mpsc::Receiver<(Epoch, Notice)>,
    notice_sender: mpsc::Sender<(Epoch, Notice)>,
    links: BTreeMap<Epoch, Link>,
    jobs: FuturesUnordered<Abortable<BoxFuture<'static, Finished>>>,
    timer: Option<(Instant, BoxFuture<'static, ()>)>,
    /// The calls that have not ended, each with the result that awaits the machine's word.
    calls: BTreeMap<CallId, (Call, Option<Value>)>,
    starters: Vec<Option<oneshot::Sender<Result<(), Error>>>>,
    /// The tools that were listed last, published or not.
    listed: Arc<[Tool]>,
    /// When the close was asked for.
    closing: Option<Instant>,
    closed: bool,
}

impl Driver {
    pub fn new(
        context: Context,
        view: Arc<View>,
        source: Box<dyn Source>,
        oauth: Option<OAuth>,
        commands: mpsc::UnboundedReceiver<Command>,
    ) -> Self {
        let (notice_sender, notices) = mpsc::channel(16);
        Self {
            machine: context
                .seams
                .wrap_machine(Lifecycle::new(context.policy.clone(), context.env.seed())),
            context: Arc::new(context),
            view,
            entries: Entries::new(source, oauth),
            journal: Journal::default(),
            commands,
            notices,
            notice_sender,
            links: BTreeMap::new(),
            jobs: FuturesUnordered::new(),
            timer: None,
            calls: BTreeMap::new(),
            starters: Vec::new(),
            listed: Arc::default(),
            closing: None,
            closed: false,
        }
    }

    pub async fn run(mut self) {
        while !self.closed {
            self.arm_timer();
            // The order settles ties: a close beats everything, and a reply beats its timeout.
            tokio::select! {
                biased;
                command = self.commands.recv(), if !(self.closing.is_some() && self.commands.is_closed()) => {
                    self.obey(command.unwrap_or(Command::Close));
                }
                Some(job) = self.jobs.next() => job.into_iter().for_each(|job| self.job_finished(job)),
                Some((epoch, notice)) = self.notices.recv() => self.take_notice(epoch, notice),
                Some(()) = OptionFuture::from(self.timer.as_mut().map(|(_, sleep)| sleep)) => self.time_out(),
            }
            // Steady traffic must not starve the timer.
            if self.machine.deadline().is_some_and(|deadline| deadline < Instant::now()) {
                self.time_out();
            }
        }
        self.wind_down().await;
    }

    /// Lets a token refresh reach the store, and turns away the commands that came too late.
    async fn wind_down(&mut self) {
        let (context, authorizer) = (self.context.clone(), self.entries.authorizer().cloned());
        let spent = self.closing.map(|since| since.elapsed()).unwrap_or_default();
        let left = (context.policy.shutdown_timeout / 2).saturating_sub(spent);
        let settled = OptionFuture::from(authorizer.as_ref().map(Authorizer::settled));
        let mut settled = pin!(context.within(left, settled));
        loop {
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => self.obey(command),
                _ = &mut settled => return,
            }
        }
    }

    fn arm_timer(&mut self) {
        let deadline = self.machine.deadline();
        if deadline != self.timer.as_ref().map(|(at, _)| *at) {
            self.timer = deadline.map(|at| (at, self.context.env.sleep_until(at)));
        }
    }

    fn time_out(&mut self) {
        self.timer = None;
        let logging_in = self.entries.authorizer().is_some_and(Authorizer::is_logging_in);
        if let Some(&epoch) = self.links.keys().next_back().filter(|_| logging_in) {
            self.feed(Input::From(epoch, Report::LoggingIn));
        }
        self.feed(Input::Timeout);
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start(waiter) => {
                self.starters.push(waiter);
                self.feed(Input::Start);
            }
            Command::AbandonStart => {
                self.starters
                    .retain(|waiter| !waiter.as_ref().is_some_and(oneshot::Sender::is_closed));
                if self.starters.is_empty() {
                    self.feed(Input::Abandon);
                }
            }
            Command::Call(id, call) => {
                let timeout = call.options.timeout.unwrap_or(self.context.policy.call_timeout);
                let extend = call.options.extend_on_progress;
                self.calls.insert(id, (call, None));
                self.feed(Input::Call { call: id, timeout, extend });
            }
            Command::Cancel(id) => self.feed(Input::Cancel(id)),
            Command::Reconnect(source) => {
                let replaced = source.map(|source| self.entries.replace_source(source)).is_some();
                let changed = self.entries.changed(&self.context) || replaced;
                self.feed(Input::Reconnect { changed });
            }
            Command::Close => {
                self.closing.get_or_insert_with(Instant::now);
                self.feed(Input::Shutdown);
            }
        }
    }

    fn take_notice(&mut self, epoch: Epoch, notice: Notice) {
        let report = match notice {
            Notice::Event(event) => return self.view.emit(&event),
            Notice::Report(report) => report,
        };
        match report {
            Report::Connected { .. } => {
                let Some(link) = self.links.get_mut(&epoch) else { return };
                let Some(mut established) = link.established.take() else { return };
                let Ok(Established { session, tools }) = established.try_recv() else { return };
                self.view.set_server(session.server().cloned());
                link.session = Some(session);
                self.listed = tools;
            }
            Report::Closed => _ = self.links.remove(&epoch),
            _ => {}
        }
        self.feed(Input::From(epoch, report));
    }

    fn job_finished(&mut self, (epoch, job, outcome): Finished) {
        if let Some(link) = self.links.get_mut(&epoch) {
            link.jobs.remove(&job);
        }
        let outcome = outcome.map(|yielded| match (yielded, job) {
            (Yield::Tools(tools), _) => self.listed = tools,
            (Yield::Result(result), Job::Call(id)) => {
                _ = self.calls.entry(id).and_modify(|it| it.1 = Some(result))
            }
            _ => {}
        });
        let report = match job {
            Job::Call(id) => Report::CallEnded(id, outcome),
            Job::Probe(probe) => Report::ProbeEnded(probe, outcome),
            Job::Refresh => Report::Refreshed(outcome),
        };
        self.feed(Input::From(epoch, report));
    }

    fn feed(&mut self, mut input: Input) {
        // Every failure passes through here on its way to a log or a caller.
        if let Input::From(_, report) = &mut input
            && let Some(failure) = report.failure_mut()
        {
            self.context.log.secrets.mask_failure(failure);
        }
        self.machine.handle(Instant::now(), input);
        self.view.set_status(self.machine.status());
        while let Some(output) = self.machine.poll_output() {
            self.carry_out(output);
        }
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Open { epoch, requested } => self.open(epoch, requested),
            Output::To(epoch, order) => self.pass_on(epoch, order),
            Output::Finish(id, outcome) => {
                let Some((call, result)) = self.calls.remove(&id) else { return };
                let missing = || Error::new(ErrorKind::Unknown, "the call ended without a result");
                _ = call.reply.send(outcome.and_then(|()| result.ok_or_else(missing)));
            }
            Output::Started(outcome) => {
                self.starters
                    .drain(..)
                    .flatten()
                    .for_each(|waiter| _ = waiter.send(outcome.clone()));
            }
            Output::Publish => self.view.set_tools(self.listed.clone()),
            Output::Withdraw => self.view.set_tools(Arc::default()),
            Output::Proven => self.journal.proven(),
            Output::Transition { from, to, reason } => {
                self.closed = to == State::Closed;
                self.journal.transition(
                    &self.context.name,
                    from,
                    to,
                    &reason,
                    &self.machine.status(),
                );
                self.view.emit(&Event::StateChanged { from, to, reason });
            }
        }
    }

    fn open(&mut self, epoch: Epoch, requested: bool) {
        let notices = Notices { epoch, sender: self.notice_sender.clone() };
        let origin = if requested { Origin::RequestedAttempt } else { Origin::Upkeep };
        let connection = Connection::new(self.context.clone(), notices, origin);
        let target = self.entries.target(&self.context, requested);
        let (established_sender, established) = oneshot::channel();
        let (close, close_receiver) = oneshot::channel();
        let mut task = JoinSet::new();
        task.spawn(connection.run(target, established_sender, close_receiver).in_current_span());
        let link = Link {
            established: Some(established),
            session: None,
            jobs: BTreeMap::new(),
            close: Some(close),
            _task: task,
        };
        self.links.insert(epoch, link);
    }

    fn pass_on(&mut self, epoch: Epoch, order: Order) {
        let Some(link) = self.links.get_mut(&epoch) else { return };
        match order {
            Order::Send(id) => self.send(epoch, id),
            Order::Probe(probe) => self.begin(epoch, Job::Probe(probe), |session| async move {
                session.probe(probe).await.map(|()| Yield::Nothing)
            }),
            Order::Refresh => self.begin(epoch, Job::Refresh, |session| async move {
                session.list_tools(&Origin::Upkeep).await.map(Yield::Tools)
            }),
            Order::Abort(id) => link.abort(|job| job == Job::Call(id)),
            Order::AbortProbes => link.abort(|job| matches!(job, Job::Probe(_))),
            Order::AbortRefresh => link.abort(|job| job == Job::Refresh),
            Order::RenewSockets => link.session.iter().for_each(|session| session.renew_sockets()),
            Order::Close { polite } => {
                link.abort(|_| true);
                link.established = None;
                link.session = None;
                _ = link.close.take().map(|close| close.send(polite));
            }
            Order::Kill => _ = self.links.remove(&epoch),
        }
    }

    fn send(&mut self, epoch: Epoch, id: CallId) {
        let Some((call, _)) = self.calls.get(&id) else { return };
        // A caller that has gone is about to say so. Until then, nothing is sent in its name.
        if call.reply.is_closed() {
            return;
        }
        let (request, origin) =
            (call.request.clone(), Origin::Call(id, call.options.on_progress.clone()));
        if call.options.allow_resend || request.is_repeatable(&self.listed) {
            self.machine.handle(Instant::now(), Input::Repeatable(id));
        }
        self.begin(epoch, Job::Call(id), |session| async move {
            session.perform(&request, origin).await.map(Yield::Result)
        });
    }

    fn begin<F>(&mut self, epoch: Epoch, job: Job, work: impl FnOnce(Arc<Session>) -> F)
    where
        F: Future<Output = Result<Yield, Failure>> + Send + 'static,
    {
        let Some(Link { session: Some(session), jobs, .. }) = self.links.get_mut(&epoch) else {
            return;
        };
        let work = work(session.clone()).map(move |outcome| (epoch, job, outcome));
        let (work, handle) = futures::future::abortable(work.boxed());
        jobs.insert(job, handle);
        self.jobs.push(work);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.view.finish();
    }
}
