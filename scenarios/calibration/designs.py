"""The sound designs, and what each one claims."""

from typing import NamedTuple


class Design(NamedTuple):
    about: str
    features: tuple[str, ...] = ("stdio", "http", "cancel", "reconnect")
    honours: tuple[str, ...] = ("timeout_ms", "connect_timeout_ms")
    revisions: tuple[str, ...] = ("2025-11-25",)
    # In seconds, for every request.
    fixed_timeout: int | None = None


DESIGNS = {
    "on-demand": Design("connects again when the next operation needs it"),
    "never-reconnects": Design(
        "stays dead once its child, its session or its first attempt is lost",
        features=("stdio", "http", "cancel", "manual-session"),
    ),
    "one-timeout": Design(
        "has one timeout for all calls to a server",
        honours=("server_timeout_ms", "connect_timeout_ms"),
    ),
    "declared-timeout": Design("gives every request 5 s, and says so", honours=(), fixed_timeout=5),
    "session-per-call": Design(
        "opens a session for each operation",
        features=("stdio", "http", "cancel", "reconnect", "session-per-call"),
    ),
    "one-call-at-a-time": Design(
        "makes calls wait for their turn",
        features=("stdio", "http", "cancel", "reconnect", "one-call-at-a-time"),
    ),
    "supervised": Design(
        "reconnects in the background, and has a keepalive, resumption, HTTP+SSE, OAuth and 2026-07-28",
        features=(
            *("stdio", "http", "sse", "cancel", "reconnect", "keepalive", "control", "oauth"),
            *("tls", "answers", "subscribe", "log-level", "shared-store"),
        ),
        honours=("timeout_ms", "connect_timeout_ms", "keepalive_ms"),
        revisions=("2024-11-05", "2025-06-18", "2025-11-25", "2026-07-28"),
    ),
}
