use std::process::Stdio;

use nix::unistd::Pid;
use tokio::process::Command;

use super::*;
use crate::world::live::Attempt;

/// Runs Python on a virtual clock, and returns what it printed and how much virtual time passed.
fn python(source: &str) -> (String, Duration) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let thread = RunThread::follow(&mut builder);
    builder.enable_all().build().unwrap().block_on(async {
        let clock = VirtualClock::new(SharedClock::new(Method::Preload).unwrap());
        let mut command = Command::new("python3");
        command
            .args(["-c", source])
            .envs(clock.shared().variables())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let child = command.spawn().unwrap();
        clock.start();
        let _driver = ClockDriver::start(
            clock.clone(),
            Pid::from_raw(child.id().unwrap() as i32),
            thread,
            Attempt::First,
        );
        let output = tokio::time::timeout(Duration::from_secs(120), child.wait_with_output())
            .await
            .unwrap()
            .unwrap();
        assert!(output.status.success());
        (String::from_utf8(output.stdout).unwrap(), clock.now())
    })
}

#[test]
fn every_kind_of_wait_ends_at_its_virtual_deadline() {
    let (printed, passed) = python(include_str!("waits.py"));
    assert_eq!(printed.lines().filter(|line| line.ends_with(" 60 60")).count(), 12, "{printed}");
    assert_eq!(passed.as_secs() / 3600, 12);
}

#[test]
fn no_time_is_skipped_while_any_thread_works() {
    let source = "
import threading, time
threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
began = time.monotonic()
while time.process_time() < 0.5: pass
print(0 < time.monotonic() - began < 60)";
    assert_eq!(python(source).0, "True\n");
}

#[test]
fn time_in_which_the_subject_gets_no_processor_does_not_count() {
    // The child is off the clock, and holds its parent up for a real second.
    let source = "
import subprocess, time
began = time.monotonic()
subprocess.run(['/bin/sleep', '1'], env={})
print(time.monotonic() - began < 0.9)";
    assert_eq!(python(source).0, "True\n");
}
