"""A helper table that is dropped or damaged is noticed, or found by `verify`, and mended."""

import asyncio
import itertools

import pytest

from materializer import ConfigError, MaterializerError
from tests.views.grouped import SALES, after, helper, view
from tests.world import until

QUERY = view("SELECT shop, COUNT(*) AS n, SUM(amount) AS amount, MAX(amount) AS most FROM sales GROUP BY shop")
COLUMNS = "shop, n, amount, most"
RIGHT = [("a", 2, 3, 2), (None, 1, 5, 5)]
DAMAGES = {
    "a lost member": ("members1", "DELETE FROM `{}` WHERE _mv_sales_id = 1"),
    "a changed member": ("members1", "UPDATE `{}` SET value1 = 7 WHERE _mv_sales_id = 1"),
    "a made-up member": ("members1", "UPSERT INTO `{}` (_mv_sales_id, _mv_group1, value1) VALUES (9, 'z', 1)"),
    "lost totals": ("totals1", "DELETE FROM `{}`"),
    "a changed total": ("totals1", "UPDATE `{}` SET sum1 = 100"),
    "an unreadable state": ("totals1", "UPDATE `{}` SET state = 'x'"),
    "made-up totals": ("totals1", "UPSERT INTO `{}` (_mv_group1, row_count, state, count1) VALUES ('z', 1, '', 1)"),
}


@pytest.fixture
async def sales(world):
    await world.sql(SALES, "UPSERT INTO sales (id, shop, amount) VALUES (1, 'a', 1), (2, 'a', 2), (3, NULL, 5)")


async def test_verify_finds_each_damage_and_both_a_repair_and_a_scan_mend_it(world, sales):
    async with world.running(QUERY) as engine:
        for (name, (role, statement)), by_scan in itertools.product(DAMAGES.items(), (False, True)):
            table = await helper(world, role)
            await world.sql(statement.format(table))
            if by_scan:
                await engine.scan("v")
            else:
                found = await engine.verify("v", repair=True)
                assert found.ok and found.examples[0].helper.endswith(table), name
            checked = await engine.verify("v")
            assert (checked.ok, checked.checked, await world.rows("v", COLUMNS)) == (True, 2, RIGHT), name
        with pytest.raises(ConfigError, match="cannot take a range"):
            await engine.verify("v", start=1)


async def test_a_fold_that_meets_damage_recounts_its_group(world, sales):
    async with world.running(QUERY) as engine:
        await world.sql(f"UPDATE `{await helper(world, 'totals1')}` SET state = 'x' WHERE _mv_group1 = 'a'")
        await world.sql(f"DELETE FROM `{await helper(world, 'totals1')}` WHERE _mv_group1 IS NULL")
        rows = await after(world, engine, "DELETE FROM sales WHERE id > 1", columns=COLUMNS)
        assert rows == [("a", 1, 1, 1)]


async def test_verify_finds_a_wrong_total_in_a_group_that_never_stands_still(world, sales):
    async def keep_selling():
        for number in itertools.count(10):
            await world.sql(f"UPSERT INTO sales (id, shop, amount) VALUES ({number}, 'a', {number})")

    async with world.running(QUERY) as engine:
        totals = await helper(world, "totals1")
        # A state that is sound in itself, and that every later fold builds on.
        another = f"SELECT 'a'u AS _mv_group1, row_count, state, count1 FROM `{totals}` WHERE _mv_group1 IS NULL"
        await world.sql(f"UPSERT INTO `{totals}` {another}")
        selling = asyncio.create_task(keep_selling())
        try:
            await until(lambda: world.sql("SELECT n FROM v WHERE most > 10"))
            found = await engine.verify("v")
            assert [(each.kind, each.key) for each in found.examples] == [("stale", ("a",))]
            await engine.verify("v", repair=True)
            assert (await engine.verify("v")).ok
        finally:
            selling.cancel()
            await asyncio.wait([selling])


@pytest.mark.parametrize("role", ["members1", "deltas1", "totals1", "notices1"])
async def test_a_dropped_helper_is_made_and_filled_again(world, sales, role):
    async with world.running(QUERY) as engine:
        await world.sql(f"DROP TABLE `{await helper(world, role)}`")
        rows = await after(world, engine, "UPDATE sales SET amount = 4 WHERE id = 1", columns=COLUMNS)
        assert rows == [("a", 2, 6, 4), RIGHT[1]]
        assert (await engine.verify("v")).ok


async def test_verify_names_a_missing_helper_and_a_repair_fills_it(world, sales):
    async with world.running(QUERY) as engine:
        pass
    await world.sql(f"ALTER TABLE `{await helper(world, 'totals1')}` DROP COLUMN max1")
    with pytest.raises(MaterializerError, match=r"missing or incomplete: .*totals1"):
        await engine.verify("v")
    assert (await engine.verify("v", repair=True)).ok
    assert await world.rows("v", COLUMNS) == RIGHT


async def test_stray_deltas_and_notices_cause_a_scan(world, sales):
    async with world.running(QUERY):
        deltas = await helper(world, "deltas1")
        notices = await helper(world, "notices1")
    await world.sql(
        f"""UPSERT INTO `{deltas}` (group_key, id, delta) VALUES ('?', '1', ''), ('["a"]', '1', 'x')""",
        f"UPSERT INTO `{notices}` (id, changes) VALUES ('1', 'x')",
        "UPDATE v SET n = 9",
    )
    async with world.running(QUERY):
        assert await world.rows("v", COLUMNS) == RIGHT
        assert not await world.rows(deltas)

        async def has_no_notices():
            return not await world.rows(notices)

        await until(has_no_notices)


async def test_a_group_too_large_for_a_snapshot_is_recounted_while_writes_go_on(world):
    await world.sql(SALES)
    await world.fill("sales", 60, id="n", shop="IF(n < 55, 'a'u, 'b'u)", amount="1l")
    world.tune(plans={"most_rows": 10, "most_members_in_a_snapshot": 20})
    async with world.running(QUERY) as engine:
        await world.sql(f"UPDATE `{await helper(world, 'totals1')}` SET state = 'x'")
        async with asyncio.TaskGroup() as group:
            group.create_task(engine.scan("v"))
            for number in range(10):
                await world.sql(f"UPDATE sales SET amount = 2 WHERE id = {number}")
        await engine.caught_up()
        assert await world.rows("v", COLUMNS) == [("a", 55, 65, 2), ("b", 5, 5, 1)]
        assert (await engine.verify("v")).ok


async def test_totals_that_are_not_whole_never_show(world):
    await world.sql(SALES)
    await world.fill("sales", 300, id="n", shop="'a'u", amount="1l")
    await world.engine(QUERY).setup()
    world.server.queries.clear()
    async with world.running(QUERY, {"job.scan.rate": 500}):
        writes = [each for each in world.server.queries if "UPSERT INTO `/local/v`" in each.text]
        folds = [each for each in world.server.queries if "_totals1` SELECT * FROM AS_TABLE($rows)" in each.text]
        # One of each is the check of the statement at the start.
        assert len(writes) == 2 < len(folds)
        assert await world.rows("v", COLUMNS) == [("a", 300, 300, 1)]


async def test_a_change_to_a_joined_table_shows_no_totals_that_are_not_whole(world):
    await world.sql(SALES, "CREATE TABLE shops (code Utf8 NOT NULL, city Utf8, PRIMARY KEY (code))")
    await world.fill("sales", 200, id="n", shop="'a'u")
    totals = "SELECT shop, COUNT(*) AS n FROM sales GROUP BY shop"
    engine = world.engine(
        view(f"SELECT h.code, t.n FROM shops h JOIN ({totals}) t ON t.shop = h.code"), {"job.scan.rate": 5}
    )
    await engine.setup()
    async with engine.running():
        table = await helper(world, "totals1")
        await until(lambda: world.rows(table))
        await world.sql("UPSERT INTO shops (code) VALUES ('a')")
        waiting = asyncio.create_task(engine.sync_rows("shops", ["a"]))
        seen = await world.rows(table, "count1")
        await until(lambda: world.sql(f"SELECT count1 FROM `{table}` WHERE count1 > {seen[0][0] + 1}"))
        assert await world.rows("v") == [] and not waiting.done()
        await engine.set_scan_rate("v", 10**6)
        await waiting
        assert await world.rows("v", "code, n") == [("a", 200)]
