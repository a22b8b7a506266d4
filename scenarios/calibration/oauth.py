"""OAuth: discovery, refreshes and logins, one at a time."""

import asyncio
import base64
import contextlib
import json
import math
import os
import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from background import shared, spawn
from bugs import bug
from exchange import exchange
from failure import Failure

# Nothing listens here: the code is read from the redirect itself.
REDIRECT = "http://127.0.0.1/callback"
# All in seconds.
REQUEST_TIMEOUT = 20
LOGIN_TIMEOUT = 300
PAUSE_AFTER_FAILURE = 10
PAUSE_AFTER_USELESS_TOKEN = 60


class Tokens:
    def __init__(
        self, resource: str, stored: dict[str, Any], is_attended: Callable[[], bool], on_login: Callable[[], None]
    ) -> None:
        self.resource, self.is_attended, self.on_login = resource, is_attended, on_login
        self.client_id: str | None = stored.get("client_id")
        self.access: str | None = stored.get("access_token")
        self.refresh: str | None = stored.get("refresh_token")
        self.renew_at = time.monotonic() + 0.9 * (stored.get("expires_in_ms") or math.inf) / 1000
        self.challenge = ""
        self.scopes: set[str] = set()
        self.endpoints: dict[str, Any] = {}
        self.renewal: asyncio.Task[None] | None = None
        self.paused_until = self.unproven_until = 0.0

    async def current(self, may_renew: bool) -> str | None:
        """The access token, refreshed first if it is about to expire."""
        if may_renew and self.refresh and (time.monotonic() >= self.renew_at or bug("refreshes-every-time")):
            with contextlib.suppress(Failure):
                await self.renew()
        return self.access

    def note_accepted(self, token: str | None) -> None:
        if token == self.access:
            self.unproven_until = 0

    async def replace(self, refused: str | None, challenge: str) -> bool:
        """After a 401: whether there is another token to try."""
        self.challenge = challenge
        is_useless = time.monotonic() < self.unproven_until and not bug("refreshes-for-ever")
        if refused == self.access and not is_useless:
            await self.renew()
        return refused != self.access

    async def step_up(self, challenge: str) -> bool:
        """After a 403: logs in for a scope that it names, unless a login has asked for that already."""
        named = re.search(r'"insufficient_scope".*\bscope="([^"]+)"', challenge)
        if not named or self.scopes >= set(named[1].split()) or not self.is_attended():
            return False
        self.challenge, self.refresh = challenge, None
        self.scopes |= set(named[1].split())
        await self.renew()
        return True

    def store(self, stored: dict[str, Any]) -> None:
        """Takes the tokens that another process has got."""
        if not bug("keeps-own-tokens"):
            self.access, self.refresh = stored["access_token"], stored["refresh_token"]

    async def renew(self) -> None:
        if not self.renewal or self.renewal.done() or bug("refresh-per-call"):
            if time.monotonic() < self.paused_until:
                raise Failure("not-sent", "the authorization server has just failed")
            self.renewal = spawn(self.obtain())
        await shared(self.renewal)

    def close(self) -> None:
        if self.renewal:
            self.renewal.cancel()

    async def obtain(self) -> None:
        try:
            if self.refresh and not bug("never-refreshes"):
                await self.redeem({"grant_type": "refresh_token", "refresh_token": self.refresh})
                if self.refresh:
                    return
            if self.is_attended() or bug("logs-in-unattended"):
                await self.log_in()
        except (Failure, TimeoutError) as error:
            asked = error.retry_after if isinstance(error, Failure) else None
            self.paused_until = time.monotonic() + max(PAUSE_AFTER_FAILURE, asked or 0)
            if bug("outage-erases-tokens"):
                self.refresh = None
            raise Failure("not-sent", f"cannot get a token: {error!r}") from None

    async def endpoint(self, name: str) -> str:
        if not isinstance(self.endpoints.get(name), str):
            named = re.search(r'resource_metadata="([^"]+)"', self.challenge)
            resource = await ask(named[1] if named else well_known(self.resource, "oauth-protected-resource"))
            match resource.get("authorization_servers"):
                case [str(issuer), *_]:
                    self.endpoints = await ask(well_known(issuer, "oauth-authorization-server"))
        return text(self.endpoints, name)

    async def redeem(self, grant: dict[str, str]) -> None:
        """Stores the tokens that a grant brings. Only a refusal erases the refresh token."""
        form = {**grant, "client_id": self.client_id}
        if not (bug("refresh-names-no-resource") and "refresh_token" in grant):
            form["resource"] = self.resource
        answer = await ask(await self.endpoint("token_endpoint"), urlencode(form), "x-www-form-urlencoded")
        if answer.get("error") == "invalid_client" and not bug("keeps-client-id"):
            self.client_id = None
        refusals = ("invalid_grant", "invalid_client", "invalid_request")
        if answer.get("error") in refusals[: 2 if bug("needs-invalid-grant") else None]:
            self.refresh = None
            return
        self.access = text(answer, "access_token")
        if not (bug("keeps-spent-token") and self.refresh):
            self.refresh = answer.get("refresh_token", self.refresh)
        lifetime = answer.get("expires_in")
        self.renew_at = time.monotonic() + 0.9 * (lifetime if isinstance(lifetime, int | float) else math.inf)
        self.unproven_until = time.monotonic() + PAUSE_AFTER_USELESS_TOKEN

    async def log_in(self) -> None:
        import hashlib  # Slow to import, and seldom needed.

        if not self.client_id:
            client = {"redirect_uris": [REDIRECT], "grant_types": ["authorization_code", "refresh_token"]}
            registered = await ask(await self.endpoint("registration_endpoint"), json.dumps(client))
            self.client_id = text(registered, "client_id")
        verifier, state = url_safe(os.urandom(32)), url_safe(os.urandom(16))
        query = {"response_type": "code", "client_id": self.client_id, "redirect_uri": REDIRECT}
        query |= {"state": state, "resource": self.resource}
        if self.scopes and not bug("logs-in-for-no-scope"):
            query["scope"] = " ".join(sorted(self.scopes))
        if not bug("no-pkce"):
            query["code_challenge"] = url_safe(hashlib.sha256(verifier.encode()).digest())
            query["code_challenge_method"] = "S256"
        url = f"{await self.endpoint('authorization_endpoint')}?{urlencode(query)}"
        self.on_login()
        async with asyncio.timeout(LOGIN_TIMEOUT), exchange("GET", url, {}) as response:
            answer = dict(parse_qsl(urlsplit(response.headers.get("location", "")).query))
        if answer.get("state") != state or answer.get("iss") not in (None, self.endpoints.get("issuer")):
            raise Failure("not-sent", "the login did not come back")
        grant = {"grant_type": "authorization_code", "code": text(answer, "code")}
        await self.redeem(grant | {"code_verifier": verifier, "redirect_uri": REDIRECT})


async def ask(url: str, body: str = "", body_type: str = "json") -> dict[str, Any]:
    """The JSON object that a GET, or a POST of `body`, is answered with. It may be an OAuth error."""
    headers = {"Accept": "application/json", "Content-Type": f"application/{body_type}"}
    async with (
        asyncio.timeout(REQUEST_TIMEOUT),
        exchange("POST" if body else "GET", url, headers, body.encode()) as response,
    ):
        if response.status >= 300 and response.status not in (400, 401):
            raise await response.failure()
        return await response.document()


def text(document: dict[str, Any], key: str) -> str:
    if not isinstance(value := document.get(key), str):
        raise Failure("not-sent", f"the authorization server sent no {key}")
    return value


def well_known(url: str, name: str) -> str:
    return urljoin(url, f"/.well-known/{name}{urlsplit(url).path.rstrip('/')}")


def url_safe(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
