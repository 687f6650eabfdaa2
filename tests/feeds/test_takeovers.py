"""Taking a feed over from a reader that has frozen, and feeds that deliver nothing."""

import asyncio
import contextlib

import pytest

from materializer import Config, WaitTimeoutError
from materializer.database import Partition, Topic, open_database
from materializer.feeds.flow import stalled_seconds, write_load
from materializer.feeds.partitions import StallWatch, settable_partitions
from materializer.planning.schema import Feed, FeedMode
from tests.shop import ORDERS, handler_status, set_status, stock
from tests.world import until

SHARED = {"job.shared": True, "job.coordination.timeout": 5}
ONE_PARTITION = pytest.mark.parametrize("world_options", [{"partitions": 1}])


@contextlib.asynccontextmanager
async def frozen_reader(world, credit):
    """A reader of the handler's consumer that holds every partition and commits nothing."""
    async with (
        open_database(Config(world.url).connection) as db,
        db.read_feed("orders", "feed", "h", credit=credit) as session,
    ):
        await until(lambda: session.partitions)
        session._stop_partition = lambda request: None  # A frozen process does not answer the balancer.
        yield session


async def filled_then_stopped(world, settings=None):
    await stock(world, orders=30)
    async with world.running(ORDERS, settings):
        pass


async def split_with_a_backlog(world):
    await world.sql("UPDATE orders SET status = 'paid'u")
    async with open_database(Config(world.url).connection) as db, db.read_feed("orders", "feed", "h") as session:
        records = 0
        while records < 30:
            records += sum(b'"key"' in message for message in (await anext(session)).messages)
    world.faults.split_partition("orders/feed")
    await set_status(world, 1, "sent")


@ONE_PARTITION
@pytest.mark.parametrize("credit", [1, 1 << 20])
async def test_a_takeover_of_a_split_feed_skips_nothing(world, credit):
    await filled_then_stopped(world)
    await split_with_a_backlog(world)
    async with frozen_reader(world, credit) as session:
        if credit > 1:
            await until(lambda: len(session.partitions) == 3)
        async with world.running(ORDERS) as engine:
            assert await world.differences(ORDERS) == {}
            assert (await engine.status()).views["v"].scan is None


async def test_the_partitions_of_a_frozen_reader_with_a_backlog_are_read_directly(world, caplog):
    await filled_then_stopped(world)
    await world.sql("UPDATE orders SET status = 'paid'u")
    async with contextlib.AsyncExitStack() as frozen:
        await frozen.enter_async_context(frozen_reader(world, credit=1))
        async with world.running(ORDERS) as engine:
            assert await world.differences(ORDERS) == {}
            assert "of orders/feed from a reader that commits nothing" in caplog.text
            await set_status(world, 3, "sent")
            await world.assert_converges(engine)
            await frozen.aclose()
            await set_status(world, 4, "sent")
            await world.assert_converges(engine)


@ONE_PARTITION
async def test_shared_mode_relieves_a_frozen_reader_of_a_split_feed(world):
    await filled_then_stopped(world, SHARED)
    await split_with_a_backlog(world)
    async with frozen_reader(world, credit=1), world.running(ORDERS, SHARED):
        assert await world.differences(ORDERS) == {}


def test_offsets_are_set_only_below_finished_ancestors():
    def family(*committed):
        shapes = [(False, ()), (False, (0,)), (True, (0,)), (True, (1,))]
        return [
            Partition(at, active, 0, 10, committed[at], parents=parents) for at, (active, parents) in enumerate(shapes)
        ]

    assert [p.id for p in settable_partitions(family(4, 10, 0, 0))] == [0]
    assert [p.id for p in settable_partitions(family(10, 3, 10, 0))] == [1, 2]
    assert [p.id for p in settable_partitions(family(10, 10, 0, 0))] == [2, 3]


def test_a_partition_is_neglected_only_while_its_reader_commits_nothing():
    def look(now, committed, end=50, session="a", held=()):
        return bool(watch.stalled([Partition(0, True, 0, end, committed, session)], held, now))

    watch = StallWatch(patience_seconds=10)
    assert [look(0, 1), look(9, 1), look(11, 2), look(20, 2), look(21, 2)] == [False] * 4 + [True]
    watch.moved_by_us(0, 50)
    assert [look(22, 50, session=""), look(23, 50, end=51, session="")] == [False, True]
    assert not look(24, 50, end=51, session="b")
    assert not look(99, 50, end=51, session="b", held=[0])


async def test_a_wait_covers_a_write_whatever_the_clock_of_the_markers_shard(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        with world.faults.lag_clock("mv/markers", 60):
            with world.faults.hold_feed("orders/feed"):
                await set_status(world, 1, "paid")
                with pytest.raises(WaitTimeoutError):
                    await engine.caught_up(timeout=1)
            await world.assert_converges(engine)


async def test_a_feed_that_delivers_nothing_is_named(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        with world.faults.hold_feed("orders/feed", partition=1):
            with pytest.raises(WaitTimeoutError, match="The feed orders/feed has delivered nothing") as timed_out:
                await engine.caught_up(timeout=3)
            assert "customers/feed" not in str(timed_out.value)
            status = await handler_status(engine, lambda status: status.cause == "stalled feed")
            assert "orders/feed" in status.detail
            assert "customers/feed" not in status.detail
            assert status.lag_seconds > 5
        await handler_status(engine, lambda status: status.cause is None)
        with world.faults.hold_feed("mv/markers/feed"), pytest.raises(WaitTimeoutError, match="mv/markers/feed"):
            await engine.caught_up(timeout=2)


def test_a_partition_that_was_just_split_off_is_not_stalled():
    feed = Feed("f", FeedMode.KEYS_ONLY, barrier_seconds=1)
    parent, child = Partition(0, False, 0, 9, written_at=100), Partition(1, True, 0, 0, parents=(0,))
    topic = Topic("", 0, (), (parent, child), created_at=1)
    assert stalled_seconds(topic, feed, now=102) is None
    assert stalled_seconds(topic, feed, now=110) == 10
    assert stalled_seconds(topic, Feed("f", FeedMode.KEYS_ONLY), now=110) is None


def test_the_load_is_that_of_the_busiest_partition():
    partitions = tuple(Partition(at, True, 0, 0, bytes_last_minute=size << 20) for at, size in enumerate((3, 45)))
    assert write_load(Topic("", 0, (), partitions, write_limit=1 << 20), now=3600) == 0.75


async def test_a_standby_logs_whom_it_waits_for(world, caplog):
    await stock(world)
    async with world.running(ORDERS) as engine, world.engine(ORDERS).running():
        owner = (await engine.status()).handlers["h"].owner
        await until(lambda: f"handler h: standing by, since {owner} holds its lock" in caplog.text)


async def test_a_wait_follows_a_handler_to_another_feed(world):
    moved = ORDERS.replace("`orders` CHANGEFEED feed", "`orders` CHANGEFEED newer")
    await stock(world)
    async with contextlib.AsyncExitStack() as first:
        await first.enter_async_context(world.running(ORDERS))
        await world.engine(moved).setup()
        with world.faults.hold_feed("orders/feed"):
            world.server.queries.clear()
            wait = asyncio.create_task(world.engine().caught_up(timeout=30))
            await until(lambda: world.server.queries.matching("UPSERT INTO `/local/mv/markers`"))
            await first.aclose()
            async with world.running(moved):
                assert (await wait).ok
