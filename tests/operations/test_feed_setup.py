"""The feeds that `setup` makes, and what `check` and `status` say of their limits."""

import asyncio

import pytest

from materializer import Config, ConfigError
from tests.shop import JOINED, ORDERS, WITH_ITEMS, stock
from tests.world import script, until

ITEMS = "SELECT i.id AS id, i.title AS title FROM items AS i"
COUNTERS = script(v="SELECT t.id AS id, t.note AS note FROM t AS t")


def feed_of(statements, table):
    [statement] = [each for each in statements if f"/{table}` ADD CHANGEFEED" in each]
    return statement


async def problems(engine):
    return {problem.code: problem for problem in (await engine.validate()).problems}


async def test_a_feed_has_images_only_if_a_view_or_a_dictionary_needs_them(world):
    await stock(world)
    statements = await world.engine(script(v=WITH_ITEMS, w=JOINED, batch=["customers"])).setup()
    assert "KEYS_ONLY" in feed_of(statements, "orders")
    assert "NEW_AND_OLD_IMAGES" in feed_of(statements, "items")
    assert "NEW_AND_OLD_IMAGES" in feed_of(statements, "customers")


async def test_a_feed_that_two_handlers_share_suits_both(world):
    await stock(world)
    statements = await world.engine(script(w=ITEMS, handler="g") + script(v=WITH_ITEMS)).setup()
    assert "NEW_AND_OLD_IMAGES" in feed_of(statements, "items")


async def test_settings_shape_the_feed_and_a_tables_own_come_first(world):
    await world.sql("CREATE TABLE t (id Uint64 NOT NULL, note Text, PRIMARY KEY (id))")
    settings = {
        "job.feed": {"mode": "new_image", "retention_seconds": 7200, "barrier_seconds": 9, "partitions": 2},
        "input.t.feed": {"partitions": 6, "barrier_seconds": 2, "auto_partitioning": True},
    }
    engine = world.engine(COUNTERS, settings)
    statement = feed_of(await engine.setup(), "t")
    for option in ("'NEW_IMAGE'", "Interval('PT2S')", "Interval('PT7200S')", "PARTITIONS = 6", "AUTO_PARTITIONING"):
        assert option in statement
    assert await engine.setup() == []
    assert await problems(engine) == {}


async def test_a_table_of_many_shards_gets_fewer_barriers(world):
    await world.sql("CREATE TABLE t (id Uint64 NOT NULL, note Text, PRIMARY KEY (id)) WITH (UNIFORM_PARTITIONS = 64)")
    assert "Interval('PT5S')" in feed_of(await world.engine(COUNTERS).setup(dry_run=True), "t")


async def test_settings_that_can_have_no_effect_are_named(world):
    await stock(world)
    report = await world.engine(ORDERS, {"job.feed.partitions": 8, "input.order.feed.mode": "auto"}).validate()
    messages = "".join(problem.message for problem in report.problems if problem.code == "unused-feed-setting")
    assert "only if the key starts with a Uint32" in messages
    assert "Did you mean orders?" in messages
    assert "did you mean input.t.feed.partitions?" in Config(settings={"input.t.feed.partition": 1}).warnings[0]
    with pytest.raises(ConfigError, match="KEYS_ONLY"):
        Config(settings={"job.feed.mode": "keys"})


async def test_a_later_view_that_needs_images_gets_a_feed_with_them(world):
    await stock(world)
    await world.fill("items", 20, id="n", order_id="n % 10")
    async with world.running(script(w=ITEMS)):
        pass
    await world.sql("UPDATE items SET title = 'before the new feed'u")
    both = script(w=ITEMS, v=WITH_ITEMS)
    assert "NEW_AND_OLD_IMAGES" in feed_of(await world.engine(both).setup(), "items")
    async with world.running(both) as engine:
        await world.assert_converges(engine)
        world.server.queries.clear()
        await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 5)", "DELETE FROM items WHERE id = 2")
        await engine.caught_up()
        assert not world.server.queries.matching("ORDER BY `id`"), "no scan is needed"
        await world.assert_converges(world.engine(both))
        assert await problems(engine) == {}
    await world.sql("ALTER TABLE items DROP CHANGEFEED feed")
    assert await world.engine(both).setup() == []
    inputs = (await world.engine(both).status()).handlers["h"].inputs
    assert {(each.table, each.feed, each.error) for each in inputs} == {
        ("items", "feed_images", None),
        ("orders", "feed", None),
    }


async def test_a_running_owner_and_a_rebuild_move_to_that_feed_too(world):
    await stock(world)
    await world.fill("items", 20, id="n", order_id="n % 10")
    orders = "SELECT o.id AS id, o.status AS status FROM orders AS o"
    async with world.running(script(w=ITEMS, v=orders)):
        engine = world.engine(script(w=ITEMS, v=WITH_ITEMS), {"view.v.key": "id, item"})
        await engine.rebuild("v")
        await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 5)")
        await world.assert_converges(engine)
        assert "feed_images" in [each.feed for each in (await engine.status()).handlers["h"].inputs]


@pytest.mark.parametrize("world_options", [{"partitions": 1, "feed_quota": True}])
async def test_the_default_feed_takes_wide_writes_that_one_with_images_would_hold_up(world):
    await world.sql("CREATE TABLE t (id Int64 NOT NULL, note Text, PRIMARY KEY (id))")
    async with world.running(COUNTERS) as engine:
        for number in range(40):
            await world.sql(
                f"UPSERT INTO t (id, note) VALUES ({number}, $note)".replace("UPSERT", "DECLARE $note AS Utf8; UPSERT"),
                parameters={"$note": "x" * 500_000},
            )
        await engine.caught_up()
        [feed] = (await engine.status()).handlers["h"].inputs
        assert feed.write_load < 0.01
        assert feed.warning is None


@pytest.mark.parametrize("world_options", [{"partitions": 1}])
async def test_check_and_status_warn_of_a_feed_near_its_limit(world):
    await world.sql("CREATE TABLE t (id Int64 NOT NULL, note Text, PRIMARY KEY (id))")
    async with world.running(COUNTERS, {"job.feed.mode": "NEW_AND_OLD_IMAGES"}) as engine:
        for _ in range(18):
            await world.sql(
                "DECLARE $note AS Utf8; UPSERT INTO t (id, note) VALUES (1, $note)", parameters={"$note": "x" * 10**6}
            )
        await engine.caught_up()
        [feed] = (await engine.status()).handlers["h"].inputs
        assert "t/feed is at" in feed.warning
        assert "refuses the application's own writes" in (await problems(engine))["feed-near-limit"].message


async def test_check_warns_of_a_feed_that_its_table_has_outgrown(world):
    await world.sql("CREATE TABLE t (id Uint64 NOT NULL, note Text, PRIMARY KEY (id)) WITH (UNIFORM_PARTITIONS = 16)")
    engine = world.engine(COUNTERS, {"job.feed.partitions": 2})
    await engine.setup()
    assert "16 shards" in (await problems(engine))["feed-few-partitions"].message


async def test_setup_waits_for_an_index_whose_build_outlasts_its_statement(world, caplog):
    await stock(world)
    engine = world.engine(ORDERS)
    with world.faults.hold_index_builds():
        setup = asyncio.create_task(engine.setup())
        await until(lambda: "waiting until the index ydbmv_customer_id" in caplog.text or setup.done())
        assert not setup.done()
    assert any("ADD INDEX" in statement for statement in await setup)
    assert await problems(engine) == {}
