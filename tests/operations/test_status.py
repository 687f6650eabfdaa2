"""`caught_up`, lag, its causes, and the controls, mostly from a process that knows only the URL."""

import asyncio
import contextlib
import os
import pty
import signal
import sys

import pytest

from materializer import ConfigError, DatabaseError, WaitTimeoutError
from materializer.health import Health, State
from materializer.jobs import lag_monitor
from materializer.metrics import Metrics
from tests.cli.conftest import cli  # noqa: F401
from tests.shop import ORDERS, VIEW_WRITE, becomes, handler_status, set_status, status_of, stock
from tests.world import until


@pytest.mark.parametrize("world_options", [{"cdc_delay": 0.4}])
async def test_caught_up_waits_for_a_late_feed_with_no_grace_period(world):
    await stock(world)
    async with world.running(ORDERS, {"job.grace.seconds": 0}) as engine:
        for waiter in (engine, world.engine(settings={"job.grace.seconds": 0})):
            await set_status(world, 1, str(id(waiter)))
            await waiter.caught_up()
            assert await status_of(world, 1) == str(id(waiter))


async def test_caught_up_waits_for_every_partition(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        with world.faults.hold_feed("orders/feed", partition=2), pytest.raises(WaitTimeoutError):
            await engine.caught_up(timeout=0.5)
        assert (await engine.caught_up()).ok


async def test_an_idle_handler_has_no_lag_to_explain(world):
    await stock(world)
    async with world.running(ORDERS):
        handler = await handler_status(world.engine(), lambda handler: handler.state == "running")
        assert (handler.cause, handler.last_error) == (None, None)
        assert handler.owner.startswith("service://")
        assert handler.lag_seconds < 2
        assert [item.table for item in handler.inputs] == ["orders", "customers"]


async def test_with_no_owner_lag_grows_and_a_wait_says_why(world):
    await stock(world)
    async with world.running(ORDERS):
        pass
    await set_status(world, 1, "paid")
    other = world.engine()
    handler = await handler_status(other, lambda handler: handler.lag_seconds > 0.3)
    assert (handler.cause, handler.trend) == ("no owner", "growing")
    assert 86_000 < handler.inputs[0].headroom_seconds < 86_400
    with pytest.raises(WaitTimeoutError, match="no owner"):
        await other.caught_up(timeout=0.2)


async def test_pause_holds_across_restarts_until_resume(world, caplog):
    await stock(world)
    other = world.engine()
    async with world.running(ORDERS):
        await other.pause("h")
        await set_status(world, 1, "paid")
        assert (await other.status()).handlers["h"].state == "paused"
    async with world.engine(ORDERS).running() as engine:
        with pytest.raises(WaitTimeoutError, match="paused"):
            await engine.caught_up(timeout=0.5)
        assert await status_of(world, 1) == "new"
        await other.resume("h")
        assert (await other.status()).handlers["h"].state == "running"
        await becomes(world, 1, "paid")
    assert {record.handler for record in caplog.records if record.message.endswith("paused")} == {"h"}
    with pytest.raises(ConfigError, match="no handler g"):
        await other.pause("g")


async def test_retrying_is_named_and_logged_once(world, caplog):
    await stock(world)
    async with world.running(ORDERS):
        with world.faults.fail_queries(VIEW_WRITE, "UNAVAILABLE", times=None) as outage:
            await set_status(world, 1, "paid")
            handler = await handler_status(world.engine(), lambda handler: handler.cause == "retrying")
            assert "UNAVAILABLE" in handler.detail
            await outage.wait(3)
        await becomes(world, 1, "paid")
        await until(lambda: "no longer retrying" in caplog.text)
    assert caplog.text.count("view v: retrying") == 1
    assert caplog.text.count("view v: no longer retrying") == 1


async def test_a_slow_query_is_named_with_its_text(world):
    await stock(world)
    async with world.running(ORDERS):
        world.faults.delay_queries("INNER JOIN `/local/customers`", 3600)
        await set_status(world, 1, "paid")
        handler = await handler_status(world.engine(), lambda handler: handler.cause == "slow query")
        assert "INNER JOIN `/local/customers`" in handler.detail
        assert handler.slowest_query.p99_seconds >= 1


async def test_a_backlog_is_named(world):
    await stock(world, orders=300)
    async with world.running(ORDERS):
        pass
    await world.sql("UPDATE orders SET status = 'paid'u")
    world.faults.delay_queries(VIEW_WRITE, 0.1, times=None)
    async with world.engine(ORDERS, {"job.batch.select": 1, "job.apply.threads": 1}).running():
        handler = await handler_status(world.engine(), lambda handler: handler.cause == "backlog" and handler.queued)
        assert handler.lag_seconds >= 2


async def test_without_definitions_anywhere_the_error_says_what_to_pass(world):
    with pytest.raises(ConfigError, match="--definitions"):
        await world.engine().status()


async def test_blocked_is_named_with_what_blocks_it_and_logged_on_one_line(world, caplog):
    await stock(world)
    async with world.running(ORDERS):
        await world.sql("ALTER TABLE customers DROP COLUMN name")
        await set_status(world, 1, "paid")
        handler = await handler_status(
            world.engine(), lambda handler: handler.cause == "blocked" and "no column name" in handler.detail
        )
        assert handler.state == "blocked"
    [line] = [each for each in caplog.messages if "blocked" in each and "no column name" in each]
    assert line.startswith("handler h: blocked: ") and "\n" not in line


async def test_a_fan_out_is_named_with_its_table(world):
    world.tune(plans={"fan_out": 20})
    await stock(world, orders=90)
    async with world.running(ORDERS):
        world.faults.delay_queries(VIEW_WRITE, 3600, times=None)
        await world.sql("UPDATE customers SET name = 'new'u WHERE id = 1")
        handler = await handler_status(world.engine(), lambda handler: handler.cause == "fan-out")
        assert handler.detail == "fan-out from customers"


async def test_lag_is_seen_to_grow_and_then_to_shrink(world, monkeypatch):
    world.tune(jobs={"measure_lag": 0.2, "report": 0.2})
    await stock(world)
    other = world.engine()
    async with world.running(ORDERS):
        with world.faults.fail_queries(VIEW_WRITE, "UNAVAILABLE", times=None):
            await set_status(world, 1, "paid")
            early = await handler_status(other, lambda handler: handler.trend == "growing")
            late = await handler_status(other, lambda handler: handler.lag_seconds > early.lag_seconds + 2)
            assert late.inputs[0].headroom_seconds < early.inputs[0].headroom_seconds
            # Sampling stops after the recovery, so that a slow machine cannot miss the fall.
            real = lag_monitor.LagMonitor._measure
            recovered = asyncio.Event()
            stopped = asyncio.Event()

            async def until_recovered(monitor, feed):
                if feed.item.table == "orders" and recovered.is_set():
                    stopped.set()
                    await asyncio.Event().wait()
                lag = await real(monitor, feed)
                if feed.item.table == "orders" and lag < 1:
                    recovered.set()
                return lag

            monkeypatch.setattr(lag_monitor.LagMonitor, "_measure", until_recovered)
        await until(stopped.is_set, 60)
        with world.faults.fail_queries(VIEW_WRITE, "UNAVAILABLE", times=None):
            await set_status(world, 1, "sent")
            await handler_status(other, lambda handler: handler.trend == "shrinking")


async def test_headroom_follows_the_retention_and_is_zero_once_records_are_lost(world):
    await stock(world)
    async with world.running(ORDERS):
        pass
    await world.sql("ALTER TOPIC `orders/feed` SET (retention_period = Interval('PT1H'))")
    await set_status(world, 1, "paid")
    other = world.engine()
    orders = (await handler_status(other, lambda handler: handler.inputs[0].lag_seconds)).inputs[0]
    assert orders.headroom_seconds == pytest.approx(3600 - orders.lag_seconds)
    world.faults.expire_feed("orders/feed")
    assert (await other.status()).handlers["h"].inputs[0].headroom_seconds == 0


async def test_each_change_of_state_logs_one_line(world, caplog):
    await stock(world)
    async with world.running(ORDERS) as engine:
        for control in (engine.pause, engine.pause, engine.resume, engine.resume):
            await control("h")
    states = [each.message.removeprefix("handler h: ") for each in caplog.records if getattr(each, "view", 0) is None]
    assert states == ["starting", "running", "paused", "starting", "running", "stopped"]


def test_a_flapping_handler_does_not_flood_the_log_which_ends_on_its_true_state(caplog):
    caplog.set_level("INFO", "materializer")
    health = Health("h", Metrics(None))
    for attempt in range(1000, 1050):
        health.enter(State.RUNNING)
        health.enter(State.BLOCKED, DatabaseError(f"refused in transaction {attempt}"))
    for _ in range(50):
        health.enter(State.BLOCKED, DatabaseError("refused in transaction 2000"))
    assert [line.split(": ")[1] for line in caplog.messages] == ["running", "blocked", "running", "blocked"]


async def test_scans_and_parked_keys_are_controlled_from_the_url_alone(world, cli):  # noqa: F811
    await stock(world, orders=300)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, status Text NOT NULL, name Text, PRIMARY KEY (id))")
    await world.sql("UPDATE orders SET status = NULL WHERE id = 7")
    other, url = world.engine(), ("--url", world.url)
    async with world.running(ORDERS):
        assert (await cli("scan", "v", "--detach", "--rate", 1, *url))[0] == 0
        handler = await handler_status(other, lambda handler: handler.cause == "scan")
        assert handler.detail.startswith("a scan of v, because")
        assert (await cli("scan", "v", "--set-rate", 2, *url))[0] == 0
        assert (await other.status()).views["v"].scan.rate_limit == 2
        assert (await cli("scan", "v", "--stop", *url))[0] == 0
        assert (await other.status()).views["v"].scan is None

        assert "v: parked [7]: " in (await cli("status", *url))[1]
        for retry in ((), ("--retry",)):
            code, out, _ = await cli("parked", *retry, *url)
            assert (code, out.split(":")[0]) == (1, "v [7]")
    await set_status(world, 7, "mended")
    assert await cli("parked", "--retry", *url) == (0, "No key is parked.\n", "")
    assert await status_of(world, 7) == "mended"


async def test_watch_redraws_a_terminal_until_ctrl_c(world):
    await stock(world)
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return text in screen

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        engine = await stack.enter_async_context(world.running(ORDERS))
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "materializer", "status", "--watch", "--url", world.url),
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env={**os.environ, "TERM": "xterm", "COLUMNS": "150"},
        )
        stack.push_async_callback(child.wait)
        stack.callback(lambda: child.returncode is None and child.kill())
        await until(lambda: shows(b"running"), 60)
        await engine.pause("h")
        await until(lambda: shows(b"h: paused, until"))
        assert b"\x1b[2K" in screen, "no line was redrawn"
        child.send_signal(signal.SIGINT)
        await until(lambda: shows(b"\x1b[?25h"))  # The cursor is given back.
        assert await child.wait() == 130


async def test_a_view_that_is_not_in_the_owners_file_is_kept_once_it_is_set_up(world):
    await stock(world)
    async with world.running(ORDERS):
        newer = world.engine(
            ORDERS.replace("PROCESS `v`", "PROCESS `v`, PROCESS w") + ORDERS.split("\n")[0].replace("`v`", "w")
        )
        await newer.setup()
        async with newer.running():
            await world.assert_converges(newer)
            status = await newer.status()
            assert status.views["w"].filled and status.handlers["h"].here == "standby"


@pytest.mark.parametrize("keys", ["10", 10])
async def test_one_key_is_not_taken_for_a_list_of_keys(world, keys):
    with pytest.raises(ConfigError, match="list of keys"):
        await world.engine(ORDERS).sync_rows("orders", keys)
