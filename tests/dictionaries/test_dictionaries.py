"""BATCH inputs: the logger, the history, and the checks that read it."""

import itertools

import pytest

from tests.compatibility.support import (
    JAVA_CONTROL_TABLES,
    QUERY,
    TABLES,
    VIEW_TABLE,
    as_json,
    history_row,
    int_key,
    position_row,
    positions,
)
from tests.world import script, until

SCRIPT = script(v=QUERY, batch=["customers"])
LOGGER = "ydbmv$dictionary"
JOINED = "SELECT o.id AS id, {} AS name FROM orders AS o {} JOIN customers AS c ON {}"
CHANGES = (
    "UPSERT INTO customers (id, name, code) VALUES (3, 'Cy'u, 30)",
    "UPDATE customers SET name = 'Anna'u, code = 20 WHERE id = 1",
    "DELETE FROM customers WHERE id = 2",
    "DELETE FROM customers WHERE id = 1",
)


@pytest.fixture(autouse=True)
async def shop(world):
    await world.sql(*TABLES)


async def history(world):
    return await world.sql("SELECT * FROM `mv/dict_hist` ORDER BY src, tv, seqno, key_text")


async def logged(world, count):
    async def enough():
        return len(rows := await history(world)) >= count and rows

    return await until(enough)


async def test_every_change_reaches_every_kind_of_view(world):
    await world.sql("CREATE TABLE rates (total Int32 NOT NULL, rate Int32, PRIMARY KEY (total))")
    text = script(
        by_key=QUERY,
        inner_join=JOINED.format("c.name", "INNER", "c.id = o.customer"),
        by_value=JOINED.format("c.name", "LEFT", "c.code = o.total AND c.id = o.customer"),
        constant=JOINED.format("c.name", "INNER", "c.id = 1"),
        undeclared=JOINED.format("COMPUTE ON c.note #[ c.name ]#", "LEFT", "c.id = o.customer"),
        main="SELECT c.id AS id, c.name AS name FROM customers AS c WHERE #[ c.code > 10 ]#",
        two=QUERY.replace(" FROM", ", r.rate AS rate FROM") + " LEFT JOIN rates AS r ON r.total = o.total",
        batch=["customers", "rates"],
    )
    async with world.running(text, {"job.apply.threads": 1}) as engine:
        for number, changes in enumerate([CHANGES[:2], CHANGES[2:]]):
            await world.sql(*changes, f"UPSERT INTO rates (total, rate) VALUES ({30 - 10 * number}, {number})")
            await world.assert_converges(engine)


async def test_the_periodic_check_needs_no_prompting(world):
    async with world.running(SCRIPT, {"job.dict.scan.seconds": 1}):
        await world.sql(*CHANGES[:3])

        async def right():
            return not await world.differences(SCRIPT)

        assert await until(right)


async def test_changes_wait_for_the_check_and_outlast_a_restart(world):
    async with world.running(SCRIPT):
        await world.sql(*CHANGES[:2])
        await logged(world, 2)
        assert await world.differences(SCRIPT)
    await world.sql(CHANGES[2])
    async with world.running(SCRIPT):
        assert await world.differences(SCRIPT) == {}
    assert len(await history(world)) == 3


async def test_an_unused_column_costs_no_refresh(world):
    text = script(v=QUERY, constant=JOINED.format("c.name", "INNER", "c.id = 1"), batch=["customers"])
    async with world.running(text) as engine:
        world.server.queries.clear()
        await world.sql("UPDATE customers SET note = 'unused'u")
        await engine.caught_up()
        assert len(await history(world)) == 2 and ("h", "customers") in await positions(world)
        assert world.server.queries.rows_read["orders"] == 0


async def test_the_row_limit_splits_a_check_and_delays_nothing(world):
    async with world.running(SCRIPT, {"job.max.row.changes": 2}) as engine:
        await world.fill("customers", 7, id="Unwrap(CAST(n AS Int32))", name="'new'u")
        await logged(world, 7)
        world.server.queries.clear()
        await world.assert_converges(engine)
        assert world.server.queries.rows_written["mv/scans_state"] == 4


async def test_history_and_positions_have_the_java_tools_form(world):
    async with world.running(SCRIPT) as engine:
        for count, change in enumerate(CHANGES[:3], 1):
            await world.sql(change)
            rows = await logged(world, count)
        await engine.caught_up()
    assert [(row["src"], row["key_text"], as_json(row["key_val"]), as_json(row["diff_val"])) for row in rows] == [
        ("customers", "3", int_key(3), {"f": ["code", "id", "name"]}),
        ("customers", "1", int_key(1), {"f": ["code", "name"]}),
        ("customers", "2", int_key(2), None),
    ]
    moment = rows[-1]["tv"].replace(tzinfo=None).isoformat(timespec="microseconds")
    assert await positions(world) == {
        ("h", "customers"): {
            "src": {"t": "b", "v": "customers"},
            "tv": {"t": "m", "v": moment.removesuffix(".000000").removesuffix("000") + "Z"},
            "seqno": {"t": "d", "v": str(rows[-1]["seqno"])},
            "key_text": {"t": "b", "v": "2"},
        }
    }


async def test_the_java_tools_history_is_read_from_its_position(world):
    place = {
        "src": {"t": "b", "v": "customers"},
        "tv": {"t": "m", "v": "2025-03-01T10:00:00.120Z"},
        "seqno": {"t": "d", "v": "7"},
        "key_text": {"t": "b", "v": "1"},
    }
    await world.sql(
        *JAVA_CONTROL_TABLES,
        VIEW_TABLE,
        "UPSERT INTO v SELECT id, total, 'old'u AS name FROM orders",
        history_row("2025-03-01T10:00:00.12Z", 7, 1, ["name"]),
        history_row("2025-03-01T10:00:00.12Z", 8, 2, ["name", "note"]),
        history_row("2025-03-01T10:00:01Z", 9, 3, None),
        position_row("customers", place),
    )
    async with world.running(SCRIPT):
        assert await world.rows("v", "id, name") == [(1, "old"), (2, "Bob"), (3, None)]


async def test_no_row_lands_behind_one_from_the_future(world):
    await world.sql(*JAVA_CONTROL_TABLES, history_row("2100-01-01T00:00:00Z", 2**63, 9, ["name"]))
    async with world.running(SCRIPT) as engine:
        for change in CHANGES[:2]:
            await world.sql(change)
            await world.assert_converges(engine)
    rows = await history(world)
    assert [row["key_text"] for row in rows] == ["9", "3", "1"]
    assert all(first["tv"] < second["tv"] for first, second in itertools.pairwise(rows))


async def test_one_logger_holds_the_lock_and_another_takes_over(world):
    async def state(engine):
        return (await engine.status()).handlers[LOGGER].here

    second = world.engine(SCRIPT)
    first = world.running(SCRIPT)
    engine = await first.__aenter__()
    async with second.running():
        try:
            await world.sql(CHANGES[0])
            await world.assert_converges(second)
            assert (await state(engine), await state(second)) == ("running", "standby")
        finally:
            await first.__aexit__(None, None, None)
        await world.sql(CHANGES[1])
        await world.assert_converges(second)
        assert await state(second) == "running"
    assert [row["key_text"] for row in await history(world)] == ["3", "1"]


async def test_a_failed_write_to_the_history_is_retried(world):
    async with world.running(SCRIPT) as engine:
        fault = world.faults.fail_queries("UPSERT INTO `/local/mv/dict_hist`", "UNAVAILABLE", times=3)
        await world.sql(*CHANGES[:3])
        await world.assert_converges(engine)
        assert fault.hits == 3


async def test_lost_records_become_a_scan_that_holds_back_the_way_to_the_java_tool(world):
    async with world.running(SCRIPT) as engine:
        pass
    await world.sql(*CHANGES[:3])
    world.faults.expire_feed("customers/feed")
    async with engine.running(LOGGER):
        await logged(world, 1)
    [outstanding] = (await engine.check_migration()).outstanding
    assert "handler h awaits a scan" in outstanding
    async with engine.running():
        await world.assert_converges(engine)
    assert (await engine.check_migration()).ok


async def test_history_is_trimmed_only_behind_every_handler(world):
    other = script(w=QUERY, handler="slow", batch=["customers"])
    async with world.running(other):
        pass  # It has no position, since the history was empty.
    async with world.running(SCRIPT, {"job.dict.trim": True, "job.dict.scan.seconds": 1}) as engine:
        for count, change in enumerate(CHANGES[:3], 1):
            await world.sql(change)
            await logged(world, count)
        await world.assert_converges(engine)
        log = world.server.queries
        log.clear()
        await until(lambda: len(log.matching("SELECT job_name, table_name, key_position")) >= 2)
        assert len(await history(world)) == 3
        async with world.running(other):
            assert await world.differences(other) == {}

        async def trimmed():
            return [row["key_text"] for row in await history(world)] == ["2"]

        await until(trimmed)
