"""Sound MCP clients with bugs that can be switched on, behind one mcp-chaos adapter.

Usage: adapter.py DESIGN [BUG[,BUG..]]
       adapter.py --list
"""

import asyncio
import json
import os
import sys
import traceback
from typing import Any

import bugs
from background import spawn
from bugs import bug
from connection import BY_APPLICATION, Json
from designs import DESIGNS
from failure import Failure
from oauth import Tokens
from on_demand import Client
from supervised import Supervised


class Adapter:
    """Translates the adapter protocol, and nothing more."""

    def __init__(self, name: str) -> None:
        self.name, self.design = name, DESIGNS[name]
        self.client: Client | None = None
        self.open: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        loop, stdin = asyncio.get_running_loop(), asyncio.StreamReader(limit=64 << 20)
        loop.set_exception_handler(report_crash)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
        emit(event="ready", protocol=1, name=f"calibration-{self.name}", version="1", **self.claims())
        while line := await stdin.readline():
            request = json.loads(line)
            self.open[request["id"]] = spawn(self.answer(request))
            # The task must have begun before a `cancel` can name it.
            await asyncio.sleep(0)
        os._exit(0)

    def claims(self) -> Json:
        design = self.design
        claims: Json = {"features": design.features, "honours": design.honours, "revisions": design.revisions}
        if design.fixed_timeout:
            claims["default_timeout_ms"] = design.fixed_timeout * 1000
        if bug("no-call-timeout") or bug("seven-minute-timeout"):
            claims["honours"] = ["connect_timeout_ms"]
        return claims

    async def answer(self, request: Json) -> None:
        try:
            emit(id=request["id"], ok=await self.perform(request))
        except Failure as failure:
            emit(id=request["id"], error=str(failure), kind=failure.kind)
        except asyncio.CancelledError:
            emit(id=request["id"], error="cancelled", kind="cancelled")
        finally:
            del self.open[request["id"]]

    async def perform(self, request: Json) -> object:
        match request["op"], self.client:
            case "connect", old:
                self.client = client = self.build(request)
                if old and not old.is_closed:
                    await old.close()
                await client.connect()
            case "cancel", _:
                if call := self.open.get(request["target"]):
                    call.cancel(BY_APPLICATION)
            case "close", None:
                pass
            case "close", Client() as client:
                await client.close()
            case "tools", Client() as client:
                return await client.tools()
            case "call", Client() as client:
                timeout = request["timeout_ms"] / 1000 if "timeout_ms" in request else None
                return await client.call(request["tool"], request["arguments"], timeout)
            case "reconnect", Supervised() as supervised:
                await supervised.reconnect()
            case "reconfigure", Supervised() as supervised:
                await supervised.reconfigure(request["server"])
            case "subscribe" | "unsubscribe" as op, Supervised() as supervised:
                await supervised.subscribe(request["uri"], is_wanted=op == "subscribe")
            case "log-level", Supervised() as supervised:
                await supervised.set_log_level(request["level"])
            case "store-tokens", Supervised(tokens=Tokens() as tokens):
                tokens.store(request["oauth"])
            case op, _:
                raise Failure("not-sent", f"cannot {op} now")
        return None

    def build(self, request: Json) -> Client:
        settings = self.design, request["server"], request.get("options") or {}
        if self.name != "supervised":
            return Client(*settings)
        client = Supervised(*settings)
        if request.get("oauth") is not None and "url" in request["server"]:
            client.use_oauth(request["oauth"], lambda: emit(event="login"))
        return client


def emit(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def report_crash(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error and not isinstance(error, Failure | OSError):
        traceback.print_exception(error)
        emit(event="crash", error=repr(error))


def main() -> None:
    match sys.argv[1:]:
        case ["--list"]:
            designs = [{"name": name, "about": design.about} for name, design in DESIGNS.items()]
            print(json.dumps({"designs": designs, "bugs": bugs.described()}, indent=2))
        case [design] if design in DESIGNS:
            asyncio.run(Adapter(design).run())
        case [design, names] if design in DESIGNS:
            bugs.switched_on.update(names.split(","))
            if unknown := bugs.switched_on - {it["name"] for it in bugs.described()}:
                sys.exit(f"no such bug: {', '.join(sorted(unknown))}. `--list` names them all.")
            asyncio.run(Adapter(design).run())
        case _:
            sys.exit(f"{__doc__}\nDesigns: {', '.join(DESIGNS)}")


if __name__ == "__main__":
    main()
