"""Work is bounded in bytes. `benchmarks/wide_rows.py` measures the memory of whole processes."""

import pytest

from materializer.database import rows as rows_module
from tests.shop import WITH_ITEMS, stock
from tests.world import REAL_URL, script

LIMIT = 100_000
WIDE = "DECLARE $text AS Utf8; UPDATE {} SET {} = CAST(id AS Utf8) || $text"
PLAIN = script(v="SELECT o.id AS id, o.code AS code FROM orders AS o")


@pytest.fixture
def results(world, monkeypatch):
    """With limits a hundredth of the real ones. It gives the size of each result that the engine has held."""
    sizes = []
    extend = rows_module.Rows.extend

    def noting(self, part):
        added = extend(self, part)
        sizes.append(self.byte_size() - added)
        return added

    world.tune(database={"result_bytes": LIMIT})
    monkeypatch.setattr(rows_module.Rows, "extend", noting)
    if not REAL_URL:
        world.server.options.limits.result_part_bytes = LIMIT // 2
    return sizes


@pytest.mark.parametrize("width", [10_000, 60_000])
async def test_no_command_holds_more_than_a_bounded_result(world, results, width):
    await stock(world, orders=60)
    await world.sql(WIDE.format("orders", "code"), parameters={"$text": "x" * width})
    async with world.running(PLAIN) as engine:
        await world.sql("UPDATE v SET code = code || 'y'u WHERE id % 2 = 0", "DELETE FROM orders WHERE id = 1")
        result = await engine.verify("v", repair=True)
        assert (result.stale, result.repaired) == (30, 30)
        assert all(len(repr(example)) < 2000 and "SHA-256" in example.stored["code"] for example in result.examples)
        await engine.scan("v")
        await engine.rebuild("v")
        await world.assert_converges(engine)
    assert max(results) <= LIMIT


@pytest.mark.parametrize("key", ["id, item", "status, id, item", "item"])
async def test_a_key_with_many_wide_rows_is_sliced_by_bytes(world, results, key):
    await stock(world, orders=2)
    await world.fill("items", 40, id="n", order_id="1l")
    await world.sql(WIDE.format("items", "title"), parameters={"$text": "x" * 10_000})
    async with world.running(script(v=WITH_ITEMS), {"view.v.key": key}) as engine:
        await world.sql("DELETE FROM items WHERE id % 3 = 0")
        assert (await engine.caught_up()).ok
        await world.assert_converges(engine)
        assert (await engine.verify("v")).checked == 26
    assert max(results) <= LIMIT


async def test_pages_of_wide_keys_are_cut_short(world, results):
    await world.sql("CREATE TABLE t (id Text NOT NULL, n Int64, PRIMARY KEY (id))")
    await world.fill("t", 80, id=f"CAST(n AS Utf8) || '{'x' * 5000}'u", n="n")
    async with world.running(script(v="SELECT t.id AS id, t.n AS n FROM t AS t")) as engine:
        await world.assert_converges(engine)
        assert (await engine.verify("v")).checked == 80
    # A page ends with the part that passes the limit, and a query for its keys gives them all back.
    assert max(results) <= LIMIT * 1.5
