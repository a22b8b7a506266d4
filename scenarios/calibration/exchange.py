"""HTTP/1.1: one exchange on a socket of its own."""

import asyncio
import contextlib
import json
import ssl
import time
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from bugs import bug
from failure import Failure
from framing import check_size, chunks

# Only a bug uses this.
PINNED: dict[str, bytes] = {}


class Response:
    def __init__(self, head: bytes, reader: asyncio.StreamReader) -> None:
        first, *fields = head.decode("latin-1").strip().split("\r\n")
        self.status = int(first.partition(" ")[2][:3])
        self.headers = {name.lower(): value.strip() for name, _, value in (it.partition(":") for it in fields)}
        self.reader = reader

    @property
    def is_event_stream(self) -> bool:
        if bug("exact-content-type"):
            return self.headers.get("content-type") == "text/event-stream"
        return "text/event-stream" in self.headers.get("content-type", "")

    @property
    def retry_after(self) -> float | None:
        """The seconds that `Retry-After` asks for, in either of its forms."""
        value = self.headers.get("retry-after")
        if value is None:
            return None
        if value.isdecimal():
            return float(value)
        from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

        date, sent = parsedate_tz(value), parsedate_tz(self.headers.get("date"))
        return max(0, mktime_tz(date) - (mktime_tz(sent) if sent else time.time())) if date else None

    async def body(self) -> AsyncIterator[bytes]:
        if "chunked" in self.headers.get("transfer-encoding", ""):
            while size := int((await self.reader.readline()).split(b";")[0], 16):
                yield await self.reader.readexactly(size)
                await self.reader.readexactly(2)
        elif "content-length" in self.headers:
            size = int(self.headers["content-length"])
            check_size(size)
            yield await self.reader.readexactly(size)
        else:
            async for chunk in chunks(self.reader):
                yield chunk

    async def read(self) -> bytes:
        whole = bytearray()
        async for chunk in self.body():
            whole += chunk
            check_size(len(whole))
        return bytes(whole)

    async def document(self) -> dict[str, Any]:
        """The body as a JSON object, which is empty if the body is anything else."""
        try:
            document = json.loads(await self.read())
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {}

    async def failure(self) -> Failure:
        """What an error status means. Only a status below 500 shows that the request did not run."""
        error = None
        with contextlib.suppress(OSError, EOFError):
            async with asyncio.timeout(1):
                error = (await self.document()).get("error")
        details = error if isinstance(error, dict) else {}
        is_refusal = self.status < 500 or (bug("refused-on-5xx") and self.status == 503)
        return Failure(
            "refused" if is_refusal else "unknown",
            f"HTTP {self.status} {details.get('message', '')}".strip(),
            code=details.get("code"),
            status=self.status,
            retry_after=self.retry_after,
        )


def trusting(authority: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authority)
    context.check_hostname = not bug("trusts-any-name")
    return context


def check_pin(writer: asyncio.StreamWriter) -> None:
    """Only a bug does this."""
    certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    if PINNED.setdefault("certificate", certificate) != certificate:
        raise ValueError("the certificate has changed")


@contextlib.asynccontextmanager
async def exchange(
    verb: str, url: str, headers: dict[str, str], body: bytes = b"", authority: str | None = None
) -> AsyncIterator[Response]:
    """`authority` is the root certificate to trust for https."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the URL is not http://HOST")
        tls = trusting(authority) if parts.scheme == "https" else None
        reader, writer = await asyncio.open_connection(parts.hostname, parts.port or 80, ssl=tls)
    except (OSError, ValueError) as error:
        raise Failure("not-sent", f"cannot connect: {error}") from None
    try:
        if tls and bug("pins-first-certificate"):
            check_pin(writer)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        headers = {"Host": parts.netloc, "Connection": "close", "Content-Length": str(len(body)), **headers}
        if not bug("names-no-coding"):
            headers["Accept-Encoding"] = "identity"
        if not bug("anonymous"):
            headers["User-Agent"] = "calibration/1"
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        writer.write(f"{verb} {target} HTTP/1.1\r\n{fields}\r\n".encode() + body)
        yield Response(await reader.readuntil(b"\r\n\r\n"), reader)
    except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
        raise Failure("not-sent" if bug("break-is-not-sent") else "unknown", f"the connection broke: {error}") from None
    finally:
        # `close` would first wait for a server that has stopped reading.
        writer.transport.abort()
