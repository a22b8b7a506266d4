//! The real [`Environment`]: this machine's sockets, processes and clock.

mod group;

use std::{ffi::OsStr, io, net::SocketAddr, process::Stdio, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    time::Instant,
};

use crate::env::{Child, Command, Environment, Socket};

/// Keeps a quiet event stream alive in a NAT's table, and finds out if it has been dropped from
/// there.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);

/// What a program needs in order to run, find its files and reach the network, on Unix and on
/// Windows.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "DISPLAY",
    "WAYLAND_DISPLAY", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE",
    "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH",
    "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE", "PROGRAMDATA", "PROGRAMFILES",
    "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR",
];

/// This machine. It needs a tokio runtime with I/O and time enabled.
///
/// A child gets the variables of its entry, and of the application's only the basic ones (`PATH`,
/// `HOME`, locale, proxies and the like), so that one server's keys do not reach another.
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
        let mut command = tokio::process::Command::new(program(spec));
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

/// Windows itself finds only `.exe` files by their bare names, and `npx` there is `npx.cmd`.
#[cfg(windows)]
fn program(spec: &Command) -> impl AsRef<OsStr> {
    let own_path = spec.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
    let path = own_path.map(|(_, path)| path.into()).or_else(|| std::env::var_os("PATH"));
    let here = std::env::current_dir().unwrap_or_default();
    let cwd = here.join(spec.cwd.as_deref().unwrap_or(&here));
    which::which_in(&spec.program, path, cwd).unwrap_or_else(|_| spec.program.clone().into())
}

#[cfg(not(windows))]
fn program(spec: &Command) -> impl AsRef<OsStr> {
    &spec.program
}

fn is_basic(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    name.starts_with("LC_") || name.starts_with("XDG_") || INHERITED.contains(&name.as_str())
}

/// Takes IPv6 and IPv4 addresses in turn, as RFC 8305 does, so that a family that is broken as a
/// whole costs only one wait.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<String> {
    let mut seen = [0, 0];
    let mut ranked = Vec::new();
    for address in addresses {
        let rank = &mut seen[usize::from(address.is_ipv6())];
        *rank += 1;
        ranked.push(match address {
            SocketAddr::V6(it) if it.scope_id() != 0 => {
                (*rank, format!("{}%{}", it.ip(), it.scope_id()))
            }
            _ => (*rank, address.ip().to_string()),
        });
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

impl Environment for System {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let address = (host.to_owned(), port);
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream)
                .set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE))?;
            Ok(Box::new(stream) as Box<dyn Socket>)
        })
    }

    fn resolve(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        let name = (host.to_owned(), 0);
        Box::pin(async move { Ok(alternate_families(lookup_host(name).await?.collect())) })
    }

    fn spawn(&self, command: &Command) -> BoxFuture<'static, io::Result<Child>> {
        let (system, command) = (*self, command.clone());
        Box::pin(async move {
            // Starting a program blocks the thread. The calls that the last child took with it fail
            // first.
            tokio::task::yield_now().await;
            system.start(&command)
        })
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{fs, thread};

    use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::default();
        command.program = "sh".into();
        command.args = vec!["-c".into(), script.into()];
        command
    }

    async fn first_line(child: &mut Child) -> String {
        BufReader::new(&mut child.stdout).lines().next_line().await.unwrap().unwrap()
    }

    /// The state letter of a process, unless it is gone altogether.
    fn state(pid: &str) -> Option<char> {
        fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit(") ").next()?.chars().next()
    }

    fn eventually(mut holds: impl FnMut() -> bool) -> bool {
        (0..2_000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            holds()
        })
    }

    #[tokio::test]
    async fn the_childs_exit_is_seen_while_a_grandchild_lives_and_a_signal_reaches_that_too() {
        let mut child = System::default().spawn(&shell("sleep 60 & exit 3")).await.unwrap();
        assert_eq!(child.process.exited().await, Some(3));
        assert!(child.process.group_alive());
        child.process.terminate();
        assert!(eventually(|| !child.process.group_alive()));
        assert_eq!(child.process.exited().await, Some(3));
    }

    #[test]
    fn a_stubborn_group_is_killed_and_reaped_when_its_runtime_ends() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let pids = runtime.block_on(async {
            let script = shell("trap '' TERM; sleep 60 & echo $$ $!; wait");
            let mut child = System::default().spawn(&script).await.unwrap();
            let pids = first_line(&mut child).await;
            tokio::spawn(async move { child.process.exited().await });
            pids
        });
        drop(runtime);
        let (child, grandchild) = pids.split_once(' ').unwrap();
        assert!(eventually(|| state(child).is_none()));
        // Reaping an orphan is the first process's job.
        assert!(eventually(|| matches!(state(grandchild), None | Some('Z'))));
    }

    #[tokio::test]
    async fn a_child_gets_its_entrys_variables_and_only_the_basic_ones_of_the_application() {
        let mut command = shell("echo $OWN ${PATH:+path} $CARGO_PKG_NAME");
        command.env.insert("OWN".into(), "own".into());
        for (system, seen) in [
            (System::default(), "own path\n"),
            (System::default().inherit_all_vars(), "own path mcp-resilient-client\n"),
        ] {
            let (mut child, mut output) = (system.spawn(&command).await.unwrap(), String::new());
            child.stdout.read_to_string(&mut output).await.unwrap();
            assert_eq!(output, seen);
        }
    }

    #[test]
    fn the_families_of_addresses_take_turns() {
        let found = ["[::1]:0", "[::2]:0", "[::3]:0", "127.0.0.1:0", "127.0.0.2:0"];
        let ordered = alternate_families(found.map(|it| it.parse().unwrap()).to_vec());
        assert_eq!(ordered, ["::1", "127.0.0.1", "::2", "127.0.0.2", "::3"]);
    }

    #[tokio::test]
    async fn a_missing_directory_is_not_blamed_on_the_program() {
        let mut command = shell("");
        command.cwd = Some("/no/such/place".into());
        let error = System::default().spawn(&command).await.err().unwrap();
        assert_eq!(error.to_string(), r#"no directory "/no/such/place" to run in"#);
    }
}
