"""A small agent with one stdio MCP server, for the tests of `--agent`.

Usage: toy_agent.py API acp [FLAW], or toy_agent.py API headless ENTRY PROMPT
"""

import json
import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

API, MODE, *REST = sys.argv[1:]
OWN_TOOL = {"name": "sleep", "description": "The agent's own tool, which no test may call.", "inputSchema": {}}


class Server:
    def __init__(self, entry):
        self.entry = entry
        self.start()

    def start(self):
        env = self.entry["env"]
        env = env if isinstance(env, dict) else {pair["name"]: pair["value"] for pair in env}
        command = [self.entry["command"], *self.entry["args"]]
        self.child = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.count = 0
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "toy", "version": "1"}}
        self.ask("initialize", hello)
        self.send(method="notifications/initialized")
        self.tools = self.ask("tools/list", {})["tools"]

    def send(self, **message):
        self.child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def ask(self, method, params):
        self.count += 1
        self.send(id=self.count, method=method, params=params)
        for line in self.child.stdout:
            if (message := json.loads(line)).get("id") == self.count:
                return message["result"]
        raise ConnectionError

    def call(self, name, arguments):
        if not name.startswith("chaos_"):
            os._exit(9)
        for _ in range(5 * ("leaks" in REST)):
            os.open(os.devnull, os.O_RDONLY)
        params = {"name": name.removeprefix("chaos_"), "arguments": arguments}
        try:
            return "<output>\n" + self.ask("tools/call", params)["content"][0]["text"] + "\n</output>"
        except OSError:
            if "stays-dead" not in REST:
                self.child.wait()
                self.start()
            if "repeats" in REST:
                return self.call(name, arguments)
            return f"Something went wrong with {json.dumps(arguments)}"


def post(path, body):
    request = urllib.request.Request(os.environ["MODEL"] + path, json.dumps(body).encode())
    text = urllib.request.urlopen(request).read().decode()
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")] or json.loads(text)


def chat(prompt, tools, results):
    messages = [{"role": "user", "content": prompt}]
    messages += [{"role": "tool", "tool_call_id": call, "content": text} for call, text in results]
    body = {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}
    for call in post("/v1/chat/completions", body)["choices"][0]["message"].get("tool_calls", []):
        return call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def responses(prompt, tools, results):
    items = [{"type": "function_call_output", "call_id": call, "output": text} for call, text in results]
    body = {"input": [{"role": "user", "content": prompt}, *items], "tools": tools, "stream": True}
    item = post("/v1/responses", body)[-1]["response"]["output"][0]
    return item["type"] == "function_call" and (item["call_id"], item["name"], json.loads(item["arguments"]))


def gemini(prompt, tools, results):
    parts = [{"functionResponse": {"id": call, "response": {"output": text}}} for call, text in results]
    body = {"contents": [{"parts": [{"text": prompt}, *parts]}], "tools": [{"functionDeclarations": tools}]}
    reply = post("/v1beta/models/m:streamGenerateContent?alt=sse", body)[0]
    call = reply["candidates"][0]["content"]["parts"][0].get("functionCall")
    return call and (call["id"], call["name"], call["args"])


def anthropic(prompt, tools, results):
    blocks = [{"type": "tool_result", "tool_use_id": call, "content": text} for call, text in results]
    messages = [{"role": "user", "content": [{"type": "text", "text": prompt}, *blocks]}]
    _, start, delta, *_ = post("/v1/messages?beta=true", {"messages": messages, "tools": tools, "stream": True})
    block = start["content_block"]
    return block["type"] == "tool_use" and (block["id"], block["name"], json.loads(delta["delta"]["partial_json"]))


def turn(server, prompt):
    results = []
    tools = [OWN_TOOL, *({**tool, "name": "chaos_" + tool["name"]} for tool in server.tools)]
    while call := globals()[API](prompt, tools, results):
        results.append((call[0], server.call(call[1], call[2])))


def serve_acp():
    for request in map(json.loads, sys.stdin):
        result = {"agentInfo": {"version": "0.7"}, "sessionId": "only"}
        if request["method"] == "session/new":
            server = Server(request["params"]["mcpServers"][0])
        elif request["method"] == "session/prompt" and not ("tires" in REST and request["id"] > 8):
            turn(server, request["params"]["prompt"][0]["text"])
        print(json.dumps({"id": request["id"], "result": result}), flush=True)


if "SEEN" in os.environ:
    seen = {"env": dict(os.environ), "folder": os.getcwd(), "interfaces": [it for _, it in socket.if_nameindex()]}
    Path(os.environ["SEEN"]).write_text(json.dumps(seen | {"file": (Path.home() / ".toy/a.json").read_text()}))
if MODE == "acp":
    serve_acp()
else:
    turn(Server(json.loads(REST[0])), REST[1])
