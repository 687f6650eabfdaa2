"""What a runner waits for, when other runners have started jobs from a newer file."""

import asyncio
import contextlib

import pytest

from materializer import Config, Materializer, MaterializerError
from materializer.jobs.kinds import Mode
from tests.cluster.support import POLLING, QUERY, handlers, set_up
from tests.world import script

each_wait = pytest.mark.parametrize(
    "wait", [lambda m: m.caught_up(), lambda m: m.sync_rows("orders", [1])], ids=["caught_up", "sync_rows"]
)


@contextlib.asynccontextmanager
async def first_to_start(world, file, definitions):
    """Of two runners, the one that has h0."""
    await set_up(world, definitions, POLLING)
    file.write_text(definitions)
    config = Config(world.url, definitions_file=file, settings=POLLING)
    async with Materializer(config).running_cluster() as one, Materializer(config).running_cluster() as other:
        [name] = (await one.start_job("h0")).runners
        yield one if one.runner_id == name else other


@each_wait
async def test_a_handler_that_was_added_to_the_file_is_waited_for(world, tmp_path, wait):
    async with first_to_start(world, tmp_path / "mv.sql", handlers(1)) as runner:
        (tmp_path / "mv.sql").write_text(handlers(2))
        await runner.setup()
        assert (await runner.start_job("h1")).runners != (runner.runner_id,)
        await runner.caught_up("h1")
        world.faults.delay_queries("UPSERT INTO `/local/v1`", 1.5)
        await world.sql("UPDATE orders SET amount = 100 WHERE id = 1")
        await wait(runner)
        assert await world.differences(handlers(2)) == {}


async def test_a_view_that_was_taken_out_of_the_file_is_not(world, tmp_path):
    before = handlers(1) + script(handler="h1", v1=QUERY, gone=QUERY)
    async with first_to_start(world, tmp_path / "mv.sql", before) as runner:
        (tmp_path / "mv.sql").write_text(handlers(2))
        assert (await runner.start_job("h1")).runners != (runner.runner_id,)
        await world.assert_converges(runner, handlers(2))


async def test_with_no_job_to_run_there_is_nothing_to_wait_for(world):
    async with (await set_up(world, handlers(1))).running_cluster() as runner:
        assert (await runner.caught_up()).ok


async def test_a_handler_that_is_only_visited_does_not_narrow_the_wait(world):
    engine = await set_up(world, handlers(2), {})
    async with (
        engine._connected() as connection,
        connection.owners.ensuring(await connection.snapshots.definitions(), "h0", Mode.COMMAND),
    ):
        await engine.caught_up("h0")
        with pytest.raises(TimeoutError, match="h1: no owner"):
            await engine.caught_up(timeout=1.5)


@pytest.mark.parametrize("edited", [script(handler="renamed", v0=QUERY), script(handler="h0", v0=QUERY, later=QUERY)])
async def test_a_job_is_waited_for_as_it_runs_and_not_as_the_file_has_it(world, tmp_path, edited):
    async with first_to_start(world, tmp_path / "mv.sql", handlers(2)) as runner:
        await runner.caught_up()
        (tmp_path / "mv.sql").write_text(edited)
        world.faults.delay_queries("UPSERT INTO `/local/v0`", 1)
        await world.sql("UPDATE orders SET amount = 100")
        await world.assert_converges(runner, handlers(1))
        assert (await runner.sync_rows("orders", [1])).ok


async def ran_h0(world, definitions):
    async with (await set_up(world, definitions, POLLING, start=["h0"])).running_cluster() as runner:
        await runner.caught_up()


@contextlib.asynccontextmanager
async def starting(world, before, after):
    """A runner that holds the lock of h0, while the stored definitions are still those of the run before."""
    await ran_h0(world, before)
    new = world.engine(after, POLLING)
    await new.setup()
    storing = world.faults.delay_queries("(handler, definitions)", 1.5)
    async with new.running_cluster():
        await storing.wait()
        yield new


async def test_a_view_that_a_starting_job_has_gained_is_waited_for(world):
    async with starting(world, handlers(1), script(handler="h0", v0=QUERY, added=QUERY)) as runner:
        world.faults.delay_queries("UPSERT INTO `/local/added`", 3)
        await world.assert_converges(runner)


@pytest.mark.parametrize(("source", "written"), [("v0", "orders"), ("extra", "extra")])
async def test_sync_rows_reaches_a_view_that_a_starting_job_has_gained(world, source, written):
    await world.sql("CREATE TABLE extra (id Int64 NOT NULL, amount Int64, PRIMARY KEY (id))")
    after = script(handler="h0", v0=QUERY, added=f"SELECT x.id AS id, x.amount AS amount FROM {source} AS x")
    async with starting(world, handlers(1), after) as runner:
        world.faults.delay_queries("UPSERT INTO `/local/added`", 1.5)
        await world.sql(f"UPSERT INTO {written} (id, amount) VALUES (1, 100)")
        assert (await runner.sync_rows(written, [1])).ok
        assert (1, 100) in await world.rows("added", "id, amount")


@pytest.mark.parametrize("caller", ["owner", "runner", "file", "url"])
async def test_a_view_that_a_starting_job_has_lost_is_not_waited_for(world, caller):
    before = script(handler="h0", v0=QUERY, gone=QUERY)
    async with starting(world, before, handlers(1)) as owner, contextlib.AsyncExitStack() as stack:
        engine = {"owner": owner, "url": world.engine()}.get(caller) or world.engine(handlers(1), POLLING)
        if caller == "runner":
            await stack.enter_async_context(engine.running_cluster())
        await world.sql("UPDATE orders SET amount = 100")
        assert (await engine.caught_up(timeout=30)).ok
        assert await world.differences(handlers(1)) == {}


@each_wait
async def test_a_view_that_moves_to_a_handler_which_starts_later_is_followed(world, wait):
    async with (await set_up(world, script(handler="h0", v0=QUERY, v1=QUERY), {})).running() as old:
        await old.caught_up()
    new = world.engine(handlers(2))
    await new.setup()
    await world.sql("UPDATE orders SET amount = 100")
    slow = world.faults.delay_queries("(handler, definitions)", 5)
    async with new.running("h1"), asyncio.TaskGroup() as group:
        await slow.wait()
        world.faults.delay_queries("UPSERT INTO `/local/v1`", 1.5, times=None)
        looking = world.faults.delay_queries("AS moment FROM `/local/mv/handlers`;", 0)
        waiting = group.create_task(wait(world.engine()))
        await looking.wait()
        async with world.engine(handlers(2)).running("h0"):
            assert (await waiting).ok
            assert await world.differences(handlers(2)) == {}


async def test_a_renamed_handler_takes_commands_before_its_job_is_started(world):
    await ran_h0(world, handlers(1))
    async with world.engine(script(handler="renamed", v0=QUERY), POLLING).running_cluster() as new:
        await new.pause("renamed")
        handlers_now = (await new.status()).handlers
        assert handlers_now["renamed"].state == "paused" and list(handlers_now["h0"].views) == ["v0"]


async def test_a_paused_job_keeps_its_views_whatever_becomes_of_the_file(world, tmp_path):
    async with first_to_start(world, tmp_path / "mv.sql", script(handler="h0", v0=QUERY, v1=QUERY)) as runner:
        await runner.pause("h0")
        (tmp_path / "mv.sql").write_text(handlers(2))
        assert {name: list(each.views) for name, each in (await runner.status()).handlers.items()} == {
            "h0": ["v0", "v1"],
            "h1": [],
        }
        with pytest.raises(MaterializerError, match="h0 is paused"):
            await runner.scan("v1")


async def test_a_job_that_this_runners_file_lacks_is_waited_for_while_it_has_no_owner(world):
    new = await set_up(world, handlers(2), POLLING)
    async with world.engine(handlers(1), POLLING).running_cluster() as old:
        await old.start_job("h0")
        async with new.running_cluster():
            await new.start_job("h1")
        with pytest.raises(TimeoutError, match="h1 has no owner, and is not in these definitions"):
            await old.caught_up(timeout=2)


async def test_a_job_whose_views_have_all_passed_to_another_is_not_waited_for(world):
    await ran_h0(world, handlers(1))
    async with world.engine(script(handler="renamed", v0=QUERY), POLLING).running_cluster() as new:
        await new.setup()
        await new.start_job("renamed")
        await world.sql("UPDATE orders SET amount = 100")
        await world.assert_converges(new)


@pytest.mark.parametrize("call", [lambda m: m.verify("v0"), lambda m: m.pause("h0")], ids=["verify", "pause"])
async def test_a_runners_call_outlasts_a_passing_error_in_reading_the_jobs(world, call):
    async with (await set_up(world, handlers(1), POLLING, start=["h0"])).running_cluster() as runner:
        fault = world.faults.fail_queries("SELECT job_name, should_run FROM", "OVERLOADED")
        await call(runner)
        assert fault.hits == 1
