"""Adapters that are not what they claim to be. Usage: misbehaving.py HOW [FILE]"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

how = sys.argv[1]


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


def invent(request: dict[str, Any]) -> object:
    """The answer that a healthy server would give."""
    if request["op"] == "call":
        return {"content": [{"type": "text", "text": request["arguments"].get("text", "")}]}
    return ["charge", "echo", "sleep"] if request["op"] == "tools" else None


def abandon_a_process() -> None:
    """Leaves a grandchild with no parent, in a session of its own, deaf to SIGTERM. Then writes its id."""
    script = "trap '' TERM; sleep 100000 >/dev/null 2>&1 & echo $! >>$0"
    subprocess.run(["sh", "-c", script, sys.argv[2]], start_new_session=True, check=True)
    Path(os.environ["TMPDIR"], "litter").touch()


if how == "dies":
    sys.exit("no such package")
say(event="ready", protocol=1, name=how, features=["stdio", "http", "reconnect"])
for line in sys.stdin:
    request = json.loads(line)
    match how:
        case "invents":
            say(id=request["id"], ok=invent(request))
        case "fails":
            say(id=request["id"], error="no")
        case "junk":
            print("\x1b[2Jworking on it", flush=True)
        case "repeats":
            say(id=1, ok=None)
        case "waits" if request["id"] == 1:
            with open(sys.argv[2], "w") as waited:
                waits = Path(__file__, "../../../src/world/live/clock/waits.py").resolve()
                subprocess.run([sys.executable, waits, "60"], stdout=waited, check=True)
            sys.exit()
        case "litters":
            if request["op"] == "connect":
                abandon_a_process()
            say(id=request["id"], ok=invent(request))
        case "litters-and-spins":
            abandon_a_process()
            while True:
                time.monotonic()
