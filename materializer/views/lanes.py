"""Lanes: one unit always goes to one lane, and a lane finishes a write before it reads again."""

import collections
import contextlib
import enum
import functools
import logging
from collections.abc import AsyncIterator, Mapping, Sequence

import anyio

from materializer.batches import chunks
from materializer.database import Key, TransientError, key_text, shown
from materializer.database.paging import TIME_OUTS, may_be_a_rows_fault
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.planning.plan import ViewPlan
from materializer.planning.routes import Route
from materializer.store.context import Context
from materializer.store.fences import Fence
from materializer.store.parked import Parking
from materializer.tasks import Signal, Ticket, halves, task_group
from materializer.view_kinds.joined.diff import TooManyRows
from materializer.views.partitioner import Dealer
from materializer.views.queues import Errands, KeyQueue
from materializer.views.writer import Writer

_LIVE_TURNS = 3
"""How many batches of live changes may pass before a scan's."""


class Cause(enum.Enum):
    """Why units are reconciled. Live changes go first."""

    LIVE = enum.auto()
    BULK = enum.auto()
    """Many changes at once, or a retry."""
    CHECK = enum.auto()
    """No change is known, as in a scan or a repair."""


class Lane:
    def __init__(self, lanes: "Lanes", fence: Fence) -> None:
        self.fence = fence
        self.turn = anyio.Lock(fast_acquire=True)
        self.changed = Signal()
        self.queues = {(route, cause): KeyQueue() for cause in Cause for route in lanes.plan.routes}
        self._lanes = lanes
        self._health = lanes.health
        self._writer = lanes.writer
        self._size = lanes.batch_size
        self._live_turns = 0

    @property
    def idle(self) -> bool:
        return not any(queue.load for queue in self.queues.values())

    async def run(self) -> None:
        while True:
            await self.changed.until(lambda: any(self.queues.values()))
            async with self.turn:
                route, cause = self._next_queue()
                queue = self.queues[route, cause]
                units = queue.take(self._writer.batch_size(route, self._size))
                self.changed.notify()
                await self._reconcile(route, units, cause)
            queue.finish_taken()
            self.changed.notify()

    def _next_queue(self) -> tuple[Route, Cause]:
        live_is_due = self._live_turns < _LIVE_TURNS
        waiting = (key for key, queue in self.queues.items() if queue)
        route, cause = min(waiting, key=lambda key: (key[1] is Cause.LIVE) != live_is_due)
        self._live_turns = self._live_turns + 1 if cause is Cause.LIVE else 0
        self.queues[route, cause] = self.queues.pop((route, cause))  # To the back, so that routes take turns.
        return route, cause

    async def _reconcile(self, route: Route, units: Sequence[Key], cause: Cause) -> None:
        """Returns once each unit is written, parked, or left to an errand that holds the queue's tickets."""
        pending = collections.deque([units])
        suspects: set[Key] = set()
        aborted: Sequence[Key] | None = None
        probed = too_big = parked = False
        with self._health.trouble(self._lanes.plan.name) as trouble:
            while pending:
                some = pending.popleft()
                try:
                    await self._writer.reconcile(route, some, self.fence, sparing=cause is Cause.CHECK)
                except TransientError as error:
                    # One conflict is bad luck. After a second, fewer keys have a better chance.
                    split = error.status in TIME_OUTS or (error.status == "ABORTED" and some is aborted)
                    if error.status == "ABORTED":
                        aborted = some
                    too_big |= split
                    pending.extendleft(halves(some) if split else [some])
                    await trouble.pause(error)
                except TooManyRows as many:
                    large = some[0] if len(some) == 1 else many.unit
                    if large is not None and large in some:
                        job = functools.partial(self._reconcile_in_slices, route, large, cause)
                        self._lanes.errands.add(
                            (route, large), route.main_table, job, self.queues[route, cause].tickets
                        )
                        pending.extend(chunks([unit for unit in some if unit != large], len(some)))
                    else:
                        too_big = True
                        pending.extend(self._writer.smaller_batches(route, some))
                except DatabaseError as error:
                    if not probed or not may_be_a_rows_fault(error):
                        await self._make_sure_a_row_is_at_fault(route, error)
                        probed = True
                    if len(some) > 1:
                        pending.extend(halves(some))
                    elif some[0] in suspects:
                        parked = True
                        await self._park(route, some[0], error)
                    else:
                        suspects.add(some[0])
                        pending.append(some)
        if too_big or (probed and not parked):
            self._size = max(1, min(self._size, len(units)) // 2) if len(units) > 1 else self._size
        else:
            self._size = min(self._lanes.batch_size, self._size + self._size // 8 + 1)

    async def _reconcile_in_slices(self, route: Route, unit: Key, cause: Cause) -> None:
        parking, cursor = self._lanes.parking, None
        times_parked = parking.times_parked
        while True:
            async with self.turn:
                # An earlier slice may have been blocked, or another unit may have taken one of this unit's rows.
                unpark = not self._lanes.plan.rows_can_block_each_other or parking.times_parked == times_parked
                attempt = functools.partial(
                    self._writer.reconcile_slice,
                    route,
                    unit,
                    cursor,
                    self.fence,
                    unpark=unpark,
                    sparing=cause is Cause.CHECK,
                )
                try:
                    cursor = await self._health.retry(attempt, self._lanes.plan.name)
                except DatabaseError as error:
                    await self._make_sure_a_row_is_at_fault(route, error)
                    return await self._park(route, unit, error)
            if cursor is None:
                return None

    async def _make_sure_a_row_is_at_fault(self, route: Route, error: DatabaseError) -> None:
        if not may_be_a_rows_fault(error):
            raise error
        await self._health.retry(lambda: self._writer.probe(route, self.fence), self._lanes.plan.name)

    async def _park(self, route: Route, unit: Key, error: DatabaseError) -> None:
        view = self._lanes.plan.name
        await self._health.retry(lambda: self._writer.park(route, {unit: str(error)}, self.fence), view)
        key = key_text(shown(route.unit, unit))[:200]
        self._health.log(logging.WARNING, f"parked the key {key}: {error}", view, repeats="parked")


class Lanes:
    """The lanes of one view. `room` is how many keys may wait in each of a lane's queues."""

    def __init__(
        self,
        context: Context,
        health: Health,
        plan: ViewPlan,
        writer: Writer,
        parking: Parking,
        fences: Mapping[int, Fence],
        room: int,
    ) -> None:
        self.health = health
        self.plan = plan
        self.writer = writer
        self.parking = parking
        self.batch_size = context.settings.select_batch
        self.errands = Errands()
        self._fence_checks = Errands()
        self._room = room
        self._waits = context.metrics.queue_wait.labels(health.name)
        self._lanes = [Lane(self, fences[number]) for number in range(context.settings.lanes)]
        self._dealer = Dealer(len(self._lanes))
        self._next_dealer: Dealer | None = None
        self._dealer_changed = Signal()

    @property
    def queued(self) -> int:
        return sum(len(queue) for lane in self._lanes for queue in lane.queues.values())

    async def run(self) -> None:
        async with task_group() as group:
            group.start_soon(self.errands.work)
            group.start_soon(self._fence_checks.work)
            for lane in self._lanes:
                group.start_soon(lane.run)

    async def submit(self, route: Route, units: Sequence[Key], ticket: Ticket, cause: Cause = Cause.LIVE) -> None:
        """Queues the units, waiting for room. `ticket` is held until they are reconciled."""
        if cause is Cause.CHECK and not self.plan.partner_checks[route]:
            cause = Cause.BULK  # There is nothing to spare, and in one queue equal keys are merged.
        await self.errands.room(self._room)
        for some in chunks(units, self._room * len(self._lanes)):
            await self._dealer_changed.until(lambda: self._next_dealer is None)
            dealer = self._dealer
            for lane, hand in zip(self._lanes, dealer.deal(route, some), strict=False):
                queue = lane.queues[route, cause]
                if hand and queue.load >= self._room:
                    start = anyio.current_time()
                    await lane.changed.until(lambda: queue.load < self._room)  # noqa: B023
                    self._waits.observe((anyio.current_time() - start) * 1000)
                if hand and (self._next_dealer or self._dealer) is not dealer:
                    await self.submit(route, hand, ticket, cause)
                elif hand:
                    queue.put(hand, ticket)
                    lane.changed.notify()

    async def reconcile(self, route: Route, units: Sequence[Key], cause: Cause = Cause.LIVE) -> None:
        ticket = Ticket()
        await self.submit(route, units, ticket, cause)
        await ticket.finish()

    async def check_fence(self, ticket: Ticket) -> None:
        """Holds `ticket` until the view is known to have been ours at some moment after this call."""
        await self._fence_checks.room(self._room)
        self._fence_checks.add("fence", self.plan.name, self._check_fence, [ticket])

    async def _check_fence(self) -> None:
        lane = self._lanes[0]
        async with lane.turn:
            await self.health.retry(lambda: lane.fence.write([], {}), self.plan.name)

    async def change_dealer(self, dealer: Dealer) -> None:
        """The lanes drain first, so that no unit is ever in two of them."""
        if dealer != self._dealer:
            self._next_dealer = dealer
            for lane in self._lanes:
                await lane.changed.until(lambda: lane.idle)  # noqa: B023
            await self.errands.room(1)
            self._dealer, self._next_dealer = dealer, None
            self._dealer_changed.notify()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """While the block runs no lane reads or writes, and none of their earlier writes can still land."""
        async with contextlib.AsyncExitStack() as stack:
            for lane in self._lanes:
                await stack.enter_async_context(lane.turn)
                await self.health.retry(lane.fence.settle, self.plan.name)
            yield
