"""What the two HTTP transports share: credentials, cookies, redirects and error statuses."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from urllib.parse import urljoin, urlsplit

from bugs import bug, hiccups
from connection import Connection
from exchange import Response, exchange


class Remote(Connection):
    cookie: str | None = None

    @contextlib.asynccontextmanager
    async def follow_redirect(
        self, verb: str, url: str, headers: dict[str, str], body: bytes
    ) -> AsyncIterator[Response]:
        """Follows one redirect within the origin, and returns the latest cookie."""
        if self.cookie and not (bug("cookie-only-at-first") and self.setup.is_reconnect):
            headers = headers | {"Cookie": self.cookie}
        for is_last in (False, True):
            async with exchange(verb, url, headers, body, self.setup.options.get("root_certificate")) as response:
                self.cookie = response.headers.get("set-cookie", "").partition(";")[0] or self.cookie
                target = urljoin(url, response.headers.get("location", ""))
                if is_last or response.status not in (307, 308) or urlsplit(target)[:2] != urlsplit(url)[:2]:
                    yield response
                    return
            url, body = target, b"" if bug("redirect-drops-body") else body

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
            async with self.follow_redirect(verb, url + query, headers, body) as response:
                if tokens and response.status != 401:
                    tokens.note_accepted(token)
                if response.status < 300:
                    yield response
                    return
                hiccups.add("status")
                failure = await response.failure()
            challenge = response.headers.get("www-authenticate", "")
            if tokens and may_renew and failure.status == 403 and await tokens.step_up(challenge):
                may_renew = False
                continue
            if not (tokens and may_renew and failure.status == 401):
                raise failure
            if failure.retry_after and not bug("refreshes-for-ever"):
                raise failure
            if not await tokens.replace(token, challenge):
                raise failure
            if bug("refreshes-for-ever"):
                await asyncio.sleep(1)
            else:
                may_renew = False
