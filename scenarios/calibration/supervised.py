"""The complete client: it looks after its connection in the background."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Literal

import handshake
from background import spawn
from bugs import bug
from connection import STATELESS, Connection, Json
from designs import Design
from failure import Failure
from listing import Listing
from oauth import Tokens
from on_demand import LIST_TIMEOUT, Client
from sse import Sse

# All in seconds.
LONGEST_BACKOFF = 180
LISTING_LIFETIME = 300
PAUSE_BETWEEN_LISTINGS = 5

MOST_ROUNDS = 5
ANSWERS: dict[str, Json] = {
    "roots/list": {"roots": []},
    "sampling/createMessage": {"role": "assistant", "model": "none", "content": {"type": "text", "text": "Yes."}},
    "elicitation/create": {"action": "accept", "content": {}},
}


class Supervised(Client):
    resumes = True

    def __init__(self, design: Design, entry: Json, options: Json) -> None:
        super().__init__(design, entry, options)
        self.keepalive: float = options.get("keepalive_ms", 120_000) / 1000
        self.listing = Listing(LISTING_LIFETIME)
        self.changed = asyncio.Event()
        self.era: Literal["handshake", "stateless"] | None = None
        self.backoff = 1.0
        self.served_at = 0.0
        self.log_level: str | None = None
        if "answer_after_ms" in options:
            self.on_question = self.ask_user

    def use_oauth(self, stored: Json, on_login: Callable[[], None]) -> None:
        self.tokens = Tokens(self.entry["url"], stored, lambda: bool(self.deadlines), on_login)

    async def connect(self) -> None:
        try:
            await super().connect()
        finally:
            if not self.is_closed:
                spawn(self.supervise(), self.tasks)

    async def reconnect(self) -> None:
        """Replaces the connection. An attempt that is under way will do."""
        if self.connection:
            self.retire(self.connection)
            self.connection.ended.set()
        if not self.is_closed:
            spawn(asyncio.wait_for(self.connect_for_user(), LIST_TIMEOUT), self.tasks)

    async def connect_for_user(self) -> None:
        async with self.deadline(None):
            await self.connected()

    async def reconfigure(self, entry: Json) -> None:
        if self.tokens and entry.get("url") != self.tokens.resource:
            self.tokens.close()
            self.tokens = None
        self.entry, self.era = entry, None
        if self.opening and self.opening.cancel():
            await asyncio.wait([self.opening])
        await self.reconnect()

    async def subscribe(self, uri: str, is_wanted: bool) -> None:
        async def work(connection: Connection) -> None:
            if connection.revision != STATELESS:
                await connection.request("resources/subscribe" if is_wanted else "resources/unsubscribe", {"uri": uri})
            (self.resources.add if is_wanted else self.resources.discard)(uri)
            if connection.revision == STATELESS:
                connection.listen()

        async with self.deadline(LIST_TIMEOUT):
            await self.perform(work)

    async def set_log_level(self, level: str) -> None:
        self.log_level = level
        async with self.deadline(LIST_TIMEOUT):
            await self.perform(self.send_log_level)

    async def send_log_level(self, connection: Connection) -> None:
        if self.log_level and connection.revision != STATELESS:
            await connection.request("logging/setLevel", {"level": self.log_level})

    async def restore(self, connection: Connection) -> None:
        if not bug("log-level-only-once"):
            await self.send_log_level(connection)
        if connection.revision != STATELESS and not bug("resubscribes-to-nothing"):
            for uri in sorted(self.resources):
                await connection.request("resources/subscribe", {"uri": uri})

    async def ask_user(self, method: str) -> Json:
        """The application's answer. Its time is added to the deadlines of the operations under way."""
        seconds = self.options["answer_after_ms"] / 1000
        for deadline in self.deadlines:
            if (when := deadline.when()) and not deadline.expired() and not bug("form-counts-as-waiting"):
                deadline.reschedule(when + seconds)
        await asyncio.sleep(seconds)
        return ANSWERS[method]

    async def supervise(self) -> None:
        while True:
            if self.connection:
                await self.connection.ended.wait()
            await asyncio.sleep(10 if bug("constant-backoff") else self.backoff)
            self.backoff = min(self.backoff * 2, LONGEST_BACKOFF)
            with contextlib.suppress(Failure):
                await self.connected()

    async def connected(self) -> Connection:
        is_missed = bug("loop-ignores-disabled") and not self.deadlines
        if self.entry.get("disabled") and not is_missed:
            raise Failure("not-sent", "the server is disabled")
        return await super().connected()

    async def dial(self) -> Connection:
        """Tries once more if the failure showed that the server is of the other era."""
        era = self.era
        try:
            return await super().dial()
        except Failure:
            if self.era == era:
                raise
        await self.wait_out_pause()
        return await super().dial()

    async def greet(self, connection: Connection) -> None:
        if isinstance(connection, Sse):
            return await super().greet(connection)
        try:
            if self.era == "handshake":
                await super().greet(connection)
            else:
                await handshake.discover_or_initialize(connection, self.design.revisions)
        except handshake.ProbeWasFatal:
            self.era = self.era or "handshake"
            raise
        except Failure as failure:
            if self.era == "handshake" and (failure.code is not None or failure.status == 400):
                self.era = None
            raise
        self.era = "stateless" if connection.revision == STATELESS else "handshake"

    def adopt(self, connection: Connection) -> None:
        super().adopt(connection)
        if bug("handshake-resets-backoff"):
            self.backoff = 1
        self.changed.set()
        spawn(self.restore(connection), connection.tasks)
        spawn(self.keep_alive(connection), connection.tasks)
        spawn(self.keep_listed(connection), connection.tasks)

    async def keep_alive(self, connection: Connection) -> None:
        pause = self.keepalive
        while True:
            await asyncio.sleep(pause)
            await self.wait_out_pause()
            if not connection.is_alive:
                return
            began = time.monotonic()
            if began - self.served_at >= self.keepalive and not await self.may_work(connection):
                connection.lose("the server has stopped answering")
            pause = 0.25 if bug("repeats-failed-ping") and self.served_at < began else self.keepalive

    async def may_work(self, connection: Connection) -> bool:
        """Some servers drop pings, so silence is confirmed with a request that they must answer."""
        if await self.is_answered(self.ping(connection)):
            return True
        if not connection.is_alive:
            return False
        is_busy = connection.may_be_busy()
        return is_busy or await self.is_answered(connection.request("tools/list", {})) or connection.may_be_busy()

    async def ping(self, connection: Connection) -> None:
        await connection.ping()
        self.note_served()

    def note_served(self) -> None:
        self.backoff, self.served_at = 1, time.monotonic()

    def on_change(self) -> None:
        super().on_change()
        if bug("lists-per-notice") and self.connection:
            spawn(self.connection.request("tools/list", {}), self.connection.tasks)
        self.changed.set()

    async def keep_listed(self, connection: Connection) -> None:
        """Merges notices that come close together. After a failure, the application's next look lists again."""
        while await self.changed.wait():
            await self.wait_out_pause()
            if not connection.is_alive:
                return
            self.changed.clear()
            try:
                await asyncio.wait_for(self.listing.current(connection), LIST_TIMEOUT)
            except Failure as failure:
                self.note_pause(failure)
            except TimeoutError:
                pass
            await asyncio.sleep(PAUSE_BETWEEN_LISTINGS)

    async def call_on(self, connection: Connection, params: Json) -> Json:
        """Follows `input_required` for a few rounds."""
        state: Json = {}
        if self.log_level and connection.revision == STATELESS:
            params = params | {"_meta": {"io.modelcontextprotocol/logLevel": self.log_level}}
        for _ in range(1_000 if bug("endless-rounds") else MOST_ROUNDS):
            result = await super().call_on(connection, params | state)
            self.note_served()
            if connection.revision != STATELESS or result.get("resultType") != "input_required":
                return result
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            if questions := result.get("inputRequests"):
                if not self.on_question:
                    break
                state["inputResponses"] = {key: await self.on_question(it["method"]) for key, it in questions.items()}
        raise Failure("unknown", "the server wants input that the client cannot give")
