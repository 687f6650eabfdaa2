"""`Lanes`: all the lanes of one view. One unit always goes to the same one."""

import contextlib
import functools
from collections.abc import AsyncIterator, Sequence

import anyio

from materializer.batches import chunks
from materializer.config import JobSettings, Partitioning
from materializer.database import Key
from materializer.store.fences import Fence
from materializer.tasks import Completion, Signal, task_group
from materializer.view_kinds.protocol import Route
from materializer.views.host import ViewHost
from materializer.views.lane import Lane, Trigger
from materializer.views.partitioner import Partitioner
from materializer.views.queues import KeyQueue, LongTasks
from materializer.views.writer import Writer

_SHARD_BOUNDS_SECONDS = 60


def queue_room(settings: JobSettings, views: int) -> int:
    """How many units may wait in each queue of a lane, in a handler of so many views."""
    return max(settings.select_batch, settings.queue_size // (settings.lanes * views))


class Lanes:
    """The lanes of one view, one for each of the `fences`. `room` units may wait in each of a lane's queues."""

    def __init__(self, host: ViewHost, writer: Writer, fences: Sequence[Fence], room: int) -> None:
        self.writer = writer
        self.sliced_units = LongTasks()
        self._view = writer.view
        self._view_name = writer.view.plan.name
        self._health = host.health
        self._by_range = host.settings.partitioning is Partitioning.RANGE
        self._fence_checks = LongTasks()
        self._first_work = anyio.Event()
        self._room = room
        self._waits = host.health.metrics.queue_wait.labels(host.health.name)
        self._lanes = [
            Lane(writer, fence, host.health, self.sliced_units, host.settings.select_batch) for fence in fences
        ]
        self._partitioner = Partitioner(len(self._lanes))
        self._next_partitioner: Partitioner | None = None
        self._partitioner_changed = Signal()

    @property
    def queued(self) -> int:
        return sum(len(queue) for lane in self._lanes if lane.may_have_work for queue in lane.queues.values())

    async def check_queries(self) -> None:
        """One attempt to run all of the view's queries for no unit, before the lanes run."""
        for route in self._view.routes:
            await self.writer.check_queries(route, self._lanes[0].fence)

    async def run(self) -> None:
        async with task_group() as group:
            if self._by_range:
                group.start_soon(self._follow_shards)
            await self._first_work.wait()  # A process may have hundreds of views that get none for long.
            group.start_soon(self.sliced_units.work)
            group.start_soon(self._fence_checks.work)
            for lane in self._lanes:
                group.start_soon(lane.run)

    async def submit(
        self, route: Route, units: Sequence[Key], completion: Completion, trigger: Trigger = Trigger.LIVE
    ) -> None:
        """Queues the units, waiting for room. `completion` is held until they are reconciled."""
        self._first_work.set()
        if trigger is Trigger.CHECK and not route.keeps_values:
            trigger = Trigger.BULK  # There is nothing to keep, and in one queue equal units are merged.
        await self.sliced_units.room(self._room)
        for some in chunks(units, self._room * len(self._lanes)):
            await self._partitioner_changed.until(lambda: self._next_partitioner is None)
            partitioner = self._partitioner
            for lane, share in zip(self._lanes, partitioner.partition(route, some), strict=False):
                if not share:
                    continue
                queue = lane.queues[route, trigger]
                if queue.load >= self._room:
                    await self._wait_for_room(lane, queue)
                if (self._next_partitioner or self._partitioner) is partitioner:
                    queue.put(share, completion)
                    lane.changed.notify()
                else:  # They may belong to another lane by now.
                    await self.submit(route, share, completion, trigger)

    async def _wait_for_room(self, lane: Lane, queue: KeyQueue) -> None:
        start = anyio.current_time()
        await lane.changed.until(lambda: queue.load < self._room)
        self._waits.observe((anyio.current_time() - start) * 1000)

    async def reconcile(self, route: Route, units: Sequence[Key], trigger: Trigger = Trigger.LIVE) -> None:
        """Queues the units, and waits until they are reconciled."""
        completion = Completion()
        await self.submit(route, units, completion, trigger)
        await completion.finish()

    async def check_fence(self, completion: Completion) -> None:
        """Holds `completion` until the view is known to have been ours at some moment after this call."""
        self._first_work.set()
        await self._fence_checks.room(self._room)
        self._fence_checks.add("fence", self._view_name, self._check_fence, [completion])

    async def _check_fence(self) -> None:
        lane = self._lanes[0]
        async with lane.turn:
            await self._health.retry(lambda: lane.fence.write([], {}), self._view_name)

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """While the block runs no lane reads or writes, and none of their earlier writes can still land."""
        async with contextlib.AsyncExitStack() as stack:
            for lane in self._lanes:
                await stack.enter_async_context(lane.turn)
                await self._health.retry(lane.fence.exclude_late_writes, self._view_name)
            yield

    async def _follow_shards(self) -> None:
        while True:
            bounds = {}
            for route in self._view.routes:
                found = await self._health.retry(functools.partial(route.shard_bounds, self._view), self._view_name)
                if found is not None:
                    bounds[route] = found
            await self._repartition(Partitioner(len(self._lanes), bounds))
            await anyio.sleep(_SHARD_BOUNDS_SECONDS)

    async def _repartition(self, partitioner: Partitioner) -> None:
        """Changes the partitioner. The lanes drain first, so that no unit is ever in two of them."""
        if partitioner == self._partitioner:
            return
        self._next_partitioner = partitioner
        for lane in self._lanes:
            await lane.changed.until(lambda: lane.idle)  # noqa: B023
        await self.sliced_units.room(1)
        self._partitioner = partitioner
        self._next_partitioner = None
        self._partitioner_changed.notify()
