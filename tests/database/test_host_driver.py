"""As a guest on the driver of a host application, neither side's failures harm the other."""

import asyncio
import logging

import anyio
import pytest
import ydb

from materializer.database import DatabaseError, TransientError, open_database
from materializer.database.retries import RetryPolicy, retry
from materializer.planning.yql import Query
from materializer.tuning import DatabaseTuning
from tests.database.support import NODE, count_calls, make_feed, numbers, take
from tests.localdb.wire import publish
from tests.world import until

ONE = Query("SELECT 1 AS one")


@pytest.fixture
async def pool(driver):
    async with ydb.aio.QuerySessionPool(driver, size=1) as pool:
        yield pool


@pytest.fixture
async def db(driver):
    async with open_database(None, driver=driver) as db:
        yield db


async def works(pool):
    [result] = await pool.execute_with_retries("SELECT 1 AS one")
    return result.rows[0]["one"] == 1


async def test_we_open_no_channel_take_none_of_its_sessions_and_leave_it_running(server, driver, pool, open_channels):
    async with pool.checkout(), open_database(None, driver=driver) as db:
        [rows] = await db.read(ONE)
        assert (rows.tuples(), db.url, db.name, open_channels()) == ([(1,)], server.url, "/local", [])
    assert await works(pool)


async def test_our_failures_and_shutdown_do_not_cancel_its_queries(server, driver, pool):
    make_feed(server)
    await pool.execute_with_retries("CREATE TABLE host (k Int32, PRIMARY KEY (k))")
    held = server.faults.hold_writes("host")
    once = ydb.RetrySettings(max_retries=0)
    query = asyncio.create_task(pool.execute_with_retries("UPSERT INTO host (k) VALUES (1)", retry_settings=once))
    await held.wait()
    async with open_database(None, driver=driver) as db, db.read_feed("t", "f", "c"):
        server.faults.fail_calls("DescribeTable", "CONNECTION_LOST")
        server.faults.delay_calls("DescribeTable", 3600)
        server.faults.fail_queries("one", "CONNECTION_LOST")
        slow = server.faults.delay_queries("one", 3600, times=None)
        for timeout in 10, 0.05:
            with pytest.raises(TransientError):
                await db.describe_table("host", timeout=timeout)
            with pytest.raises(TransientError):
                await db.read(ONE, timeout=timeout)
        async with anyio.create_task_group() as group:
            group.start_soon(db.read, ONE)
            await slow.wait(slow.hits + 1)
            group.cancel_scope.cancel()
    assert not query.done()
    await held.release()
    assert await query == []


async def test_its_failed_call_costs_us_a_retry_and_no_lock(server, driver, db):
    """The SDK closes a channel after any gRPC error, which cancels every call on it."""
    topic = make_feed(server)
    await db.ensure_coordination_node(NODE)
    slow = server.faults.delay_queries("one", 3600)
    async with db.lock(NODE, "h", data="us", timeout=10):
        resumed = count_calls(server, "Session")
        async with db.read_feed("t", "f", "c") as session:
            query = asyncio.create_task(db.read(ONE))
            await slow.wait()
            server.faults.fail_calls("DescribePath", "CONNECTION_LOST")
            with pytest.raises(ydb.Error):
                await driver.scheme_client.describe_path("/local")
            for broken in query, anext(session):
                with pytest.raises(TransientError):
                    await broken
        assert len(await retry(lambda: db.read(ONE), RetryPolicy(seconds=10))) == 1
        await until(lambda: resumed.hits)
        assert await db.lock_owner(NODE, "h") == "us"
    publish(topic, [1])
    async with db.read_feed("t", "f", "c") as session:
        assert numbers(await take(session, 1)) == [1]


async def test_work_goes_on_after_a_restart(server, db):
    await server.restart()
    assert len(await retry(lambda: db.read(ONE), RetryPolicy(seconds=20))) == 1


async def test_its_debug_log_shows_none_of_our_requests(db, caplog):
    caplog.set_level(logging.DEBUG, "ydb")
    await db.read(Query("SELECT 'private' AS p"))
    assert "private" not in caplog.text


async def test_a_driver_that_was_stopped_is_a_lasting_error(driver, db):
    await driver.stop()
    with pytest.raises(DatabaseError, match="application's driver cannot be used"):
        async with asyncio.timeout(10):
            await retry(lambda: db.read(ONE))


async def test_a_driver_that_has_lost_its_only_channel_for_good_is_a_transient_error(server):
    """Without discovery the SDK never opens another, and raises the built-in TimeoutError."""
    config = ydb.DriverConfig(server.endpoint, "/local", credentials=ydb.AnonymousCredentials(), disable_discovery=True)
    async with ydb.aio.Driver(config) as driver:
        await driver.wait(5)
        async with open_database(None, driver=driver, tuning=DatabaseTuning(host_channel_seconds=0.05)) as db:
            server.faults.fail_calls("DescribePath", "CONNECTION_LOST", times=2)
            with pytest.raises(TransientError):
                await db.ensure_coordination_node(NODE)
            assert await db.describe_topic("t", "f") is None
            with pytest.raises(ydb.Error):
                await driver.scheme_client.describe_path("/local")
            with pytest.raises(TransientError, match="driver has no connection"):
                await db.describe_topic("t", "f")
