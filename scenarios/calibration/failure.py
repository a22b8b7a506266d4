"""How an operation fails."""

from typing import Literal

Kind = Literal["not-sent", "refused", "unknown", "timeout", "cancelled"]


class Failure(Exception):
    """An operation's end, with the adapter protocol's `kind` and whatever the server said about it."""

    def __init__(
        self,
        kind: Kind,
        text: str,
        *,
        code: int | None = None,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(text)
        self.kind = kind
        self.code = code
        self.status = status
        self.retry_after = retry_after

    @property
    def is_answer(self) -> bool:
        """Whether the server sent it, as a JSON-RPC error or an HTTP status."""
        return self.code is not None or self.status is not None
