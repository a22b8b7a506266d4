//! Stalled connections and sessions.

use std::time::Duration;

use super::{
    Engine, FOREVER, Step, UNTIL_CALM,
    conn::Conn,
    ids::{ConnId, ExchangeId, SessionId},
};
use crate::{event::Side, fault::Cut};

/// A stall of one connection. While it lasts nothing is written and no request is handled.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    until: Duration,
    pub input: Input,
}

/// What happens to the client's bytes during a hold.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    /// The server reads them, and handles the requests later.
    Read,
    /// The server does not read them, so the client's writes back up.
    Unread,
}

impl Engine {
    /// Starts a hold. If there is one already, the later deadline and the stricter `input` apply.
    pub(super) fn hold(&mut self, id: ConnId, until: Duration, input: Input) {
        let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) else { return };
        let hold = conn.hold.get_or_insert(Hold { until, input });
        hold.until = hold.until.max(until);
        if input == Input::Unread {
            hold.input = Input::Unread;
        }
        if until < UNTIL_CALM {
            self.schedule_at(until, Step::Release(id));
        }
    }

    pub(super) fn release(&mut self, id: ConnId) {
        if self.conns.get(&id).and_then(|conn| conn.hold).is_some_and(|hold| hold.until <= self.now)
        {
            self.lift_hold(id);
        }
    }

    fn lift_hold(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        conn.hold = None;
        conn.wake();
        for exchange in std::mem::take(&mut conn.parked) {
            self.advance(exchange);
        }
    }

    /// Called when the faults end. Lifts timed holds, drops whatever was held until now, and leaves
    /// permanent holds in place.
    pub(super) fn end_holds(&mut self) {
        self.end_session_holds();
        for id in self.conn_ids(&Conn::is_held) {
            match self.conns.get(&id).and_then(|conn| conn.hold).map(|hold| hold.until) {
                Some(FOREVER) => {}
                Some(UNTIL_CALM) => self.cut_conn(id, &Cut::default()),
                _ => self.lift_hold(id),
            }
        }
    }

    pub(super) fn hold_session(&mut self, id: SessionId, until: Duration) {
        // Without session ids a client cannot ask for a new session. So a shared session that
        // stalls indefinitely is retired, and new sockets get a new one.
        let retires =
            until >= UNTIL_CALM && self.shared_session.take_if(|shared| *shared == id).is_some();
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.held_until = session.held_until.max(until);
        let busy = |conn: &Conn| retires || conn.response.is_some() || conn.group.is_some();
        for conn in self.conn_ids(&|conn| conn.session == Some(id) && busy(conn)) {
            self.hold(conn, until, Input::Read);
        }
        if retires {
            self.forget_session(id, Side::Server);
        }
    }

    fn end_session_holds(&mut self) {
        let mut lost = Vec::new();
        for (id, session) in &mut self.sessions {
            if session.held_until != FOREVER
                && std::mem::take(&mut session.held_until) == UNTIL_CALM
            {
                lost.push(*id);
            }
        }
        for id in lost {
            self.drop_client(id, &Cut::default());
        }
    }

    /// Queues the exchange until the hold on its connection ends. Returns whether there is a hold.
    pub(super) fn park_if_held(&mut self, id: ExchangeId, conn: Option<ConnId>) -> bool {
        match conn.and_then(|conn| self.conns.get_mut(&conn)) {
            Some(conn) if conn.is_held() => {
                conn.parked.push(id);
                true
            }
            _ => false,
        }
    }
}
