"""A replica's feed goes through every swap unasked, and a feed that someone else may read does not."""

import asyncio

import pytest

from materializer import ConfigError
from materializer.fastapi import lifespan
from materializer.rebuild import swap
from materializer.replica import opening
from tests.shop import stock
from tests.world import until

OLD = "CREATE MATERIALIZED VIEW v AS SELECT id, status FROM orders;"
NEW = OLD.replace("status", "status AS state")
ADD_FEED = "ALTER TABLE v ADD CHANGEFEED replica WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY'{})"
AS_FIRST_RELEASE = ADD_FEED.format(", VIRTUAL_TIMESTAMPS = TRUE, RESOLVED_TIMESTAMPS = Interval('PT1S')")


async def follows(world, rows, column):
    """Waits until the replica has this column, and then until it has a later write too."""
    await until(lambda: column in rows[1])
    await world.sql(f"UPDATE orders SET status = '{column}'u WHERE id = 1")
    await until(lambda: rows[1][column] == column)
    orders = await world.sql("SELECT id, status FROM orders")
    assert dict(rows) == {(each["id"],): {"id": each["id"], column: each["status"]} for each in orders}


async def test_an_app_deploys_its_replicas_feeds_and_then_a_new_column_and_can_go_back(world):
    await stock(world)
    old = world.engine(OLD)
    rows, items = old.replica("v", until_filled=True), world.engine().replica("items")
    async with lifespan(old, rows, items, apply=True)(None):
        new = world.engine(NEW)
        assert not (await new.plan()).warnings
        new_rows = new.replica("v")
        async with lifespan(new, new_rows, apply=True)(None):
            await follows(world, rows, "state")
            await follows(world, new_rows, "state")
        await old.rollback_rebuild("v")
        await follows(world, rows, "status")
    assert "DROP TABLE `/local/v`;" in (await old.drop("v")).statements


async def test_a_feed_is_carried_only_if_it_is_ours_and_so_are_its_consumers(world):
    await stock(world)
    old, new = world.engine(OLD), world.engine(NEW)
    await old.apply()

    async def is_refused(reason):
        with pytest.raises(ConfigError, match=f"changefeed {reason}.*rebuild start v --recreate-feeds"):
            await new.apply()

    await world.sql(ADD_FEED.format(""))
    await is_refused("replica, which is not the engine's")
    await world.sql("ALTER TABLE v DROP CHANGEFEED replica", AS_FIRST_RELEASE)
    assert not (await new.plan()).warnings
    assert not (await new.plan_rebuild("v")).warnings

    # The feed that a dropped view has read stays for the replicas.
    await world.sql("ALTER TABLE v DROP CHANGEFEED replica")
    await world.engine(OLD + "CREATE MATERIALIZED VIEW w AS SELECT id FROM v;").setup()
    assert await old.setup_replica("v") == []
    await old.drop("w")
    assert (await new.plan()).changes[0].action == "rebuild"
    await world.sql("ALTER TOPIC `v/materializer` ADD CONSUMER audit")
    await is_refused("materializer, whose consumer audit is not the engine's")

    await world.sql("ALTER TABLE v DROP CHANGEFEED materializer")
    await old.setup_replica("v")
    await world.sql("ALTER TOPIC `v/replica` ADD CONSUMER audit")
    await is_refused("replica, whose consumer audit is not the engine's")
    await new.rebuild("v", recreate_feeds=True)
    assert [each.action for each in (await new.apply()).changes] == ["nothing"]
    with pytest.raises(ConfigError, match="--recreate-feeds"):
        await new.rollback_rebuild("v")


async def test_feeds_and_consumers_that_come_during_a_rebuild(world, monkeypatch):
    late, asking, has_looked = [AS_FIRST_RELEASE], [], asyncio.Event()

    async def is_being_swapped(*arguments, real=opening.is_being_swapped):
        answer = await real(*arguments)
        has_looked.set()
        return answer

    async def rename(*arguments, real=swap.rename_without_feeds):
        if late:
            await world.sql(late.pop())
        elif not asking:
            asking.append(asyncio.create_task(world.engine().setup_replica("v")))
            await has_looked.wait()
        await real(*arguments)

    await stock(world)
    monkeypatch.setattr(swap, "rename_without_feeds", rename)
    monkeypatch.setattr(opening, "is_being_swapped", is_being_swapped)
    async with world.running(OLD) as owner:
        await world.engine(NEW).apply()
        assert await asking[0] == []  # The swap has put back the feed that was in its way.

        await owner.pause("default")
        await world.engine(NEW.replace("state", "stage")).apply(wait=False)
        await world.sql("ALTER TOPIC `v/replica` ADD CONSUMER audit")
        await owner.resume("default")

        async def refusal():
            return (await owner.status()).views["v"].rebuild.error

        assert "start again with --recreate-feeds" in await until(refusal)
