"""A new kind of view works in lanes, scans, `verify`, parking, shared mode and rebuilds, with no change to them."""

import collections

import pytest

from tests.view_kinds.counting import add_counting_kind
from tests.world import script

DEFINITIONS = script(v="SELECT o.status AS status, #[ 0ul ]# AS orders FROM orders AS o")
BOTH_MODES = pytest.mark.parametrize("mode", [{}, {"job.shared": True}], ids=["exclusive", "shared"])


@pytest.fixture(autouse=True)
async def orders(world, monkeypatch):
    add_counting_kind(monkeypatch)
    await world.sql("CREATE TABLE orders (id Int64 NOT NULL, status Text NOT NULL, PRIMARY KEY (id))")
    await world.fill("orders", 30, id="n", status="Unwrap('s'u || CAST(n % 5 AS Utf8))")


def running(world, mode):
    return world.running(DEFINITIONS, {"view.v.key": "status", **mode})


async def assert_counts_are_right(world, engine):
    assert (await engine.caught_up()).ok
    counts = collections.Counter(status for (status,) in await world.rows("orders", "status"))
    assert await world.rows("v", "status, orders") == sorted(counts.items())


@BOTH_MODES
async def test_it_is_filled_and_follows_changes(world, mode):
    async with running(world, mode) as engine:
        await assert_counts_are_right(world, engine)
        await world.sql("UPDATE orders SET status = 'new'u WHERE id < 3", "DELETE FROM orders WHERE status = 's4'u")
        await assert_counts_are_right(world, engine)


@BOTH_MODES
@pytest.mark.parametrize("mended_by", ["repair", "scan"])
async def test_damage_is_found_and_mended(world, mode, mended_by):
    async with running(world, mode) as engine:
        await world.sql(
            "DELETE FROM v WHERE status = 's0'u", "UPSERT INTO v (status, orders) VALUES ('s1'u, 1), ('x'u, 1)"
        )
        found = await engine.verify("v")
        assert (found.checked, found.missing, found.stale, found.extra) == (5, 1, 1, 1)
        in_range = await engine.verify("v", start="s1", end="s3")
        assert (in_range.checked, in_range.missing, in_range.stale, in_range.extra) == (2, 0, 1, 0)
        await (engine.scan("v") if mended_by == "scan" else engine.verify("v", repair=True))
        await assert_counts_are_right(world, engine)


@BOTH_MODES
async def test_a_unit_that_fails_is_parked_until_it_is_mended(world, mode):
    async with running(world, mode) as engine:
        await world.sql("UPDATE orders SET status = 'many'u WHERE id < 13")
        assert [each.key for each in (await engine.caught_up()).parked] == [("many",)]
        await world.sql("DELETE FROM orders WHERE id = 0")
        await assert_counts_are_right(world, engine)


async def test_it_is_rebuilt(world):
    async with running(world, {}) as engine:
        await world.sql("DELETE FROM v WHERE status = 's0'u")
        assert (await engine.rebuild("v")).phase == "done"
        await world.sql("UPDATE orders SET status = 'new'u WHERE id < 3")
        await assert_counts_are_right(world, engine)
