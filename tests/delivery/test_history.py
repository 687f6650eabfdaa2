"""A random history of writes, stops, outages, refusals, gaps and rebuilds, after which the receivers equal the view."""

import asyncio
import contextlib
import os
import random

import pytest
import ydb

from tests import shop
from tests.delivery.support import Index
from tests.world import script, until

WITH_CODE = script(v=shop.JOINED.replace("SELECT", "SELECT o.code AS code,"))
ORDERS = 24


class History:
    """Two deliveries of one view, with and without `on_reset`, each in two processes."""

    def __init__(self, world, stored, seed):
        self.stored = stored
        self.world = world
        self.random = random.Random(seed)
        # The receivers take the keys of the two tables, 5 and "5", for the same.
        self.indexes = {name: Index(identity=lambda key: str(key[0])) for name in ("search", "cache")}
        self.processes = {}
        self.key = "id"

    def start(self, name, number):
        index = self.indexes[name]

        async def run():
            await self.world.engine().deliver("v", index, name=name, on_reset=index.reset if name == "cache" else None)

        self.processes[name, number] = asyncio.create_task(run())

    async def stop(self, place):
        task = self.processes.pop(place)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    async def write(self):
        order = self.random.randrange(ORDERS)
        await self.world.sql(
            self.random.choice(
                [
                    f"DELETE FROM orders WHERE id = {order}",
                    f"UPSERT INTO orders (id, customer_id, status, code) VALUES ({order}, {order % 3},"
                    f" 's{self.random.randrange(100)}'u, '{order}'u)",
                    f"UPDATE customers SET name = 'n{order}'u WHERE id = {order % 3}",
                ]
            )
        )

    async def kill(self):
        name = self.random.choice(list(self.indexes))
        for number in self.random.sample(range(2), self.random.randint(1, 2)):
            await self.stop((name, number))
            await self.write()
            self.start(name, number)

    async def take_locks_away(self):
        self.world.faults.expire_coordination_sessions(
            holding=f"ydbmv$delivery:{self.random.choice(list(self.indexes))}"
        )

    async def change_receiver(self):
        index = self.random.choice(list(self.indexes.values()))
        index.down = self.random.random() < 0.3
        refused = {str(each) for each in self.random.sample(range(ORDERS), self.random.randrange(4))}
        index.refuses = lambda change: str(change.key[0]) in refused

    async def make_gap(self):
        statements = [
            "ALTER TABLE v DROP CHANGEFEED mv_deliveries",
            *(f"ALTER TOPIC `v/mv_deliveries` DROP CONSUMER ydbmv_delivery_{name}" for name in self.indexes),
        ]
        if (choice := self.random.randrange(5)) < len(statements):
            with contextlib.suppress(ydb.Error):  # It may not have been made again yet.
                await self.world.sql(statements[choice])
        elif choice == 3:
            await until(self.has_feed)
            self.world.faults.expire_feed("v/mv_deliveries")
        else:
            await self.world.engine().restart_delivery(self.random.choice(list(self.indexes)))

    async def has_feed(self):
        return (await self.stored.db.describe_table("v")).feeds

    async def rebuild(self):
        self.key = "code" if self.key == "id" else "id"
        await self.world.engine(WITH_CODE, {"view.v.key": self.key}).rebuild("v")


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", "1"))))
async def test_the_receivers_end_equal_to_the_view(world, stored, seed):
    world.tune(deliveries={"batch_rows": 6, "queued_keys": 12})
    await shop.stock(world, ORDERS)
    history = History(world, stored, seed)
    steps = [history.kill, history.change_receiver, history.make_gap] * 6 + [history.take_locks_away] * 2
    steps += [history.rebuild] * 2
    history.random.shuffle(steps)
    async with world.running(WITH_CODE, {"job.apply.threads": 1}) as engine:
        try:
            for name in history.indexes:
                history.start(name, 0)
                history.start(name, 1)
            await until(lambda: all(index.rows for index in history.indexes.values()))
            with world.faults.randomize("mv/deliver", aborted=0.05, undetermined=0.05, late=0.03):
                for step in steps:
                    await step()
                    for _ in range(3):
                        await history.write()
                    await engine.caught_up()
            for index in history.indexes.values():
                index.down = False
                index.refuses = lambda change: False
            await world.assert_converges(engine)
            for index in history.indexes.values():
                await index.comes_to_equal(world, "v")
            await stored.has_parked()
            await stored.settles("v")
            await history.indexes["search"].comes_to_equal(world, "v")
        finally:
            for place in list(history.processes):
                await history.stop(place)
