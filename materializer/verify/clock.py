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
    """Counts the clock as one stale row if it is far ahead, or does not catch up with rows whose time has come."""
    started = (await retry(lambda: look(view.sources, clock), BRIEFLY)).present
    fault: Callable[[], Awaitable[str | None]] = functools.partial(
        retry, lambda: _fault_of(view, clock, started), BRIEFLY
    )
    if not await fault():
        return progress
    await hooks.let_changes_land()
    if (why := await fault()) is None:
        return progress
    progress = progress.counting(StoredDifference("stale", "[]", route=CLOCK_ROUTE, error=why))
    if hooks.repair:
        await hooks.repair(0, [])
        progress = attrs.evolve(progress, repaired=progress.repaired + (await fault() is None))
    return progress


async def _fault_of(view: ViewReader, clock: ClockPlan, time: int) -> str | None:
    """One attempt to say what is wrong with the clock. To be behind this time counts only if a row has crossed."""
    reading = await look(view.sources, clock)
    if (now := reading.now) is None:
        return "the view's clock has not been started"
    if reading.is_far_ahead(view.sources_db.tuning.most_clock_skew):
        return f"the view's clock stands at {format_moment(now, 'seconds')}Z, far ahead of the database's"
    for watched, values in await crossed_between(view.sources, clock, now, time):
        if values is None or (await crossing_keys(view.sources, watched, values, 1, None))[0]:
            table = watched.walk.source.table
            return (
                f"the view's clock stands at {format_moment(now, 'seconds')}Z, and rows of {table} have crossed since"
            )
    return None
