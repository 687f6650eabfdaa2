"""A time limit on a wait, whose error says what held the wait up."""

import contextlib
import math
from collections.abc import AsyncIterator, Collection, Mapping, Sequence

import anyio

from materializer.errors import MaterializerError, WaitTimeoutError, counted
from materializer.operations.connection import Connection
from materializer.operations.delivery_status import DeliveryStatus
from materializer.operations.status import StatusReader, read_status
from materializer.operations.status_model import HandlerStatus
from materializer.store.deliveries import NAME_PREFIX, Delivery
from materializer.tasks import background

_STATUS_SECONDS = 1
_DELIVERY_STATUS_SECONDS = 3  # It has the feed's lag too.


@contextlib.asynccontextmanager
async def time_limit(
    connection: Connection,
    seconds: float | None,
    goal: str,
    views: Mapping[str, str | None] | None = None,
    deliveries: Sequence[Delivery] = (),
) -> AsyncIterator[None]:
    """Raises WaitTimeoutError if the block takes longer. `goal` starts its text.

    `views` are those still awaited, each with why nobody keeps it, if nobody does. So are the `deliveries`.
    """
    awaited = connection.resources.barriers.awaited
    overdue: dict[str, float] = {}
    intervals: dict[str, float] = {}

    async def run_out() -> None:
        await anyio.sleep(math.inf if seconds is None else seconds)
        overdue.update(awaited.overdue())  # Now, before the waits unwind.
        intervals.update(awaited.between_barriers())
        scope.cancel()

    with anyio.CancelScope() as scope:
        async with background(run_out):
            yield
    if not scope.cancelled_caught:
        return
    causes = [f"The feed {feed} has delivered nothing new for {waited:.0f} s." for feed, waited in overdue.items()]
    views = views or {}
    in_status = await _causes_in_status(connection, views) if views or not deliveries else []
    causes += in_status or [f"Nobody keeps {view}, since {reason}." for view, reason in views.items() if reason]
    causes += await _causes_of_deliveries(connection, deliveries)
    causes = causes or [f"Handler {job.name} is {job.health.state}." for job in connection.jobs]
    causes += [
        f"The wait is for a barrier of the feed {feed}, which gets one every {interval:g} s."
        for feed, interval in intervals.items()
    ]
    if still_awaited := [*sorted(views), *(NAME_PREFIX + each.name for each in deliveries)]:
        causes.append(f"Still awaited: {', '.join(still_awaited)}.")
    raise WaitTimeoutError(" ".join([f"{goal} within {seconds:g} s.", *causes]))


async def _causes_in_status(connection: Connection, views: Collection[str]) -> list[str]:
    """As many causes as can be read at once."""
    causes: list[str] = []
    with anyio.move_on_after(_STATUS_SECONDS), contextlib.suppress(MaterializerError):
        handlers = (await read_status(connection, lag=False)).handlers
        causes += [
            f"Handler {each.name}: {each.detail}."
            for each in handlers.values()
            if each.cause and _concerns(each, views)
        ]
        snapshot = await connection.snapshots.read()
        causes += [
            f"Job {name} has no owner, and is not in these definitions: if it is retired, stop the job."
            for name in snapshot.jobs
            if name not in snapshot.file.handlers and name not in snapshot.owners
        ]
    return causes


async def _causes_of_deliveries(connection: Connection, deliveries: Sequence[Delivery]) -> list[str]:
    causes = []
    with anyio.move_on_after(_DELIVERY_STATUS_SECONDS), contextlib.suppress(MaterializerError):
        for each in deliveries:
            status = await StatusReader(connection, _STATUS_SECONDS).delivery(each.name)
            causes.append(f"Delivery {each.name}: {status.detail or _without_cause(status)}.")
    return causes


def _without_cause(status: DeliveryStatus) -> str:
    """A call of the receiver that hangs is no cause to `status` until the lag has grown."""
    waiting = f", and its receiver has yet to take {counted(status.queued, 'change')}" if status.queued else ""
    return f"it is {status.state}{waiting}"


def _concerns(handler: HandlerStatus, views: Collection[str]) -> bool:
    """Whether the handler may be what holds these views up. The dictionary logger has no views of its own."""
    return not views or not handler.views or not handler.views.keys().isdisjoint(views)
