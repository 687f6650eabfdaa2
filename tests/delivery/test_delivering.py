"""The first fill, live changes, restarts and failover."""

import asyncio
import dataclasses

import pytest
from prometheus_client import CollectorRegistry

from materializer import ConfigError
from materializer.database import lock_name
from materializer.store.deliveries import job_name
from tests import shop
from tests.delivery.support import JOB, Index, delete, put, stock, total
from tests.replica import every_type
from tests.world import open_world, until


async def test_a_views_rows_and_then_its_changes_arrive(world, stored):
    await shop.stock(world)
    index = Index()
    registry = CollectorRegistry()
    async with world.running(shop.ORDERS, registry=registry) as engine, engine.delivering("v", index, name="search"):
        await index.comes_to_equal(world, "v")
        assert index.rows[(3,)] == {"id": 3, "status": "new", "name": "c0"}
        await world.sql("UPDATE customers SET name = 'Ada'u WHERE id = 0", "DELETE FROM orders WHERE id = 1")
        await world.assert_converges(engine)
        await index.comes_to_equal(world, "v")
        await stored.settles("v")
        assert list((await engine.status()).handlers) == ["h"]
        assert (await engine.validate()).ok
        labels = {"delivery": "search", "target": "v"}
        await until(lambda: registry.get_sample_value("ydbmv_delivery_changes_total", labels) == len(index.taken))
        await until(lambda: registry.get_sample_value("ydbmv_delivery_filling", labels) == 0)
    assert registry.get_sample_value("ydbmv_delivery_filling", labels) is None
    assert not index.ignored
    assert all(0 < each.version < 2**53 for each in index.taken)
    [delivery] = (await stored.table.read()).values()
    assert (delivery.view, delivery.destination, delivery.feed) == ("v", None, "mv_deliveries")


async def test_a_large_write_waits_for_a_slow_receiver_in_the_feed(world, stored):
    world.tune(deliveries={"queued_keys": 1000})
    await stock(world, 1)
    index = Index()
    registry = CollectorRegistry()
    async with world.engine(registry=registry).delivering("t", index, **index.options(resets=True)):
        await stored.settles()
        index.gate.clear()
        calls = len(index.calls)
        await world.fill("t", 12_000, id="n", name="'b'u")
        await stored.has_unread(12_000)
        await until(lambda: len(index.calls) > calls and total(registry, "cdc_records_submitted_total") >= 1000)
        assert total(registry, "cdc_records_submitted_total") <= 2000
        assert len(index.calls) == calls + 1
        index.gate.set()
        await until(lambda: len(index.rows) == 12_000 and index.rows[(0,)]["name"] == "b", 60)
    assert max(map(len, index.calls)) == 500


async def test_batches_are_bounded_in_bytes(world, stored):
    world.tune(deliveries={"batch_bytes": 2500})
    await stock(world, 0)
    await world.fill("t", 9, id="n", name=f"'{'x' * 1000}'u")
    await put(world, 4, "y" * 5000)
    index = Index()
    async with world.engine().delivering("t", index, name="search"):
        await index.comes_to_equal(world)
    assert all(len(call) == 1 or sum(len(each.row["name"]) for each in call) <= 2500 for call in index.calls)
    assert (max(map(len, index.calls)), len(index.taken)) == (2, 9)


async def test_a_fill_alternates_with_changes_and_is_resumed(world, stored):
    world.tune(deliveries={"batch_rows": 5})
    await stock(world, 50)
    index = Index()
    registry = CollectorRegistry()
    stopped = asyncio.Event()

    async def receive(changes):
        """It sees to a live change during the first page, and stops for good at the page after that change."""
        if (1000,) in index.rows:
            stopped.set()
            await asyncio.Event().wait()
        if not index.rows:
            await put(world, 1000, "live")
            await until(lambda: total(registry, "cdc_records_submitted_total"))
        await index(changes)

    async with world.engine(registry=registry).delivering("t", receive, name="search"):
        await until(stopped.is_set)
    progress = await stored.progress()
    assert (progress.stage, progress.rows_done, len(index.rows)) == ("fill", 5, 6)
    async with world.engine().delivering("t", index, name="search"):
        await index.comes_to_equal(world)
    assert sorted(each.key[0] for each in index.taken if each.key != (1000,)) == list(range(50))


async def test_a_change_that_was_not_taken_before_a_stop_and_a_delete_after_it_arrive(world, stored, resets):
    await stock(world)
    index = Index()
    async with world.engine().delivering("t", index, **index.options(resets)):
        await stored.settles()
        index.gate.clear()
        await delete(world, 1)
        await until(lambda: index.calls[-1][0].row is None)
    await delete(world, 2)
    index.gate.set()
    async with world.engine().delivering("t", index, **index.options(resets)):
        await index.comes_to_equal(world)
    assert (len(index.taken), index.resets, index.ignored) == (12, resets, [])


async def test_one_of_two_processes_delivers_and_the_other_takes_over(world, stored):
    await stock(world)
    index = Index()
    callers = []

    def receiver(number):
        async def receive(changes):
            callers.append(number)
            await index(changes)

        return receive

    first = asyncio.create_task(world.engine().deliver("t", receiver(1), name="search"))
    try:
        await until(lambda: callers)
        async with world.engine().delivering("t", receiver(2), name="search"):
            await put(world, 1, "b")
            await index.comes_to_equal(world)
            assert set(callers) == {1}
            first.cancel()
            await asyncio.wait([first])
            await delete(world, 1)
            await put(world, 2, "c")
            await index.comes_to_equal(world)
    finally:
        first.cancel()
        await asyncio.wait([first])
    assert callers[-1] == 2
    assert not index.ignored


async def test_keys_may_hold_null_and_any_type(world, stored):
    await every_type.create_every_type(world)
    with_nulls = f"UPSERT INTO t ({', '.join(every_type.KEY)}) VALUES ({{}}{', NULL' * 11})"
    await world.sql(every_type.INSERT, with_nulls.format("NULL"), with_nulls.format("true"))
    keys = {every_type.ROW_KEY, (None,) * 12, (True, *[None] * 11)}
    world.tune(deliveries={"batch_rows": 1})
    index = Index()
    async with world.engine().delivering("t", index, name="search"):
        await stored.settles()
        assert index.rows.keys() == keys
        assert every_type.spelled(index.rows[every_type.ROW_KEY]) == every_type.spelled(every_type.ROW)
        await world.sql("UPDATE t SET c12 = 2.0f")
        await until(lambda: [row["c12"] for row in index.rows.values()] == [2] * 3)
    await world.sql("DELETE FROM t", "ALTER TABLE t DROP CHANGEFEED mv_deliveries")
    async with world.engine().delivering("t", index, name="search"):
        await until(lambda: not index.rows)


async def test_rows_take_a_type_and_one_that_cannot_be_made_is_parked(world, stored):
    @dataclasses.dataclass
    class Named:
        name: str

        def __post_init__(self):
            if self.name == "bad":
                raise ValueError("no such name")

    await stock(world, 3)
    await put(world, 1, "bad")
    index = Index()
    async with world.engine().delivering("t", index, name="search", row_type=Named):
        await stored.settles()
        assert index.rows == {(0,): Named("a"), (2,): Named("a")}
        assert "ValueError: no such name" in (await stored.parked())[(1,)]
        await put(world, 1, "b")
        await stored.has_parked()
        assert index.rows[(1,)] == Named("b")


async def test_a_new_column_reaches_every_row_with_no_reset(world, stored):
    world.tune(deliveries={"look_seconds": 0.1})
    await stock(world)
    index = Index()
    async with world.engine().delivering("t", index, **index.options(resets=True)):
        await stored.settles()
        await world.sql("ALTER TABLE t ADD COLUMN note Text")
        await index.comes_to_equal(world)
    assert (index.rows[(0,)], index.resets) == ({"id": 0, "name": "a", "note": None}, 1)


async def test_bad_arguments_are_refused_at_entry(world, stored):
    @dataclasses.dataclass
    class Other:
        nmae: str

    async def takes_nothing():
        pass

    async def refused(message, view="t", receiver=None, **options):
        with pytest.raises(ConfigError, match=message):
            await engine.deliver(view, receiver or Index(), **{"name": "search", **options})

    await stock(world)
    await world.sql("CREATE TABLE u (id Int64 NOT NULL, PRIMARY KEY (id))")
    engine = world.engine()
    await refused("async def.*list of changes", receiver=print)
    await refused("async def.*list of changes", receiver=takes_nothing)
    await refused("on_reset is an `async def`", on_reset=print)
    await refused("name has up to 64 letters", name="a`b")
    await refused("name has up to 64 letters", name=None)
    await refused("needs the name of a view", view=None)
    await refused("There is no table w", view="w")
    await refused("attrs class or a dataclass", row_type=dict)
    await refused("no column nmae", row_type=Other)
    with pytest.raises(ConfigError, match="There is no delivery search"):
        await engine.restart_delivery("search")
    assert await stored.db.describe_table("mv/deliveries") is None
    async with engine.delivering("t", Index(), name="search", on_reset=takes_nothing):
        await stored.settles()
    await refused("is of t, not of u", view="u")
    await refused("has run with on_reset")
    with pytest.raises(ConfigError, match=r"There is no delivery serach\. There are: search"):
        await engine.remove_delivery("serach")


async def test_a_view_in_a_destination_is_found_with_no_definitions(world, stored):
    await shop.stock(world)
    index = Index()
    async with open_world(local=True) as far:
        settings = {"far.ydb.url": far.url}
        async with (
            world.running(shop.ORDERS.replace("`v` AS", "`v` DESTINATION far AS"), settings) as engine,
            world.engine(settings=settings).delivering("v", index, name="search"),
        ):
            await until(stored.is_live)
            await world.sql("DELETE FROM orders WHERE id = 1")
            await world.engine(settings=settings).caught_up("delivery:search")
            assert len(index.rows) == 9
            await index.comes_to_equal(far, "v")
            with pytest.raises(ConfigError, match="far"):
                await world.engine().caught_up("delivery:search")
            assert (await stored.table.named("search")).destination == "far"
            assert (await engine.status()).deliveries["search"].lag_seconds is not None
            by_url = (await world.engine().status()).deliveries["search"]
            assert (by_url.stage, by_url.lag_seconds) == ("live", None)
            assert "far" in by_url.input.error
            with pytest.raises(ConfigError, match="v is delivered by search"):
                await engine.drop("v", dry_run=True)
            await engine.remove_delivery("search")
        await far.sql("ALTER TABLE v RENAME TO w")  # It would be refused with a feed.


def test_no_handler_can_have_a_deliverys_lock():
    assert job_name("search") == JOB
    assert "$" in lock_name(JOB)
    assert "$" not in lock_name("a$b")
