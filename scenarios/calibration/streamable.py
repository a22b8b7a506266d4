"""The Streamable HTTP transport, with or without sessions."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator

from background import spawn
from bugs import bug
from connection import OFFERED, STATELESS, Json
from exchange import Response
from failure import Failure
from framing import EventStream
from remote import Remote

MOST_RESUMES = 3


class Streamable(Remote):
    session: str | None = None
    is_forgotten = False

    def headers(self, message: Json) -> dict[str, str]:
        accept = "application/json" if bug("accepts-only-json") else "application/json, text/event-stream"
        headers = {"Accept": accept, "Content-Type": "application/json"}
        method, is_reconnect = message.get("method"), self.setup.is_reconnect
        if method == "server/discover" or (self.revision == STATELESS and method != "initialize"):
            headers["MCP-Protocol-Version"] = STATELESS
            if method:
                headers["Mcp-Method"] = method
            if method == "tools/call":
                name = message["params"]["name"]
                headers["Mcp-Name"] = name.upper() if bug("upper-case-name-header") else header_value(name)
            return headers
        if self.session and not (bug("drops-session-header") and is_reconnect):
            headers["MCP-Session-Id"] = self.session
        if (self.revision or self.session) and not (bug("drops-version-header") and is_reconnect):
            headers["MCP-Protocol-Version"] = OFFERED if bug("offered-version-header") else self.revision or OFFERED
        return headers

    async def send(self, message: Json) -> None:
        if self.is_forgotten:
            raise Failure("not-sent", "the session has ended", status=404)
        number = message.get("id") if "method" in message else None
        stream = EventStream()
        try:
            url, body = self.setup.entry["url"], self.encode(message)
            async with self.fetch("POST", url, self.headers(message), body) as response:
                if message.get("method") == "initialize":
                    self.session = response.headers.get("mcp-session-id")
                    if bug("needs-session-id") and not self.session:
                        raise Failure("not-sent", "the server gave no session id")
                if bug("empty-body-is-success") and response.status == 202:
                    self.succeed(number, {"content": []})
                if number is None:
                    return
                await self.read(response, stream, number)
        except Failure as failure:
            self.note_lost_session(failure)
            if not stream.last_id:
                raise
        if stream.last_id and self.setup.resumes and self.revision != STATELESS:
            await self.resume(stream, number)
        raise Failure("unknown", "the response ended with no reply")

    def note_lost_session(self, failure: Failure) -> None:
        says_so = any(words in str(failure).lower() for words in ("session", "not initialized"))
        is_lost = failure.status == 404 or (failure.status == 400 and says_so)
        if is_lost and self.session and not bug("keeps-lost-session"):
            self.is_forgotten = True
            self.ended.set()

    async def read(self, response: Response, stream: EventStream, answers: int | None) -> None:
        if not response.is_event_stream:
            self.receive(await response.read(), answers)
            return
        async for kind, data in stream.events(response.body()):
            if kind == b"message":
                self.receive(data, answers)

    @contextlib.asynccontextmanager
    async def get(self, last_id: str | None = None) -> AsyncIterator[Response]:
        headers = self.headers({}) | ({"Last-Event-ID": last_id} if last_id else {})
        async with self.fetch("GET", self.setup.entry["url"], headers) as response:
            yield response

    async def resume(self, stream: EventStream, number: int | None) -> None:
        """Asks for the rest of a stream, until a few tries in a row have brought nothing."""
        fruitless, asked = 0, 0.0
        while fruitless < MOST_RESUMES and (self.awaited(number) or bug("resumes-finished-stream")):
            await asyncio.sleep(max(asked, 0.25 if stream.retry is None else stream.retry))
            if not self.is_alive:
                return
            before = stream.last_id
            try:
                async with self.get(before) as response:
                    await self.read(response, stream, number)
            except Failure as failure:
                if failure.status == 404:
                    await self.check_session()
                if failure.kind == "refused" and failure.retry_after is None:
                    return
                asked = failure.retry_after or 0
            fruitless = 0 if stream.last_id not in (before, None) else fruitless + 1

    async def check_session(self) -> bool:
        """Whether the session is known to work. A 404 to a GET may also mean that there is no such route."""
        try:
            await asyncio.wait_for(self.ping(), 10)
        except Failure as failure:
            return failure.status is None and failure.code is not None
        except TimeoutError:
            return False
        return True

    def listen(self) -> None:
        if self.revision == STATELESS:
            super().listen()
        else:
            spawn(self.keep_open(self.follow), self.tasks)

    async def follow(self) -> float | None:
        """Reads the stream of notices. It is not resumed: the tools are listed again for what was missed."""
        stream, asked = EventStream(), 0.0
        try:
            async with self.get() as response:
                if response.is_event_stream:
                    if not bug("listens-once"):
                        self.setup.on_change()
                    await self.read(response, stream, None)
        except Failure as failure:
            if bug("stream-error-is-final") and (failure.status or 0) >= 500:
                return None
            if bug("stream-break-is-final") and not failure.is_answer:
                return None
            if failure.status == 405 or (failure.status == 404 and await self.check_session()):
                return None
            asked = failure.retry_after or 0
        return max(asked, stream.retry or 0)

    def cancel(self, number: int) -> None:
        """In the stateless revision, closing the request's stream says it all."""
        if self.revision != STATELESS:
            super().cancel(number)

    async def stop(self) -> None:
        if self.session and not self.is_forgotten and not bug("no-delete"):
            with contextlib.suppress(Failure, TimeoutError):
                async with (
                    asyncio.timeout(None if bug("waits-for-delete") else 3),
                    self.fetch("DELETE", self.setup.entry["url"], self.headers({})),
                ):
                    pass


def header_value(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?")
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="
