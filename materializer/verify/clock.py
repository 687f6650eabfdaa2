"""Checking a view's clock. Rows are compared by its stored time, so one that is behind would hide them all."""

import functools
from collections.abc import Awaitable, Callable

import attrs

from materializer.database import BRIEFLY, retry
from materializer.database.times import format_moment
from materializer.planning.clock.plan import ClockPlan
from materializer.verify.differences import CLOCK_ROUTE, StoredDifference
from materializer.verify.verifier import VerifyHooks, VerifyProgress
from materializer.view_kinds.clock import crossed_between, crossing_keys, look
from materializer.view_kinds.protocol import ViewReader


async def verify_clock(
    view: ViewReader, clock: ClockPlan, hooks: VerifyHooks, progress: VerifyProgress
) -> VerifyProgress:
    """Counts the clock as one stale row if a row's time had come before this call, and it does not catch up."""
    started = (await retry(lambda: look(view.sources, clock), BRIEFLY)).present
    lateness: Callable[[], Awaitable[str | None]] = functools.partial(
        retry, lambda: _lateness(view, clock, started), BRIEFLY
    )
    if not await lateness():
        return progress
    await hooks.let_changes_land()
    if (why := await lateness()) is None:
        return progress
    progress = progress.counting(StoredDifference("stale", "[]", route=CLOCK_ROUTE, error=why))
    if hooks.repair:
        await hooks.repair(0, [])
        progress = attrs.evolve(progress, repaired=progress.repaired + (await lateness() is None))
    return progress


async def _lateness(view: ViewReader, clock: ClockPlan, time: int) -> str | None:
    """One attempt to say how the clock is behind this time, if any row has crossed in between."""
    now = (await look(view.sources, clock)).now
    if now is None:
        return "the view's clock has not been started"
    for watched, values in await crossed_between(view.sources, clock, now, time):
        if values is None or (await crossing_keys(view.sources, watched, values, 1, None))[0]:
            table = watched.walk.source.table
            return (
                f"the view's clock stands at {format_moment(now, 'seconds')}Z, and rows of {table} have crossed since"
            )
    return None
