"""The engine as a guest in someone's service."""

import asyncio
import signal

import pytest

from materializer import Config, ConfigError, Materializer
from tests.shop import ORDERS, VIEW_WRITE, becomes, set_status, stock


def our_tasks():
    def is_ours(task):
        path = task.get_coro().cr_code.co_filename
        return "materializer" in task.get_name() or ("/materializer/" in path and "/localdb/" not in path)

    return [task for task in asyncio.all_tasks() if hasattr(task.get_coro(), "cr_code") and is_ours(task)]


async def test_arguments_of_the_wrong_kind_are_named(world):
    await stock(world)
    with pytest.raises(ConfigError, match=r"ydb\.aio\.Driver"):
        Materializer(Config(), driver=world.pool)
    async with world.running(ORDERS) as engine:
        with pytest.raises(ConfigError, match="timeout="):
            await engine.caught_up(30)
        with pytest.raises(ConfigError, match="A sample is"):
            await engine.verify("v", sample="5%")


async def test_cancelling_run_three_times_leaves_nothing_behind(world, monkeypatch):
    from grpc import ChannelConnectivity

    from materializer.database.discovery import Dialer

    nodes, dial = [], Dialer.dial
    monkeypatch.setattr(Dialer, "dial", lambda *arguments: nodes.append(dial(*arguments)) or nodes[-1])
    await stock(world)
    engine, handler = world.engine(ORDERS), signal.getsignal(signal.SIGTERM)
    await engine.setup()
    await world.engine(ORDERS).scan("v")
    for number in range(3):
        task = asyncio.create_task(engine.run("h"))
        await set_status(world, 1, f"round {number}")
        await becomes(world, 1, f"round {number}")
        assert signal.getsignal(signal.SIGTERM) is handler
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert our_tasks() == []
        assert {node.channel.get_state() for node in nodes} == {ChannelConnectivity.SHUTDOWN}
        assert (await engine.status()).handlers["h"].owner is None


async def test_the_hosts_error_leaves_running_as_it_is(world):
    await stock(world)
    with pytest.raises(KeyError):
        async with world.running(ORDERS):
            raise KeyError
    assert our_tasks() == []


async def test_the_hosts_driver_is_used_and_left_running(world):
    await stock(world)
    engine = Materializer(Config(definitions=ORDERS), driver=world.driver)
    await engine.setup()
    async with engine.running():
        await set_status(world, 1, "paid")
        await world.assert_converges(engine)
    assert await world.sql("SELECT 1 AS one") == [{"one": 1}]


async def test_parse_needs_no_database():
    definitions = await Materializer(Config(definitions=ORDERS)).parse()
    assert (list(definitions.views), list(definitions.handlers)) == (["v"], ["h"])


async def test_an_unknown_handler_is_named(world):
    with pytest.raises(ConfigError, match=r"no handler hh\. Did you mean h"):
        await world.engine(ORDERS).run("hh")


async def test_a_backlog_stays_in_the_feed_while_the_lanes_are_stuck(world):
    await stock(world, orders=0)
    settings = {"job.batch.select": 50, "job.apply.queue": 100, "job.apply.threads": 2}
    async with world.running(ORDERS, settings) as engine:
        with world.faults.fail_queries(VIEW_WRITE, "UNAVAILABLE", times=None) as outage:
            await world.fill("orders", 6000, id="n", customer_id="1l")
            await outage.wait(8)
            assert 0 < (await engine.status()).handlers["h"].queued < 400
        await world.assert_converges(engine)


async def test_setup_is_safe_to_repeat_and_to_race(world):
    await stock(world)
    settings = {"view.v.key": "status, id", "view.v.index.by_name": "name", "view.v.partitioning.min": 2}
    planned = await world.engine(ORDERS, settings).setup(dry_run=True)
    assert not (await world.engine(ORDERS, settings).validate()).ok
    done = await asyncio.gather(*(world.engine(ORDERS, settings).setup() for _ in range(3)))
    assert sorted(statement for each in done for statement in each) == sorted(planned)
    assert await world.engine(ORDERS, settings).setup() == []
    table = await world.describe("v")
    assert (table.primary_key, sorted(index.name for index in table.indexes)) == (
        ["status", "id"],
        ["by_name", "ydbmv_id"],
    )
    assert table.partitioning_settings.min_partitions_count == 2
    assert (await world.engine(ORDERS, settings).validate()).problems == ()
