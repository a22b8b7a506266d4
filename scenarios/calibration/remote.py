"""What the two HTTP transports share: credentials and error statuses."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from bugs import bug, hiccups
from connection import Connection
from exchange import Response, exchange


class Remote(Connection):
    @contextlib.asynccontextmanager
    async def fetch(self, verb: str, url: str, headers: dict[str, str], body: bytes = b"") -> AsyncIterator[Response]:
        """Yields a successful response. After a 401 it gets a new token, and tries once more."""
        tokens, headers = self.setup.tokens, dict(headers)
        if verb == "POST" or not bug("headers-only-on-post"):
            headers |= self.setup.entry.get("headers", {})
        may_renew = not self.closing
        while True:
            token = await tokens.current(may_renew) if tokens else None
            if token:
                headers["Authorization"] = f"Bearer {token}"
            query = f"?access_token={token}" if token and bug("token-in-url") else ""
            async with exchange(verb, url + query, headers, body) as response:
                if tokens and response.status != 401:
                    tokens.note_accepted(token)
                if response.status < 300:
                    yield response
                    return
                hiccups.add("status")
                failure = await response.failure()
            if not (tokens and may_renew and failure.status == 401):
                raise failure
            if failure.retry_after and not bug("refreshes-for-ever"):
                raise failure
            if not await tokens.replace(token, response.headers.get("www-authenticate", "")):
                raise failure
            if bug("refreshes-for-ever"):
                await asyncio.sleep(1)
            else:
                may_renew = False
