"""Runners that join, leave and are cut off."""

import pytest

from materializer import Config, ConfigError, DefinitionError, Materializer
from materializer.cluster.placement import Plan
from materializer.cluster.state import Command
from materializer.cluster.tables import ClusterTables, OutdatedPlan
from tests.cluster.support import POLLING, SETTINGS, commands, eventually, handlers, loads, placement, set_up
from tests.world import until


async def test_a_newcomer_takes_its_share_and_a_leaving_coordinator_hands_everything_over(world):
    async def complaint():
        with pytest.raises(TimeoutError) as caught:
            await second.caught_up(timeout=1.5)
        return str(caught.value)

    first = await set_up(world, handlers(2), start=["h0", "h1"])
    second, leaving = world.engine(handlers(2), SETTINGS), first.running_cluster()
    await leaving.__aenter__()
    await eventually(first.jobs, lambda cluster: loads(cluster) == [2])
    with pytest.raises(ConfigError, match="in the cluster already"):
        await first.run_cluster()
    async with second.running_cluster():
        cluster = await eventually(second.jobs, lambda cluster: loads(cluster) == [1, 1])
        assert placement(cluster) == {"h0": (second.runner_id,), "h1": (first.runner_id,)}
        assert [each.id for each in cluster.runners.values() if each.coordinator] == [first.runner_id]
        assert [job for kind, job, _ in await commands(world) if kind == "STOP"] == ["h0"]

        await second.pause("h1")  # A runner answers for the others' handlers too.
        await eventually(complaint, lambda text: "Handler h1: paused" in text)  # A slow machine may give no cause.
        await second.resume("h1")

        await leaving.__aexit__(None, None, None)
        assert first.runner_id is None
        await world.sql("UPDATE orders SET amount = 9")
        await world.assert_converges(second)
        await eventually(second.jobs, lambda cluster: loads(cluster) == [2])
        assert list((await second.status()).cluster.runners) == [second.runner_id]
    assert await world.rows("mv/runners") == await world.rows("mv/runner_jobs") == []


async def test_a_scan_goes_on_from_its_place_on_the_next_owner_within_the_start_up_delay(world):
    settings = SETTINGS | {"mv.coord.startup.ms": 3_600_000, "job.scan.rate": 10}
    first = await set_up(world, handlers(1), settings, start=["h0"], rows=200)
    second, leaving = world.engine(handlers(1), settings | {"job.scan.rate": 10_000}), first.running_cluster()
    await leaving.__aenter__()
    stored = world.engine(handlers(1), settings).status  # It runs nothing, so it sees only the saved place.
    await eventually(stored, lambda status: (scan := status.views["v0"].scan) and scan.done > 0)
    await world.sql("UPDATE v0 SET amount = -1 WHERE id = 0")  # Only a scan from the beginning would mend this.
    async with second.running_cluster():
        await leaving.__aexit__(None, None, None)
        await second.caught_up()
    assert await world.rows("v0", "id, amount") == sorted([(0, -1), *((n, n) for n in range(1, 200))], key=repr)


@pytest.mark.parametrize("fault", ["its session ends", "its row is deleted", "its heartbeats fail"])
async def test_a_runner_that_is_cut_off_stops_its_jobs_and_joins_again(world, caplog, fault):
    settings = POLLING | ({"mv.runner.timeout.ms": 2000} if "heartbeats" in fault else {})
    engine = await set_up(world, handlers(1), settings, start=["h0"])
    async with engine.running_cluster():
        await eventually(engine.jobs, placement)
        runner = await until(lambda: engine.runner_id)
        if "session" in fault:
            world.faults.expire_coordination_sessions(holding=f"ydbmv_runner_{runner}")
        elif "row" in fault:
            await world.sql("DELETE FROM `mv/runners`")
        else:
            world.faults.fail_queries("SET updated_at", "UNAVAILABLE", times=None)
        await until(lambda: "its jobs are stopped" in caplog.text)
        assert "handler h0: stopped" in caplog.text
        world.faults.lift_all()
        await world.sql("UPDATE orders SET amount = 9")
        await world.assert_converges(engine)
        assert placement(await eventually(engine.jobs, placement)) == {"h0": (runner,)}


async def test_a_write_that_a_dropped_runner_had_in_hand_changes_nothing(world):
    first = await set_up(world, handlers(1), start=["h0"])
    second, leaving = world.engine(handlers(1), SETTINGS), first.running_cluster()
    await leaving.__aenter__()
    await first.caught_up()
    async with second.running_cluster():
        late = world.faults.hold_writes(lambda text: "UPSERT INTO" in text and "v0`" in text)
        await world.sql("UPDATE orders SET amount = 1 WHERE id = 0")
        await late.wait()
        await leaving.__aexit__(None, None, None)
        await world.sql("UPDATE orders SET amount = 2 WHERE id = 0")
        await second.caught_up()
        assert [status.name for status in await late.release()] == ["PRECONDITION_FAILED"]
        assert await world.differences(handlers(1)) == {}


async def test_the_plan_of_a_replaced_or_overtaken_coordinator_is_refused(world):
    engine, order = await set_up(world, handlers(1), start=["h0"]), Plan(commands=(Command("a", 1, "START", "h0"),))
    async with engine._connected() as connection:
        tables = ClusterTables(connection.resources.store, engine.config.cluster)
        before = await tables.snapshot()
        await tables.claim("old", [])
        await tables.claim("new", ["old"])
        with pytest.raises(OutdatedPlan):
            await tables.apply("old", before, order)
        await tables.apply("new", before, order)
        with pytest.raises(OutdatedPlan):
            await tables.apply("new", before, Plan(commands=(Command("b", 1, "START", "h0"),)))
    assert await commands(world, "runner_id") == [("a",)]


async def test_a_start_that_was_planned_before_a_stop_is_refused(world):
    engine = await set_up(world, handlers(2), start=["h0", "h1"])
    async with engine._connected() as connection:
        tables = ClusterTables(connection.resources.store, engine.config.cluster)
        await tables.claim("a", [])
        before = await tables.snapshot()
        await engine.stop_job("h0")
        await engine.remove_job("h1")
        for job in ("h0", "h1"):
            with pytest.raises(OutdatedPlan):
                await tables.apply("a", before, Plan(commands=(Command("a", 1, "START", job),)))


async def test_no_job_is_moved_while_the_definitions_are_broken(world, tmp_path, caplog):
    await set_up(world, handlers(2), start=["h0", "h1"])
    (file := tmp_path / "mv.sql").write_text(handlers(2))
    async with Materializer(Config(world.url, definitions_file=file, settings=POLLING)).running_cluster() as first:
        await eventually(first.jobs, lambda cluster: loads(cluster) == [2])
        file.write_text("oops")
        async with world.engine(handlers(2), SETTINGS).running_cluster():
            await until(lambda: "no job is moved" in caplog.text)
            assert "STOP" not in [kind for kind, _, _ in await commands(world)]
            file.write_text(handlers(2))
            await eventually(first.jobs, lambda cluster: loads(cluster) == [1, 1])


async def test_copies_share_a_job(world, caplog):
    first = await set_up(world, handlers(1), start=["h0"])
    async with first.running_cluster(), world.engine(handlers(1), SETTINGS).running_cluster() as second:
        await eventually(first.jobs, placement)
        job = await first.start_job("h0", copies=3)
        assert set(job.runners) == {first.runner_id, second.runner_id}
        assert "2 of its 3 copies" in job.detail
        await until(lambda: "sharing the work with its owner" in caplog.text)
        await world.sql("UPDATE orders SET amount = 9")
        await world.assert_converges(second)
        assert len((await first.start_job("h0", copies=1)).runners) == 1


@pytest.mark.parametrize("has_file", [True, False])
async def test_copies_of_a_job_that_cannot_be_shared_are_refused_and_it_runs_on(world, has_file):
    settings = SETTINGS | {"view.v0.key": "amount"}
    runner = await set_up(world, handlers(1), settings, start=["h0"])
    async with runner.running_cluster():
        await world.assert_converges(runner)
        with pytest.raises(DefinitionError, match="single lane"):
            await (runner if has_file else Materializer(Config(world.url))).start_job("h0", copies=2)
        job = (await runner.jobs()).jobs["h0"]
        assert (job.copies, job.runners) == (1, (runner.runner_id,))
        assert "STOP" not in [kind for kind, _, _ in await commands(world)]


async def test_copies_can_be_asked_for_before_any_definition_is_known(world):
    assert (await Materializer(Config(world.url)).start_job("h0", copies=2)).copies == 2
