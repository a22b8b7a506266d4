//! Bugs in deciding when to connect, wait, give up and shut down.

use std::time::Duration;

use mcp_resilient_client::{
    State,
    seams::{Cause, Failure, Input, Machine, Order, Output, Probe, Report},
};

use super::{
    FOREVER, Mutant,
    machine::{MutatedMachine, connection_failure},
};

/// A request that clears the budget and connects at once.
const RESET_AND_RECONNECT: Input = Input::Reconnect { changed: true };

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "handshake-is-proof",
        bug: "Clears its retry budget at every handshake, so a server that dies after one is \
              respawned without end.",
        apply: |parts| {
            parts.on_output(|machine, output| match output {
                Output::Transition { to: State::Serving, .. } => {
                    machine.flag = true;
                    machine.report(Report::Doubt);
                    Some(output)
                }
                Output::To(_, Order::Probe(probe)) if std::mem::take(&mut machine.flag) => {
                    machine.fake_probe_success(probe)
                }
                output => Some(output),
            });
        },
    },
    Mutant {
        name: "busy-drops-are-free",
        bug: "Does not charge a drop that had calls in flight, so a busy caller keeps a storm \
              going.",
        apply: |parts| {
            parts.on_input(|machine, mut input| {
                let is_busy_drop = connection_failure(&mut input).is_some()
                    && machine.is_in(State::Serving)
                    && !machine.in_flight.is_empty();
                Some(if is_busy_drop { RESET_AND_RECONNECT } else { input })
            });
        },
    },
    Mutant {
        name: "constant-retry",
        bug: "Retries every two seconds for as long as the server is down.",
        apply: |parts| {
            let pause = Duration::from_secs(2);
            parts.policy = parts.policy.clone().backoff(pause).backoff_max(pause).parked_max(pause);
        },
    },
    Mutant {
        name: "teardown-is-a-failure",
        bug: "Takes the calls that its own reconnect broke for a permanent failure of the server, \
              and parks.",
        apply: |parts| {
            parts.on_input(|machine, input| match input {
                Input::Reconnect { .. } if !machine.in_flight.is_empty() => Some(Input::From(
                    machine.epoch,
                    Report::Failed(Failure::new(Cause::Permanent, "calls were torn down")),
                )),
                input => Some(input),
            });
        },
    },
    Mutant {
        name: "calls-outlive-connection",
        bug: "Leaves the calls of a lost connection to wait out their timeouts.",
        apply: |parts| {
            parts.on_input_and_output(
                |machine, mut input| {
                    machine.flag = connection_failure(&mut input).is_some();
                    Some(input)
                },
                |machine, output| match output {
                    Output::Finish(call, Err(_))
                        if machine.in_flight.contains(&call)
                            && (machine.flag || machine.is_in(State::Closing)) =>
                    {
                        machine.delay(machine.deadlines[&call], output)
                    }
                    output => Some(output),
                },
            );
        },
    },
    Mutant {
        name: "resends-every-call",
        bug: "Sends a call again after a lost reply, whether or not it has side effects.",
        apply: |parts| {
            parts.on_output(|machine, output| {
                if let Output::To(_, Order::Send(call)) = output {
                    machine.feed(Input::Repeatable(call));
                }
                Some(output)
            });
        },
    },
    Mutant {
        name: "parks-for-ever",
        bug: "Once its budget is spent, never tries the server again.",
        apply: |parts| {
            parts.on_input(|machine, input| {
                let policy = machine.inner.policy();
                let retries = if machine.flag { policy.retries } else { policy.first_retries };
                machine.flag |= machine.is_in(State::Serving);
                let is_budget_spent = machine.inner.status().failures >= retries;
                give_up(input, |_| is_budget_spent)
            });
        },
    },
    Mutant {
        name: "first-failure-is-final",
        bug: "Never tries again if its very first attempt fails.",
        apply: |parts| {
            parts.on_input(|machine, input| {
                machine.flag |= machine.is_in(State::Serving);
                give_up(input, |_| !machine.flag)
            });
        },
    },
    Mutant {
        name: "budget-never-clears",
        bug: "Counts drops over its whole life, however far apart, and gives up at the sixth.",
        apply: |parts| parts.on_input_and_output(give_up_after_six, count_closes),
    },
    Mutant {
        name: "never-probes",
        bug: "Takes a connection to be alive until it closes, so it keeps using one that has gone \
              silent.",
        apply: |parts| {
            parts.on_output(|machine, output| match output {
                Output::To(_, Order::Probe(probe)) => machine.fake_probe_success(probe),
                output => Some(output),
            });
        },
    },
    Mutant {
        name: "breaker-stays-open",
        bug: "Opens its breaker after three failed calls, and nothing ever closes it.",
        apply: |parts| {
            parts.on_input_and_output(
                |machine, input| match input {
                    Input::Call { call, .. } if machine.count >= 3 => {
                        machine.reject_call(call, "the breaker is open")
                    }
                    input => Some(input),
                },
                |machine, output| {
                    if let Output::Finish(_, result) = &output {
                        machine.count = if result.is_ok() { 0 } else { machine.count + 1 };
                    }
                    Some(output)
                },
            );
        },
    },
    Mutant {
        name: "tools-stay-withdrawn",
        bug: "Withdraws its tools on parking, and does not publish them when the server is back.",
        apply: |parts| {
            parts.on_output(|machine, output| {
                machine.flag |= output == Output::Withdraw;
                (!machine.flag || output != Output::Publish).then_some(output)
            });
        },
    },
    Mutant {
        name: "keeps-first-catalogue",
        bug: "Does not take up the tools that a new connection lists.",
        apply: |parts| {
            parts.on_input_and_output(
                |machine, input| {
                    machine.flag = matches!(input, Input::From(_, Report::Connected { .. }));
                    machine.count += u32::from(machine.flag);
                    Some(input)
                },
                |machine, output| {
                    (output != Output::Publish || !machine.flag || machine.count == 1)
                        .then_some(output)
                },
            );
        },
    },
    Mutant {
        name: "refresh-needs-session",
        bug: "Loses its tools for good if its session ends while it is listing them again.",
        apply: |parts| parts.on_input_and_output(note_refresh_done, fail_refresh_on_close),
    },
    Mutant {
        name: "ping-silence-is-death",
        bug: "Replaces a connection whose ping goes unanswered, without asking anything else.",
        apply: |parts| {
            parts.on_output(|_, output| {
                (!matches!(output, Output::To(_, Order::Probe(Probe::List)))).then_some(output)
            });
        },
    },
    Mutant {
        name: "ping-error-is-death",
        bug: "Replaces a connection whose ping gets an error.",
        apply: |parts| {
            parts.on_input(|_, input| match input {
                Input::From(epoch, Report::ProbeEnded(Probe::Ping, Err(failure))) => {
                    Some(Input::From(epoch, Report::Failed(failure)))
                }
                input => Some(input),
            });
        },
    },
    Mutant {
        name: "no-connect-timeout",
        bug: "Waits for a handshake for ever.",
        apply: |parts| parts.policy.connect_timeout = FOREVER,
    },
    Mutant {
        name: "no-call-timeout",
        bug: "Waits for a call's reply for ever.",
        apply: |parts| {
            parts.on_input(|_, input| match input {
                Input::Call { call, extend, .. } => {
                    Some(Input::Call { call, timeout: FOREVER, extend })
                }
                input => Some(input),
            });
        },
    },
    Mutant {
        name: "hammers-on-401",
        bug: "Answers every 401 with a new connection at once.",
        apply: |parts| {
            parts.on_input(|_, mut input| {
                let unauthorized = connection_failure(&mut input)
                    .is_some_and(|failure| failure.cause == Cause::Unauthorized);
                Some(if unauthorized { RESET_AND_RECONNECT } else { input })
            });
        },
    },
    Mutant {
        name: "401-is-final",
        bug: "Gives the server up at its first 401.",
        apply: |parts| {
            parts.on_input(|_, input| {
                give_up(input, |failure| failure.cause == Cause::Unauthorized)
            });
        },
    },
    Mutant {
        name: "shutdown-waits-its-turn",
        bug: "Notices a shutdown only when its present wait is over.",
        apply: |parts| {
            parts.on_input(|machine, input| {
                let is_waiting = [State::Connecting, State::Backoff, State::Parked]
                    .iter()
                    .any(|&state| machine.is_in(state));
                if input == Input::Shutdown && is_waiting {
                    machine.flag = true;
                    return None;
                }
                let wait_is_over = matches!(input, Input::Timeout | Input::From(..));
                Some(if machine.flag && wait_is_over && !machine.is_in(State::Closing) {
                    Input::Shutdown
                } else {
                    input
                })
            });
        },
    },
];

/// Turns a final loss into one after which the machine waits to be asked.
fn give_up(mut input: Input, is_final: impl Fn(&Failure) -> bool) -> Option<Input> {
    let failure = connection_failure(&mut input).filter(|failure| is_final(failure)).cloned();
    match (failure, input) {
        (Some(mut failure), Input::From(epoch, _)) => {
            (failure.cause, failure.turned_away) = (Cause::Disabled, false);
            Some(Input::From(epoch, Report::Failed(failure)))
        }
        (_, input) => Some(input),
    }
}

fn count_closes(machine: &mut MutatedMachine, output: Output) -> Option<Output> {
    machine.count += u32::from(matches!(output, Output::Transition { to: State::Closing, .. }));
    Some(output)
}

fn give_up_after_six(machine: &mut MutatedMachine, input: Input) -> Option<Input> {
    match input {
        Input::From(epoch, Report::Connected { .. }) if machine.count >= 6 => Some(Input::From(
            epoch,
            Report::Failed(Failure::new(Cause::Disabled, "too many reconnects")),
        )),
        input => Some(input),
    }
}

/// Clears the flag that says that a refresh of the tools is in progress.
fn note_refresh_done(machine: &mut MutatedMachine, input: Input) -> Option<Input> {
    if matches!(input, Input::From(_, Report::Refreshed(Ok(())))) {
        machine.flag = false;
    }
    Some(input)
}

/// Models a refresh task that crashes when its session disappears. The old tools are gone, and
/// nothing is left to publish new ones.
fn fail_refresh_on_close(machine: &mut MutatedMachine, output: Output) -> Option<Output> {
    let has_crashed = machine.count > 0;
    match output {
        Output::To(_, Order::Refresh) => machine.flag = true,
        Output::To(_, Order::Close { .. }) if machine.flag && !has_crashed => {
            machine.count += 1;
            machine.emit(Output::Withdraw);
        }
        Output::Publish if has_crashed => return None,
        _ => {}
    }
    Some(output)
}
