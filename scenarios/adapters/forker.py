"""Saves a Python adapter's imports from being repeated in every run.

Usage: python -c FORKER 'MODULE...' (SCRIPT [ARG]... | -c SOURCE)

It loads the adapter under another name than `__main__`, imports the modules, and prints `ready` or else why it cannot
fork. Then it reads one line for each run. The run gets a process of its own, forked from one that has never made a
client, and a parent that becomes its reaper.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

LOAD_LIMIT_S = 120


def runner(program: list[str]) -> Callable[[str], object]:
    """A function that runs the adapter as a module of the given name."""
    if program[0] == "-c":
        sys.argv = ["-c"]
        code = compile(program[1], "adapter", "exec")
        return lambda name: exec(code, {"__name__": name})
    sys.argv = program
    sys.path[0] = os.path.dirname(os.path.realpath(program[0]))
    return lambda name: runpy.run_path(program[0], run_name=name)


def load(run_as: Callable[[str], object], modules: list[str]) -> str:
    """Returns the line for the harness."""
    signal.alarm(LOAD_LIMIT_S)  # It ends the forker, which the harness reports.
    try:
        run_as("adapter")
    except SystemExit:
        pass  # With no test of `__name__`, it has run to the end of its empty input.
    except Exception as error:
        return f"loading it raised {error!r}"
    for module in modules:
        with suppress(ImportError):
            importlib.import_module(module)
    signal.alarm(0)
    sys.stdout.flush()
    sys.stderr.flush()
    if threads := [it.name for it in threading.enumerate() if it is not threading.main_thread()]:
        return f"loading it starts the thread {threads[0]!r}, which a forked process would lack"
    return "ready"


def wait_for_a_run(requests: IO[bytes]) -> dict[str, Any]:
    """Returns only in a new child."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with requests:
        for line in requests:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                run: dict[str, Any] = json.loads(line)
                return run
    sys.exit()


def become_the_adapter(run: dict[str, Any]) -> None:
    os.setpgid(0, 0)
    for number, (path, mode) in enumerate(zip(run["stdio"], [os.O_RDONLY, os.O_WRONLY, os.O_WRONLY], strict=True)):
        pipe = os.open(path, mode)
        os.dup2(pipe, number)
        os.close(pipe)
    if adapter := os.fork():
        os.execv(run["reaper"][0], [*run["reaper"], "--adopt", str(adapter)])
    os.environ.update(run["variables"])
    tempfile.tempdir = None  # An import may have looked up the forker's own folder.


def main() -> None:
    _, modules, *program = sys.argv
    requests, status = os.dup(0), os.dup(1)
    # While it loads, the adapter must neither read a request nor fill a pipe.
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nothing, number)
    os.close(nothing)
    run_as = runner(program)
    with open(status, "w") as harness:
        print(load(run_as, modules.split()), file=harness)
    # Otherwise each run's first collection would copy every page of the imports.
    gc.freeze()
    become_the_adapter(wait_for_a_run(open(requests, "rb", buffering=0)))
    run_as("__main__")


main()
