"""One client's stream of a replica. It keeps only a clock, so a slow client holds up nobody."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

import anyio
import anyio.lowlevel

from materializer.fastapi import events
from materializer.replica.follower import Follower
from materializer.replica.storage import HISTORY
from materializer.replica.updates import Clock

_RECONNECT = b"retry: 500\n\n"


async def stream(follower: Follower, last_id: str, caught_up: bool, seconds: float | None) -> AsyncIterator[bytes]:
    """The events for a client whose last one had `last_id`, for so many `seconds` or until the replica closes."""
    clock = _clock_to_resume_from(last_id, follower.storage.clock)
    start = anyio.current_time()
    end = start + (seconds or float("inf"))
    yield _RECONNECT
    # A client that comes from another worker may have seen newer rows than ours, and must not be taken back.
    if caught_up or (last_id and clock is None):
        done = follower.request_catch_up(None)
        while not done():
            with anyio.move_on_after(follower.tuning.heartbeat_seconds) as scope:
                await follower.changed.until(lambda: done() or follower.closed)
            if follower.closed or (follower.error and anyio.current_time() >= end):
                return
            if scope.cancelled_caught:
                yield events.heartbeat(None, False, None, anyio.current_time() - start)
    async with contextlib.aclosing(_updates_and_heartbeats(follower, clock, start, end)) as rest:
        async for event in rest:
            yield event


def _clock_to_resume_from(last_id: str, present: Clock | None) -> Clock | None:
    """The client's clock if it is ours or an earlier one of our line. With None it gets all the rows."""
    assert present is not None
    clock = events.parse_clock(last_id)
    if clock and (clock == present or clock.precedes(present)):
        return clock
    return None


async def _updates_and_heartbeats(
    follower: Follower, clock: Clock | None, start: float, end: float
) -> AsyncGenerator[bytes]:
    storage = follower.storage
    is_first = True
    next_heartbeat_at = 0.0
    told = None
    while not follower.closed:
        # Noted before the rows are sent, which may take long, so that a heartbeat vouches for those rows only.
        noted_at = anyio.current_time()
        solid, filled = state = follower.solid, follower.filled
        lag = follower.lag or 0
        if is_first or storage.clock != clock:
            assert follower.shape is not None
            delta = storage.since(clock, most=2 * HISTORY)  # Comparing more would hold up the event loop.
            for event in events.update_events(delta, follower.shape, follower.tuning.event_rows):
                yield event
                await anyio.lowlevel.checkpoint()
            is_first = False
            clock = delta.clock
        now = anyio.current_time()
        if now >= next_heartbeat_at or state != told:
            told = state
            next_heartbeat_at = now + follower.tuning.heartbeat_seconds
            yield events.heartbeat(clock, solid, lag + now - noted_at, now - start, filled)
        if now >= end:
            return
        with anyio.CancelScope(deadline=min(next_heartbeat_at, end)):
            await _wait_for_change(follower, clock, state)


async def _wait_for_change(follower: Follower, clock: Clock | None, state: tuple[bool, bool | None]) -> None:
    await follower.changed.until(
        lambda: follower.storage.clock != clock or (follower.solid, follower.filled) != state or follower.closed
    )
