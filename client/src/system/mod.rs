//! The real [`Environment`]: this machine's sockets, processes and clock.

mod group;

use std::{ffi::OsStr, io, process::Stdio};

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use tokio::{net::TcpStream, time::Instant};

use crate::env::{Child, Command, Environment, Socket};

/// What a program needs in order to run, find its files and reach the network, on Unix and on Windows.
const INHERITED: &str = "PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG DISPLAY WAYLAND_DISPLAY \
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
    APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES \
    SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE WINDIR";

/// This machine. It needs a tokio runtime with I/O and time enabled.
///
/// A child gets the variables of its entry, and of the application's only the basic ones (`PATH`, `HOME`, locale,
/// proxies and the like), so that one server's keys do not reach another.
#[derive(Clone, Copy, Debug, Default)]
pub struct System {
    inherit_all_vars: bool,
}

impl System {
    /// Passes all of the application's variables on to children.
    #[must_use]
    pub fn inherit_all_vars(mut self) -> Self {
        self.inherit_all_vars = true;
        self
    }

    fn start(&self, spec: &Command) -> io::Result<Child> {
        let mut command = tokio::process::Command::new(&spec.program);
        if !self.inherit_all_vars {
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_basic(name)));
        }
        command.args(&spec.args).envs(&spec.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(cwd) = &spec.cwd {
            // The system would report this as if the program were missing.
            if !cwd.is_dir() {
                return Err(io::Error::new(
                    io::ErrorKind::NotFound,
                    format!("no directory {cwd:?} to run in"),
                ));
            }
            command.current_dir(cwd);
        }
        group::spawn(command)
    }
}

fn is_basic(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    name.starts_with("LC_") || name.starts_with("XDG_") || INHERITED.split(' ').any(|basic| basic == name)
}

impl Environment for System {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let address = (host.to_owned(), port);
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Socket>)
        })
    }

    fn spawn(&self, command: &Command) -> BoxFuture<'static, io::Result<Child>> {
        future::ready(self.start(command)).boxed()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        tokio::time::sleep_until(deadline).boxed()
    }

    fn seed(&self) -> u64 {
        fastrand::u64(..)
    }

    fn var(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}
