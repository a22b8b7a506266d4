"""The mcp-chaos adapter for the Python SDK (`mcp` 2.x), with its default settings."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from tempfile import NamedTemporaryFile
from typing import Any

try:
    from mcp import Client, StdioServerParameters, types
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared._httpx_utils import create_mcp_http_client
except ImportError as missing:
    sys.exit(f"{missing}. Activate the right environment, or run: {sys.executable} -m pip install 'mcp>=2'")

Json = dict[str, Any]
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


def describe(error: BaseException) -> str:
    causes = getattr(error, "exceptions", None)
    return "; ".join(map(describe, causes)) if causes else f"{type(error).__name__}: {error}"


def callbacks(options: Json) -> Json:
    """The application's answers to a server's questions."""

    def answering(answer: object) -> Callable[..., Awaitable[object]]:
        return lambda *_, **__: asyncio.sleep(options["answer_after_ms"] / 1000, answer)

    if "answer_after_ms" not in options:
        return {}
    said = types.CreateMessageResult(role="assistant", model="none", content=types.TextContent(text="Yes."))
    return {
        "list_roots_callback": answering(types.ListRootsResult(roots=[])),
        "sampling_callback": answering(said),
        "elicitation_callback": answering(types.ElicitResult(action="accept", content={})),
    }


@asynccontextmanager
async def open_client(server: Json, options: Json) -> AsyncIterator[Client]:
    url, headers = server.get("url"), server.get("headers")
    target: Any
    async with AsyncExitStack() as stack:
        if "root_certificate" in options:
            file = stack.enter_context(NamedTemporaryFile(buffering=0))
            file.write(options["root_certificate"].encode())
            os.environ["SSL_CERT_FILE"] = file.name
        if server.get("type") == "sse":
            target = sse_client(server["url"], headers)
        elif url and headers:
            http = await stack.enter_async_context(create_mcp_http_client(headers))
            target = streamable_http_client(url, http_client=http)
        else:
            target = url or StdioServerParameters(**server)
        async with Client(target, **callbacks(options)) as client:
            yield client


class Adapter:
    def __init__(self) -> None:
        self.client: Client | None = None
        self.owner: asyncio.Task[None] | None = None
        self.closing = asyncio.Event()
        self.operations: dict[int, asyncio.Task[None]] = {}

    async def own(self, request: Json, connected: asyncio.Future[None]) -> None:
        """One task must enter and leave the client, as in an application's `async with`."""
        try:
            async with open_client(request["server"], request.get("options", {})) as self.client:
                connected.set_result(None)
                await self.closing.wait()
        except (Exception, asyncio.CancelledError) as error:
            if not connected.done():
                connected.set_exception(ConnectionError(describe(error)))
            elif not self.closing.is_set():
                say(event="crash", error=f"its `async with` block raised {describe(error)}")

    async def perform(self, request: Json) -> object:
        match request["op"], self.client:
            case "connect", _ if not self.owner or self.owner.done():
                self.client, self.closing, connected = None, asyncio.Event(), asyncio.Future[None]()
                self.owner = asyncio.create_task(self.own(request, connected))
                await connected
            case "close", client:
                self.closing.set()
                if self.owner and not client:
                    asyncio.get_running_loop().call_soon(self.owner.cancel)
                await (self.owner or asyncio.sleep(0))
            case "cancel", _:
                return request["target"] in self.operations and self.operations[request["target"]].cancel()
            case "tools", Client() as client:
                page = await client.list_tools()
                names = [tool.name for tool in page.tools]
                # The SDK leaves paging to the application, so the limit and the set are ours.
                for _ in range(100):
                    if page.next_cursor is not None:
                        page = await client.list_tools(cursor=page.next_cursor)
                        names += [tool.name for tool in page.tools]
                return sorted(set(names))
            case "call", Client() as client:
                timeout = request["timeout_ms"] / 1000 if "timeout_ms" in request else None
                result = await client.call_tool(request["tool"], request["arguments"], timeout)
                return result.model_dump(mode="json", by_alias=True, exclude_none=True)
            case other, _:
                raise RuntimeError(f"cannot {other} now")
        return None

    async def answer(self, request: Json) -> None:
        try:
            say(id=request["id"], ok=await self.perform(request))
        except (Exception, asyncio.CancelledError) as error:
            say(id=request["id"], error=describe(error))
        del self.operations[request["id"]]


async def main() -> None:
    adapter, lines = Adapter(), asyncio.StreamReader(limit=1 << 26)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    say(event="ready", protocol=1, name="python", package="mcp", version=version("mcp"), revisions=REVISIONS,
        features=["stdio", "http", "sse", "cancel", "answers", "tls", "manual-paging", "manual-session"],
        honours=["timeout_ms"])  # fmt: skip
    async for line in lines:
        request = json.loads(line)
        adapter.operations[request["id"]] = asyncio.create_task(adapter.answer(request))


if __name__ == "__main__":
    asyncio.run(main())
