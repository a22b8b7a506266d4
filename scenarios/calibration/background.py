"""Tasks that nobody awaits."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from failure import Failure

T = TypeVar("T")

# The event loop holds its tasks only weakly.
_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T], group: set[asyncio.Task[Any]] | None = None) -> asyncio.Task[T]:
    """Starts `work`, which is in `group` while it runs. It may fail or time out; any other error is a crash."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    if group is not None:
        group.add(task)
        task.add_done_callback(group.discard)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, Failure | TimeoutError):
        task.get_loop().call_exception_handler({"message": "a task crashed", "exception": error})


async def shared(task: asyncio.Task[T]) -> T:
    """The result of a task that goes on if this caller leaves."""
    await asyncio.wait([task])
    if task.cancelled():
        raise Failure("not-sent", "the connection was closed")
    return task.result()
