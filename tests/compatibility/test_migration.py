"""From the Java tool, back to it, and from it again. It is played by its lock, its consumers and its tables."""

import contextlib

import pytest

from materializer.database import open_database
from tests.compatibility.support import (
    JAVA_CONTROL_TABLES,
    QUERY,
    TABLES,
    VIEW_TABLE,
    check_migration,
    int_key,
    java_feed,
    java_files,
    position_row,
    positions,
)
from tests.world import script, until

SCRIPT = script(v=QUERY, handler="`shop.main` CONSUMER c")
REFRESH = f"UPSERT INTO v {QUERY}"


@pytest.fixture(autouse=True)
async def shop(world):
    await world.sql(*TABLES, VIEW_TABLE, REFRESH, *java_feed("orders", "c"), *java_feed("customers", "c"))


@contextlib.asynccontextmanager
async def java_tool(world):
    async with open_database(world.config().connection) as db:
        await db.ensure_coordination_node("mv/coordination")
        async with db.lock("mv/coordination", "shop_main", data="service://java", timeout=10):
            yield db


async def unread(db, table):
    return sum(each.end - each.committed for each in (await db.describe_topic(table, "feed", "c")).partitions)


async def consume(db, table):
    """Commits what has arrived, once something has."""
    await until(lambda: unread(db, table))
    for each in (await db.describe_topic(table, "feed", "c")).partitions:
        await db.commit_offset(table, "feed", "c", each.id, each.end)


async def test_there_and_back_and_there_again(world, caplog):
    await world.sql(*JAVA_CONTROL_TABLES)
    engine = world.engine(SCRIPT)
    async with contextlib.AsyncExitStack() as ours:
        async with java_tool(world):
            await ours.enter_async_context(engine.running())
            await world.sql("UPDATE orders SET total = 11 WHERE id = 1")
            handler = (await engine.status()).handlers["shop.main"]
            assert (handler.here, handler.owner) == ("standby", "service://java")
            assert await world.differences(SCRIPT)
        await world.assert_converges(engine)
        assert "never verified" in caplog.text
    assert (await engine.check_migration()).ok

    async with java_tool(world) as db:
        assert await unread(db, "orders") == 0 and await positions(world) == {}
        await world.sql("UPDATE orders SET total = 12 WHERE id = 1", REFRESH)
        await consume(db, "orders")
        await world.sql("DELETE FROM customers WHERE id = 2")  # A change that the Java tool loses.
        await consume(db, "customers")
    await world.sql("DELETE FROM orders WHERE id = 3")

    async with engine.running():
        await engine.caught_up()
        assert await world.rows("v", "id, total, name") == [(1, 12, "Ann"), (2, 20, "Bob")]
        assert (await engine.verify("v", repair=True)).repaired == 1
        await world.assert_converges(engine)
    assert "scanning" not in caplog.text


async def test_the_check_reports_beside_the_java_tool_and_writes_nothing(world, tmp_path, monkeypatch):
    await world.sql(
        "CREATE TABLE jobs (job_name Text NOT NULL, should_run Bool, PRIMARY KEY (job_name))",
        "UPSERT INTO jobs (job_name, should_run) VALUES ('off'u, false), ('on'u, true), ('unset'u, NULL)",
    )
    text = SCRIPT.replace("c.id = o.customer", "c.code = o.total")
    file = java_files(tmp_path, world, text, {"mv.jobs.table": "jobs", "job.scan.rate": 2})
    async with java_tool(world):
        world.server.queries.clear()
        status, out, _ = await check_migration(monkeypatch, file)
    assert status == 0
    for words in (
        "View v: about 3 rows",
        "at least 3.0 s each",
        "lacks the old values of (code)",
        "ADD INDEX",
        "feed_2",
    ):
        assert words in out
    assert "should_run is false:\n  off\nErrors: none\nTo clear before going back to the Java tool: none" in out
    assert not world.server.queries.rows_written
    listing = await world.driver.scheme_client.list_directory(f"{world.database}/mv")
    assert [entry.name for entry in listing.children] == ["coordination"]


async def test_parked_keys_and_pauses_are_outstanding(world, tmp_path, monkeypatch):
    await world.sql("DROP TABLE v", VIEW_TABLE.replace("total Int32", "total Int8"), "UPDATE orders SET total = 500")
    file = java_files(tmp_path, world, SCRIPT)
    async with world.running(SCRIPT) as engine:
        await engine.pause("shop.main")
        status, out, _ = await check_migration(monkeypatch, file)
        assert status == 1 and "3 parked keys" in out and "materializer resume shop.main" in out
        await engine.resume("shop.main")
        await world.sql("UPDATE orders SET total = 5")
        await engine.caught_up()
        assert (await check_migration(monkeypatch, file))[0] == 0


async def test_a_scan_is_outstanding_until_the_scan_that_the_check_names(world):
    text = SCRIPT.replace("c.id = o.customer", "c.code = o.total")
    async with world.running(text) as engine:
        await engine.scan("v")
        await world.sql("UPDATE customers SET code = 30 WHERE id = 1")

        async def outstanding():
            return (await engine.check_migration()).outstanding

        [found] = await until(outstanding)
    assert "no old images" in found and "`materializer scan v`" in found
    await engine.scan("v")
    assert await outstanding() == () and await world.differences(text) == {}


async def test_a_running_scan_is_outstanding_and_its_position_has_the_java_tools_form(world):
    await world.fill("orders", 200, id="Unwrap(CAST(n AS Int32))")
    async with world.running(SCRIPT) as engine:
        await engine.scan("v", rate=2, wait=False)

        async def position():
            return (await positions(world)).get(("shop.main", "v"))

        assert await until(position) in map(int_key, range(200))
        assert "awaits a scan" in (await engine.check_migration()).outstanding[0]
        await engine.stop_scan("v")
        assert (await engine.check_migration()).ok


@pytest.mark.parametrize(("position", "refreshed"), [(int_key(2), [3]), ({}, [1, 2, 3]), ({"x": 1}, [1, 2, 3])])
async def test_a_scan_of_the_java_tool_goes_on_from_its_position(world, position, refreshed):
    await world.sql(*JAVA_CONTROL_TABLES, "UPDATE v SET total = 0", position_row("v", position, "shop.main"))
    assert "left unfinished" in (await world.engine(SCRIPT).check_migration()).views[0].sweeps[0]
    async with world.running(SCRIPT):
        assert [key for key, total in await world.rows("v", "id, total") if total] == refreshed
        assert await positions(world) == {}


async def test_a_listed_handler_that_the_java_tool_skipped_is_warned_of(world, caplog):
    engine = world.engine(SCRIPT, settings={"job.handlers": "shop.main, retired, ydbmv$dictionary"})
    assert (await engine.check_migration()).ok
    [warning] = [each for each in caplog.messages if "job.handlers" in each]
    assert "retired" in warning
