"""`caught_up("delivery:NAME")`. Each assertion follows a wait at once, so a wait that ends early fails it."""

import asyncio

import pytest

from materializer import ConfigError, MaterializerError, WaitTimeoutError
from tests import shop
from tests.delivery.support import FEED, Index, delete, is_bad, put, stock
from tests.world import until

SEARCH = "delivery:search"


async def test_it_waits_for_the_views_and_then_for_the_receiver_from_any_process(world):
    await shop.stock(world)
    index = Index()
    reader = "CREATE MATERIALIZED VIEW w AS SELECT id, name FROM v;"
    async with (
        world.running(shop.ORDERS) as first,
        world.running(reader) as second,
        second.delivering("w", index, **index.options(resets=True)),
    ):
        assert (await world.engine().caught_up(SEARCH)).ok
        assert len(index.rows) == 10
        with pytest.raises(ConfigError, match=r"no handler search.* write 'delivery:search'"):
            await second.caught_up("search")
        await first.pause("h")
        await world.sql("UPDATE customers SET name = 'Ada'u WHERE id = 0")
        waits = [asyncio.create_task(each.caught_up(SEARCH)) for each in (first, second)]  # Each file has one view.
        await second.caught_up()
        assert not any(each.done() for each in waits)
        await first.resume("h")
        for wait in asyncio.as_completed(waits):
            await wait
            assert index.rows[(3,)]["name"] == "Ada"
        await world.sql("DELETE FROM orders WHERE id = 1")
        await second.rebuild("w")
        await first.caught_up(["h", SEARCH])
        assert (len(index.rows), index.resets) == (9, 2)


async def test_it_covers_gaps_new_columns_and_parked_keys(world):
    world.tune(deliveries={"look_seconds": 600})
    await stock(world, 3)
    index = Index()
    index.refuses = is_bad
    engine = world.engine()
    with pytest.raises(ConfigError, match="There is no delivery search"):
        await engine.caught_up(SEARCH)
    async with engine.delivering("t", index, name="search"):
        await put(world, 1, "bad")
        [parked] = (await engine.caught_up(SEARCH)).parked
        assert (parked.delivery, parked.key) == ("search", (1,))
        await put(world, 1, "good")
        await world.sql("ALTER TABLE t ADD COLUMN extra Int64")
        assert (await engine.caught_up(SEARCH)).ok
        assert ["extra" in row for row in index.rows.values()] == [True] * 3
    await delete(world, 2)
    world.faults.expire_feed(FEED)
    async with engine.delivering("t", index, **index.options(resets=True)):
        await engine.caught_up(SEARCH)
        assert (sorted(index.rows), index.resets) == ([(0,), (1,)], 1)


async def test_a_time_out_names_the_cause_and_a_removal_ends_the_wait(world):
    await stock(world, 1)
    index = Index()
    index.gate.clear()
    engine = world.engine()

    async def times_out_with(cause):
        with pytest.raises(WaitTimeoutError) as raised:
            await engine.caught_up(SEARCH, timeout=0.5)
        return f"Delivery search: {cause}" in str(raised.value)

    async with engine.delivering("t", index, name="search"):
        await until(lambda: times_out_with("handing over every row"))
        await engine.pause(SEARCH)
        await until(lambda: times_out_with("paused"))
    await world.sql("DELETE FROM `mv/requests`")
    wait = asyncio.create_task(engine.caught_up(SEARCH))

    async def has_asked():
        return await world.rows("mv/requests")

    await until(has_asked)
    await engine.remove_delivery("search")
    with pytest.raises(MaterializerError, match="search was removed"):
        await wait
