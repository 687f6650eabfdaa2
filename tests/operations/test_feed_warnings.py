"""What `setup`, `check` and a wait say of feeds that do not suit their tables."""

import pytest

from materializer import WaitTimeoutError
from materializer.feeds.flow import more_room
from materializer.language import parse
from materializer.planning.schema import Column, Feed, FeedMode, Table, Type
from tests.shop import JOINED, ORDERS, TABLES, WITH_ITEMS, stock
from tests.world import script

NOTES = script(v="SELECT t.id AS id, t.note AS note FROM t AS t")
SHARDED = "CREATE TABLE t (id Uint64 NOT NULL, note Text, PRIMARY KEY (id)) WITH (UNIFORM_PARTITIONS = 16)"


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


async def problems(engine):
    return {problem.code: problem for problem in (await engine.validate()).problems}


@pytest.mark.parametrize(
    ("definitions", "settings", "words"),
    [
        (ORDERS, {"input.orders.feed.partitions": 8}, "not the configured 8"),
        (ORDERS, {"input.order.feed.mode": "AUTO"}, "Did you mean orders?"),
        (script(v=WITH_ITEMS), {"job.feed.mode": "KEYS_ONLY"}, "items/feed is set to be KEYS_ONLY"),
        (script(v=JOINED, batch=["customers"]), {"job.feed.mode": "KEYS_ONLY"}, "input.customers.feed.mode = AUTO"),
        (NOTES, {"job.feed.partitions": 2}, "has 16 shards, and its feed feed only 2 partitions"),
        (NOTES, {"job.feed.barrier_seconds": 31}, "only every 31 s"),
    ],
    ids=["partitions", "no input", "old images", "batch", "shards", "barriers"],
)
async def test_a_dry_run_warns_of_an_ignored_or_unfit_setting(world, caplog, definitions, settings, words):
    await world.sql(*TABLES, SHARDED)
    await world.engine(definitions).setup(dry_run=True)
    assert warnings(caplog) == []
    await world.engine(definitions, settings).setup(dry_run=True)
    [warning] = warnings(caplog)
    assert words in warning


async def test_setup_warns_once_and_before_any_ddl(world, caplog):
    await world.sql(SHARDED)
    warned_by_then = []
    world.faults.fail_queries(
        lambda text: "CHANGEFEED" in text and warned_by_then.append(len(warnings(caplog))), "ABORTED"
    )
    engine = world.engine(NOTES, {"job.feed.partitions": 2})
    await engine.setup()
    await engine.setup()
    assert set(warned_by_then) == {1}
    assert len(warnings(caplog)) == 1


async def test_a_second_feed_is_judged_like_the_first(world, caplog):
    await world.sql(*TABLES)
    await world.engine(script(w="SELECT i.id AS id FROM items AS i")).setup()
    await world.engine(script(v=WITH_ITEMS), {"input.items.feed.partitions": 8}).setup(dry_run=True)
    [warning] = warnings(caplog)
    assert "items/feed_images gets one partition for each shard" in warning


async def test_a_later_batch_input_on_a_keys_only_feed_gets_a_note_whose_fix_works(world):
    await stock(world)
    await world.engine(ORDERS).setup()
    definitions = script(v=JOINED, batch=["customers"])
    await world.engine(definitions).setup()
    note = (await problems(world.engine(definitions)))["batch-without-images"]
    assert note.severity == "note"
    await world.sql(*note.fix.splitlines()[:-1])
    assert await problems(world.engine(definitions.replace("feed AS BATCH", "feed_2 AS BATCH"))) == {}


@pytest.mark.parametrize("world_options", [{"barrier_interval": None}])
async def test_a_long_barrier_interval_is_named_by_check_and_by_a_time_out(world):
    await world.sql("CREATE TABLE t (id Int64 NOT NULL, note Text, PRIMARY KEY (id))")
    engine = world.engine(NOTES, {"job.feed.barrier_seconds": 3600})
    await engine.setup()
    assert "Interval('PT1S')" in (await problems(engine))["feed-rare-barriers"].fix
    async with engine.running():
        with pytest.raises(WaitTimeoutError, match="a barrier of the feed t/feed, which gets one every 3600 s"):
            await engine.caught_up(timeout=2)


@pytest.mark.parametrize("key", ["Int64", "Uint64"])
@pytest.mark.parametrize("mode", [FeedMode.KEYS_ONLY, FeedMode.NEW_AND_OLD_IMAGES])
def test_the_advice_for_a_full_feed_offers_only_what_would_help(key, mode):
    [item] = parse(NOTES, "mv.sql").handlers["h"].inputs
    advice = more_room(item, Table("t", (Column("id", Type(key)),), ("id",), feeds=(Feed("feed", mode),)))
    assert ("feed.partitions" in advice) == (key == "Uint64")
    assert ("KEYS_ONLY" in advice) == (mode is not FeedMode.KEYS_ONLY)
