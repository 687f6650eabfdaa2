"""`verify`, its repairs, and the sampler."""

import asyncio
import contextlib

import pytest
from prometheus_client import CollectorRegistry

from materializer import ConfigError
from tests.shop import JOINED, ORDERS, VIEW_WRITE, becomes, set_status, stock
from tests.world import script, until

SHAPES = {
    "computed": (JOINED, "id"),
    "offset": (JOINED.replace("o.id AS", "#[ o.id + 0 ]# AS"), "id"),
    "opaque": (JOINED.replace("o.id AS", "#[ o.id * 1 ]# AS"), "id"),
    "prefix": (JOINED.replace("SELECT", "SELECT o.code AS code,"), "id, code"),
    "index": (JOINED.replace("SELECT", "SELECT o.code AS code,"), "code, id"),
    "held": (JOINED.replace("SELECT", "SELECT o.code AS code,"), "code"),
}


async def damage(world):
    await world.sql("DELETE FROM v WHERE id = 1", "UPDATE v SET status = 'wrong'u WHERE id IN (2, 3)")
    code = "code" in [column.name for column in (await world.describe("v")).columns]
    await world.sql("UPSERT INTO v (id, code) VALUES (999, 'x'u)" if code else "UPSERT INTO v (id) VALUES (999)")


def counts(result):
    return result.missing, result.stale, result.extra


@pytest.mark.parametrize(("query", "key"), SHAPES.values(), ids=SHAPES)
async def test_it_finds_and_repairs_each_kind_of_difference(world, query, key):
    await stock(world)
    async with world.running(script(v=query), {"view.v.key": key}) as engine:
        await damage(world)
        found = await engine.verify("v")
        assert (counts(found), found.checked, found.ok) == ((1, 2, 1), 10, False)
        stale = next(example for example in found.examples if example.kind == "stale")
        assert (stale.stored["status"], stale.expected["status"]) == ("wrong", "new")
        repaired = await engine.verify("v", repair=True)
        assert (counts(repaired), repaired.repaired, repaired.ok) == ((1, 2, 1), 4, True)
        await world.assert_converges(engine)


@pytest.mark.parametrize("running", [True, False])
async def test_another_process_repairs_through_the_owner_or_under_its_lock(world, running):
    await stock(world)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(world.running(ORDERS))
        if not running:
            await stack.aclose()
        await damage(world)
        result = await world.engine().verify("v", repair=True)
        assert (result.repaired, result.ok, bool(result.notes)) == (4, True, not running)
        assert await world.differences(ORDERS) == {}


@pytest.mark.parametrize("world_options", [{"cdc_delay": 0.15}])
async def test_rows_in_flight_raise_no_alarm(world):
    await stock(world, orders=30)
    async with world.running(ORDERS) as engine:

        async def write():
            for number in range(10**6):
                await world.sql(f"UPDATE orders SET status = 's{number % 2}'u WHERE id % 3 = {number % 3}")
                await world.sql(f"UPSERT INTO orders (id, customer_id) VALUES ({100 + number}, 1)")
                await world.sql(f"DELETE FROM orders WHERE id = {95 + number}")

        writer = asyncio.create_task(write())
        try:
            await until(lambda: world.differences(ORDERS))
            assert [counts(await engine.verify("v")) for _ in range(3)] == [(0, 0, 0)] * 3
        finally:
            writer.cancel()


async def test_a_range_and_a_sample_check_less_and_do_not_count_as_verified(world):
    await stock(world, orders=400)
    await world.engine(ORDERS).setup()
    await world.sql("UPSERT INTO v SELECT id, 'wrong'u AS status FROM orders", "UPSERT INTO v (id) VALUES (999)")
    engine = world.engine(ORDERS)
    assert counts(await engine.verify("v", start=10, end="20", repair=True)) == (0, 10, 0)
    assert counts(await engine.verify("v", start=399)) == (0, 1, 1)
    assert 0 < (await engine.verify("v", sample=0.2)).checked < 200
    assert 0 < (await engine.verify("v", sample=80)).checked < 200
    assert (await engine.status()).views["v"].verified_at is None
    with pytest.raises(ConfigError, match="not a valid Int64"):
        await engine.verify("v", start="ten")
    with pytest.raises(ConfigError, match="from 11 to 9 is empty"):
        await engine.verify("v", start="11", end="9")


@pytest.mark.parametrize("outdated_by", ["a scan", "time"])
async def test_an_outdated_run_is_not_resumed(world, outdated_by):
    def interrupt(read, _):
        if read > 20:
            raise InterruptedError

    world.tune(commands={"save_verify": 0})
    await stock(world, orders=60)
    async with world.running(ORDERS) as engine:
        with pytest.raises(InterruptedError):
            await engine.verify("v", rate=100, progress=interrupt)
        assert await world.rows("mv/verifications")
        if outdated_by == "time":
            world.tune(commands={"resume_verify": 0})
            engine = world.engine(ORDERS)
        else:
            await engine.scan("v")
        await world.sql("DELETE FROM v WHERE id = 0")
        result = await engine.verify("v")
        assert (result.resumed, result.missing) == (False, 1)


async def test_an_interrupted_run_resumes(world):
    world.tune(commands={"save_verify": 0})
    await stock(world, orders=300)
    async with world.running(ORDERS) as engine:
        await world.sql("DELETE FROM v WHERE id = 299")
        first = asyncio.create_task(engine.verify("v", rate=100))
        await until(lambda: world.rows("mv/verifications"))
        first.cancel()
        await asyncio.wait([first])
        result = await engine.verify("v")
        assert (result.resumed, result.checked, result.missing) == (True, 300, 1)
        assert not (await engine.verify("v")).resumed


async def test_a_repair_cannot_overwrite_a_newer_change(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("DELETE FROM v WHERE id = 1")
        held = world.faults.hold_writes(VIEW_WRITE)
        repair = asyncio.create_task(engine.verify("v", repair=True))
        await held.wait()
        await set_status(world, 1, "newer")
        await held.release()
        await repair
        await world.assert_converges(engine)


async def test_values_that_do_not_equal_themselves_are_no_difference(world):
    await world.sql("CREATE TABLE t (id Int32, x Double, PRIMARY KEY (id))")
    await world.sql("UPSERT INTO t (id, x) VALUES (1, Double('nan'))")
    async with world.running(
        script(v="SELECT t.id AS id, t.x AS x, #[ CurrentUtcTimestamp() ]# AS at FROM t AS t")
    ) as m:
        assert (await m.verify("v")).ok


async def test_the_sampler_repairs_and_counts(world):
    await stock(world)
    registry = CollectorRegistry()
    async with world.running(ORDERS, {"job.sampler.rate": 100}, registry=registry):
        await world.sql("DELETE FROM v WHERE id = 1")
        await becomes(world, 1, "new")
        labels = {"handler": "h", "target": "v", "kind": "missing"}
        assert await until(lambda: registry.get_sample_value("ydbmv_sampler_findings_total", labels)) == 1


async def test_a_clean_run_before_the_feeds_exist_does_not_count(world):
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64, status Text, name Text, PRIMARY KEY (id))", f"UPSERT INTO v {JOINED}")
    result = await world.engine(ORDERS).verify("v")
    assert result.ok and "not recorded" in result.notes[-1]
    async with world.running(ORDERS) as engine:
        assert "never verified" in (await engine.status()).views["v"].advice
        assert (await world.engine(script(v=JOINED, tableless=JOINED)).verify("v")).notes == ()
        assert (await engine.status()).views["v"].advice is None


@pytest.mark.parametrize("cure", ["repair", "scan", "rebuild"])
async def test_status_shows_a_failed_verify_until_the_view_is_known_to_be_right(world, cure):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("DELETE FROM v WHERE id > 7")
        assert not (await engine.verify("v")).ok
        assert (await engine.verify("v", end=5)).ok
        view = (await world.engine().status()).views["v"]
        assert "(2 missing)" in view.advice
        assert view.verify_failed_at
        await (engine.verify("v", repair=True) if cure == "repair" else getattr(engine, cure)("v"))
        view = (await engine.status()).views["v"]
        assert (view.advice, view.verify_failed_at) == (None, None)


async def test_a_repair_mends_a_row_whose_record_outran_its_write(world):
    await world.sql(
        "CREATE TABLE t (id Int64 NOT NULL, n Int64, PRIMARY KEY (id))", "UPSERT INTO t (id, n) VALUES (1, 1)"
    )
    async with world.running(script(v="SELECT t.id AS id, t.n AS n FROM t AS t")) as engine:
        world.server.queries.clear()
        with world.faults.delay_visibility("t"):
            write = asyncio.create_task(world.sql("UPSERT INTO t (id, n) VALUES (1, 2)"))
            await until(lambda: world.server.queries.rows_written["v"])
        await write
        result = await engine.verify("v", repair=True)
        assert (result.stale, result.repaired) == (1, 1)
