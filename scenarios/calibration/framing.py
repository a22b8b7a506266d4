"""From bytes to lines, and from lines to server-sent events."""

import asyncio
from collections.abc import AsyncIterator

from bugs import bug

# Only a bug uses this.
LEFT_OVER = bytearray()


def check_size(size: int) -> None:
    if size > (1 << 16 if bug("small-size-limit") else 16 << 20) and not bug("no-size-limit"):
        raise ValueError("a message is too long")


async def chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await reader.read(1 << 16):
        yield chunk


async def lines(source: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = LEFT_OVER if bug("shares-read-buffer") else bytearray()
    async for chunk in source:
        if bug("chunk-decode"):
            chunk = chunk.decode(errors="replace").encode()
        *ended, last = chunk.split(b"\n")
        for part in ended:
            yield bytes(rest + part).removesuffix(b"\r")
            rest.clear()
        rest += last
        check_size(len(rest))


class EventStream:
    """A stream of events, with what is needed to resume it."""

    last_id: str | None = None
    retry: float | None = None

    async def events(self, source: AsyncIterator[bytes]) -> AsyncIterator[tuple[bytes, bytes]]:
        """The type and data of each event that has data."""
        if bug("forgets-last-event-id"):
            self.last_id = None
        kind, data, event_id = b"message", bytearray(), self.last_id
        async for line in lines(source):
            field, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if not line:
                self.last_id = event_id
                if data.strip():
                    yield kind, bytes(data[:-1])
                kind, data = b"message", bytearray()
            elif field == b"data":
                data += value + b"\n"
                check_size(len(data))
            elif field == b"event":
                kind = value or b"message"
            elif field == b"id":
                event_id = value.decode()
            elif field == b"retry" and value.isdigit() and not bug("ignores-retry-field"):
                self.retry = int(value) / 1000
