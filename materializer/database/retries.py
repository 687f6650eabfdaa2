"""Trying again: the one retry loop, and the pauses that it and the long-running loops make."""

import math
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import attrs

from materializer.database.failures import TransientError
from materializer.errors import DatabaseError

T = TypeVar("T")


class Backoff:
    """Pauses that double from 20 ms to 3 s, each shortened at random so that clients drift apart."""

    _FIRST = 0.02
    _FIRST_WHEN_OVERLOADED = 0.4
    _LONGEST = 3.0

    def __init__(self) -> None:
        self._ceiling = self._FIRST

    def reset(self) -> None:
        self._ceiling = self._FIRST

    def next_pause(self, error: BaseException | None = None) -> float:
        if isinstance(error, DatabaseError) and error.status == "OVERLOADED":
            self._ceiling = max(self._ceiling, self._FIRST_WHEN_OVERLOADED)
        pause = random.uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(self._ceiling * 2, self._LONGEST)
        return pause

    async def wait(self, error: BaseException | None = None) -> None:
        await anyio.sleep(self.next_pause(error))


def _is_transient(error: DatabaseError) -> bool:
    return isinstance(error, TransientError)


@attrs.frozen
class RetryPolicy:
    """Which errors are worth another attempt, and for how long."""

    seconds: float = math.inf
    repeats_after: Callable[[DatabaseError], bool] = _is_transient


FOR_EVER = RetryPolicy()
BRIEFLY = RetryPolicy(seconds=10)
"""Long enough to ride out a passing fault, for a caller that must get an answer or an error."""


async def retry(
    call: Callable[[], Awaitable[T]],
    policy: RetryPolicy = FOR_EVER,
    *,
    on_error: Callable[[DatabaseError], object] | None = None,
) -> T:
    """Repeats `call` as the policy says. `on_error` is told of each error that the policy repeats after."""
    deadline = anyio.current_time() + policy.seconds
    backoff = Backoff()
    while True:
        try:
            return await call()
        except DatabaseError as error:
            if not policy.repeats_after(error):
                raise
            if on_error is not None:
                on_error(error)
            remaining = deadline - anyio.current_time()
            if remaining <= 0:
                raise
            pause = min(backoff.next_pause(error), remaining)
        await anyio.sleep(pause)
