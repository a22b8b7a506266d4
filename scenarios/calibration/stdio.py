"""The stdio transport: a child process in a group of its own."""

import asyncio
import contextlib
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process

from background import spawn
from bugs import bug
from connection import Connection, Json
from failure import Failure
from framing import chunks, lines

# Seconds that the child gets after its input ends, and again after SIGTERM.
GRACE = 2


class Stdio(Connection):
    child: Process | None = None

    async def start(self) -> None:
        entry = self.setup.entry
        is_bare = bug("respawn-drops-env") and self.setup.is_reconnect
        try:
            self.child = await asyncio.create_subprocess_exec(
                entry["command"],
                *entry.get("args", []),
                env=None if is_bare else os.environ | entry.get("env", {}),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE if bug("stderr-undrained") else DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise Failure("not-sent", f"cannot start the server: {error}") from None
        spawn(self.read(self.child))
        spawn(self.watch(self.child), self.tasks)

    async def read(self, child: Process) -> None:
        assert child.stdout
        with contextlib.suppress(ValueError):
            async for line in lines(chunks(child.stdout)):
                self.receive(line)
        self.lose("the server's output ended, or has a line that is too long")
        while bug("spins-at-eof") and not self.closing:
            await asyncio.sleep(0)
        # The pipe is released only once it has been read to its end.
        async for _ in chunks(child.stdout):
            pass

    async def watch(self, child: Process) -> None:
        """Notices an exit even if a helper keeps the pipes open, which `child.wait()` does not."""
        while child.returncode is None:
            await asyncio.sleep(10)
        self.lose("the server exited")

    async def send(self, message: Json) -> None:
        if not (self.is_alive and self.child and self.child.stdin):
            raise Failure("not-sent", "the server is gone")
        self.child.stdin.write(self.encode(message) + b"\n")

    async def stop(self) -> None:
        child = self.child
        if not child or not child.stdin:
            return
        if bug("kills-at-once"):
            kill(child, signal.SIGKILL)
            await asyncio.sleep(0.1)
        child.stdin.close()
        if bug("trusts-eof"):
            return
        for signum in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), None if bug("waits-for-exit") else GRACE)
            kill(child, signum)


def kill(child: Process, signum: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        (os.kill if bug("kills-only-leader") else os.killpg)(child.pid, signum)
