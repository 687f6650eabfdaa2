"""Rebuilds of views that group. A shadow has helper tables of its own, and keeps them through the swap."""

import asyncio
import contextlib
import itertools
import json

import pytest

from materializer import ConfigError, MaterializerError
from tests.operations.grouped import (
    BY_STATUS,
    KEEPS_HISTORY,
    NAMED,
    WITH_SUM,
    assert_holds,
    helper_fences,
    helpers,
    plain,
)
from tests.rebuild.test_crashes import Trap
from tests.rebuild.traps import POINTS
from tests.shop import set_status, stock
from tests.world import until

UNGROUPED = "SELECT id, status FROM orders"


@contextlib.asynccontextmanager
async def writing(world):
    stop = asyncio.Event()

    async def write():
        for number in itertools.count():
            await set_status(world, number % 10, f"s{number % 7}")
            await asyncio.sleep(0.2)
            if stop.is_set():
                return

    async with asyncio.TaskGroup() as group:
        group.create_task(write())
        yield
        stop.set()


async def scans_issued(world):
    [row] = await world.sql("SELECT scans FROM `mv/views` WHERE view_path = '/local/v'u")
    return json.loads(row["scans"])["issued"]


async def test_a_cancel_a_swap_and_a_rollback_each_leave_one_set_of_helpers(world):
    await stock(world)
    async with world.running(plain(v=BY_STATUS)) as owner:
        first, issued = await helpers(world), await scans_issued(world)
        async with writing(world):
            plan = await owner.plan_rebuild("v")
            assert not any("helpers" in each for each in plan.statements) and "members1" in str(plan.changes)
            assert (await owner.rebuild("v", hold=True)).phase == "ready"
            assert len(await helpers(world)) == 8
            await owner.cancel_rebuild("v")
        await owner.caught_up()
        assert await helpers(world) == first

        engine = world.engine(plain(v=NAMED))
        async with writing(world):
            assert not any("helpers" in each for each in (await engine.plan_rebuild("v")).statements)
            await engine.rebuild("v", hold=True)
            second = sorted({*await helpers(world)} - {*first})
            await engine.swap_rebuild("v")
        await engine.caught_up()
        await assert_holds(world, v=NAMED)
        assert (await helpers(world), await scans_issued(world)) == (second, issued)
        assert not (await engine.validate()).problems

        async with writing(world):
            await engine.rollback_rebuild("v")
        await owner.caught_up()
        await assert_holds(world, v=BY_STATUS)
        assert len(third := await helpers(world)) == 4 and set(await helper_fences(world)) <= set(third)


async def test_a_view_comes_to_group_and_goes_back_with_no_owner_running(world):
    await stock(world)
    async with world.running(plain(v=UNGROUPED), {"view.v.partitioning.count": 2}):
        pass
    engine = world.engine(
        plain(v="SELECT code AS k, COUNT(*) AS n FROM orders GROUP BY code"), {"view.v.partitioning.count": 2}
    )
    assert any("not pre-split" in each for each in (await engine.plan_rebuild("v")).warnings)
    await engine.rebuild("v")
    assert len(await world.rows("v", "k, n")) == 10
    assert any("PARTITION_AT_KEYS" in each for each in (await engine.plan_rebuild("v")).statements)
    await world.sql("DELETE FROM orders WHERE id = 3")
    await engine.rollback_rebuild("v")
    async with world.running(plain(v=UNGROUPED)):
        await assert_holds(world, v=UNGROUPED)
    assert (await helpers(world), await helper_fences(world)) == ([], [])


async def test_a_view_gives_up_its_helpers_to_recompute_its_groups(world):
    await stock(world)
    await world.engine(plain(v=BY_STATUS)).apply()
    by_code = "SELECT code, COUNT(*) AS n FROM orders GROUP BY code"
    engine = world.engine(plain("OPTIONS RECOMPUTE 'true'", v=by_code), {"view.v.partitioning.count": 2})
    assert any("until its groups have been counted" in each for each in (await engine.plan_rebuild("v")).warnings)
    [change] = (await engine.apply()).changes
    assert (change.action, change.helpers, await helpers(world)) == ("rebuild", (), [])
    await assert_holds(world, v=by_code)
    assert "DROP INDEX `ydbmv_code`" in str(await engine.drop("v"))


async def test_a_rollback_while_the_handler_is_blocked_fills_new_helpers(world):
    await stock(world)
    await world.engine(plain(v=BY_STATUS)).apply()
    engine = world.engine(plain(v=BY_STATUS.replace("MAX(id)", "MAX(code)")))
    await engine.apply()
    await world.sql("ALTER TABLE orders DROP COLUMN code", "DELETE FROM orders WHERE id > 5")
    await engine.rollback_rebuild("v")
    await assert_holds(world, v=BY_STATUS)


async def test_the_owner_dies_on_both_sides_of_every_step(world, monkeypatch):
    await stock(world)
    old, new = plain(v=BY_STATUS), plain(v=WITH_SUM)
    async with world.running(old):
        pass
    trap, files = Trap(monkeypatch), itertools.cycle([old, new, new])
    await world.engine(new).rebuild("v", wait=False)
    for count in range(1, len(POINTS) + 1):
        await set_status(world, count % 10, f"s{count % 3}")
        async with world.engine(next(files)).running():
            await until(lambda: len(trap.sprung) >= count)  # noqa: B023
    async with world.running(new):
        await assert_holds(world, v=WITH_SUM)
    assert len(await helpers(world)) == 4


async def test_collisions_dependents_and_history_refuse_a_rebuild(world):
    await stock(world)
    by_both = "SELECT status, customer_id, COUNT(*) AS n FROM orders GROUP BY status, customer_id"
    over = "SELECT customer_id, SUM(n) AS n FROM v GROUP BY customer_id"
    others = plain(w=over) + plain(KEEPS_HISTORY, kept=BY_STATUS)
    async with world.running(plain(v=by_both) + others) as owner:
        before = await helpers(world)
        with pytest.raises(ConfigError, match="kept has SKIP_DELETES"):
            await owner.rebuild("kept")
        with pytest.raises(MaterializerError, match="customer_id"):
            await world.engine(plain(v=BY_STATUS) + others).rebuild("v", recreate_feeds=True)
        hidden = "SELECT status, customer_id, COUNT(*) AS n FROM orders GROUP BY status, customer_id, code"
        with pytest.raises(MaterializerError, match="collide"):
            settings = {"view.v.key": "status, customer_id"}
            await world.engine(plain(v=hidden) + others, settings).rebuild("v", recreate_feeds=True)
        await owner.caught_up()
        assert await helpers(world) == before
        await owner.rebuild("v", recreate_feeds=True)
        await world.sql("DELETE FROM orders WHERE id < 4")
        await owner.caught_up()
        await assert_holds(world, v=by_both, w=over)
