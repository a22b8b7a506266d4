//! The task that feeds one lifecycle machine and carries out its outputs. It decides nothing.

mod command;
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

use self::entry::{Entries, IfDisabled};
pub(crate) use self::{
    command::{Call, Command},
    view::{Observer, View},
};
use crate::{
    auth::{Authorizer, OAuth},
    call_options::CallOptions,
    config::Source,
    connection::{Connection, Established},
    context::Context,
    error::{Error, ErrorKind},
    event::{Event, State},
    failure::Failure,
    lifecycle::{
        CallId, CloseMode, Epoch, Input, Lifecycle, Machine, Order, Output, Probe, Report,
    },
    log::StateLog,
    message::Initiator,
    session::Session,
    transport::{Notice, NoticeSender},
};

/// A request that the machine has ordered and may abort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Call(CallId),
    Probe(Probe),
    Refresh,
}

enum JobOutput {
    Nothing,
    Result { result: Value, is_local: bool },
    Tools(Arc<[Tool]>),
}

type FinishedJob = (Epoch, Job, Result<JobOutput, Failure>);

/// The driver's end of a connection. Dropping it kills the connection.
struct ConnectionHandle {
    /// `None` once the session has arrived, or the connection has been told to close.
    established: Option<oneshot::Receiver<Established>>,
    session: Option<Arc<Session>>,
    jobs: BTreeMap<Job, AbortHandle>,
    close: Option<oneshot::Sender<CloseMode>>,
    _task: JoinSet<()>,
}

impl ConnectionHandle {
    fn abort(&mut self, which: impl Fn(Job) -> bool) {
        for (_, job) in self.jobs.extract_if(.., |&job, _| which(job)) {
            job.abort();
        }
    }
}

pub(crate) struct Driver {
    context: Arc<Context>,
    view: Arc<View>,
    machine: Box<dyn Machine>,
    entries: Entries,
    state_log: StateLog,
    commands: mpsc::UnboundedReceiver<Command>,
    notices: mpsc::Receiver<(Epoch, Notice)>,
    notice_sender: mpsc::Sender<(Epoch, Notice)>,
    connections: BTreeMap<Epoch, ConnectionHandle>,
    jobs: FuturesUnordered<Abortable<BoxFuture<'static, FinishedJob>>>,
    timer: Option<(Instant, BoxFuture<'static, ()>)>,
    /// The calls that have not ended, each with its result until the machine finishes the call.
    calls: BTreeMap<CallId, (Call, Option<Value>)>,
    start_waiters: Vec<Option<oneshot::Sender<Result<(), Error>>>>,
    /// The tools that were listed last, published or not.
    listed: Arc<[Tool]>,
    /// When the close was asked for.
    closing_since: Option<Instant>,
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
        let lifecycle = Lifecycle::new(context.policy.clone(), context.env.seed());
        Self {
            machine: context.seams.wrap_machine(lifecycle),
            entries: Entries::new(context.name.clone(), source, oauth),
            context: Arc::new(context),
            view,
            state_log: StateLog::default(),
            commands,
            notices,
            notice_sender,
            connections: BTreeMap::new(),
            jobs: FuturesUnordered::new(),
            timer: None,
            calls: BTreeMap::new(),
            start_waiters: Vec::new(),
            listed: Arc::default(),
            closing_since: None,
            closed: false,
        }
    }

    pub async fn run(mut self) {
        while !self.closed {
            self.arm_timer();
            // Once the last handle is gone and the close has begun, there is nothing more to read.
            let commands_ended = self.closing_since.is_some() && self.commands.is_closed();
            let timer = OptionFuture::from(self.timer.as_mut().map(|(_, sleep)| sleep));
            // The order settles ties: a close beats everything, and a reply beats its timeout.
            tokio::select! {
                biased;
                command = self.commands.recv(), if !commands_ended => {
                    self.handle_command(command.unwrap_or(Command::Close));
                }
                Some(job) = self.jobs.next() => {
                    // An aborted job has nothing to report.
                    if let Ok(job) = job {
                        self.job_finished(job);
                    }
                }
                Some((epoch, notice)) = self.notices.recv() => self.handle_notice(epoch, notice),
                Some(()) = timer => self.timer_fired(),
            }
            // Steady traffic must not starve the timer.
            if self.machine.deadline().is_some_and(|deadline| deadline < Instant::now()) {
                self.handle_timeout();
            }
        }
        self.finish_shutdown().await;
    }

    /// Lets a token refresh reach the store, and rejects the commands that came too late.
    async fn finish_shutdown(&mut self) {
        let (context, authorizer) = (self.context.clone(), self.entries.authorizer().cloned());
        let spent = self.closing_since.map(|since| since.elapsed()).unwrap_or_default();
        let left = (context.policy.shutdown_timeout / 2).saturating_sub(spent);
        let tokens_saved = OptionFuture::from(authorizer.as_ref().map(Authorizer::tokens_saved));
        let mut tokens_saved = pin!(context.within(left, tokens_saved));
        loop {
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => self.handle_command(command),
                _ = &mut tokens_saved => return,
            }
        }
    }

    fn arm_timer(&mut self) {
        let (deadline, armed) = (self.machine.deadline(), self.timer.as_ref().map(|(at, _)| *at));
        // Among overlapping calls, each that ends moves the deadline. An early timer costs less
        // than a new one each time.
        let is_early = self.calls.len() > 1 && armed.is_some() && armed < deadline;
        if deadline != armed && !is_early {
            self.timer = deadline.map(|at| (at, self.context.env.sleep_until(at)));
        }
    }

    fn timer_fired(&mut self) {
        if self.timer.take().map(|(at, _)| at) == self.machine.deadline() {
            self.handle_timeout();
        }
    }

    fn handle_timeout(&mut self) {
        self.timer = None;
        let logging_in = self.entries.authorizer().is_some_and(Authorizer::is_logging_in);
        if logging_in && let Some(&epoch) = self.connections.keys().next_back() {
            self.handle_input(Input::From(epoch, Report::LoggingIn));
        }
        self.handle_input(Input::Timeout);
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Start(waiter) => {
                self.start_waiters.push(waiter);
                self.handle_input(Input::Start);
            }
            Command::AbandonStart => {
                self.start_waiters
                    .retain(|waiter| !waiter.as_ref().is_some_and(oneshot::Sender::is_closed));
                if self.start_waiters.is_empty() {
                    self.handle_input(Input::Abandon);
                }
            }
            Command::Call(id, call) => {
                let entry = self.entries.current();
                if let Some(tool) = call.request.tool() {
                    if entry.is_some_and(|entry| !entry.allows_tool(tool)) {
                        let message =
                            format!("the server's entry does not allow the tool {tool:?}");
                        _ = call.reply.send(Err(Error::new(ErrorKind::NotSent, message)));
                        return;
                    }
                    self.context.interests.tools_used.notify_one();
                }
                let CallOptions { timeout, extend_on_progress, .. } = call.options;
                let extend = extend_on_progress.unwrap_or(timeout.is_none());
                let timeout = timeout.or(entry.and_then(|entry| entry.timeout));
                let timeout = timeout.unwrap_or(self.context.policy.call_timeout);
                self.calls.insert(id, (call, None));
                self.handle_input(Input::Call { call: id, timeout, extend });
            }
            Command::Cancel(id) => self.handle_input(Input::Cancel(id)),
            Command::Reconnect(source) => {
                let replaced = source.is_some();
                if let Some(source) = source {
                    self.entries.replace_source(source);
                }
                let changed = self.entries.changed(&self.context) || replaced;
                self.handle_input(Input::Reconnect { changed });
            }
            Command::Close => {
                self.closing_since.get_or_insert_with(Instant::now);
                self.handle_input(Input::Shutdown);
            }
        }
    }

    fn handle_notice(&mut self, epoch: Epoch, notice: Notice) {
        let report = match notice {
            Notice::Event(event) => return self.view.emit(&event),
            Notice::Report(report) => report,
        };
        match report {
            Report::Connected(_) => {
                let Some(handle) = self.connections.get_mut(&epoch) else { return };
                let Some(mut established) = handle.established.take() else { return };
                let Ok(Established { session, tools }) = established.try_recv() else { return };
                self.view.set_server(session.server().cloned());
                handle.session = Some(session);
                self.listed = tools;
            }
            Report::Closed => _ = self.connections.remove(&epoch),
            _ => {}
        }
        self.handle_input(Input::From(epoch, report));
    }

    fn job_finished(&mut self, (epoch, job, outcome): FinishedJob) {
        if let Some(handle) = self.connections.get_mut(&epoch) {
            handle.jobs.remove(&job);
        }
        let is_local = matches!(outcome, Ok(JobOutput::Result { is_local: true, .. }));
        let outcome = outcome.map(|output| match (output, job) {
            (JobOutput::Tools(tools), _) => self.listed = tools,
            (JobOutput::Result { result, .. }, Job::Call(id)) => {
                if let Some((_, slot)) = self.calls.get_mut(&id) {
                    *slot = Some(result);
                }
            }
            _ => {}
        });
        let report = match job {
            Job::Call(id) if is_local => Report::CallEndedLocally(id),
            Job::Call(id) => Report::CallEnded(id, outcome),
            Job::Probe(probe) => Report::ProbeEnded(probe, outcome),
            Job::Refresh => Report::Refreshed(outcome),
        };
        self.handle_input(Input::From(epoch, report));
    }

    fn handle_input(&mut self, mut input: Input) {
        // Every failure passes through here on its way to a log or a caller.
        if let Input::From(_, report) = &mut input
            && let Some(failure) = report.failure_mut()
        {
            self.context.log.secrets.mask_failure(failure);
        }
        self.machine.handle(Instant::now(), input);
        self.view.set_status(self.machine.status());
        while let Some(output) = self.machine.poll_output() {
            self.handle_output(output);
        }
    }

    fn handle_output(&mut self, output: Output) {
        match output {
            Output::Open { epoch, requested: true } => {
                self.open(epoch, Initiator::RequestedAttempt, IfDisabled::UseLastEntry)
            }
            Output::Open { epoch, requested: false } => {
                self.open(epoch, Initiator::Background, IfDisabled::Fail)
            }
            Output::To(epoch, order) => self.handle_order(epoch, order),
            Output::Finish(id, outcome) => {
                let Some((call, result)) = self.calls.remove(&id) else { return };
                let missing = || Error::new(ErrorKind::Unknown, "the call ended without a result");
                _ = call.reply.send(outcome.and_then(|()| result.ok_or_else(missing)));
            }
            Output::Started(outcome) => {
                for waiter in self.start_waiters.drain(..).flatten() {
                    _ = waiter.send(outcome.clone());
                }
            }
            Output::Publish => self.view.set_tools(self.entries.allowed(&self.listed)),
            Output::Withdraw => self.view.set_tools(Arc::default()),
            Output::Proven => self.state_log.proven(),
            Output::Transition { from, to, reason } => {
                self.closed = to == State::Closed;
                let status = self.machine.status();
                self.state_log.transition(&self.context.name, from, to, &reason, &status);
                self.view.emit(&Event::StateChanged { from, to, reason });
            }
        }
    }

    fn open(&mut self, epoch: Epoch, initiator: Initiator, if_disabled: IfDisabled) {
        let notices = NoticeSender { epoch, sender: self.notice_sender.clone() };
        let connection = Connection::new(self.context.clone(), notices, initiator);
        let target = self.entries.target(&self.context, if_disabled);
        let (established_sender, established) = oneshot::channel();
        let (close, close_receiver) = oneshot::channel();
        let mut task = JoinSet::new();
        task.spawn(connection.run(target, established_sender, close_receiver).in_current_span());
        let handle = ConnectionHandle {
            established: Some(established),
            session: None,
            jobs: BTreeMap::new(),
            close: Some(close),
            _task: task,
        };
        self.connections.insert(epoch, handle);
    }

    fn handle_order(&mut self, epoch: Epoch, order: Order) {
        let Some(handle) = self.connections.get_mut(&epoch) else { return };
        match order {
            Order::Send(id) => self.send(epoch, id),
            Order::Probe(probe) => self.start_job(epoch, Job::Probe(probe), |session| async move {
                session.probe(probe).await.map(|()| JobOutput::Nothing)
            }),
            Order::Refresh => self.start_job(epoch, Job::Refresh, |session| async move {
                session.list_tools(&Initiator::Background).await.map(JobOutput::Tools)
            }),
            Order::Abort(id) => handle.abort(|job| job == Job::Call(id)),
            Order::AbortProbes => handle.abort(|job| matches!(job, Job::Probe(_))),
            Order::AbortRefresh => handle.abort(|job| job == Job::Refresh),
            Order::RenewSockets => {
                if let Some(session) = &handle.session {
                    session.renew_sockets();
                }
            }
            Order::Close(mode) => {
                handle.abort(|_| true);
                handle.established = None;
                handle.session = None;
                if let Some(close) = handle.close.take() {
                    _ = close.send(mode);
                }
            }
            Order::Kill => _ = self.connections.remove(&epoch),
        }
    }

    fn send(&mut self, epoch: Epoch, id: CallId) {
        let Some((call, _)) = self.calls.get(&id) else { return };
        // The caller has dropped the call, and its `Cancel` is on the way. Do not send it.
        if call.reply.is_closed() {
            return;
        }
        let (request, initiator) =
            (call.request.clone(), Initiator::Call(id, call.options.on_progress.clone()));
        if call.options.allow_resend || request.is_repeatable(&self.listed) {
            self.machine.handle(Instant::now(), Input::Repeatable(id));
        }
        self.start_job(epoch, Job::Call(id), |session| async move {
            let is_local = session.may_end_locally(&request);
            let result = session.perform(&request, initiator).await?;
            Ok(JobOutput::Result { result, is_local })
        });
    }

    fn start_job<F>(&mut self, epoch: Epoch, job: Job, work: impl FnOnce(Arc<Session>) -> F)
    where
        F: Future<Output = Result<JobOutput, Failure>> + Send + 'static,
    {
        let Some(ConnectionHandle { session: Some(session), jobs, .. }) =
            self.connections.get_mut(&epoch)
        else {
            return;
        };
        let work = work(session.clone()).map(move |outcome| (epoch, job, outcome));
        let (work, abort) = futures::future::abortable(work.boxed());
        jobs.insert(job, abort);
        self.jobs.push(work);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.view.finish();
    }
}
