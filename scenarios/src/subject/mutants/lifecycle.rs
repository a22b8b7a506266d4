//! Bugs in deciding when to connect, wait, give up and shut down.

use std::time::Duration;

use mcp_resilient_client::{
    State,
    seams::{Cause, Failure, Input, Machine, Order, Output, Probe, Report},
};

use super::{
    FOR_EVER, Mutant,
    bent::{Bent, loss},
};

/// A request that clears the budget and connects at once.
const START_AFRESH: Input = Input::Reconnect { changed: true };

pub(super) const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "handshake-is-proof",
        bug: "Clears its retry budget at every handshake, so a server that dies after one is respawned without end.",
        apply: |parts| {
            parts.on_output(|bent, output| match output {
                Output::Transition { to: State::Serving, .. } => {
                    bent.flag = true;
                    bent.report(Report::Doubt);
                    Some(output)
                }
                Output::To(_, Order::Probe(probe)) if std::mem::take(&mut bent.flag) => {
                    bent.pass(probe)
                }
                output => Some(output),
            });
        },
    },
    Mutant {
        name: "busy-drops-are-free",
        bug: "Does not charge a drop that had calls in flight, so a busy caller keeps a storm going.",
        apply: |parts| {
            parts.on_input(|bent, mut input| {
                let is_busy_drop = loss(&mut input).is_some()
                    && bent.is(State::Serving)
                    && !bent.in_flight.is_empty();
                Some(if is_busy_drop { START_AFRESH } else { input })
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
        bug: "Takes the calls that its own reconnect broke for a permanent failure of the server, and parks.",
        apply: |parts| {
            parts.on_input(|bent, input| match input {
                Input::Reconnect { .. } if !bent.in_flight.is_empty() => Some(Input::From(
                    bent.epoch,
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
            parts.bend(
                |bent, mut input| {
                    bent.flag = loss(&mut input).is_some();
                    Some(input)
                },
                |bent, output| match output {
                    Output::Finish(call, Err(_))
                        if bent.in_flight.contains(&call)
                            && (bent.flag || bent.is(State::Closing)) =>
                    {
                        bent.delay(bent.deadlines[&call], output)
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
            parts.on_output(|bent, output| {
                if let Output::To(_, Order::Send(call)) = output {
                    bent.feed(Input::Repeatable(call));
                }
                Some(output)
            });
        },
    },
    Mutant {
        name: "parks-for-ever",
        bug: "Once its budget is spent, never tries the server again.",
        apply: |parts| {
            parts.on_input(|bent, input| {
                let policy = bent.machine.policy();
                let retries = if bent.flag { policy.retries } else { policy.first_retries };
                bent.flag |= bent.is(State::Serving);
                let is_last_straw = bent.machine.status().failures >= retries;
                give_up(input, |_| is_last_straw)
            });
        },
    },
    Mutant {
        name: "first-failure-is-final",
        bug: "Never tries again if its very first attempt fails.",
        apply: |parts| {
            parts.on_input(|bent, input| {
                bent.flag |= bent.is(State::Serving);
                give_up(input, |_| !bent.flag)
            });
        },
    },
    Mutant {
        name: "budget-never-clears",
        bug: "Counts drops over its whole life, however far apart, and gives up at the sixth.",
        apply: |parts| parts.bend(give_up_after_six, count_closes),
    },
    Mutant {
        name: "never-probes",
        bug: "Takes a connection to be alive until it closes, so it keeps using one that has gone silent.",
        apply: |parts| {
            parts.on_output(|bent, output| match output {
                Output::To(_, Order::Probe(probe)) => bent.pass(probe),
                output => Some(output),
            });
        },
    },
    Mutant {
        name: "breaker-stays-open",
        bug: "Opens its breaker after three failed calls, and nothing ever closes it.",
        apply: |parts| {
            parts.bend(
                |bent, input| match input {
                    Input::Call { call, .. } if bent.count >= 3 => {
                        bent.turn_away(call, "the breaker is open")
                    }
                    input => Some(input),
                },
                |bent, output| {
                    if let Output::Finish(_, result) = &output {
                        bent.count = if result.is_ok() { 0 } else { bent.count + 1 };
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
            parts.on_output(|bent, output| {
                bent.flag |= output == Output::Withdraw;
                (!bent.flag || output != Output::Publish).then_some(output)
            });
        },
    },
    Mutant {
        name: "keeps-first-catalogue",
        bug: "Does not take up the tools that a new connection lists.",
        apply: |parts| {
            parts.bend(
                |bent, input| {
                    bent.flag = matches!(input, Input::From(_, Report::Connected { .. }));
                    bent.count += u32::from(bent.flag);
                    Some(input)
                },
                |bent, output| {
                    (output != Output::Publish || !bent.flag || bent.count == 1).then_some(output)
                },
            );
        },
    },
    Mutant {
        name: "refresh-needs-session",
        bug: "Crashes if its session goes while it is listing the tools again.",
        apply: |parts| {
            parts.bend(
                |bent, input| {
                    bent.flag &= !matches!(input, Input::From(_, Report::Refreshed(Ok(()))));
                    Some(input)
                },
                |bent, output| {
                    bent.flag |= matches!(output, Output::To(_, Order::Refresh));
                    assert!(
                        !bent.flag || !matches!(output, Output::To(_, Order::Close { .. })),
                        "the refresh has no session"
                    );
                    Some(output)
                },
            );
        },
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
        apply: |parts| parts.policy.connect_timeout = FOR_EVER,
    },
    Mutant {
        name: "no-call-timeout",
        bug: "Waits for a call's reply for ever.",
        apply: |parts| {
            parts.on_input(|_, input| match input {
                Input::Call { call, extend, .. } => {
                    Some(Input::Call { call, timeout: FOR_EVER, extend })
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
                let unauthorized =
                    loss(&mut input).is_some_and(|failure| failure.cause == Cause::Unauthorized);
                Some(if unauthorized { START_AFRESH } else { input })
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
            parts.on_input(|bent, input| {
                let is_waiting = [State::Connecting, State::Backoff, State::Parked]
                    .iter()
                    .any(|&state| bent.is(state));
                if input == Input::Shutdown && is_waiting {
                    bent.flag = true;
                    return None;
                }
                let wait_is_over = matches!(input, Input::Timeout | Input::From(..));
                Some(if bent.flag && wait_is_over && !bent.is(State::Closing) {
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
    let failure = loss(&mut input).filter(|failure| is_final(failure)).cloned();
    match (failure, input) {
        (Some(mut failure), Input::From(epoch, _)) => {
            failure.cause = Cause::Disabled;
            Some(Input::From(epoch, Report::Failed(failure)))
        }
        (_, input) => Some(input),
    }
}

fn count_closes(bent: &mut Bent, output: Output) -> Option<Output> {
    bent.count += u32::from(matches!(output, Output::Transition { to: State::Closing, .. }));
    Some(output)
}

fn give_up_after_six(bent: &mut Bent, input: Input) -> Option<Input> {
    match input {
        Input::From(epoch, Report::Connected { .. }) if bent.count >= 6 => Some(Input::From(
            epoch,
            Report::Failed(Failure::new(Cause::Disabled, "too many reconnects")),
        )),
        input => Some(input),
    }
}
