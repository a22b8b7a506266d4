//! Carries out the actions of faults.

use super::{
    Engine, FOR_EVER, Step,
    conn::Out,
    exchange::Stage,
    inject::Injection,
    script::{Scene, picks_client},
};
use crate::{
    Event, Exit, Fault, Hangup, Signal, Span,
    event::{Fired, Side},
    fault::{Action, Cut, How, Mutate, Override, Stall, Stalled},
};

impl Engine {
    /// Fires, in order, each `wanted` fault that matches, until one of them ends the request.
    pub(super) fn trigger(&mut self, scene: &Scene, wanted: impl Fn(&Fault) -> bool) {
        let is_open =
            |engine: &Self| scene.exchange.is_some_and(|id| engine.exchanges.contains_key(&id));
        let was_open = is_open(self);
        for fault in 0..self.script.len() {
            if wanted(self.script.fault(fault)) && self.script.matches(fault, scene, self.now) {
                self.arm(fault, scene);
                if was_open && !is_open(self) {
                    return;
                }
            }
        }
    }

    /// Fires a fault that has matched, after its delay.
    pub(super) fn arm(&mut self, fault: usize, scene: &Scene) {
        match self.script.fault(fault).when.delay {
            Span::ZERO => self.fire(fault, scene),
            delay => self.schedule(delay, Step::Fire(fault, Box::new(scene.clone()))),
        }
    }

    pub(super) fn tick(&mut self, index: usize) {
        let (fires, again) = self.script.tick(index, self.now);
        if let Some(period) = again {
            self.schedule(period, Step::Tick(index));
        }
        if !fires {
            return;
        }
        let fault = self.script.fault(index).clone();
        for scene in self.everyone(&fault) {
            self.arm(index, &scene);
        }
    }

    /// What a timed fault hits: the server, each session, or each connection.
    fn everyone(&self, fault: &Fault) -> Vec<Scene> {
        let by_session = match &fault.action {
            Action::Cut(cut) => cut.how == How::Exit,
            Action::Stall(stall) => stall.what == Stalled::Session,
            Action::Inject(_) => true,
            _ => return vec![Scene::default()],
        };
        let scene = |conn, session| Scene { conn, session, ..Scene::default() };
        let scenes: Vec<_> = if by_session {
            self.sessions.iter().map(|(id, session)| scene(session.channel, Some(*id))).collect()
        } else {
            self.conns.iter().map(|(id, conn)| scene(Some(*id), conn.session)).collect()
        };
        scenes.into_iter().filter(|scene| picks_client(&fault.when, scene)).collect()
    }

    /// Carries out a fault's action, if what it would hit is still there.
    pub(super) fn fire(&mut self, index: usize, scene: &Scene) {
        let fault = self.script.fault(index).clone();
        if self.script.is_calm() || !self.can_hit(&fault.action, scene) {
            return;
        }
        let Scene { conn, session, exchange, .. } = *scene;
        self.emit(Event::Fired(Fired {
            fault: index,
            conn,
            session,
            exchange,
            token: scene.token.clone(),
        }));
        self.excuse(&fault.action, scene);
        match &fault.action {
            Action::Refuse => {}
            Action::Outage(outage) => self.go_down(outage.lasting),
            Action::Cut(cut) => self.cut(cut, scene),
            Action::Stall(stall) => self.stall(stall, scene),
            Action::Inject(_) => self.start_injection(Injection::new(index, scene)),
            Action::Mutate(mutation) => self.mutate(index, mutation),
            Action::Habits(habits) => {
                if let Some(group) = conn.and_then(|conn| self.group(conn)) {
                    group.adopt(*habits);
                }
            }
            Action::Override(_) | Action::Corrupt(_) | Action::Reshape(_) => {
                self.tamper(index, &fault.action, scene)
            }
        }
    }

    fn can_hit(&self, action: &Action, scene: &Scene) -> bool {
        let conn =
            self.carrier(scene).and_then(|id| self.conns.get(&id)).filter(|conn| !conn.closing);
        let has_session = scene.session.is_some_and(|id| self.sessions.contains_key(&id));
        match action {
            Action::Cut(Cut { how: How::Exit, .. })
            | Action::Stall(Stall { what: Stalled::Session, .. }) => has_session || conn.is_some(),
            Action::Cut(Cut { how: How::End, .. }) => conn.is_some_and(|conn| {
                let is_ours = |exchange| {
                    scene.exchange.is_none_or(|id| id == exchange || self.is_channel(scene))
                };
                let feeds_ours = scene.exchange.and_then(|id| self.own_response(id)).is_some();
                conn.group.is_some()
                    || feeds_ours
                    || conn.response.as_ref().is_some_and(|it| is_ours(it.exchange))
            }),
            Action::Cut(_) | Action::Stall(_) => conn.is_some(),
            Action::Inject(inject) => self.can_inject(inject, scene),
            _ => true,
        }
    }

    fn is_channel(&self, scene: &Scene) -> bool {
        scene
            .session
            .and_then(|id| self.sessions.get(&id)?.channel)
            .is_some_and(|it| Some(it) == self.carrier(scene))
    }

    /// The connection that carries, or carried, the scene's reply.
    fn carrier(&self, scene: &Scene) -> Option<u64> {
        scene.exchange.and_then(|id| self.exchanges.get(&id)?.outlet).or(scene.conn)
    }

    fn go_down(&mut self, lasting: Option<Span>) {
        self.down_until = self.down_until.max(self.deadline(lasting));
        for conn in self.conn_ids(|_| true) {
            self.cut_conn(conn, &Cut::default().status(1));
        }
        self.exchanges.clear();
        self.forget_sessions();
    }

    fn cut(&mut self, cut: &Cut, scene: &Scene) {
        let open = scene.exchange.and_then(|id| Some((id, self.exchanges.get(&id)?.stage)));
        if let Some((id, stage)) = open
            && (stage > Stage::Run || cut.how == How::End)
        {
            self.commit(id, false);
        }
        let carrier = self.carrier(scene);
        if let (How::Exit, Some(session)) = (cut.how, scene.session) {
            self.drop_client(session, cut);
        }
        let serves_another =
            |conn: &u64| self.conns.get(conn).is_some_and(|it| it.session != scene.session);
        if let Some(conn) = carrier.filter(|conn| scene.session.is_none() || !serves_another(conn))
        {
            self.cut_conn(conn, cut);
        }
        if let Some((id, Stage::Admit)) = open {
            self.exchanges.remove(&id);
        }
    }

    pub(super) fn cut_conn(&mut self, id: u64, cut: &Cut) {
        let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) else { return };
        match (&mut conn.group, cut.how) {
            (Some(_), How::Exit) => self.exit(id, Exit::Status(cut.status), Side::Server),
            (Some(_), How::Reset) => self.exit(id, Exit::Signal(Signal::Kill), Side::Server),
            (Some(group), How::End | How::Close) => {
                group.stdout_open = false;
                conn.interrupt();
                conn.push(Out::CloseStdout);
            }
            (None, How::End) => self.end_early(id),
            (None, how) => {
                conn.interrupt();
                conn.push(Out::Hangup(if how == How::Reset {
                    Hangup::Reset
                } else {
                    Hangup::Close
                }));
            }
        }
    }

    fn stall(&mut self, stall: &Stall, scene: &Scene) {
        let until = if stall.permanent { FOR_EVER } else { self.deadline(stall.lasting) };
        let open = scene.exchange.and_then(|id| self.exchanges.get_mut(&id));
        match (stall.what, open, scene.session) {
            (Stalled::Reply | Stalled::Headers, Some(exchange), _) => {
                exchange.tampering.stall = Some(stall.clone())
            }
            (Stalled::Session, _, Some(session)) if self.sessions.contains_key(&session) => {
                self.hold_session(session, until);
            }
            // A reply that is partly out can be stalled only with its connection.
            (what, ..) => {
                if let Some(conn) = self.carrier(scene) {
                    self.hold(conn, until, what != Stalled::Reading);
                }
            }
        }
    }

    fn tamper(&mut self, index: usize, action: &Action, scene: &Scene) {
        let n = self.script.count_use(index).to_string();
        let Some(exchange) = scene.exchange.and_then(|id| self.exchanges.get_mut(&id)) else {
            return;
        };
        match action {
            Action::Override(with) => {
                let numbered =
                    |text: &Option<String>| text.as_ref().map(|text| text.replace("{n}", &n));
                let with = Override {
                    body: numbered(&with.body),
                    cursor: numbered(&with.cursor),
                    ..with.clone()
                };
                exchange.tampering.overrides.push(with);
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
            Mutate::ExpireTokens => self.authority.expire(),
            Mutate::RevokeTokens => self.authority.revoke(),
            Mutate::Bearer(token) => self.authority.bearer = Some(token.clone()),
            Mutate::Tools(change) => {
                let n = self.script.count_use(index).to_string();
                self.tools
                    .change(&change.remove, change.add.iter().map(|name| name.replace("{n}", &n)));
                self.emit(Event::ToolsChanged { tools: self.tools.names().to_vec() });
                if !change.silent {
                    let sessions: Vec<_> = self.sessions.keys().copied().collect();
                    sessions.into_iter().for_each(|session| self.announce_tools(session));
                }
            }
        }
    }
}
