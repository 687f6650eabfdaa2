"""`apply`: deploys that end with every view equal to its query."""

import asyncio

import pytest

from materializer import ConfigError, MaterializerError
from materializer.fastapi import lifespan
from materializer.operations import apply as applying
from tests.operations.test_plan import NAMES, PLAIN, actions
from tests.shop import JOINED, ORDERS, WITH_ITEMS, set_status, stock
from tests.world import script, until

RENAMED = JOINED.replace("AS name", "AS buyer")
BUYERS = "SELECT v.id AS id, v.buyer AS buyer FROM v AS v"


async def columns(world, table):
    return {column.name for column in (await world.describe(table)).columns}


async def applied(world, definitions, settings=None, **options):
    """The plan that was carried out, once the views are seen to be right and nothing is left to do."""
    engine = world.engine(definitions, settings)
    plan = await engine.apply(**options)
    assert not await world.differences(definitions)
    after = await engine.plan()
    assert not after.has_changes, str(after)
    assert not any(each.under_way for each in after.changes)
    return plan


async def test_with_no_owner_it_creates_fills_changes_and_rebuilds(world):
    await stock(world)
    await world.fill("items", 20, id="n", order_id="n % 10", title="'t'u")
    first = await applied(world, script(v=PLAIN, w="SELECT v.id AS id FROM v AS v"))
    assert actions(first) == {"v": "create", "w": "create"}
    assert first.statements

    reports = []
    edited = script(v=PLAIN.replace("SELECT", "SELECT o.code AS code,"), w=WITH_ITEMS)
    assert actions(await applied(world, edited, progress=reports.append)) == {"v": "change in place", "w": "rebuild"}
    assert list((await world.describe("w")).primary_key) == ["id", "item"]
    assert ("w", "done") in {(each.view, each.phase) for each in reports}


async def test_a_repeat_restarts_no_owner_and_a_retired_file_changes_nothing_unless_it_may(world, caplog):
    await stock(world)
    old = script(v=JOINED)
    async with world.running(old) as owner:
        await applied(world, script(v=RENAMED))
        await owner.caught_up()
        fences = await world.rows("mv/fences")
        assert not (await world.engine(script(v=RENAMED)).apply()).has_changes
        plan = await world.engine(old).apply(prune=True)
        assert (plan.has_changes, "has been replaced" in plan.retired[0]) == (False, True)
        assert "this file is retired" in caplog.text
        await owner.caught_up()
        assert await world.rows("mv/fences") == fences
        assert "name" not in await columns(world, "v")
        assert actions(await applied(world, old, allow_rollback=True)) == {"v": "rebuild"}
        assert "buyer" not in await columns(world, "v")


async def test_a_reader_that_the_file_changes_too_is_rebuilt_after_the_swap(world):
    await stock(world)
    new = script(v=RENAMED, w=BUYERS, x="SELECT v.id AS id, v.buyer AS name FROM v AS v")
    async with world.running(script(v=JOINED, w=NAMES, x=NAMES)) as owner:
        assert "after the swap of v" in (await world.engine(new).plan()).changes[1].reason
        assert actions(await applied(world, new)) == {"v": "rebuild", "w": "rebuild", "x": "change in place"}
        assert await columns(world, "w") == {"id", "buyer"}
        await world.sql("UPDATE customers SET name = 'z'u")
        await world.assert_converges(owner, new)


async def test_pods_start_at_once_though_a_new_view_reads_what_only_the_rebuilt_one_has(world):
    await stock(world)
    await applied(world, ORDERS)
    new = script(v=RENAMED, w=BUYERS)
    engine = world.engine(new)
    await asyncio.gather(*(world.engine(each).apply(wait=False) for each in (new, ORDERS, new)))
    plan = await engine.plan()
    assert (plan.has_changes, [each.under_way for each in plan.changes]) == (False, [True, True])
    assert await columns(world, "v") == {"id", "status", "name"}
    async with lifespan(engine, apply=True)(None):
        await engine.wait_for_rebuild("v")
        await set_status(world, 1, "paid")
        await world.assert_converges(engine)


async def test_a_newer_file_cancels_a_rebuild_and_a_cancelled_one_is_retired(world):
    await stock(world)
    await applied(world, ORDERS)
    renamed = world.engine(script(v=RENAMED))
    await renamed.apply(wait=False)
    plain = world.engine(script(v=PLAIN))
    assert "is cancelled" in (await plain.apply(wait=False)).changes[0].reason
    assert (await renamed.apply()).retired
    await plain.cancel_rebuild("v")
    assert "has been cancelled" in (await plain.apply()).retired[0]
    await applied(world, ORDERS)


async def test_a_failed_rebuild_is_tried_again_and_an_earlier_key_does_not_come_back(world):
    await stock(world)
    await applied(world, script(v=PLAIN), {"view.v.key": "id"})
    with pytest.raises(MaterializerError, match=r"has failed.*cannot be written"):
        await world.engine(script(v=PLAIN), {"view.v.key": "status"}).apply()
    await world.sql("UPDATE orders SET status = code")
    await applied(world, script(v=PLAIN), {"view.v.key": "status"})
    assert (
        "key (id) of v has been replaced"
        in (await world.engine(script(v=PLAIN), {"view.v.key": "id"}).apply()).retired[0]
    )


@pytest.mark.parametrize("step", ["change", "deploy"])
async def test_it_is_finished_by_a_repeat_after_a_kill(world, monkeypatch, step):
    async def killed(*_, **__):
        raise ConfigError("killed")

    await stock(world)
    await applied(world, ORDERS)
    new = script(v=RENAMED, w=BUYERS)
    with monkeypatch.context() as patch:
        patch.setattr(applying, step, killed)
        with pytest.raises(ConfigError, match="killed"):
            await world.engine(new).apply()
    await applied(world, new)


async def test_a_move_waits_for_nobody_and_a_paused_handler_is_an_error(world):
    await stock(world)
    await applied(world, ORDERS)
    moved = world.engine(script(v=JOINED, handler="g"))
    assert actions(await moved.apply()) == {"v": "move"}
    assert not (await moved.plan()).has_changes
    assert await world.sql("SELECT handler FROM `mv/handlers` WHERE handler = 'g' AND report IS NULL")
    await moved.pause("g")
    with pytest.raises(MaterializerError, match="work on w cannot go on, since the handler g is paused"):
        await world.engine(script(v=JOINED, w=PLAIN, handler="g")).apply()


async def test_a_view_that_its_owner_cannot_keep_is_an_error(world):
    await stock(world)
    world.tune(jobs={"check_blocked": 0.1, "report": 0.1})
    async with world.running(script(v=PLAIN), {"job.shared": True}):
        with pytest.raises(MaterializerError, match=r"work on w cannot go on.*shared mode"):
            await world.engine(script(v=PLAIN, w=PLAIN), {"view.w.key": "status"}).apply()


async def test_a_view_whose_source_column_is_gone_is_mended_by_a_rebuild(world):
    await stock(world)
    coded = PLAIN.replace("SELECT", "SELECT o.code AS code,")
    await applied(world, script(v=coded, w=PLAIN))
    await world.sql("ALTER TABLE orders DROP COLUMN code")
    assert actions(await applied(world, script(v=PLAIN, w=PLAIN))) == {"v": "rebuild", "w": "nothing"}
    assert await columns(world, "v") == {"id", "status"}


async def test_a_left_over_view_is_kept_until_it_is_pruned(world):
    await stock(world)
    both = script(v=JOINED, w=PLAIN)
    async with world.running(both) as owner:
        engine = world.engine(ORDERS)
        assert (await engine.apply()).left_over == ["w"]
        await set_status(world, 1, "paid")
        await until(lambda: world.sql("SELECT id FROM w WHERE status = 'paid'u"))
        await applied(world, ORDERS, prune=True)
        assert "w has been dropped" in (await owner.apply()).retired[0]
        assert actions(await applied(world, both, allow_rollback=True))["w"] == "create"
