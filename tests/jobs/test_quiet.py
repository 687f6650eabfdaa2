"""Owners are notified rather than polling, and a process merges what its jobs and its waits ask."""

import asyncio
import contextlib
from unittest import mock

import anyio
import pytest
from prometheus_client import CollectorRegistry

from materializer.database.notifier import Notifier
from materializer.jobs import job, lag_monitor
from materializer.merging import Merger
from materializer.planning.planner import Planner
from tests.shop import JOINED, ORDERS, VIEW_WRITE, set_status, status_of, stock
from tests.world import script, until

NEVER = 3600


def counter(world, method):
    return world.faults.delay_calls(method, 0, times=None)


async def test_requests_pauses_and_deploys_need_no_poll_even_after_the_stream_has_broken(world):
    world.tune(jobs={"poll": NEVER, "check_schema": NEVER})
    await stock(world)
    other = world.engine(script(v=JOINED, w=JOINED))
    async with world.running(ORDERS) as owner:
        await other.pause("h")
        await other.resume("h")
        world.faults.drop_coordination_streams()
        await other.setup()
        await until(lambda: world.sql("SELECT id FROM w"))
        await world.assert_converges(other)
        assert (await owner.status()).handlers["h"].state == "running"


async def test_without_notifications_the_polls_see_to_it(world, monkeypatch):
    world.tune(jobs={"poll": 0.1})
    monkeypatch.setattr(Notifier, "notify", lambda *_: None)
    await stock(world)
    async with world.running(ORDERS):
        with world.faults.hold_feed():
            await set_status(world, 1, "paid")
            await world.engine().sync_rows("orders", [1])
            assert await status_of(world, 1) == "paid"


async def test_waits_that_overlap_share_their_streams_and_requests(world):
    await stock(world)
    async with world.running(ORDERS), world.engine(ORDERS).running() as other:
        await set_status(world, 1, "paid")
        streams = counter(world, "StreamRead")
        await asyncio.gather(*(other.caught_up() for _ in range(100)))
        assert await status_of(world, 1) == "paid"
        assert streams.hits < 20

        async def write_and_read(order):
            await set_status(world, order, "sent")
            await other.sync_rows("orders", [order])
            return await status_of(world, order)

        with world.faults.hold_feed():
            assert await asyncio.gather(*map(write_and_read, range(10))) == ["sent"] * 10
            posts = world.faults.delay_queries("AS expires_at FROM AS_TABLE", 0, times=None)
            await asyncio.gather(*(other.sync_rows("orders", [order]) for order in range(100)))
            assert 0 < posts.hits < 20


async def test_a_later_wait_is_not_ended_by_an_earlier_ones_barrier(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        with world.faults.hold_writes(VIEW_WRITE, times=None) as held:
            await set_status(world, 1, "first")
            await held.wait()
            looks = counter(world, "DescribeConsumer")
            first = asyncio.create_task(engine.caught_up())
            await looks.wait(3)  # It has its barrier, and waits for the commit.
            with world.faults.hold_feed("orders/feed"):
                await set_status(world, 2, "second")
                second = asyncio.create_task(engine.caught_up())
                held.lift()
                await first
                await engine.sync_rows("customers", [99])
                assert not second.done()
        await second
        assert await status_of(world, 2) == "second"


async def test_many_handlers_poll_report_and_look_together(world):
    handlers = 6
    world.tune(jobs={"poll": 0.2, "report": 0.08, "check_schema": 0.2})
    await stock(world)
    definitions = "".join(script(handler=f"h{n}", **{f"v{n}": JOINED}) for n in range(handlers))
    async with world.running(definitions):
        start = anyio.current_time()
        counts = [
            world.faults.delay_queries(text, 0, times=None)
            for text in ("t.paused AS paused", "AS reported_at", "t.record AS record")
        ]
        await until(lambda: all(each.hits >= 5 for each in counts))
        rounds = (anyio.current_time() - start) / 0.2 + 2
        assert all(each.hits < rounds * handlers / 2 for each in counts)


async def test_an_idle_feed_is_not_measured_but_one_that_stops_or_backs_up_is(world, monkeypatch):
    world.tune(jobs={"measure_lag": 0.4})
    await stock(world)
    skipped = []
    stays_calm = lag_monitor.LagMonitor._stays_calm
    monkeypatch.setattr(
        lag_monitor.LagMonitor, "_stays_calm", lambda *given: skipped.append(stays_calm(*given)) or skipped[-1]
    )
    registry = CollectorRegistry()

    def lag():
        samples = [sample for metric in registry.collect() for sample in metric.samples]
        return max(sample.value for sample in samples if sample.name.endswith("lag_seconds"))

    async with world.running(script(v="SELECT o.id AS id, o.status AS status FROM orders AS o"), registry=registry):
        await until(lambda: skipped[-1:] == [True])
        with world.faults.fail_queries(VIEW_WRITE, "UNAVAILABLE", times=None):
            await set_status(world, 1, "paid")
            await until(lambda: lag() > 1)
        await until(lambda: skipped[-1] and lag() == 0)
        with world.faults.hold_feed():
            skipped.clear()
            await until(lambda: len(skipped) > 3)
            assert skipped[2:4] == [False, False]


async def test_a_merged_call_begins_after_each_of_its_callers_and_outlives_none():
    merger = Merger()
    calls = asyncio.Queue()

    async def call(items):
        outcome = asyncio.get_running_loop().create_future()
        calls.put_nowait((sorted(items), outcome))
        return await outcome

    def join(item):
        return asyncio.create_task(merger.batch("key", item, call))

    early = [join(1), join(2)]
    items, outcome = await calls.get()
    assert items == [1, 2]
    cancelled, failing, *late = join(3), join(4), join(5), join(6)
    await anyio.wait_all_tasks_blocked()
    outcome.set_result("first")
    assert await asyncio.gather(*early) == ["first", "first"]
    assert (await calls.get())[0] == [3, 4, 5, 6]
    cancelled.cancel()
    items, outcome = await calls.get()
    assert items == [4, 5, 6]
    outcome.set_exception(ValueError())
    with pytest.raises(ValueError):
        await failing
    items, outcome = await calls.get()
    outcome.set_result(items)
    assert await asyncio.gather(*late) == [[5, 6], [5, 6]]


async def test_a_start_plans_once_and_writes_no_record_again(world, monkeypatch):
    await stock(world)
    async with world.running(ORDERS):
        pass
    engine = world.engine(ORDERS)
    records = world.faults.delay_queries("UPSERT INTO `/local/mv/views`", 0, times=None)
    monkeypatch.setattr(job, "_AT_ONCE_SECONDS", NEVER)
    with mock.patch.object(Planner, "plan", autospec=True, side_effect=Planner.plan) as plan:
        async with engine.running():
            await world.assert_converges(engine)
    assert (plan.call_count, records.hits) == (1, 0)


async def test_a_standby_plans_again_if_the_owner_has_rebuilt_the_view_meanwhile(world, monkeypatch, caplog):
    monkeypatch.setattr(job, "_AT_ONCE_SECONDS", NEVER)
    await stock(world)
    standby = world.engine(ORDERS)
    async with contextlib.AsyncExitStack() as stack:
        async with world.running(ORDERS) as owner:
            await stack.enter_async_context(standby.running())
            await owner.rebuild("v")
            caplog.clear()
        await set_status(world, 1, "paid")
        await world.assert_converges(standby)
    assert "scanning" not in caplog.text
    assert "starting again" not in caplog.text
