"""The server's tools, kept until they change."""

import math
import time

from bugs import bug
from connection import Connection, Json
from failure import Failure

MOST_PAGES = 200


class Listing:
    def __init__(self, lifetime: float = math.inf) -> None:
        self.lifetime = lifetime
        self.names: list[str] = []
        self.fresh_until = 0.0
        self.changes = 0

    def forget(self) -> None:
        if not bug("stale-tools"):
            self.changes += 1
            self.fresh_until = 0

    async def current(self, connection: Connection) -> list[str]:
        if time.monotonic() >= self.fresh_until:
            changes = self.changes
            names = await read_pages(connection) if connection.has_tools else []
            self.names = self.names + names if bug("appends-tools") else names
            is_current = changes == self.changes or bug("keeps-overtaken-list")
            self.fresh_until = time.monotonic() + self.lifetime if is_current else 0
        return self.names


async def read_pages(connection: Connection) -> list[str]:
    names: list[str] = []
    cursors: list[object] = []
    for _ in range(3_000 if bug("follows-any-cursor") else MOST_PAGES):
        try:
            page = await connection.request("tools/list", {"cursor": cursors[-1]} if cursors else {})
        except Failure:
            if bug("keeps-partial-list") and names:
                return names
            raise
        names += names_on(page)
        cursor = page.get("nextCursor")
        is_last = (bug("empty-cursor-ends") and not cursor) or (bug("empty-page-ends") and not page["tools"])
        if cursor is None or bug("first-page-only") or is_last:
            return list(dict.fromkeys(names))
        if cursor in cursors and not bug("follows-any-cursor"):
            break
        cursors.append(cursor)
    raise Failure("unknown", "the list of tools never ends")


def names_on(page: Json) -> list[str]:
    try:
        tools = page["tools"]
        if bug("hides-writing-tools"):
            tools = [tool for tool in tools if tool["annotations"]["readOnlyHint"]]
        return [str(tool["name"]) for tool in tools]
    except (KeyError, TypeError):
        raise Failure("unknown", "the list of tools is malformed") from None
