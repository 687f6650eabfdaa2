"""Shared mode while its transactions really conflict with the application's and with each other."""

import asyncio
import random

from tests.shop import ORDERS, VIEW_WRITE, stock
from tests.world import until

SHARED = {"job.shared": True}


async def test_views_converge_although_what_their_transactions_read_keeps_changing(world, caplog):
    def conflicts():
        return sum(query.status.name == "ABORTED" for query in world.server.queries.matching(VIEW_WRITE))

    async def write(seed):
        dice = random.Random(seed)
        while conflicts() < 20:
            order, customer, text = dice.randrange(6), dice.randrange(3), f"'{dice.random()}'u"
            statements = [
                f"UPSERT INTO orders (id, customer_id, status) VALUES ({order}, {customer}, {text})",
                f"UPSERT INTO customers (id, name) VALUES ({customer}, {text})",
                f"DELETE FROM orders WHERE id = {order}",
                f"DELETE FROM customers WHERE id = {customer}",
            ]
            await world.sql(*dice.choices(statements, [4, 4, 1, 1]))

    await stock(world, orders=6)
    async with world.running(ORDERS, SHARED) as engine, world.engine(ORDERS, SHARED).running():
        await until(lambda: "sharing the work with" in caplog.text)
        world.faults.delay_commits(VIEW_WRITE, 0.02, times=None)
        async with asyncio.timeout(60):
            await asyncio.gather(write(1), write(2))
        await world.assert_converges(engine)
        assert conflicts() >= 20
        assert not await engine.parked()
