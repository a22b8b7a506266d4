//! A stdio server as a group of processes: the server, and perhaps a launcher and a helper.

use tokio::sync::watch;

use super::{
    Engine,
    conn::{Ending, OutboxItem, Pipe},
    hold::Input,
    ids::{ConnId, SessionId},
};
use crate::{
    event::{Event, Side},
    fault::Habits,
    span::Span,
    termination::{Exit, Signal, SignalTarget},
    wire::MAX_INPUT,
};

pub(super) struct ProcessGroup {
    pub stdout_open: bool,
    stdin_open: bool,
    habits: Habits,
    helper_alive: bool,
    /// How the server ended.
    server_exit: Option<Exit>,
    /// How the client's own child ended: the launcher if there is one, else the server.
    leader_exit: watch::Sender<Option<Exit>>,
}

impl ProcessGroup {
    pub fn reads_stdin(&self) -> bool {
        self.stdin_open && self.server_exit.is_none()
    }

    pub fn add_habits(&mut self, more: Habits) {
        self.habits.launcher |= more.launcher;
        self.habits.helper |= more.helper;
        self.habits.ignore_eof |= more.ignore_eof;
        self.habits.ignore_term |= more.ignore_term;
        self.habits.lock |= more.lock;
        self.helper_alive = self.habits.helper;
    }

    fn end_leader(&self, exit: Exit) {
        if self.leader_exit.borrow().is_none() {
            self.leader_exit.send_replace(Some(exit));
        }
    }
}

impl Engine {
    /// Starts a process on a new connection, and returns its session.
    pub(super) fn spawn(&mut self, id: ConnId) -> SessionId {
        let holds_lock = |group: &ProcessGroup| group.habits.lock && group.server_exit.is_none();
        let locked_out = self.conns.values().filter_map(|conn| conn.group.as_ref()).any(holds_lock);
        let session = self.start_session(Some(id));
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.session = Some(session);
            conn.group = Some(ProcessGroup {
                stdout_open: true,
                stdin_open: true,
                habits: Habits::default(),
                helper_alive: false,
                server_exit: None,
                leader_exit: watch::Sender::new(None),
            });
        }
        if locked_out {
            self.push(
                id,
                OutboxItem::Bytes(Pipe::Stderr, "another instance holds the lock\n".into()),
            );
            self.exit(id, Exit::Status(1), Side::Server);
        } else if self.settings.startup > Span::ZERO {
            self.hold(id, self.deadline(Some(self.settings.startup)), Input::Unread);
        }
        session
    }

    pub fn habits(&self, id: ConnId) -> Habits {
        self.conns
            .get(&id)
            .and_then(|conn| conn.group.as_ref())
            .map(|group| group.habits)
            .unwrap_or_default()
    }

    pub fn leader_exit(&mut self, id: ConnId) -> watch::Receiver<Option<Exit>> {
        self.group(id).map_or_else(
            || watch::channel(Some(Exit::Status(0))).1,
            |group| group.leader_exit.subscribe(),
        )
    }

    pub(super) fn group(&mut self, id: ConnId) -> Option<&mut ProcessGroup> {
        self.conns.get_mut(&id)?.group.as_mut()
    }

    /// Handles each complete line of input. Only the last `new_bytes` bytes can hold a newline,
    /// since the rest has been searched before.
    pub(super) fn read_lines(&mut self, id: ConnId, mut new_bytes: usize) {
        while let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) {
            let searched = conn.input.len() - new_bytes;
            let Some(offset) = conn.input[searched..].iter().position(|&byte| byte == b'\n') else {
                if conn.input.len() > MAX_INPUT {
                    conn.push(OutboxItem::Bytes(
                        Pipe::Stderr,
                        "a line of input is over 16 MiB\n".into(),
                    ));
                    self.exit(id, Exit::Status(1), Side::Server);
                }
                return;
            };
            let line = conn.input.split_to(searched + offset + 1);
            new_bytes = conn.input.len();
            if !line.trim_ascii().is_empty() {
                self.arrive(id, None, line.trim_ascii());
            }
        }
    }

    pub(super) fn stdin_closed(&mut self, id: ConnId) {
        let Some(group) = self.group(id) else { return };
        group.stdin_open = false;
        let exits = !group.habits.ignore_eof;
        self.emit(Event::StdinClosed { conn: id.into() });
        if exits {
            self.exit(id, Exit::Status(0), Side::Client);
        }
    }

    /// The server exits, once it has written what it was writing.
    pub(super) fn exit(&mut self, id: ConnId, exit: Exit, by: Side) {
        let Some(conn) = self.conns.get_mut(&id).filter(|conn| !conn.closing) else { return };
        conn.interrupt();
        conn.push(OutboxItem::Exit(exit, by));
        if let Some(session) = conn.session {
            self.drop_session(session, by);
        }
    }

    pub(super) fn server_exited(&mut self, id: ConnId, exit: Exit, by: Side) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        let Some(group) = conn.group.as_mut().filter(|group| group.server_exit.is_none()) else {
            return;
        };
        group.server_exit = Some(exit);
        group.end_leader(exit);
        conn.discard_from(0);
        conn.closing = true;
        if let Some(session) = conn.session {
            self.drop_session(session, by);
        }
        self.emit(Event::Exited { conn: id.into(), exit, by });
        self.reap(id, by);
    }

    pub fn signal(&mut self, id: ConnId, signal: Signal, target: SignalTarget) {
        let Some(group) = self.group(id) else { return };
        let whole_group = target == SignalTarget::Group;
        let reaches_server = whole_group || !group.habits.launcher;
        let ends_server = reaches_server && (signal == Signal::Kill || !group.habits.ignore_term);
        group.helper_alive &= !whole_group;
        if group.habits.launcher {
            group.end_leader(Exit::Signal(signal));
        }
        self.emit(Event::Signalled { conn: id.into(), signal, target });
        if ends_server {
            self.server_exited(id, Exit::Signal(signal), Side::Client);
        }
        self.reap(id, Side::Client);
    }

    pub(super) fn kill_group(&mut self, id: ConnId, by: Side) {
        let Some(group) = self.group(id) else { return };
        group.helper_alive = false;
        self.server_exited(id, Exit::Signal(Signal::Kill), by);
        self.reap(id, by);
    }

    /// Closes the connection if the whole group is gone.
    fn reap(&mut self, id: ConnId, by: Side) {
        if let Some(&mut ProcessGroup { helper_alive: false, server_exit: Some(exit), .. }) =
            self.group(id)
        {
            self.close(id, Ending::Process(exit), by);
        }
    }
}
