"""Saves a Python adapter's imports from being repeated in every run.

Usage: python -c FORKER ADAPTER_SOURCE MODULE...

It imports, and then reads one line for each run. The run gets a process of its own, forked from one that has
never made a client, and a parent that becomes its reaper.
"""

import gc
import importlib
import json
import os
import signal
import sys
from contextlib import suppress
from typing import Any


def wait_for_a_run() -> dict[str, Any]:
    """Returns only in a new child."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with open(os.dup(0), "rb", buffering=0) as requests:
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


source, *modules = sys.argv[1:]
code = compile(source, "adapter", "exec")
exec(code, {"__name__": "adapter"})
for module in modules:
    with suppress(ImportError):
        importlib.import_module(module)
# Otherwise each run's first collection would copy every page of the imports.
gc.freeze()
become_the_adapter(wait_for_a_run())
exec(code, {"__name__": "__main__"})
