"""A server on the Python SDK, for `cargo xtask peers`: PORT=N server.py stdio|streamable-http|sse"""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("peer")


def echo(message: str) -> str:
    return message


def note() -> str:
    return "A note."


server.tool()(echo)
server.resource("note://first")(note)
server.prompt()(note)

if sys.argv[1] == "stdio":
    server.run("stdio")
elif sys.argv[1] == "sse":
    server.run("sse", host="127.0.0.1", port=int(os.environ["PORT"]))
else:
    server.run("streamable-http", host="127.0.0.1", port=int(os.environ["PORT"]))
