"""Files, pods and a stream of writes for tests of deploys."""

import asyncio
import contextlib
import itertools
import json

from tests.shop import handler_status, set_status
from tests.world import script

STATUSES = "SELECT o.id AS id, o.status AS status FROM orders AS o"
CODES = "SELECT o.id AS id, o.code AS code FROM orders AS o"
NAMES = "SELECT c.id AS id, c.name AS name FROM customers AS c"
ONE_VIEW = script(v=STATUSES)
TWO_VIEWS = script(v=STATUSES, w=NAMES)
SMALL = {"job.apply.threads": 1}


def marked(mark):
    return script(v=f"SELECT o.id AS id, o.status AS status, '{mark}'u AS mark FROM orders AS o")


class Pods:
    """Running engines, which may be stopped in any order."""

    def __init__(self, world):
        self._world = world
        self._running = {}

    async def start(self, definitions, settings=None, *, cluster=False, **options):
        engine = self._world.engine(definitions, SMALL | (settings or {}))
        entered, leave = asyncio.Event(), asyncio.Event()

        async def run():
            async with engine.running_cluster() if cluster else engine.running(**options):
                entered.set()
                await leave.wait()

        task = asyncio.create_task(run())
        task.add_done_callback(lambda _: entered.set())
        await entered.wait()
        if task.done():
            await task
        self._running[engine] = leave, task
        return engine

    async def deploy(self, definitions, settings=None):
        """A pod that has run `setup`, and has caught up."""
        await self._world.engine(definitions, settings).setup()
        engine = await self.start(definitions, settings)
        await engine.caught_up()
        return engine

    async def stop(self, *engines):
        for engine in engines or reversed(list(self._running)):
            leave, task = self._running.pop(engine)
            leave.set()
            await task


async def owns(engine, handler="h"):
    await handler_status(engine, lambda status: status.here == "running", handler)


async def rename(world, customer, name):
    await world.sql(f"UPSERT INTO customers (id, name) VALUES ({customer}, '{name}'u)")


async def scans_of(world, view):
    """How many scans of the view have been asked for."""
    [row] = await world.sql(f"SELECT scans FROM `mv/views` WHERE view_path = '{world.database}/{view}'u")
    scans = json.loads(row["scans"])
    return max([scans["finished"], *(scans[each]["number"] for each in ("running", "pending") if scans[each])])


@contextlib.asynccontextmanager
async def reading_own_writes(world, engine, order):
    """Meanwhile an order is changed again and again, and `v` must show each change once `sync_rows` has returned."""
    ending = False

    async def write():
        for number in itertools.count():
            is_last = ending
            await set_status(world, order, number)
            await engine.sync_rows("orders", [(order,)], timeout=20)
            assert await world.sql(f"SELECT status FROM v WHERE id = {order}") == [{"status": str(number)}]
            if is_last:
                return
            await asyncio.sleep(0.02)

    async with asyncio.TaskGroup() as group:
        group.create_task(write())
        yield
        ending = True
