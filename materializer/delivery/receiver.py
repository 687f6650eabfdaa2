"""`Receiver`: the user's coroutines, checked, and the way to call them."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import attrs

from materializer.database.tasks import finish
from materializer.errors import ConfigError, DatabaseError
from materializer.replica.shapes import RowOptions
from materializer.store.deliveries import ON_RESET, RECEIVER

Row_co = TypeVar("Row_co", covariant=True)


@attrs.frozen
class RowChange(Generic[Row_co]):
    """What a view now has under one key. A delivery's receiver gets lists of these.

    Attributes:
        key: The view's primary key, as a tuple.
        row: The row as it now is, or `None` if the view has none. It is a dict or a `row_type`, with the same Python
            values as a replica's rows.
        version: An integer below 2**53. Of two changes of one key, the later has the higher version. That holds across
            owners, restarts and removals too.
    """

    key: tuple[Any, ...]
    row: Row_co | None
    version: int


Receive = Callable[[list[RowChange[Any]]], Awaitable[object]]
OnReset = Callable[[], Awaitable[object]] | Callable[[int], Awaitable[object]]


class ReceiverFailure(DatabaseError):
    """Whatever the user's code has raised. It is shown and waited out as a database's failure is, and never raised."""

    def __init__(self, who: str, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        place = f" (at {Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = "".join(traceback.format_exception_only(error)).strip()
        # The text is stored as UTF-8, which has no lone surrogates.
        super().__init__(f"{who} raised {text[:1000]}{place}".encode(errors="backslashreplace").decode(), who)


@attrs.frozen
class Receiver:
    """What a user has passed to `deliver`."""

    _receive: Receive
    _on_reset: Callable[..., Awaitable[object]] | None
    options: RowOptions

    @classmethod
    def of(cls, receive: Receive, on_reset: OnReset | None, row_type: type | None) -> Self:
        if not _is_coroutine_function(receive) or not _takes(receive, 1):
            raise ConfigError(f"A receiver is an `async def` function that takes a list of changes, not {receive!r}")
        if on_reset is not None and not (
            _is_coroutine_function(on_reset) and (_takes(on_reset, 0) or _takes(on_reset, 1))
        ):
            raise ConfigError(f"on_reset is an `async def` function that takes nothing or a version, not {on_reset!r}")
        return cls(receive, on_reset, RowOptions.of(None, row_type, None))

    @property
    def can_reset(self) -> bool:
        return self._on_reset is not None

    async def hand_over(self, changes: list[RowChange[Any]]) -> ReceiverFailure | None:
        return await _failure_of(RECEIVER, self._receive, changes)

    async def reset(self, version: int) -> ReceiverFailure | None:
        assert self._on_reset is not None
        arguments = () if _takes(self._on_reset, 0) else (version,)
        return await _failure_of(ON_RESET, self._on_reset, *arguments)


def _is_coroutine_function(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _takes(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True


async def _failure_of(
    who: str, function: Callable[..., Awaitable[object]], *arguments: object
) -> ReceiverFailure | None:
    """Makes the call in a task of its own, so that neither side can take the other's cancellation for its own."""

    async def call() -> None:
        await function(*arguments)

    task = asyncio.create_task(call(), name="materializer receiver")
    try:
        await asyncio.wait([task])
    finally:
        await finish(task)
    error = asyncio.CancelledError() if task.cancelled() else task.exception()
    return None if error is None else ReceiverFailure(who, error)
