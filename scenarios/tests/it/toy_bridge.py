"""A stdio bridge to Streamable HTTP, for the tests of `--bridge`. Usage: toy_bridge.py URL [repeats]"""

import json
import sys
import urllib.request

headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def forward(line):
    with urllib.request.urlopen(urllib.request.Request(sys.argv[1], line.encode(), headers), timeout=30) as response:
        if session := response.headers["Mcp-Session-Id"]:
            headers.update({"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-11-25"})
        replies = [it.removeprefix("data:") for it in response.read().decode().splitlines() if "{" in it]
    if "id" in json.loads(line) and not replies:
        raise ConnectionError
    return replies


for line in sys.stdin:
    replies = [json.dumps({"id": json.loads(line).get("id"), "error": {"code": -32603, "message": "lost"}})]
    for _ in sys.argv[1:]:
        try:
            replies = forward(line)
            break
        except Exception as error:
            print(error, file=sys.stderr)
    print(*replies, sep="\n", flush=True)
