"""`plan`: each view's action and reason, with nothing written."""

import pytest

from materializer import ConfigError, DefinitionError
from tests.shop import JOINED, ORDERS, WITH_ITEMS, stock
from tests.world import script

PLAIN = "SELECT o.id AS id, o.status AS status FROM orders AS o"
NAMES = "SELECT v.id AS id, v.name AS name FROM v AS v"


def actions(plan):
    return {each.view: str(each.action) for each in plan.changes}


async def built(world, definitions, settings=None):
    async with world.running(definitions, settings):
        pass


async def test_on_an_empty_database_all_is_created_and_nothing_is_written(world):
    await stock(world)
    plan = await world.engine(script(v=JOINED, w=NAMES)).plan()
    v, w = plan.changes
    assert actions(plan) == {"v": "create", "w": "create"}
    assert (v.dependents, w.dependents, w.rows) == (("w",), (), 10)
    assert v.rows == 20  # Its scan, and the index on orders.
    assert "CREATE TABLE `/local/v`" in v.statements[0]
    assert any("`/local/v` ADD CHANGEFEED" in each for each in w.statements)
    assert any("mv/views" in each for each in plan.statements)
    assert "v: create: it has no table\n  reads about 20 rows\n  read by w" in str(plan)
    listing = await world.driver.scheme_client.list_directory(world.database)
    assert {each.name for each in listing.children if each.name[0] != "."} == {"customers", "orders", "items"}


async def test_each_kind_of_edit_gets_its_action_and_reason(world):
    await stock(world)
    await built(world, script(v=PLAIN))
    without_items = WITH_ITEMS.replace(", i.title AS title", "")
    for definitions, settings, action, reason in [
        (script(v=PLAIN), None, "nothing", "as the file has it"),
        (script(v=JOINED), None, "change in place", "adds name"),
        (script(v=PLAIN + " WHERE #[ o.id > 2 ]#"), None, "change in place", "definition changes"),
        (script(v=PLAIN), {"view.v.index.by_status": "status"}, "change in place", "needs an index"),
        (script(v=PLAIN, batch=["orders"]), None, "change in place", "INPUT orders changes"),
        (script(v=PLAIN, handler="g"), None, "move", "from the handler h to g"),
        (script(v=PLAIN), {"view.v.key": "status, id"}, "rebuild", "from (id) to (status, id)"),
        (script(v=without_items), None, "rebuild", "from (id) to (id, item)"),
        (script(v=PLAIN.replace("o.status AS", "o.customer_id AS")), None, "rebuild", "from Utf8 to Int64"),
        (script(v=PLAIN.replace("AS status", "AS state")), None, "rebuild", "status is removed or renamed"),
        (script(v=PLAIN.replace("AS id", "AS number")), None, "rebuild", "id is removed or renamed"),
    ]:
        plan = await world.engine(definitions, settings).plan()
        [change] = plan.changes
        assert (change.action, plan.has_changes) == (action, action != "nothing"), definitions
        assert reason in change.reason
        if action == "rebuild":
            assert not any("ADD COLUMN" in each for each in change.statements)
            assert any("CREATE TABLE `/local/v_new_" in each for each in change.statements)


async def test_an_output_that_becomes_nullable_under_not_null_is_rebuilt(world):
    await stock(world)
    await built(world, script(v="SELECT o.id AS id, o.id AS n FROM orders AS o"))
    [change] = (await world.engine(script(v="SELECT o.id AS id, o.customer_id AS n FROM orders AS o")).plan()).changes
    assert (change.action, change.reason) == ("rebuild", "the output n can be NULL, and its column is NOT NULL")


async def test_a_table_that_the_user_made_keeps_its_wider_types_and_its_key(world):
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64, status String, PRIMARY KEY (status, id))")
    [change] = (await world.engine(script(v=PLAIN)).plan()).changes
    assert (change.action, "taken as it is" in change.reason) == ("change in place", True)
    await built(world, script(v=PLAIN))
    assert actions(await world.engine(script(v=PLAIN)).plan()) == {"v": "nothing"}
    assert actions(await world.engine(script(v=JOINED)).plan()) == {"v": "change in place"}


async def test_a_view_that_the_file_lacks_is_left_over(world):
    await stock(world)
    await built(world, script(v=JOINED, w=NAMES))
    plan = await world.engine(ORDERS).plan()
    assert actions(plan) == {"v": "nothing", "w": "left over"}
    assert plan.changes[0].dependents == ("w",)


async def test_a_changed_reader_reads_as_many_rows_as_the_view_before_it_has(world):
    await stock(world)
    old = script(v=JOINED) + script(w=NAMES, handler="g")
    await built(world, old)
    [_, w] = (await world.engine(old.replace("FROM v AS v", "FROM v AS v WHERE #[ v.id > 1 ]#")).plan()).changes
    assert (w.action, w.rows) == ("change in place", 10)


async def test_definitions_that_nothing_can_mend_are_an_error(world):
    await stock(world)
    await built(world, ORDERS)
    with pytest.raises(DefinitionError, match="no column nme"):
        await world.engine(ORDERS.replace("c.name", "c.nme")).plan()


async def test_a_rebuild_that_would_lose_values_is_an_error_unless_the_table_will_do(world):
    def giving(output):
        return script(v=f"SELECT o.id AS id, {output} AS n FROM orders AS o")

    await stock(world)
    await built(world, giving("o.customer_id"))
    await world.sql("ALTER TABLE v ADD COLUMN note Text", "UPDATE v SET note = 'mine'u")
    with pytest.raises(ConfigError, match=r"needs a rebuild, since the output n changes.*column note of v holds"):
        await world.engine(giving("o.code")).plan()
    [change] = (await world.engine(giving("#[ CAST(o.customer_id AS Int32) ]#")).plan()).changes
    assert (change.action, "cannot be rebuilt" in change.reason) == ("change in place", True)


async def test_a_rebuild_is_refused_for_a_feed_that_is_not_ours_or_a_reader_that_it_would_break(world):
    await stock(world)
    await built(world, script(v=JOINED, w=NAMES))
    with pytest.raises(ConfigError, match=r"w reads v.*no column name"):
        await world.engine(script(v=PLAIN)).plan()
    rekeyed = world.engine(script(v=JOINED, w=NAMES), {"view.v.key": "status, id"})
    assert actions(await rekeyed.plan())["v"] == "rebuild"
    await world.sql("ALTER TABLE v ADD CHANGEFEED theirs WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY')")
    with pytest.raises(ConfigError, match=r"changefeed theirs.*rebuild start v --recreate-feeds"):
        await rekeyed.plan()
