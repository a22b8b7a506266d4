"""The HTTP+SSE transport of 2024-11-05: one stream for all that the server says, and a POST for each message."""

import asyncio
from urllib.parse import urljoin, urlsplit

from background import spawn
from bugs import bug
from connection import Json
from failure import Failure
from framing import EventStream
from remote import Remote


class Sse(Remote):
    endpoint: str

    async def start(self) -> None:
        endpoint: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        spawn(self.read(endpoint), self.tasks)
        url = self.setup.entry["url"]
        self.endpoint = urljoin(url, await endpoint)
        if urlsplit(self.endpoint)[:2] != urlsplit(url)[:2]:
            raise Failure("not-sent", "the endpoint is on another origin")

    async def read(self, endpoint: asyncio.Future[str]) -> None:
        end = Failure("unknown", "the stream ended")
        try:
            async with self.fetch("GET", self.setup.entry["url"], {"Accept": "text/event-stream"}) as response:
                async for kind, data in EventStream().events(response.body()):
                    if kind == b"message":
                        self.receive(data)
                    elif kind == b"endpoint" and not endpoint.done():
                        endpoint.set_result(data.decode())
        except Failure as failure:
            end = failure
        if not endpoint.done():
            endpoint.set_exception(end)
        self.lose(str(end))

    async def send(self, message: Json) -> None:
        if not self.is_alive:
            raise Failure("not-sent", "the session has ended")
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        if self.revision:
            headers["MCP-Protocol-Version"] = self.revision
        try:
            async with self.fetch("POST", self.endpoint, headers, self.encode(message)):
                pass
        except Failure as failure:
            if failure.status == 404 and not bug("keeps-lost-endpoint"):
                self.ended.set()
            raise
