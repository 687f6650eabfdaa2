"""`apply` where a view is blocked, or is still with another handler, or another deploy comes between."""

import asyncio

import pytest

from materializer import DefinitionError, MaterializerError
from tests.shop import JOINED, stock
from tests.world import open_world, script, until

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


async def test_a_broken_view_that_the_file_leaves_alone_stops_no_deploy(world):
    await stock(world)
    coded = PLAIN.replace("o.status", "o.code")
    await world.engine(script(broken=coded, v=PLAIN)).apply()
    await world.sql("ALTER TABLE orders DROP COLUMN code")
    filtered = f"{PLAIN} WHERE #[ o.id > 2 ]#"
    plan = await world.engine(script(broken=coded, v=filtered)).apply()
    assert [(each.action, "blocked" in each.reason) for each in plan.changes] == [
        ("nothing", True),
        ("change in place", False),
    ]
    assert not plan.ok and await world.differences(script(v=filtered)) == {}
    with pytest.raises(DefinitionError, match="no column code"):
        await world.engine(script(broken=f"{coded} WHERE #[ o.id > 2 ]#", v=filtered)).apply()


async def test_a_new_name_for_a_views_destination_costs_it_nothing_even_in_a_prune(world):
    await stock(world)
    async with open_world(local=True) as far:
        settings = {"far.ydb.url": far.url, "reports.ydb.url": far.url}
        old = world.engine(script(v=PLAIN).replace("`v` AS", "`v` DESTINATION far AS"), settings)
        new = world.engine(script(v=PLAIN).replace("`v` AS", "`v` DESTINATION reports AS"), settings)
        await old.apply(wait=False)
        async with old.running():
            await old.caught_up()
            await new.apply(prune=True)
            await world.sql("UPDATE orders SET status = 'paid'u")
            await new.caught_up()
        assert await far.rows("v", "status") == [("paid",)] * 10
        assert not (await new.plan()).has_changes


async def test_the_index_of_an_earlier_definition_is_listed_once_no_view_reads_it(world):
    async def unused(engine):
        return [each.fix for each in (await engine.plan()).warnings if each.code == "unused-index"]

    await stock(world)
    await world.engine(script(v=JOINED)).apply()
    new = world.engine(script(v=JOINED.replace("o.customer_id", "o.id")))
    assert await unused(new) == []
    await new.apply()
    assert await unused(new) == ["ALTER TABLE `/local/orders` DROP INDEX `ydbmv_customer_id`;"]


async def test_an_index_that_an_expression_names_is_not_listed_as_unused(world):
    await stock(world)
    await world.engine(script(v=JOINED)).apply()
    v = JOINED.replace("o.customer_id", "o.id")
    await world.engine(script(v=v)).apply()
    buyers = "SELECT c.id AS id FROM customers AS c WHERE #[ c.id IN (SELECT customer_id FROM orders VIEW {}) ]#"
    naming = world.engine(script(w=buyers.format("ydbmv_customer_id"), handler="g"))
    assert "unused-index" not in [each.code for each in (await naming.plan()).warnings]
    await naming.setup()
    assert "unused-index" not in [each.code for each in (await world.engine(script(v=v)).plan()).warnings]


async def test_a_table_that_the_user_made_outlives_a_rebuild_and_a_drop(world):
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, status Utf8, PRIMARY KEY (id))")
    engine = world.engine(script(v=PLAIN))
    await engine.apply()
    [original] = (await engine.rebuild("v")).old_tables
    removal = await engine.drop("v", keep_table=True)
    assert removal.left == (f"DROP TABLE `/local/{original}`;",) and len(await world.rows(original)) == 10


async def test_a_prune_that_is_killed_is_finished_by_the_same_call(world):
    await stock(world)
    await world.engine(script(v=PLAIN, w=JOINED)).apply()
    held = world.faults.hold_writes("DROP CHANGEFEED")
    engine = world.engine(script(v=PLAIN))
    killed = asyncio.create_task(engine.apply(prune=True))
    await held.wait()
    killed.cancel()
    await asyncio.wait([killed])
    await held.release()
    assert (await engine.apply(prune=True)).left_over == ["w"]
    assert not (await world.describe("orders")).indexes and not (await engine.plan()).has_changes


async def test_a_rebuild_removes_an_output_though_the_owner_was_just_adopting_a_definition_without_it(world):
    await stock(world)
    wider = script(v=PLAIN.replace("o.id AS id", "o.id AS id, o.code AS code"))
    async with world.running(wider):
        adopting = world.faults.hold_writes("(view_path, record, scans")
        engine = world.engine(script(v=PLAIN))
        await engine.setup()
        await adopting.wait()
        applying = asyncio.create_task(engine.apply())
        await until(lambda: world.rows("mv/rebuilds", "phase"))
        await adopting.release()
        await applying
    assert {column.name for column in (await world.describe("v")).columns} == {"id", "status"}


async def test_a_renamed_handler_does_not_run_beside_the_old_one_on_its_consumer(world):
    await stock(world)
    async with world.running(script(v=PLAIN, handler="h CONSUMER c")):
        new = world.engine(script(v=PLAIN, added=PLAIN, handler="g CONSUMER c"))
        await new.apply()
        assert sorted((await new.status()).handlers["h"].views) == ["added", "v"]
        await world.sql("UPDATE orders SET status = 'paid'u")
        async with new.running():
            await world.assert_converges(new)


async def test_a_file_that_was_only_rebuilt_from_is_retired_by_a_later_deploy(world):
    await stock(world)
    await world.engine(script(v=PLAIN)).apply()
    rebuilt = world.engine(script(v=JOINED))
    await rebuilt.rebuild("v")
    await world.engine(script(v=JOINED, handler="g")).apply()
    assert (await rebuilt.apply()).retired
