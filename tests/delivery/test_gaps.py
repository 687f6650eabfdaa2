"""Changes that the feed never brings: the receiver must end equal to the view, with no ghosts."""

import pytest

from tests import shop
from tests.delivery.support import CONSUMER, FEED, Index, delete, put, stock
from tests.world import script, until

DROP_FEED = "ALTER TABLE t DROP CHANGEFEED mv_deliveries"
DROP_CONSUMER = f"ALTER TOPIC `{FEED}` DROP CONSUMER {CONSUMER}"
WITH_CODE = script(v=shop.JOINED.replace("SELECT", "SELECT o.code AS code,"))


async def test_gaps_while_no_owner_runs(world, stored, resets):
    async def expire():
        await stored.has_unread()
        world.faults.expire_feed(FEED)

    async def replace_consumer():
        await world.sql(DROP_CONSUMER, f"ALTER TOPIC `{FEED}` ADD CONSUMER {CONSUMER}")
        await expire()

    async def replace_table():
        await world.sql("DROP TABLE t")
        await stock(world, 3)

    gaps = [lambda: world.sql(DROP_CONSUMER), expire, replace_consumer, lambda: world.sql(DROP_FEED), replace_table]
    await stock(world)
    index = Index()
    for number, gap in enumerate([*gaps, None]):
        async with world.engine().delivering("t", index, **index.options(resets)):
            await index.comes_to_equal(world)
            await until(lambda: not resets or index.resets == number + 1)  # noqa: B023
            await stored.settles()
        if gap:
            await delete(world, number)
            await put(world, 9, number)
            await gap()
    assert not index.ignored
    assert len(await world.rows("mv/delivered_keys")) == (0 if resets else 3)


async def test_gaps_under_a_running_owner(world, stored, resets):
    await stock(world)
    index = Index()
    async with world.engine().delivering("t", index, **index.options(resets)):
        await stored.settles()
        del index.rows[(1,)]  # As if the damaged record had told of that row.
        world.faults.append_raw(FEED, b"no record")
        await index.comes_to_equal(world)
        await stored.settles()
        with world.faults.hold_feed(FEED):
            await delete(world, 2)
            await world.sql(DROP_FEED)
            await index.comes_to_equal(world)
        await stored.settles()
        with world.faults.silence_topic_streams(FEED):
            await delete(world, 3)
            await stored.has_unread(3)
            world.faults.expire_feed(FEED)
        await index.comes_to_equal(world)
    assert not index.ignored


async def test_an_owed_reset_outlives_its_owner(world, stored):
    await stock(world)
    index = Index()
    async with world.engine().delivering("t", index, **index.options(resets=True)):
        await stored.settles()
        index.down = True
        with world.faults.hold_feed(FEED):
            await delete(world, 1)
            await world.sql(DROP_FEED)

        async def is_owed():
            return (await stored.progress()).stage == "reset"

        await until(is_owed)
    index.down = False
    async with world.engine().delivering("t", index, **index.options(resets=True)):
        await index.comes_to_equal(world)
    assert index.resets == 2


async def test_a_key_is_on_record_while_the_receiver_may_hold_its_row(world, stored):
    """The owner stops after the receiver has applied a new row, and before it has applied a delete."""
    await stock(world, 2)
    index = Index()

    async def receive(changes):
        await index([each for each in changes if each.row or not is_stopping])
        await until(lambda: not is_stopping)

    for change in (lambda: put(world, 5, "a"), lambda: delete(world, 0)):
        is_stopping = False
        async with world.engine().delivering("t", receive, name="search"):
            await index.comes_to_equal(world)
            await stored.settles()
            is_stopping = True
            calls = len(index.calls)
            await change()
            await until(lambda: len(index.calls) > calls)  # noqa: B023
        await delete(world, 5)
        await world.sql(DROP_FEED)
    async with world.engine().delivering("t", index, name="search"):
        await index.comes_to_equal(world)


async def test_a_rebuild_apply_and_a_rollback_need_no_flag(world, stored, resets, caplog):
    await shop.stock(world)
    index = Index()
    async with world.running(shop.ORDERS) as engine, engine.delivering("v", index, **index.options(resets)):
        await stored.settles("v")
        fewer = world.engine(WITH_CODE.replace("o.customer_id;", "o.customer_id WHERE #[ o.id > 2 ]#;"))
        assert not (await fewer.plan_rebuild("v")).warnings
        await fewer.rebuild("v")
        await index.comes_to_equal(world, "v")
        assert len(index.rows) == 7
        await fewer.rollback_rebuild("v")
        await index.comes_to_equal(world, "v")
        assert len(index.rows) == 10
        await world.engine(WITH_CODE, {"view.v.key": "code"}).apply()
        await index.comes_to_equal(world, "v")
        assert ("3",) in index.rows
    assert not index.ignored
    assert [line for line in caplog.messages if line.startswith("delivery ") and "topics is deleted" in line] == []


async def test_a_feed_that_is_added_just_before_the_rename_does_not_fail_the_swap(world, stored, monkeypatch):
    await shop.stock(world)
    rename = type(stored.db).rename_tables
    statements = ["ALTER TABLE v ADD CHANGEFEED mv_deliveries WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY')"]

    async def renaming(db, moves):
        if statements:
            await world.sql(statements.pop())
        await rename(db, moves)

    monkeypatch.setattr(type(stored.db), "rename_tables", renaming)
    async with world.running(shop.ORDERS) as engine:
        assert (await engine.rebuild("v")).phase == "done"
    assert not statements


async def test_no_feed_is_made_while_a_rebuild_is_swapping(world, stored, caplog):
    await stock(world)
    await stored.connection.resources.store.ensure_tables()
    await world.sql(f"UPSERT INTO `mv/rebuilds` (view_path, phase) VALUES ('{world.database}/t'u, 'swapping'u)")
    index = Index()
    async with world.engine().delivering("t", index, name="search"):
        await until(lambda: "retrying: a rebuild is swapping t" in caplog.text)
        assert (await stored.db.describe_table("t")).feeds == ()
        await world.sql("DELETE FROM `mv/rebuilds`")
        await index.comes_to_equal(world)


async def test_a_gap_is_skipped_once_in_a_feed_that_has_split(world, stored):
    await stock(world)
    index = Index()
    async with world.engine().delivering("t", index, **index.options(resets=True)):
        await stored.settles()
    await delete(world, 1)
    await stored.has_unread()
    world.faults.split_partition(FEED)
    child = (await stored.partitions())[-1].id
    world.faults.append_raw(FEED, b"no record", partition=child)

    async def is_there():
        return (await stored.partitions())[-1].end

    await until(is_there)
    world.faults.expire_feed(FEED)
    async with world.engine().delivering("t", index, **index.options(resets=True)):
        await index.comes_to_equal(world)
        await put(world, 2, "b")
        await index.comes_to_equal(world)
        await stored.settles()
    assert index.resets == 2


@pytest.mark.parametrize("is_refused", [False, True])
async def test_an_old_key_that_the_receiver_takes_for_a_new_one_does_not_cost_the_new_row(world, stored, is_refused):
    await stock(world, 4)
    index = Index(identity=lambda key: str(key[0]))
    async with world.engine().delivering("t", index, name="search"):
        await stored.settles()
    await world.sql("DROP TABLE t", "CREATE TABLE t (id Text NOT NULL, name Text, PRIMARY KEY (id))")
    await world.fill("t", 3, id="Unwrap(CAST(n AS Utf8))", name="'b'u")
    index.refuses = lambda change: is_refused and change.key in ((1,), (3,))
    async with world.engine().delivering("t", index, name="search"):
        await index.comes_to_equal(world, but=["3"])
        await stored.settles()
        if is_refused:
            await stored.has_parked((1,), (3,))
            await world.engine().restart_delivery("search")
            await stored.settles()
            await stored.has_parked((1,), (3,))
            index.refuses = lambda change: False
        await stored.has_parked()
        await index.comes_to_equal(world)
    assert len(await world.rows("mv/delivered_keys")) == 3


async def test_a_record_of_keys_that_was_dropped_is_made_again_before_a_gap_needs_it(world, stored, caplog):
    await stock(world)
    index = Index()
    for statement in ("DROP TABLE `mv/delivered_keys`", DROP_FEED, "DROP TABLE `mv/delivered_keys`"):
        async with world.engine().delivering("t", index, name="search"):
            await index.comes_to_equal(world)
            await until(lambda: world.sql("SELECT id FROM `mv/delivered_keys`"))
            await stored.settles()
        await world.sql(statement)
        await delete(world, len(index.rows) - 1)
    assert "deleted rows may stay" not in caplog.text
    await world.sql(DROP_FEED)
    async with world.engine().delivering("t", index, name="search"):
        await until(lambda: "deleted rows may stay: empty the receiver" in caplog.text)
