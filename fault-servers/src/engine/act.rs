//! Carries out the actions of faults.

use super::{
    Engine, FOREVER, Step,
    conn::OutboxItem,
    exchange::Stage,
    hold::Input,
    ids::ConnId,
    inject::Injection,
    script::{FaultContext, Tick, matches_client},
    stream::Streaming,
};
use crate::{
    event::{Event, Fired, Side},
    fault::{Action, Cut, Fault, How, Mutate, Override, Stall, Stalled},
    span::Span,
    termination::{Exit, Hangup, Signal},
};

impl Engine {
    /// Fires, in order, each `wanted` fault that matches, until one of them ends the request.
    pub(super) fn fire_matching(&mut self, context: &FaultContext, wanted: fn(&Fault) -> bool) {
        let is_open =
            |engine: &Self| context.exchange.is_some_and(|id| engine.exchanges.contains_key(&id));
        let was_open = is_open(self);
        for fault in 0..self.script.len() {
            if wanted(self.script.fault(fault)) && self.script.matches(fault, context, self.now) {
                self.fire_after_delay(fault, context);
                if was_open && !is_open(self) {
                    return;
                }
            }
        }
    }

    /// Fires a fault that has matched, after its delay.
    pub(super) fn fire_after_delay(&mut self, fault: usize, context: &FaultContext) {
        match self.script.fault(fault).when.delay {
            Span::ZERO => self.fire(fault, context),
            delay => self.schedule(delay, Step::Fire(fault, Box::new(context.clone()))),
        }
    }

    pub(super) fn tick(&mut self, index: usize) {
        let Tick { fires, next_in } = self.script.tick(index, self.now);
        if let Some(period) = next_in {
            self.schedule(period, Step::Tick(index));
        }
        if !fires {
            return;
        }
        let fault = self.script.fault(index).clone();
        for context in self.timed_targets(&fault) {
            self.fire_after_delay(index, &context);
        }
    }

    /// What a timed fault hits: the server, each session, or each connection.
    fn timed_targets(&self, fault: &Fault) -> Vec<FaultContext> {
        let by_session = match &fault.action {
            Action::Cut(cut) => cut.how == How::Exit,
            Action::Stall(stall) => stall.what == Stalled::Session,
            Action::Inject(_) => true,
            _ => return vec![FaultContext::default()],
        };
        let context = |conn, session| FaultContext { conn, session, ..FaultContext::default() };
        let contexts: Vec<_> = if by_session {
            self.sessions.iter().map(|(id, session)| context(session.channel, Some(*id))).collect()
        } else {
            self.conns.iter().map(|(id, conn)| context(Some(*id), conn.session)).collect()
        };
        contexts.into_iter().filter(|context| matches_client(&fault.when, context)).collect()
    }

    /// Carries out a fault's action, if what it would hit is still there.
    pub(super) fn fire(&mut self, index: usize, context: &FaultContext) {
        let fault = self.script.fault(index).clone();
        if (self.script.is_calm() && !fault.is_permanent()) || !self.can_hit(&fault.action, context)
        {
            return;
        }
        let FaultContext { conn, session, exchange, .. } = *context;
        self.emit(Event::Fired(Fired {
            fault: index,
            conn: conn.map(u64::from),
            session: session.map(u64::from),
            exchange: exchange.map(u64::from),
            token: context.token.as_deref().map(String::from),
        }));
        self.relax_rules(&fault.action, context);
        match &fault.action {
            Action::Refuse => {}
            Action::Outage(outage) => self.start_outage(outage.lasting),
            Action::Cut(cut) => self.cut(cut, context),
            Action::Stall(stall) => self.stall(stall, context),
            Action::Inject(_) => self.start_injection(Injection::new(index, context)),
            Action::Mutate(mutation) => self.mutate(index, mutation),
            Action::Ask(question) => exchange.into_iter().for_each(|id| self.ask(id, *question)),
            Action::Certificate(certificate) => {
                if let Some(conn) = conn.and_then(|id| self.conns.get_mut(&id)) {
                    conn.certificate.get_or_insert(*certificate);
                }
            }
            Action::Habits(habits) => {
                if let Some(group) = conn.and_then(|conn| self.group(conn)) {
                    group.add_habits(*habits);
                }
            }
            Action::Override(_) | Action::Corrupt(_) | Action::Reshape(_) => {
                self.tamper(index, &fault.action, context)
            }
        }
    }

    fn can_hit(&self, action: &Action, context: &FaultContext) -> bool {
        let conn = self
            .target_conn(context)
            .and_then(|id| self.conns.get(&id))
            .filter(|conn| !conn.closing);
        let has_session = context.session.is_some_and(|id| self.sessions.contains_key(&id));
        match action {
            Action::Cut(Cut { how: How::Exit, .. })
            | Action::Stall(Stall { what: Stalled::Session, .. }) => has_session || conn.is_some(),
            Action::Cut(Cut { how: How::End, .. }) => conn.is_some_and(|conn| {
                let is_target = |exchange| {
                    context.exchange.is_none_or(|id| id == exchange || self.is_channel(context))
                };
                let carries_reply =
                    context.exchange.and_then(|id| self.response_conn(id)).is_some();
                conn.group.is_some()
                    || carries_reply
                    || conn.response.as_ref().is_some_and(|response| is_target(response.exchange))
            }),
            Action::Cut(_) | Action::Stall(_) => conn.is_some(),
            Action::Inject(inject) => self.can_inject(inject, context),
            Action::Ask(question) => {
                let exchange = context.exchange.and_then(|id| self.exchanges.get(&id));
                exchange.is_some_and(|exchange| self.can_ask(*question, exchange))
            }
            Action::Certificate(_) => conn.is_some_and(|conn| conn.certificate.is_none()),
            _ => true,
        }
    }

    fn is_channel(&self, context: &FaultContext) -> bool {
        context
            .session
            .and_then(|id| self.sessions.get(&id)?.channel)
            .is_some_and(|channel| Some(channel) == self.target_conn(context))
    }

    /// The connection that carries, or carried, the reply that a fault would hit.
    fn target_conn(&self, context: &FaultContext) -> Option<ConnId> {
        context.exchange.and_then(|id| self.exchanges.get(&id)?.reply_conn).or(context.conn)
    }

    fn start_outage(&mut self, lasting: Option<Span>) {
        self.down_until = self.down_until.max(self.deadline(lasting));
        for conn in self.all_conn_ids() {
            self.cut_conn(conn, &Cut::default().status(1));
        }
        self.exchanges.clear();
        self.forget_sessions();
    }

    fn cut(&mut self, cut: &Cut, context: &FaultContext) {
        let open = context.exchange.and_then(|id| Some((id, self.exchanges.get(&id)?.stage)));
        if let Some((id, stage)) = open
            && (stage > Stage::Run || cut.how == How::End)
        {
            self.start_stream(id, Streaming::AsConfigured);
        }
        let target_conn = self.target_conn(context);
        if let (How::Exit, Some(session)) = (cut.how, context.session) {
            self.drop_client(session, cut);
        }
        let serves_another = |conn: &ConnId| {
            self.conns.get(conn).is_some_and(|conn| conn.session != context.session)
        };
        if let Some(conn) =
            target_conn.filter(|conn| context.session.is_none() || !serves_another(conn))
        {
            self.cut_conn(conn, cut);
        }
        if let Some((id, Stage::Admit)) = open {
            self.exchanges.remove(&id);
        }
    }

    pub(super) fn cut_conn(&mut self, id: ConnId, cut: &Cut) {
        let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) else { return };
        match (&mut conn.group, cut.how) {
            (Some(_), How::Exit) => self.exit(id, Exit::Status(cut.status), Side::Server),
            (Some(_), How::Reset) => self.exit(id, Exit::Signal(Signal::Kill), Side::Server),
            (Some(group), How::End | How::Close) => {
                group.stdout_open = false;
                conn.interrupt();
                conn.push(OutboxItem::CloseStdout);
            }
            (None, How::End) => self.end_early(id),
            (None, how) => {
                conn.interrupt();
                conn.push(OutboxItem::Hangup(if how == How::Reset {
                    Hangup::Reset
                } else {
                    Hangup::Close
                }));
            }
        }
    }

    fn stall(&mut self, stall: &Stall, context: &FaultContext) {
        let until = if stall.permanent { FOREVER } else { self.deadline(stall.lasting) };
        let open = context.exchange.and_then(|id| self.exchanges.get_mut(&id));
        match (stall.what, open, context.session) {
            (Stalled::Reply | Stalled::Headers, Some(exchange), _) => {
                exchange.tampering.stall = Some(stall.clone())
            }
            (Stalled::Session, _, Some(session)) if self.sessions.contains_key(&session) => {
                self.hold_session(session, until);
            }
            // Once part of a reply is written, the only way to stall it is to stall its connection.
            (what, ..) => {
                if let Some(conn) = self.target_conn(context) {
                    let input = if what == Stalled::Reading { Input::Unread } else { Input::Read };
                    self.hold(conn, until, input);
                }
            }
        }
    }

    /// Records a change to the reply, which is applied when the reply is sent.
    fn tamper(&mut self, index: usize, action: &Action, context: &FaultContext) {
        let n = self.script.count_use(index).to_string();
        let Some(exchange) = context.exchange.and_then(|id| self.exchanges.get_mut(&id)) else {
            return;
        };
        let changes_head =
            |changes: &Override| exchange.http.is_some() && !changes.headers.is_empty();
        if !matches!(action, Action::Override(it) if it.replaces() || changes_head(it)) {
            exchange.tampering.idle.push(index);
        }
        match action {
            Action::Override(changes) => {
                let numbered =
                    |text: &Option<String>| text.as_ref().map(|text| text.replace("{n}", &n));
                let changes = Override {
                    body: numbered(&changes.body),
                    cursor: numbered(&changes.cursor),
                    ..changes.clone()
                };
                exchange.tampering.overrides.push(changes);
                exchange.tampering.overridden_by.push(index);
            }
            Action::Corrupt(how) => exchange.tampering.corrupt = Some(*how),
            Action::Reshape(shape) => exchange.tampering.shape = shape.clone(),
            _ => {}
        }
    }

    fn mutate(&mut self, index: usize, mutation: &Mutate) {
        match mutation {
            Mutate::ForgetSessions => self.forget_sessions(),
            Mutate::LoseEvents => {
                for session in self.sessions.values_mut() {
                    session.log.clear();
                    session.forgotten_through = self.counters.event;
                }
            }
            Mutate::ExpireTokens => self.auth.expire(),
            Mutate::RevokeTokens => self.auth.revoke(),
            Mutate::ForgetClients => self.auth.forget_clients(),
            Mutate::Bearer(token) => self.auth.bearer = Some(token.clone()),
            Mutate::Tools(change) => {
                let n = self.script.count_use(index).to_string();
                self.tools
                    .change(&change.remove, change.add.iter().map(|name| name.replace("{n}", &n)));
                self.emit(Event::ToolsChanged { tools: self.tools.names().to_vec() });
                if !change.silent && self.settings.list_changed {
                    let sessions: Vec<_> = self.sessions.keys().copied().collect();
                    for session in sessions {
                        self.announce_tools(session);
                    }
                }
            }
        }
    }
}
