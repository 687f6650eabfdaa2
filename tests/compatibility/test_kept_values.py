"""SKIP_DELETES keeps what a delete would take away, and nothing else."""

import pytest

from tests.compatibility.test_options import BOTH_MODES, keeping

JOINED = "SELECT o.id AS id, o.cid AS cid, c.name AS name FROM o AS o LEFT JOIN c AS c ON c.id = o.cid"
LINES = "SELECT o.id AS id, l.no AS no, l.n AS n FROM o AS o LEFT JOIN l AS l ON l.oid = o.id"
UNIQUE = (
    "CREATE TABLE v (id Int64 NOT NULL, n Int64, cid Int64, name Text, INDEX u GLOBAL UNIQUE ON (n), PRIMARY KEY (id))"
)


@pytest.fixture(autouse=True)
async def tables(world):
    await world.sql(
        "CREATE TABLE o (id Int64 NOT NULL, cid Int64, n Int64, PRIMARY KEY (id))",
        "CREATE TABLE c (id Int64 NOT NULL, active Int64, name Text, PRIMARY KEY (id))",
        "CREATE TABLE l (oid Int64 NOT NULL, no Int64 NOT NULL, n Int64, PRIMARY KEY (oid, no))",
        "UPSERT INTO c (id, active, name) VALUES (1, 1, 'ann')",
        "UPSERT INTO o (id, cid, n) VALUES (1, 1, 10), (2, 1, 20)",
    )


async def names(world):
    return {name for (name,) in await world.rows("v", "name")}


@BOTH_MODES
@pytest.mark.parametrize("change", ["UPDATE o SET cid = 9", "UPDATE c SET active = 0"])
async def test_verify_and_a_scan_tell_a_missed_update_from_a_delete(world, mode, change):
    async with world.running(keeping(f"{JOINED} AND c.active = 1"), mode) as engine:
        await world.sql(change)
        await engine.caught_up()
        await world.sql("UPDATE v SET cid = 1, name = 'ann'u")
        assert (await engine.verify("v")).stale == 2
        await engine.scan("v")
        assert await names(world) == {None}


@pytest.mark.parametrize(("batch", "orders"), [([], 2), (["c"], 2), ([], 4100)], ids=["stream", "batch", "fan-out"])
async def test_a_partner_that_stops_matching_is_not_a_deleted_one(world, batch, orders):
    await world.fill("o", orders, id="n", cid="1")
    async with world.running(keeping(f"{JOINED} AND c.active = 1", batch=batch)) as engine:
        await world.sql("UPDATE c SET active = 0")
        await engine.caught_up()
        assert await names(world) == {None}


@pytest.mark.parametrize("batch", [[], ["c"]])
async def test_an_update_that_is_read_after_the_partners_delete_costs_nothing(world, batch):
    async with world.running(keeping(JOINED, batch=batch)) as engine:
        with world.faults.hold_feed():
            await world.sql("UPDATE c SET name = 'bea'u", "DELETE FROM c")
        await engine.caught_up()
        await engine.sync_rows("c", [1])
        assert await names(world) == {"ann"}


async def test_the_row_without_children_stands_only_where_there_never_were_any(world):
    await world.sql("UPSERT INTO l (oid, no, n) VALUES (1, 1, 5)")
    async with world.running(keeping(LINES)) as engine:
        await world.sql("DELETE FROM l", "DELETE FROM v WHERE id = 2")
        assert (await engine.verify("v")).missing == 1
        await engine.scan("v")
        assert await world.rows("v", "id, no, n") == [(1, 1, 5), (2, None, None)]


@pytest.mark.parametrize(
    ("edit", "columns", "values"),
    [
        (("= o.cid", "= o.n"), "id, name", [(1, None), (2, None)]),
        ((" FROM", ", #[ COALESCE(c.active, 0) + o.n ]# AS total FROM"), "total, name", [(10, "ann"), (20, "ann")]),
    ],
)
async def test_a_new_definition_keeps_values_only_in_the_outputs_that_it_leaves_alone(world, edit, columns, values):
    async with world.running(keeping(JOINED)):
        await world.sql("DELETE FROM c")
    async with world.running(keeping(JOINED.replace(*edit))):
        assert await world.rows("v", columns) == values


async def test_a_change_that_was_parked_is_still_a_change(world):
    await world.sql(UNIQUE)
    async with world.running(keeping(JOINED.replace("o.cid AS cid", "o.n AS n"))) as engine:
        await world.sql("UPDATE o SET n = 30 - n, cid = 9")
        assert (await engine.caught_up()).ok
        assert await world.rows("v", "n, name") == [(10, None), (20, None)]


async def test_no_row_gives_up_its_value_for_one_that_a_kept_row_holds(world):
    await world.sql(UNIQUE)
    async with world.running(keeping("SELECT o.id AS id, o.n AS n FROM o AS o")) as engine:
        await world.sql("DELETE FROM o WHERE id = 1", "UPDATE o SET n = 10")
        assert len((await engine.caught_up()).parked) == 1
        assert await world.rows("v", "id, n") == [(1, 10), (2, 20)]


async def test_a_kept_rows_key_can_be_taken_with_nothing_parked(world):
    await world.fill("o", 30, id="n", n="n")
    async with world.running(keeping("SELECT o.n AS n, o.id AS id FROM o AS o"), {"view.v.key": "n"}) as engine:
        await world.sql("DELETE FROM o")
        await world.fill("o", 30, id="n + 100", n="n")
        assert (await engine.caught_up()).ok
        assert set(await world.rows("v", "n, id")) == {(n, n + 100) for n in range(30)}
