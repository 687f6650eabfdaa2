"""`apply` where a view is blocked, or is still with another handler, or another deploy comes between."""

import asyncio

import pytest

from materializer import MaterializerError
from tests.shop import JOINED, stock
from tests.world import script

NAMES = "SELECT v.id AS id, v.name AS name FROM v AS v"
PLAIN = "SELECT o.id AS id, o.status AS status FROM orders AS o"


async def test_a_reader_that_is_alone_in_its_handler_is_rebuilt_though_the_swap_before_has_blocked_it(world):
    await stock(world)
    old = script(v=JOINED) + script(w=NAMES, handler="g")
    async with world.running(old):
        new = world.engine(old.replace("AS name", "AS buyer").replace("v.name", "v.buyer"))
        assert [change.action for change in (await new.apply()).changes] == ["rebuild", "rebuild"]
        await world.assert_converges(new)
        assert not (await new.plan()).has_changes


async def test_a_view_that_has_lost_a_column_of_its_source_is_rebuilt_without_it(world):
    await stock(world)
    async with world.running(script(v=PLAIN)):
        pass
    await world.sql("ALTER TABLE orders DROP COLUMN status")
    new = script(v=PLAIN.replace("o.status AS status", "o.code AS code"))
    assert [change.action for change in (await world.engine(new).apply()).changes] == ["rebuild"]
    assert await world.differences(new) == {}
    assert {column.name for column in (await world.describe("v")).columns} == {"id", "code"}


@pytest.mark.parametrize("output", ["o.status", "o.id"], ids=["in place", "rebuild"])
async def test_the_old_handler_runs_the_new_definition_of_a_view_that_is_yet_to_move(world, output):
    await stock(world)
    joined = f"SELECT o.id AS id, {output} AS status, c.name AS name FROM orders AS o"
    joined += " LEFT JOIN customers AS c ON c.id = o.customer_id"
    async with world.running(script(v=PLAIN)) as old:
        await world.engine(script(v=joined, handler="g")).apply()
        await world.sql("UPDATE customers SET name = 'renamed'u")
        await world.assert_converges(old, script(v=joined))


async def test_a_prune_spares_a_view_that_a_later_deploy_has_taken_back(world):
    await stock(world)
    await world.engine(script(v=PLAIN, w=PLAIN)).apply()
    filling = world.faults.hold_writes("UPSERT INTO `/local/added`")
    pruning = asyncio.create_task(world.engine(script(v=PLAIN, added=PLAIN)).apply(prune=True))
    await filling.wait()
    await world.engine(script(v=PLAIN, added=PLAIN, w=PLAIN)).apply(wait=False)
    await filling.release()
    with pytest.raises(MaterializerError, match="later deploy"):
        await pruning
    assert len(await world.rows("w")) == 10
