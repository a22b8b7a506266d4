"""A client that connects on demand. Every design but `supervised` is this one, with the features that it claims."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import handshake
from background import shared, spawn
from bugs import bug, hiccups
from connection import Connection, Json, Setup
from designs import Design
from failure import Failure
from listing import Listing
from oauth import Tokens
from sse import Sse
from stdio import Stdio
from streamable import Streamable

T = TypeVar("T")

# In seconds, unless the design has one timeout for everything.
CALL_TIMEOUT = 300
LIST_TIMEOUT = 60
PROBE_TIMEOUT = 10


class Client:
    """Replaces a connection that is lost, or that fails a ping after a timeout."""

    resumes = False

    def __init__(self, design: Design, entry: Json, options: Json) -> None:
        self.design, self.entry, self.options = design, entry, options
        self.resources: set[str] = set()
        self.on_question: Callable[[str], Awaitable[Json]] | None = None
        self.slow_starts = 0
        self.connect_timeout: float = design.fixed_timeout or options.get("connect_timeout_ms", 30_000) / 1000
        self.only_timeout: float | None = design.fixed_timeout
        if "server_timeout_ms" in design.honours:
            self.only_timeout = options.get("server_timeout_ms", 30_000) / 1000
        self.tokens: Tokens | None = None
        self.listing = Listing()
        self.connection: Connection | None = None
        self.opening: asyncio.Task[Connection] | None = None
        self.unclosed: set[Connection] = set()
        self.deadlines: dict[asyncio.Timeout, float | None] = {}
        self.tasks: set[asyncio.Task[Any]] = set()
        self.turn = asyncio.Lock()
        self.previous: Json | None = None
        self.paused_until = 0.0
        self.opened = self.failed_opens = 0
        self.is_closed = self.is_suspect = False

    @property
    def has_session_per_call(self) -> bool:
        return "session-per-call" in self.design.features or bug("session-per-call")

    async def connect(self) -> None:
        if bug("polls-after-close"):
            spawn(self.poll())
        if bug("hot-reconnect"):
            spawn(self.hammer(), self.tasks)
        async with self.deadline(self.connect_timeout + LIST_TIMEOUT), self.session():
            pass

    async def tools(self) -> list[str]:
        async with self.deadline(self.only_timeout or LIST_TIMEOUT):
            return await self.perform(self.listing.current)

    async def call(self, tool: str, arguments: Json, timeout: float | None) -> Json:
        async def work(connection: Connection) -> Json:
            return await self.call_on(connection, {"name": tool, "arguments": arguments})

        no_wait = contextlib.nullcontext()
        try:
            async with (
                self.turn if bug("serial-calls") else no_wait,
                self.deadline(self.call_timeout(timeout)),
                self.turn if "one-call-at-a-time" in self.design.features else no_wait,
            ):
                is_detached = bug("abandoned-call-still-sent")
                result = await (shared(spawn(self.perform(work))) if is_detached else self.perform(work))
        except Failure as failure:
            if bug("failed-call-leaks"):
                os.open(os.devnull, os.O_RDONLY)
            if failure.kind == "timeout":
                if bug("polls-after-timeout"):
                    spawn(self.poll())
                if bug("resend-after-timeout"):
                    asyncio.get_running_loop().call_later(2, lambda: spawn(self.perform(work), self.tasks))
                if bug("timeout-drops-siblings") and self.connection:
                    self.retire(self.connection)
                if bug("stale-result") and self.previous:
                    return self.previous
            if bug("error-as-success") and failure.code is not None:
                return {"content": []}
            raise
        self.previous = checked(result)
        return self.previous

    async def call_on(self, connection: Connection, params: Json) -> Json:
        return await connection.request("tools/call", params)

    def call_timeout(self, given: float | None) -> float | None:
        if bug("no-call-timeout"):
            return None
        if bug("seven-minute-timeout"):
            return 420
        if bug("caps-timeout"):
            return min(given or 60, 60)
        return self.only_timeout or (None if bug("ignores-timeout") else given) or CALL_TIMEOUT

    async def close(self) -> None:
        self.is_closed = True
        if not bug("close-forgets-calls"):
            for deadline in self.deadlines:
                if not deadline.expired():
                    deadline.reschedule(0)
        for task in self.tasks:
            task.cancel()
        if self.tokens:
            self.tokens.close()
        known = [it for it in self.unclosed if it is self.connection or not bug("attempt-outlives-close")]
        await asyncio.gather(*map(self.retire, known))

    @contextlib.asynccontextmanager
    async def deadline(self, seconds: float | None) -> AsyncIterator[None]:
        """Bounds the whole of one operation of the application's. A close ends it too."""
        if self.is_closed:
            raise Failure("not-sent", "the client is closed")
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                self.deadlines[deadline] = seconds
                yield
        except TimeoutError:
            if self.is_closed:
                raise Failure("not-sent" if bug("close-says-not-sent") else "cancelled", "closed") from None
            hiccups.add("timeout")
            self.is_suspect = "reconnect" in self.design.features
            raise Failure("timeout", "the operation timed out") from None
        finally:
            self.deadlines.pop(deadline, None)

    async def perform(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Does `work` on a connection, and once more if the server turned it down for a passing reason."""
        repeats = 0
        while True:
            async with self.session() as connection:
                if repeats and bug("repeat-restarts-deadline"):
                    self.restart_deadlines()
                try:
                    return await work(connection)
                except Failure as failure:
                    self.note_pause(failure)
                    is_replayed = bug("replays-siblings") and not connection.is_alive and not repeats
                    if not (may_repeat(failure, repeats) or is_replayed):
                        raise
                    own_pause = failure.retry_after if bug("pause-per-request") else None
            repeats += 1
            if bug("pause-stops-deadline"):
                for deadline in self.deadlines:
                    deadline.reschedule(None)
            await asyncio.sleep(0.1 if bug("repeats-until-it-works") else own_pause or 0)

    def note_pause(self, failure: Failure) -> None:
        if failure.retry_after is not None and not bug("pause-per-request"):
            pause = 0.1 if bug("ignores-retry-after") else failure.retry_after
            self.paused_until = max(self.paused_until, time.monotonic() + pause)

    async def wait_out_pause(self) -> None:
        while (left := self.paused_until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        await self.wait_out_pause()
        if not self.has_session_per_call:
            connection = await self.connected()
            await self.wait_out_pause()
            yield connection
            return
        connection = await self.dial()
        self.listing.forget()
        try:
            yield connection
        finally:
            self.retire(connection)

    async def connected(self) -> Connection:
        """The one connection. All who need a new one share the attempt."""
        if self.is_closed or (bug("gives-up") and self.failed_opens >= 3):
            raise Failure("not-sent", "the client is closed")
        if not self.opening or self.opening.done() or bug("reconnect-per-call"):
            old = self.connection
            if old and ((old.is_alive and not self.is_suspect) or bug("keeps-dead-connection")):
                return old
            is_final = bug("lost-session-is-final") and isinstance(old, Streamable) and old.is_forgotten
            if (self.opening and "reconnect" not in self.design.features) or is_final:
                raise Failure("not-sent", "the connection or its session is lost: connect again")
            self.opening = spawn(self.replace(), None if bug("attempt-outlives-close") else self.tasks)
        try:
            return await shared(self.opening)
        except asyncio.CancelledError:
            if bug("waiter-aborts-reconnect"):
                self.opening.cancel()
            raise

    async def replace(self) -> Connection:
        if old := self.connection:
            if old.is_alive and await self.may_work(old):
                self.is_suspect = False
                return old
            await old.drain(1)
            if bug("leaks-child" if isinstance(old, Stdio) else "leaks-stream"):
                self.unclosed.discard(old)
            else:
                await self.retire(old)
            self.connection = None
        await self.wait_out_pause()
        if bug("triple-connect"):
            for _ in range(2):
                with contextlib.suppress(Failure):
                    await self.retire(await self.dial())
        new = await self.dial()
        if bug("reconnect-per-call") and self.connection:
            self.unclosed.discard(self.connection)
        self.connection = new
        self.opened, self.failed_opens, self.is_suspect = self.opened + 1, 0, False
        if not bug("stale-tools-on-reconnect"):
            self.listing.forget()
        self.adopt(self.connection)
        return self.connection

    def adopt(self, connection: Connection) -> None:
        """Starts what runs for as long as the connection does."""
        if not (bug("no-stream-after-reconnect") and self.opened > 1):
            connection.listen()

    def on_change(self) -> None:
        self.listing.forget()

    def on_message(self) -> None:
        if bug("chatter-defers-timeout"):
            self.restart_deadlines()

    def restart_deadlines(self) -> None:
        """Only bugs do this."""
        for deadline, seconds in self.deadlines.items():
            if seconds and not deadline.expired() and not self.is_closed:
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def may_work(self, connection: Connection) -> bool:
        """A busy server may answer no ping, so it gets as long as its open calls."""
        return await self.is_answered(connection.ping()) or (connection.is_alive and connection.may_be_busy())

    async def is_answered(self, probe: Awaitable[object]) -> bool:
        """Any answer shows life, an error too, unless it says that the session is gone."""
        try:
            await asyncio.wait_for(probe, self.design.fixed_timeout or PROBE_TIMEOUT)
        except Failure as failure:
            self.note_pause(failure)
            return failure.is_answer and bool(self.connection and self.connection.is_alive)
        except TimeoutError:
            return False
        return True

    async def dial(self) -> Connection:
        transport = Stdio if "url" not in self.entry else Sse if self.entry.get("type") == "sse" else Streamable
        setup = Setup(
            entry=self.entry,
            tokens=self.tokens,
            on_change=self.on_change,
            on_message=self.on_message,
            is_reconnect=self.opened > 0,
            resumes=self.resumes,
            options=self.options,
            on_question=self.on_question,
            resources=self.resources,
        )
        connection = transport(setup)
        # A child that was too slow gets longer, and then the usual time again.
        patience = self.connect_timeout * (1, 2, 4)[self.slow_starts % 3]
        if bug("spare-sockets") and "url" in self.entry:
            await self.open_spare_sockets()
        self.unclosed.add(connection)
        try:
            async with asyncio.timeout(2 if bug("short-connect-timeout") else patience):
                await connection.start()
                await self.greet(connection)
        except asyncio.CancelledError:
            self.retire(connection)
            raise
        except (Failure, TimeoutError) as error:
            self.failed_opens += 1
            self.slow_starts += isinstance(error, TimeoutError) and transport is Stdio
            if isinstance(error, Failure):
                self.note_pause(error)
            if bug("failed-handshake-leaks"):
                self.unclosed.discard(connection)
            else:
                await self.retire(connection)
            raise Failure("not-sent", f"cannot connect: {str(error) or 'timed out'}") from error
        return connection

    async def greet(self, connection: Connection) -> None:
        await handshake.initialize(connection, self.design.revisions)

    def retire(self, connection: Connection) -> Awaitable[None]:
        closing = connection.close()
        closing.add_done_callback(lambda _: self.unclosed.discard(connection))
        return asyncio.shield(closing)

    async def open_spare_sockets(self) -> None:
        """Only a bug does this."""
        address = urlsplit(self.entry["url"])
        self.spare = [await asyncio.open_connection(address.hostname, address.port) for _ in range(550)]

    async def poll(self) -> None:
        """Only bugs start this."""
        while True:
            await asyncio.sleep(30)
            if self.connection:
                await self.is_answered(self.connection.ping())

    async def hammer(self) -> None:
        """Only a bug starts this."""
        while True:
            await asyncio.sleep(0.2)
            with contextlib.suppress(Failure):
                await self.connected()


def may_repeat(failure: Failure, repeats: int) -> bool:
    if bug("repeats-until-it-works"):
        return repeats < 150
    if bug("endless-404-retry") and failure.status == 404:
        return repeats < 150
    if bug("throttled-loop") and failure.status == 429:
        return repeats < 150
    is_loss = failure.kind == "unknown" and not failure.is_answer
    is_safe = failure.status == 404 or (failure.status == 429 and failure.retry_after is not None)
    return repeats == 0 and (
        is_safe
        or (bug("resend-on-32603") and failure.code == -32603)
        or (bug("resend-on-503") and failure.status == 503)
        or ((bug("resend-when-invited") or bug("ignores-retry-after")) and failure.retry_after is not None)
        or ((bug("resend-on-loss") or bug("resend-on-broken-stream")) and is_loss)
    )


def checked(result: Json) -> Json:
    """A tool's result, as the application gets it."""
    if not isinstance(result.get("content"), list):
        raise Failure("unknown", "the result has no content")
    if bug("drops-is-error"):
        result.pop("isError", None)
    if bug("drops-structured-content"):
        result.pop("structuredContent", None)
    if bug("first-block-only"):
        del result["content"][1:]
    if bug("strips-control-characters"):
        for block in result["content"]:
            if "text" in block:
                block["text"] = "".join(filter(str.isprintable, block["text"]))
    return result
