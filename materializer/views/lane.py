"""`Lane`: a worker that reconciles its units a batch at a time, and finishes each write before it reads again."""

import contextlib
import enum
import functools
import logging
from collections.abc import AsyncIterator, Sequence

import anyio
import attrs

from materializer.batches import Bisection
from materializer.database import Key, TransientError, key_text, python_values
from materializer.database.paging import Pages
from materializer.database.row_faults import TIME_OUTS, may_be_a_rows_fault
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.store.fences import Fence
from materializer.tasks import Signal
from materializer.view_kinds.protocol import Route, TooManyRows
from materializer.views.queues import KeyQueue, LongTasks
from materializer.views.writer import Writer

_LIVE_TURNS = 3
"""How many batches of live changes may pass before a scan's."""


class Trigger(enum.Enum):
    """Why units are reconciled. Live changes go first."""

    LIVE = enum.auto()
    BULK = enum.auto()
    """Many changes at once, or a retry."""
    CHECK = enum.auto()
    """No change is known, as in a scan or a repair."""


@attrs.define
class _BatchFailures:
    """What has gone wrong so far with one batch, and what follows from that."""

    was_too_big: bool = False
    has_row_error: bool = False
    has_parked: bool = False
    _last_aborted: Sequence[Key] | None = None
    _failed_alone: set[Key] = attrs.field(factory=set)

    def calls_for_split(self, units: Sequence[Key], error: TransientError) -> bool:
        """Notes a transient error. One conflict is bad luck. After a second, fewer units have a better chance."""
        split = error.status in TIME_OUTS
        if error.status == "ABORTED":
            split = units is self._last_aborted
            self._last_aborted = units
        if split:
            self.was_too_big = True
        return split

    def calls_for_parking(self, unit: Key) -> bool:
        """Takes note that a unit has failed alone. It is parked the second time."""
        if unit in self._failed_alone:
            self.has_parked = True
            return True
        self._failed_alone.add(unit)
        return False

    def next_batch_size(self, size: int, tried: int, most: int) -> int:
        """Half as large if its size was at fault, as when an error vanishes on splitting. Else a little larger."""
        if not self.was_too_big and (self.has_parked or not self.has_row_error):
            return min(most, size + size // 8 + 1)
        return max(1, min(size, tried) // 2) if tried > 1 else size


class Lane:
    """One worker of a view, with its own fence and a queue for each route and trigger.

    Whoever holds `turn` keeps it from reading and writing. Units that take slices go to `sliced_units`.
    It sleeps unless it `may_have_work`, which spares a report the look into its queues.
    """

    def __init__(self, writer: Writer, fence: Fence, health: Health, sliced_units: LongTasks, most_units: int) -> None:
        self.fence = fence
        self.may_have_work = False
        self.changed = Signal()
        self._writer = writer
        self._view_name = writer.view.plan.name
        self._health = health
        self._sliced_units = sliced_units
        self._most_units = most_units
        self._batch_size = most_units
        self._live_turns = 0

    @functools.cached_property
    def turn(self) -> anyio.Lock:
        return anyio.Lock(fast_acquire=True)

    @functools.cached_property
    def queues(self) -> dict[tuple[Route, Trigger], KeyQueue]:
        return {(route, trigger): KeyQueue() for trigger in Trigger for route in self._writer.view.routes}

    @property
    def idle(self) -> bool:
        return not any(queue.load for queue in self.queues.values())

    async def run(self) -> None:
        while True:
            self.may_have_work = False
            await self.changed.until(lambda: any(self.queues.values()))
            self.may_have_work = True
            async with self._taking_turn():
                route, trigger = self._next_queue()
                queue = self.queues[route, trigger]
                units = queue.take(self._writer.view.batch_size(route).within(self._batch_size))
                self.changed.notify()
                await self._reconcile(route, units, trigger)
            queue.finish_taken()
            self.changed.notify()

    @contextlib.asynccontextmanager
    async def _taking_turn(self) -> AsyncIterator[None]:
        """The view's next step is told of the writes only afterwards, since it may be waiting to hold this lane."""
        async with self.turn:
            yield
            hand_on = self._writer.take_written(self.fence)
        await hand_on()

    def _next_queue(self) -> tuple[Route, Trigger]:
        live_is_due = self._live_turns < _LIVE_TURNS
        waiting = (key for key, queue in self.queues.items() if queue)
        route, trigger = min(waiting, key=lambda key: (key[1] is Trigger.LIVE) != live_is_due)
        self._live_turns = self._live_turns + 1 if trigger is Trigger.LIVE else 0
        self.queues[route, trigger] = self.queues.pop((route, trigger))  # To the back, so that routes take turns.
        return route, trigger

    async def _reconcile(self, route: Route, units: Sequence[Key], trigger: Trigger) -> None:
        """Returns once each unit is written, parked, or left to a long task that holds the queue's completions."""
        batches = Bisection([units])
        failures = _BatchFailures()
        with self._health.failures(self._view_name) as retrying:
            for some in batches:
                try:
                    await self._writer.reconcile(route, some, self.fence, keeps_values=trigger is Trigger.CHECK)
                except TransientError as error:
                    if failures.calls_for_split(some, error):
                        batches.split(some)
                    else:
                        batches.add([some])
                    await retrying.pause_after(error)
                except TooManyRows as many:
                    batches.add(self._after_too_many_rows(route, some, trigger, many, failures), last=True)
                except DatabaseError as error:
                    if not failures.has_row_error or not may_be_a_rows_fault(error):
                        await self._make_sure_a_row_is_at_fault(route, error)
                    failures.has_row_error = True
                    if len(some) == 1 and failures.calls_for_parking(some[0]):
                        await self._park(route, some[0], error)
                    else:
                        batches.split(some, last=True)
        self._batch_size = failures.next_batch_size(self._batch_size, len(units), self._most_units)

    def _after_too_many_rows(
        self, route: Route, units: Sequence[Key], trigger: Trigger, many: TooManyRows, failures: _BatchFailures
    ) -> list[Sequence[Key]]:
        """The batches to try next. A unit that has too many rows by itself is left to be done in slices."""
        large = units[0] if len(units) == 1 else many.unit
        if large is None or large not in units:
            failures.was_too_big = True
            return self._writer.view.smaller_batches(route, units)
        in_slices = functools.partial(self._reconcile_in_slices, route, large, trigger)
        self._sliced_units.add((route.name, large), route.label, in_slices, self.queues[route, trigger].completions)
        others = [unit for unit in units if unit != large]
        return [others] if others else []

    async def _reconcile_in_slices(self, route: Route, unit: Key, trigger: Trigger) -> None:
        writer = self._writer
        times_parked = writer.parking.times_parked

        async def reconcile_slice(cursor: Key | None) -> tuple[None, Key | None]:
            async with self._taking_turn():
                # An earlier slice may have been blocked, or another unit may have taken one of this unit's rows.
                unpark = not writer.view.plan.rows_can_block_each_other or writer.parking.times_parked == times_parked
                attempt = functools.partial(
                    writer.reconcile_slice,
                    route,
                    unit,
                    cursor,
                    self.fence,
                    unpark=unpark,
                    keeps_values=trigger is Trigger.CHECK,
                )
                try:
                    return None, await self._health.retry(attempt, self._view_name)
                except DatabaseError as error:
                    await self._make_sure_a_row_is_at_fault(route, error)
                    await self._park(route, unit, error)
                    return None, None

        await Pages(reconcile_slice).exhaust()

    async def _make_sure_a_row_is_at_fault(self, route: Route, error: DatabaseError) -> None:
        """Raises an error unless the view's queries are sound."""
        if not may_be_a_rows_fault(error):
            raise error
        await self._health.retry(lambda: self._writer.check_queries(route, self.fence), self._view_name)

    async def _park(self, route: Route, unit: Key, error: DatabaseError) -> None:
        await self._health.retry(lambda: self._writer.park(route, {unit: str(error)}, self.fence), self._view_name)
        key = key_text(python_values(route.unit_columns, unit))[:200]
        self._health.log(logging.WARNING, f"parked the key {key}: {error}", self._view_name, repeats="parked")
