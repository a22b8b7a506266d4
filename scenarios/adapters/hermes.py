"""The mcp-chaos adapter for hermes-agent's MCP supervisor. It needs no model."""
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import os
import re
import sys
import tempfile
import threading
from importlib.metadata import version
from typing import Any

# Hermes reads this as it is imported. The user's own settings and logs stay out, and the harness empties TMPDIR.
os.environ["HERMES_HOME"] = tempfile.mkdtemp()
try:
    import mcp  # noqa: F401  Without it, hermes quietly has no servers.
    from tools.mcp_tool import register_mcp_servers, shutdown_mcp_servers
    from tools.registry import registry
except ImportError as missing:
    sys.exit(f"{missing}. Activate the right environment, or run: {sys.executable} -m pip install 'hermes-agent[mcp]'")

Json = dict[str, Any]
SERVER = "chaos"
SETTINGS = {"keepalive_ms": "keepalive_interval", "connect_timeout_ms": "connect_timeout"}
stdout = threading.Lock()


def say(**line: object) -> None:
    with stdout:
        print(json.dumps(line), flush=True)


def tools() -> dict[str, str]:
    """The registry's name for each of the server's tools. The prefix differs between releases."""
    names = registry.get_tool_names_for_toolset(f"mcp-{SERVER}")
    return {re.sub(f"^mcp_+{SERVER}_+", "", name): name for name in names}


def connect(server: Json, options: Json) -> None:
    config = {key: value for key, value in server.items() if key != "type"}
    config |= {SETTINGS[key]: millis / 1000 for key, millis in options.items() if key in SETTINGS}
    # Otherwise hermes lists helpers of its own among the server's tools.
    config["tools"] = {"resources": False, "prompts": False}
    if server.get("type") == "sse":
        config["transport"] = "sse"
    if not register_mcp_servers({SERVER: config}):
        raise ConnectionError("no tools were registered")


def call(tool: str, arguments: Json) -> Json:
    # Hermes gives the model JSON text, with one `error` for the tool's failures and its own.
    reply = json.loads(registry.dispatch(tools().get(tool, tool), arguments))
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return {"content": [{"type": "text", "text": reply["result"]}]}


def perform(request: Json) -> object:
    match request["op"]:
        case "connect":
            connect(request["server"], request.get("options", {}))
        case "tools":
            return list(tools())
        case "call":
            return call(request["tool"], request["arguments"])
        case "close":
            shutdown_mcp_servers()
        case other:
            raise NotImplementedError(other)
    return None


def answer(request: Json) -> None:
    try:
        say(id=request["id"], ok=perform(request))
    except Exception as error:
        say(id=request["id"], error=str(error))


if __name__ == "__main__":
    say(event="ready", protocol=1, name="hermes", version=version("hermes-agent"),
        features=["stdio", "http", "sse", "reconnect", "keepalive", "text-only"], honours=list(SETTINGS),
        revisions=["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])  # fmt: skip
    for line in sys.stdin:
        threading.Thread(target=answer, args=[json.loads(line)], daemon=True).start()
