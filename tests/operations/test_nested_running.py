"""What surrounds a running view, on one that has a document, a top N, a subquery and a clock at once."""

import datetime as dt
import json

from tests.cluster.support import POLLING
from tests.operations.grouped import helper_fences, helpers, plain
from tests.world import open_world, until

NOON = dt.datetime(2024, 3, 10, 12)
TABLES = [
    "CREATE TABLE customers (id Int64 NOT NULL, name Utf8, PRIMARY KEY (id))",
    "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, placed Timestamp, PRIMARY KEY (id))",
]
LATEST = """
SELECT c.id, JSON_OBJECT('name': c.name, 'latest': (
    SELECT JSON_ARRAYAGG(r.id ORDER BY r.place)
    FROM (SELECT id, customer_id, ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY placed DESC) AS place
          FROM orders WHERE placed BETWEEN NOW() - INTERVAL '1' DAY AND NOW()) r
    WHERE r.customer_id = c.id AND r.place <= 2)) AS doc
FROM customers c"""
ROLES = ["clock1", "deltas2", "members1", "members2", "moves1", "notices1", "notices2", "totals2", "windows1"]


def order(number, hours):
    placed = (NOON + dt.timedelta(hours=hours)).isoformat()
    return f"UPSERT INTO orders (id, customer_id, placed) VALUES ({number}, 1, Timestamp('{placed}Z'))"


async def stock(world):
    customer = "UPSERT INTO customers (id, name) VALUES (1, 'Ada'u)"
    await world.sql(*TABLES, customer, order(1, -30), order(2, -23), order(3, -1), order(4, 1))
    world.set_time(NOON)


async def document(world):
    [row] = await world.sql("SELECT CAST(doc AS Utf8) AS doc FROM v")
    return json.loads(row["doc"])


async def test_it_is_deployed_waited_for_changed_and_dropped_in_a_destination(world):
    await stock(world)
    async with open_world(local=True) as far:
        settings = {"far.ydb.url": far.url, "job.clock.lag.seconds": 3600, "job.apply.threads": 1}
        engine = world.engine(plain("DESTINATION far", v=LATEST), settings)
        [change] = (await engine.plan()).changes
        assert sorted(each.role for each in change.helpers) == ROLES
        await engine.apply()
        assert await document(far) == {"name": "Ada", "latest": [3, 2]}
        assert [problem.code for problem in (await engine.validate()).problems] == []
        explained = await engine.explain("v")
        assert "reads only the first 2 of its partition" in explained and "orders.placed has crossed" in explained
        assert "= JSON(windows._mv_id)" in explained
        async with engine.running():
            await engine.caught_up()
            with world.faults.hold_feed():
                world.set_time(NOON + dt.timedelta(hours=0.5))
                await world.sql(order(5, 0.25))
                assert (await engine.sync_rows("orders", [5])).ok
                assert (await document(far))["latest"] == [5, 3]
            edited = world.engine(plain("DESTINATION far", v=LATEST.replace("placed DESC", "placed")), settings)
            assert [each.action for each in (await edited.plan()).changes] == ["rebuild"]
            await edited.apply()
            world.set_time(NOON + dt.timedelta(hours=2))
            await edited.caught_up()
            assert (await document(far))["latest"] == [3, 5]
            assert (await edited.verify("v")).ok
            assert len(await helpers(world)) == len(ROLES)
            await edited.drop("v")
    assert (await helpers(world), await helper_fences(world)) == ([], [])
    assert not (await world.describe("orders")).indexes


async def test_a_runner_keeps_it_from_a_batch_input_and_a_replica_follows(world):
    await stock(world)
    definitions = f"{plain(v=LATEST)} CREATE ASYNC HANDLER h PROCESS v, INPUT customers CHANGEFEED feed AS BATCH;"
    engine = world.engine(definitions, POLLING | {"job.clock.lag.seconds": 0.2, "job.apply.threads": 1})
    await engine.setup()
    await engine.setup_replica("v")
    await engine.start_job("h", wait=False)
    async with engine.running_cluster():
        await world.sql("UPDATE customers SET name = 'Bo'u")
        await engine.caught_up()
        assert await document(world) == {"name": "Bo", "latest": [3, 2]}
        async with engine.replica("v") as replica:
            world.set_time(NOON + dt.timedelta(hours=2))
            await until(lambda: json.loads(replica[(1,)]["doc"]) == {"name": "Bo", "latest": [4, 3]})


async def test_shared_mode_is_refused_by_name_for_a_clock_alone(world):
    await stock(world)
    definitions = plain(v="SELECT id FROM orders WHERE placed < NOW()")
    problems = (await world.engine(definitions, {"job.shared": True}).validate()).problems
    [refusal] = [each for each in problems if each.code == "shared-mode-impossible"]
    assert "it goes by the present time" in refusal.message
