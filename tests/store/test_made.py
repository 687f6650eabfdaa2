import asyncio

import pytest

from materializer import MaterializerError
from materializer.planning import ddl
from materializer.planning.schema_objects import Kind, SchemaObject, created_by
from materializer.store.made import MadeRecord, read_made
from tests.shop import JOINED, ORDERS, stock
from tests.world import script


async def made(engine, *, as_stored=False):
    async with engine._connected() as connection:
        store = connection.resources.store
        record = await (MadeRecord(store).read() if as_stored else read_made(store))
    objects = (each.object for each in record.entries)
    return {" ".join(filter(None, [o.kind, o.table.rpartition("/")[2], o.name])) for o in objects}


def test_a_statement_gives_back_the_names_that_it_was_made_from():
    path, feed, consumer = "/db/a`b\\c\nd", "f` ADD INDEX `x", "é\\x41"
    assert created_by(ddl.add_consumer(path, feed, consumer)) == SchemaObject(Kind.CONSUMER, path, feed, consumer)
    assert created_by(ddl.add_feed(path, feed, ddl.FeedOptions()), " Far") == SchemaObject(
        Kind.FEED, path, feed, destination="far"
    )
    assert created_by("ALTER TABLE `t` ADD COLUMN `c` Utf8;") is None


async def test_what_setup_makes_is_recorded_until_the_user_replaces_it(world):
    await stock(world)
    await world.sql("ALTER TABLE customers ADD CHANGEFEED feed WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY')")
    engine = world.engine(ORDERS)
    await engine.setup()
    await engine.setup_replica("items")
    stays = {"consumer customers feed", "feed items replica"}
    replaced = {"table v", "index orders ydbmv_customer_id", "feed orders feed", "consumer orders feed"}
    assert await made(engine) == stays | replaced
    await world.sql(
        "DROP TABLE v",
        "CREATE TABLE v (id Int64, PRIMARY KEY (id))",
        "ALTER TABLE orders DROP INDEX ydbmv_customer_id",
        "ALTER TABLE orders ADD INDEX ydbmv_customer_id GLOBAL ON (code)",
        "ALTER TABLE orders DROP CHANGEFEED feed",
        "ALTER TABLE orders ADD CHANGEFEED feed WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY')",
    )
    assert await made(engine) == stays


async def test_a_refused_statement_is_not_recorded_and_one_whose_sender_is_killed_is(world):
    await stock(world)
    engine = world.engine(ORDERS)
    with world.faults.fail_queries("ADD INDEX", status="BAD_REQUEST", times=None), pytest.raises(MaterializerError):
        await engine.setup()
    assert "index orders ydbmv_customer_id" not in await made(engine, as_stored=True)
    held = world.faults.hold_writes("ADD INDEX")
    setup = asyncio.create_task(engine.setup())
    await held.wait()
    setup.cancel()
    await asyncio.wait([setup])
    await held.release()
    assert "index orders ydbmv_customer_id" in await made(engine)


async def test_the_record_survives_a_swap_and_still_tells_a_later_feed_apart(world):
    await stock(world)
    async with world.running(script(v=JOINED, w="SELECT v.id AS id, v.name AS name FROM v AS v")) as engine:
        before = await made(engine)
        assert {"table v", "feed v feed", "consumer v feed"} <= before
        await engine.rebuild("v", recreate_feeds=True)
        assert await made(engine) == before
    await world.sql(
        "ALTER TABLE v DROP CHANGEFEED feed",
        "ALTER TABLE v ADD CHANGEFEED feed WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY')",
    )
    assert await made(engine) == before - {"feed v feed", "consumer v feed"}
