"""What meets a swap halfway: a pause, a replica, a parked key, a wait."""

import asyncio

import pytest
from prometheus_client import CollectorRegistry

from materializer import ConfigError
from materializer.feeds.barriers import Barriers
from materializer.rebuild import live_table
from tests.cluster.support import POLLING
from tests.rebuild.test_meanwhile import CODED, NEW, OLD
from tests.rebuild.test_scheduling import reaches
from tests.shop import ORDERS, stock
from tests.world import open_world, script, until


async def without_feeds(world):
    renaming = world.faults.delay_calls("RenameTables", 1)
    await world.engine(NEW).rebuild("v", recreate_feeds=True, wait=False)
    await renaming.wait()


async def test_a_pause_lets_the_swap_end_and_the_feeds_return(world):
    await stock(world)
    async with world.running(OLD) as engine:
        await engine.setup_replica("v")
        await without_feeds(world)
        await engine.pause("h")
        assert (await engine.status()).views["v"].rebuild.phase == "done"
        assert await engine.setup_replica("v", dry_run=True) == []


async def test_a_rebuild_from_a_url_alone_keeps_a_definition_that_no_start_has_followed(world):
    await stock(world)
    async with world.running(OLD) as engine:
        await engine.setup_replica("v")
        await without_feeds(world)
        await engine.pause("h")
        await world.engine().rebuild("v", recreate_feeds=True, wait=False)
        await engine.resume("h")
        await reaches(engine, lambda status: status.phase == "done")
        await world.assert_converges(engine, NEW)


async def test_a_replica_that_is_entered_waits_for_the_feeds(world):
    await stock(world)
    async with world.running(OLD) as engine:
        await engine.setup_replica("v")
        await without_feeds(world)
        async with world.engine().replica("v") as rows:
            assert rows[(1,)]["code"] == "1"


async def test_a_key_that_is_parked_at_the_last_moment_passes_to_the_view(world, monkeypatch):
    async def copy_settings(*arguments, real=live_table.copy_settings):
        await world.sql("UPDATE orders SET code = NULL WHERE id = 1")
        await until(lambda: world.sql("SELECT id FROM `mv/parked`"))
        world.faults.delay_queries("FROM AS_TABLE($park)", 60, times=None)  # Or a retry would write the row anew.
        await real(*arguments)

    await stock(world)
    monkeypatch.setattr(live_table, "copy_settings", copy_settings)
    async with world.running(OLD):
        await world.engine(script(v=CODED.replace("o.code", "#[ Unwrap(o.code) ]#"))).rebuild("v", hold=True)
    await world.engine().swap_rebuild("v")
    assert [each.key for each in await world.engine().parked("v")] == [(1,)]


async def test_a_wait_that_spans_the_swap_covers_the_new_input(world, monkeypatch):
    waited, swapped = [], asyncio.Event()

    async def consumers_pass_now(barriers, inputs, real=Barriers.consumers_pass_now):
        if asyncio.current_task() is waiting:  # The rebuild waits for feeds too.
            waited.append(sorted(item.table for item, _ in inputs))
            await swapped.wait()
        await real(barriers, inputs)

    await stock(world)
    async with world.running(OLD) as owner:
        monkeypatch.setattr(Barriers, "consumers_pass_now", consumers_pass_now)
        waiting = asyncio.create_task(owner.caught_up())
        await until(lambda: waited)
        await world.engine(ORDERS).rebuild("v")
        swapped.set()
        await waiting
    assert waited == [["orders"], ["customers", "orders"]]


async def test_the_shadows_series_leave_the_metrics(world):
    def targets():
        return {sample.labels.get("target") for metric in registry.collect() for sample in metric.samples} - {None}

    await stock(world)
    registry = CollectorRegistry()
    async with world.running(OLD, registry=registry) as engine:
        await engine.rebuild("v", hold=True)
        assert len(targets()) == 2
        await engine.swap_rebuild("v")
        await until(lambda: targets() == {"v"})


async def test_copies_are_refused_rather_than_cost_a_finished_rebuild(world):
    await stock(world)
    runner = world.engine(OLD, POLLING)
    await runner.setup()
    async with runner.running_cluster():
        await runner.start_job("h")
        await world.engine(NEW, {"view.v.key": "code"}).rebuild("v", hold=True)
        with pytest.raises(ConfigError, match="rebuild of v was not planned for shared mode"):
            await runner.start_job("h", copies=2)
        assert (await runner.swap_rebuild("v")).phase == "done"


async def test_a_pause_does_not_wait_for_a_destination_that_is_overloaded(world):
    await stock(world)
    definitions = OLD.replace("`v` AS", "`v` DESTINATION far AS")
    async with open_world(local=True) as far, world.running(definitions, {"far.ydb.url": far.url}) as engine:
        with far.faults.fail_queries("", "OVERLOADED", times=None):
            await engine.pause("h")
        assert (await engine.status()).handlers["h"].state == "paused"


async def test_a_swap_that_could_not_end_before_the_pause_ends_during_it(world):
    await stock(world)
    async with world.running(OLD) as engine:
        await engine.setup_replica("v")
        await without_feeds(world)
        with world.faults.fail_queries("/local/mv/rebuilds", "OVERLOADED", times=None):
            await engine.pause("h")
        await reaches(engine, lambda status: status.phase == "done")
        assert await engine.setup_replica("v", dry_run=True) == []
