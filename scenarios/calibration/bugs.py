"""The switches of the planted bugs, which bugs.toml describes. With all of them off, every design is sound."""

import os
from typing import Any

switched_on: set[str] = set()

# What has gone wrong so far: "junk", "status" or "timeout". Some bugs show only afterwards.
hiccups: set[str] = set()


def bug(name: str) -> bool:
    """Whether this bug is switched on."""
    return name in switched_on


def described() -> list[dict[str, Any]]:
    """Every bug, with the design that has it and where it must be caught."""
    import tomllib  # A sound client starts faster without it.

    with open(os.path.join(os.path.dirname(__file__), "bugs.toml"), "rb") as file:
        return [{"name": name, "design": "on-demand", "args": [], **bug} for name, bug in tomllib.load(file).items()]
