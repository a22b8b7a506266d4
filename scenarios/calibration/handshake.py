"""Agreeing on a revision: `initialize`, or `server/discover` in the stateless revision."""

import asyncio
import contextlib

from background import shared, spawn
from bugs import bug
from connection import CLIENT_INFO, OFFERED, STATELESS, Connection, Json
from failure import Failure

# Seconds until a server that has not answered `server/discover` is offered `initialize` too.
PATIENCE = 3


class ProbeWasFatal(Failure):
    """The connection ended at `server/discover`, as it does with some older servers."""


async def initialize(connection: Connection, revisions: tuple[str, ...]) -> None:
    is_reconnect = connection.setup.is_reconnect
    if bug("skips-second-handshake") and is_reconnect:
        adopt(connection, OFFERED, {"capabilities": {"tools": {}}})
        return
    if bug("lists-during-handshake"):
        spawn(connection.request("tools/list", {}), connection.tasks)
    hello = {"protocolVersion": OFFERED, "capabilities": connection.capabilities, "clientInfo": CLIENT_INFO}
    result = await connection.request("initialize", hello)
    revision = str(result.get("protocolVersion"))
    if (revision not in revisions or revision == STATELESS) and not bug("accepts-any-revision"):
        raise Failure("not-sent", f"the server speaks the unknown revision {revision}")
    adopt(connection, revision, result)
    if bug("lists-before-initialized"):
        await connection.request("tools/list", {})
    if bug("initialized-unchecked"):
        spawn(notify_or_crash(connection))
    elif not (bug("skips-initialized") and is_reconnect):
        await connection.send({"method": "notifications/initialized"})


async def notify_or_crash(connection: Connection) -> None:
    """Only a bug does this."""
    try:
        await connection.send({"method": "notifications/initialized"})
    except Failure as failure:
        raise RuntimeError("nobody handled this") from failure


async def discover(connection: Connection) -> None:
    result = await connection.request("server/discover", {})
    supported = result.get("supportedVersions")
    if not isinstance(supported, list) or STATELESS not in supported:
        raise Failure("refused", f"the server does not speak {STATELESS}")
    adopt(connection, STATELESS, result)


async def discover_or_initialize(connection: Connection, revisions: tuple[str, ...]) -> None:
    probe = spawn(discover(connection), connection.tasks)
    await asyncio.wait([probe], timeout=PATIENCE)
    if probe.done():
        try:
            return await shared(probe)
        except Failure as failure:
            if failure.kind == "not-sent" or failure.status in (401, 429, 503) or failure.code == -32022:
                raise
            if not connection.is_alive:
                raise ProbeWasFatal("not-sent", str(failure)) from None
    try:
        await initialize(connection, revisions)
    except Failure as failure:
        # A stateless server that is slow to start refuses `initialize`, and answers the probe late.
        if failure.kind == "refused" or failure.code is not None:
            with contextlib.suppress(Failure):
                return await shared(probe)
        raise
    finally:
        connection.fail(1, Failure("unknown", "the probe is no longer needed"))


def adopt(connection: Connection, revision: str, result: Json) -> None:
    capabilities = result.get("capabilities")
    connection.revision = revision
    connection.has_tools = isinstance(capabilities, dict) and "tools" in capabilities
