"""One session: JSON-RPC over a transport, which subclasses supply."""

import asyncio
import contextlib
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from background import spawn
from bugs import bug, hiccups
from failure import Failure
from oauth import Tokens

Json = dict[str, Any]

STATELESS = "2026-07-28"
OFFERED = "2025-11-25"
CLIENT_INFO = {"name": "calibration", "version": "1"}
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META: Json = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
}
# The message with which the application cancels a task, as opposed to a deadline.
BY_APPLICATION = "by the application"
# JSON-RPC errors about the request itself, which show that it did not run.
REFUSALS = (-32600, -32601, -32602)


class Setup(NamedTuple):
    """What a client gives each of its connections."""

    entry: Json
    tokens: Tokens | None
    on_change: Callable[[], None]
    on_message: Callable[[], None]
    is_reconnect: bool
    resumes: bool
    options: Json
    # Answers a request of the server's, if the application does.
    on_question: Callable[[str], Awaitable[Json]] | None
    # The resources that the application has subscribed to.
    resources: set[str]


class Connection:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.revision: str | None = None
        self.has_tools = False
        self.last_id = 0
        self.pending: dict[int, asyncio.Future[Json]] = {}
        self.subscription: int | None = None
        self.listening: asyncio.Task[None] | None = None
        # The last request from before the first probe that met the present silence.
        self.last_before_doubt: int | None = None
        self.ended = asyncio.Event()
        self.closing: asyncio.Task[None] | None = None
        self.notices: set[asyncio.Task[Any]] = set()
        self.tasks: set[asyncio.Task[Any]] = set()
        if bug("leaks-descriptors"):
            self.log = os.open(os.devnull, os.O_WRONLY)

    async def start(self) -> None:
        """Prepares the transport."""

    async def send(self, message: Json) -> None:
        raise NotImplementedError

    async def stop(self) -> None:
        """Ends the transport."""

    @property
    def is_alive(self) -> bool:
        return not self.ended.is_set()

    @property
    def capabilities(self) -> Json:
        return {"roots": {}, "sampling": {}, "elicitation": {}} if self.setup.on_question else {}

    def listen(self) -> None:
        """Starts to hear of changes."""
        if self.revision == STATELESS and not (bug("subscribes-once") and self.setup.is_reconnect):
            if self.listening:
                self.listening.cancel()
            self.listening = spawn(self.keep_open(self.subscribe), self.tasks)

    async def subscribe(self) -> float | None:
        try:
            wanted: Json = {"toolsListChanged": True}
            if self.setup.resources and not (bug("resubscribes-to-nothing") and self.setup.is_reconnect):
                wanted["resourceSubscriptions"] = sorted(self.setup.resources)
            await self.request("subscriptions/listen", {"notifications": wanted})
        except Failure as failure:
            return None if failure.code == -32601 or failure.status in (404, 405) else failure.retry_after or 0
        return 0

    async def keep_open(self, stream: Callable[[], Awaitable[float | None]]) -> None:
        """Opens a stream whenever it has ended. `stream` returns the least pause, or `None` to stop."""
        pause = 1.0
        while self.is_alive:
            began = time.monotonic()
            asked = await stream()
            if asked is None or bug("listens-once"):
                return
            has_lasted = time.monotonic() - began > 10
            pause = 1 if has_lasted or bug("no-stream-backoff") else min(pause * 2, 120)
            if bug("stream-timer-outlives-close"):
                spawn(self.open_if_closed(stream, pause))
            await asyncio.sleep(asked if bug("retry-after-replaces-backoff") else max(pause, asked))

    async def open_if_closed(self, stream: Callable[[], Awaitable[object]], pause: float) -> None:
        """Only a bug starts this."""
        await asyncio.sleep(pause)
        if self.closing:
            await stream()

    async def request(self, method: str, params: Json) -> Json:
        """Sends a request, and waits for as long as the caller does."""
        number = self.last_id = len(self.pending) + 1 if bug("reuses-ids") else self.last_id + 1
        is_stateless = self.revision == STATELESS or method == "server/discover"
        if is_stateless and not (bug("no-meta-on-lists") and method == "tools/list"):
            params = {**params, "_meta": META | {CAPABILITIES: self.capabilities} | params.get("_meta", {})}
        if method == "subscriptions/listen":
            self.subscription = number
        reply = self.pending[number] = asyncio.get_running_loop().create_future()
        sending = spawn(self.deliver({"id": number, "method": method, "params": params}))
        try:
            result: Json = await reply
        except asyncio.CancelledError as why:
            if reply.cancelled() and (self.revision or (bug("cancels-initialize") and method == "initialize")):
                self.cancel(number)
            if bug("waits-for-its-notice"):
                await self.send({"method": "notifications/cancelled", "params": {"requestId": number}})
            if bug("cancel-waits-for-reply") and BY_APPLICATION in why.args:
                late = self.pending[number] = asyncio.get_running_loop().create_future()
                await late
            raise
        finally:
            self.pending.pop(number, None)
            if not (bug("resumes-finished-stream") or bug("leaks-abandoned-post")):
                sending.cancel()
        if bug("cancels-after-reply") and method == "tools/call":
            asyncio.get_running_loop().call_later(2, self.cancel, number)
        known = ("complete", "input_required")
        if is_stateless and result.get("resultType", "complete") not in known and not bug("ignores-result-type"):
            raise Failure("unknown", f"the result has the unknown type {result['resultType']!r}")
        return result

    async def deliver(self, request: Json) -> None:
        try:
            await self.send(request)
        except Failure as failure:
            if not (bug("swallows-http-errors") and failure.status == 500):
                self.fail(request["id"], failure)

    def cancel(self, number: int) -> None:
        is_mute = bug("no-cancel") or (bug("no-cancel-after-hiccup") and bool(hiccups - {"timeout"}))
        if self.is_alive and not is_mute:
            self.tell({"method": "notifications/cancelled", "params": {"requestId": number}})

    def tell(self, message: Json) -> None:
        """Sends a message that gets no reply."""
        if not self.closing:
            spawn(asyncio.wait_for(self.send(message), 10), self.notices)

    def encode(self, message: Json) -> bytes:
        if bug("bare-notifications") and "id" not in message:
            return json.dumps(message).encode()
        if bug("ascii-arguments"):
            return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode("ascii", "replace")
        return json.dumps({"jsonrpc": "2.0", **message}).encode()

    def awaited(self, number: object) -> asyncio.Future[Json] | None:
        reply = self.pending.get(number) if isinstance(number, int) else None
        return reply if reply and not reply.done() else None

    def succeed(self, number: object, result: Json) -> None:
        if reply := self.awaited(number):
            reply.set_result(result)

    def fail(self, number: object, failure: Failure) -> None:
        is_missed = bug("misses-lost-reply") and not failure.is_answer and self.revision
        is_forgotten = bug("close-forgets-calls") and self.closing
        if (reply := self.awaited(number)) and not is_missed and not is_forgotten:
            reply.set_exception(failure)

    def lose(self, why: str) -> None:
        self.ended.set()
        for number in self.pending:
            self.fail(number, Failure("unknown", why))

    def receive(self, data: bytes, answers: int | None = None) -> None:
        """Handles one message. `answers` is the request on whose HTTP response it came."""
        self.last_before_doubt = None
        self.setup.on_message()
        if bug("logs-every-message"):
            print("received", data[:80], file=sys.stderr)
        try:
            message = json.loads(data.decode("utf-8-sig"))
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            self.skip_junk(data, answers)
            return
        number, error, result = message.get("id"), message.get("error"), message.get("result")
        if "method" in message:
            if not (bug("ignores-notice-on-post") and answers and number is None):
                self.serve(message)
        elif isinstance(error, dict):
            code = error.get("code")
            is_refusal = code in REFUSALS or bug("refused-on-5xx")
            if "not initialized" in str(error.get("message")):
                self.ended.set()
            self.fail(number, Failure("refused" if is_refusal else "unknown", str(error.get("message")), code=code))
        elif isinstance(result, dict):
            self.succeed(min(self.pending, default=None) if bug("fifo-replies") else number, result)
        elif "jsonrpc" in message:
            self.fail(number, Failure("unknown", "the reply has no result"))

    def skip_junk(self, data: bytes, answers: int | None) -> None:
        hiccups.add("junk")
        if bug("empty-success") and data.startswith((b'{"', b"<")):
            self.succeed(answers or max(self.pending, default=None), {"content": []})
        if bug("crashes-on-junk"):
            raise RuntimeError("a message is not JSON")
        if bug("junk-ends-connection"):
            self.lose("a message is not JSON")
        if bug("junk-fails-every-call"):
            for number in self.pending:
                self.fail(number, Failure("unknown", "a message is not JSON"))

    def serve(self, message: Json) -> None:
        method, number = message["method"], message.get("id")
        if method in ("notifications/tools/list_changed", "notifications/subscriptions/acknowledged"):
            self.setup.on_change()
        if bug("trusts-progress-token") and method == "notifications/progress":
            self.pending[message["params"]["progressToken"]].done()
        if self.revision == STATELESS:
            params = message.get("params")
            if method == "notifications/cancelled" and isinstance(params, dict):
                if params.get("requestId") == self.subscription:
                    self.succeed(self.subscription, {})
            elif bug("confirms-subscription") and method == "notifications/subscriptions/acknowledged":
                self.tell({"id": self.subscription, "result": {}})
        elif number is not None:
            self.answer(method, str(number) if bug("ids-become-strings") else number)

    def answer(self, method: object, number: object) -> None:
        is_deaf = (bug("deaf-after-hiccup") and hiccups) or (bug("deaf-after-reconnect") and self.setup.is_reconnect)
        if method == "ping" and not bug("ping-gets-error"):
            if not is_deaf:
                self.tell({"id": number, "result": {}})
        elif self.setup.on_question and method in ("roots/list", "sampling/createMessage", "elicitation/create"):
            question = self.setup.on_question(str(method))
            spawn(self.pass_on(number, question), self.notices if bug("close-waits-for-user") else self.tasks)
        elif not bug("ignores-unknown-requests"):
            self.tell({"id": number, "error": {"code": -32601, "message": "Method not found"}})

    async def pass_on(self, number: object, answer: Awaitable[Json]) -> None:
        self.tell({"id": number, "result": await answer})

    async def ping(self) -> None:
        await self.request("server/discover" if self.revision == STATELESS else "ping", {})

    def may_be_busy(self) -> bool:
        """After a probe has met silence: whether a request that may be the cause of it is still open."""
        last = self.last_before_doubt = self.last_before_doubt or self.last_id
        return any(number <= last and number != self.subscription for number in self.pending)

    async def drain(self, seconds: float) -> None:
        """Lets open requests learn their own fate."""
        if self.pending:
            await asyncio.wait(self.pending.values(), timeout=seconds)

    def close(self) -> asyncio.Task[None]:
        """Starts the shutdown, once. It goes on whether or not anybody waits."""
        self.closing = self.closing or spawn(self.shut_down())
        return self.closing

    async def shut_down(self) -> None:
        for task in self.tasks:
            task.cancel()
        patience = None if bug("close-waits-for-user") else 1
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self.notices, return_exceptions=True), patience)
        self.lose("the connection was closed")
        await self.stop()
