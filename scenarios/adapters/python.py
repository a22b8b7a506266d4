"""The mcp-chaos adapter for the Python SDK (`mcp` 2.x).

Its settings are the defaults, unless the environment has MCP_CHAOS_SETTINGS=resilient.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from importlib.util import find_spec
from tempfile import NamedTemporaryFile, gettempdir
from typing import Any
from urllib.parse import urljoin

try:
    import httpx2
    from mcp import Client, StdioServerParameters, types
    from mcp.client.sse import sse_client
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared._httpx_utils import create_mcp_http_client
except ImportError as missing:
    sys.exit(f"{missing}. Activate the right environment, or run: {sys.executable} -m pip install 'mcp>=2'")

# Releases before 2.4 are tested without OAuth.
if HAS_OAUTH := find_spec("mcp.client.oauth") is not None:
    from mcp.client import oauth

Json = dict[str, Any]
VERSION = version("mcp")
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]
FEATURES = ["stdio", "http", "sse", "cancel", "answers", "tls", *(["oauth", "shared-store"] if HAS_OAUTH else [])]
LEFT_TO_THE_APPLICATION = ["manual-paging", "manual-session"]
RESILIENT = {"keep_open_on_network_error": True, "read_timeout_seconds": 60}
# Nothing listens here: `log_in` reads the redirect and does not follow it.
REDIRECT_URI = "http://127.0.0.1/{issuer_hash}/callback"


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


async def log_in(auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
    """Plays the user and the browser."""
    request = await auth.start_authorization(challenge)
    say(event="login")
    async with httpx2.AsyncClient(timeout=None, trust_env=False) as browser:
        page = await browser.get(request.url)
    if not page.has_redirect_location:
        raise RuntimeError(f"the login page answered {page.status_code}")
    await auth.finish_authorization(page.headers["location"])


async def store_tokens(store: oauth.OAuthStore, url: str, given: Json) -> None:
    """Plays another process, which has these tokens from the authorization server at the origin of `url`."""
    if not given:
        return
    issuer = urljoin(url, "/").removesuffix("/")
    server = oauth.AuthorizationServerMetadata(issuer=issuer, token_endpoint=f"{issuer}/token")

    class AlreadyDiscovered(oauth.OAuthSteps):
        """`set_tokens` would fetch the metadata, and those requests would be judged as the client's."""

        async def discover(self, _: oauth.StepContext, /) -> oauth.Discovery:
            return oauth.Discovery(authorization_server=server, resource=url)

    lifetime = given.get("expires_in_ms")
    tokens = oauth.Tokens(
        access_token=given["access_token"],
        refresh_token=given["refresh_token"],
        expires_at=None if lifetime is None else time.time() + lifetime / 1000,
        authorization_server=server,
        resource=url,
        client=oauth.RegisteredClient(issuer=issuer, client_id=given["client_id"], kind="dynamic"),
    )
    other = oauth.OAuthApp("mcp-chaos", store=store, steps=AlreadyDiscovered())
    await other.auth(url, user_id="user").set_tokens(tokens)


@asynccontextmanager
async def open_client(request: Json, settings: Json, store: oauth.OAuthStore | None) -> AsyncIterator[Client]:
    server, options = request["server"], request.get("options", {})
    url, headers = server.get("url"), server.get("headers")
    keep_open: Json = {"keep_open_on_network_error": True} if settings else {}
    arguments = callbacks(options)
    auth = None
    if store is not None:
        await store_tokens(store, url, request["oauth"])
        app = oauth.OAuthApp("mcp-chaos", store=store, redirect_uri=REDIRECT_URI, authorization_handler=log_in)
        auth = app.auth(url, user_id="user")
    target: Any
    async with AsyncExitStack() as stack:
        if "root_certificate" in options:
            file = stack.enter_context(NamedTemporaryFile(buffering=0))
            file.write(options["root_certificate"].encode())
            os.environ["SSL_CERT_FILE"] = file.name
        if server.get("type") == "sse":
            target = sse_client(url, headers, auth=auth)
        elif url and headers:
            http = await stack.enter_async_context(create_mcp_http_client(headers, auth=auth))
            target = streamable_http_client(url, http_client=http, **keep_open)
        elif url:
            target = url
            arguments |= keep_open | ({"auth": auth} if auth else {})
        else:
            target = stdio_client(StdioServerParameters(**server))
        async with Client(target, read_timeout_seconds=settings.get("read_timeout_seconds"), **arguments) as client:
            yield client


class Adapter:
    def __init__(self, settings: Json) -> None:
        self.settings = settings
        self.url = ""
        self.store: oauth.OAuthStore | None = None
        self.client: Client | None = None
        self.owner: asyncio.Task[None] | None = None
        self.closing = asyncio.Event()
        self.operations: dict[int, asyncio.Task[None]] = {}

    async def own(self, request: Json, connected: asyncio.Future[None]) -> None:
        """One task must enter and leave the client, as in an application's `async with`."""
        try:
            async with open_client(request, self.settings, self.store) as self.client:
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
                self.url = request["server"].get("url", "")
                self.store = oauth.InMemoryOAuthStore() if "oauth" in request else None
                self.owner = asyncio.create_task(self.own(request, connected))
                await connected
            case "close", client:
                self.closing.set()
                if self.owner and not client:
                    asyncio.get_running_loop().call_soon(self.owner.cancel)
                await (self.owner or asyncio.sleep(0))
            case "store-tokens", _ if self.store is not None:
                await store_tokens(self.store, self.url, request["oauth"])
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
    # No run needs the system's certificates, and each HTTP client would take 40 ms to load them.
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ["SSL_CERT_DIR"] = gettempdir()
    settings: Json = RESILIENT if os.environ.get("MCP_CHAOS_SETTINGS") == "resilient" else {}
    adapter, lines = Adapter(settings), asyncio.StreamReader(limit=1 << 26)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    ready: Json = {"name": "python", "package": "mcp", "version": VERSION, "revisions": REVISIONS}
    if settings:
        timeout_ms = settings["read_timeout_seconds"] * 1000
        ready |= {"name": "python-resilient", "settings": settings, "default_timeout_ms": timeout_ms}
    say(event="ready", protocol=1, **ready, features=FEATURES + LEFT_TO_THE_APPLICATION, honours=["timeout_ms"])
    async for line in lines:
        request = json.loads(line)
        adapter.operations[request["id"]] = asyncio.create_task(adapter.answer(request))


if __name__ == "__main__":
    asyncio.run(main())
