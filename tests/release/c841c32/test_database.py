"""Today's code goes on from the database that the release left, as `populate.py` describes it."""

import contextlib
import shutil
from pathlib import Path

import prometheus_client
import pytest

from tests.release.c841c32.populate import DEFINITIONS, EVENTS, EXCLUSIVE, REBUILT, SETTINGS, SHARED, WRONG
from tests.world import until

SHARED_MODE = {"job.shared": True}
FURTHER_CHANGES = (
    "UPSERT INTO orders (id, customer_id, amount) VALUES (70, 2, 7), (20, 3, 22)",
    "DELETE FROM orders WHERE id = 10",
    "UPDATE customers SET name = 'Cyd'u, country_id = 2 WHERE id = 3",
    "UPDATE countries SET name = 'Thai'u WHERE id = 2",
)


@pytest.fixture
def world_options(tmp_path):
    return {"data": shutil.copytree(Path(__file__).with_name("data"), tmp_path / "data")}


def engine_of(world, definitions=DEFINITIONS, settings=None, **options):
    return world.engine(definitions, SETTINGS | (settings or {}), **options)


async def assert_right(world, engine, *views, definitions=DEFINITIONS):
    await engine.caught_up()
    statements = [each for each in definitions.split(";") if any(f"VIEW {view} AS" in each for view in views)]
    assert len(statements) == len(views)
    assert await world.differences(";".join([*statements, ""])) == {}


async def assert_stays_right(world, engine, *views, definitions=DEFINITIONS):
    await assert_right(world, engine, *views, definitions=definitions)
    await world.sql(*FURTHER_CHANGES)
    await assert_right(world, engine, *views, definitions=definitions)


@contextlib.asynccontextmanager
async def never_scanning(world, *views, definitions=DEFINITIONS, settings=None):
    """An engine that by the end of the block has scanned no key, and owes these views no scan."""
    registry = prometheus_client.CollectorRegistry()
    engine = engine_of(world, definitions, settings, registry=registry)
    before = (await engine.status()).views
    yield engine
    after = (await engine.status()).views
    for view in views:
        assert (after[view].scan, after[view].filled, after[view].pending) == (None, True, None)
        assert after[view].verified_at == before[view].verified_at
    samples = [sample for family in registry.collect() for sample in family.samples]
    assert sum(each.value for each in samples if each.name == "ydbmv_cdc_records_submitted_total") > 0
    assert sum(each.value for each in samples if each.name == "ydbmv_scan_records_submitted_total") == 0


async def test_status_shows_what_was_left_from_the_url_alone(world):
    status = await world.engine().status()
    assert status.error is None
    assert set(status.handlers) >= {*EXCLUSIVE, *SHARED, "started_job", "stopped_job"}
    assert [name for name, handler in status.handlers.items() if handler.state == "paused"] == ["pausing"]
    assert {name: view.parked for name, view in status.views.items() if view.parked} == {"amounts": 1}
    assert [name for name, view in status.views.items() if view.scan] == ["event_list"]
    assert {name: view.rebuild.phase for name, view in status.views.items() if view.rebuild} == {
        "rebuilt_list": "ready"
    }


@pytest.mark.parametrize("with_setup", [False, True])
async def test_a_handler_goes_on_from_its_unread_changes(world, with_setup):
    async with never_scanning(world, "order_list") as engine:
        assert await world.rows("order_list", "id") != await world.rows("orders", "id")
        if with_setup:
            await engine.setup()
        async with engine.running("plain"), engine.replica("order_list") as replica:
            await assert_stays_right(world, engine, "order_list")
            await replica.caught_up()
            assert sorted(replica) == await world.rows("orders", "id")


async def test_a_parked_key_stays_parked_until_its_row_is_mended(world):
    async with never_scanning(world, "amounts") as engine, engine.running("parking"):
        [parked] = (await engine.caught_up()).parked
        assert (parked.view, parked.key) == ("amounts", (30,))
        assert [each.key for each in await engine.retry_parked("amounts")] == [(30,)]
        await world.sql("UPDATE orders SET amount = 33 WHERE id = 30")
        await assert_stays_right(world, engine, "amounts")
        assert await engine.parked() == []


async def test_a_paused_handler_stays_paused_until_it_is_resumed(world):
    async def is_held_paused():
        handler = (await engine.status()).handlers["pausing"]
        return handler.owner and handler.here == "paused"

    rows = await world.rows("paused_list")
    async with never_scanning(world, "paused_list") as engine, engine.running("pausing"):
        await until(is_held_paused)
        assert await world.rows("paused_list") == rows
        await engine.resume("pausing")
        await assert_stays_right(world, engine, "paused_list")


async def test_a_scan_goes_on_from_where_it_was(world):
    async def has_ended():
        return (await engine.status()).views["event_list"].scan is None

    engine = engine_of(world)
    scan = (await engine.status()).views["event_list"].scan
    assert 0 < scan.done < EVENTS and scan.rate_limit == 2
    assert await engine.set_scan_rate("event_list", 10_000)
    async with engine.running("scanning"):
        await until(has_ended)
        assert await world.sql(f"SELECT id FROM event_list WHERE n = {WRONG}") == [{"id": 0}]
        await world.sql("UPDATE events SET n = 100 WHERE id = 0")
        await assert_right(world, engine, "event_list")


@pytest.mark.parametrize("definitions", [DEFINITIONS, REBUILT], ids=["old file", "new file"])
async def test_a_held_rebuild_is_kept_current_and_can_be_swapped(world, definitions):
    async with never_scanning(world, definitions=definitions) as engine, engine.running("rebuilding"):
        await assert_right(world, engine, "rebuilt_list")
        assert (await engine.status()).views["rebuilt_list"].rebuild.phase == "ready"
        await engine.swap_rebuild("rebuilt_list")
        assert (await engine.wait_for_rebuild("rebuilt_list")).phase == "done"
        await assert_stays_right(world, engine, "rebuilt_list", definitions=REBUILT)


async def test_a_runner_takes_up_the_jobs_as_they_were_left(world):
    async with never_scanning(world, "job_list", "stopped_list") as engine, engine.running_cluster():
        await assert_right(world, engine, "job_list")
        jobs = (await engine.jobs()).jobs
        assert (jobs["started_job"].should_run, jobs["stopped_job"].state) == (True, "stopped")
        assert "applyThreads" in jobs["started_job"].settings
        await engine.start_job("stopped_job")
        await assert_stays_right(world, engine, "job_list", "stopped_list")


async def test_a_dictionary_goes_on_from_its_history(world):
    assert len(await world.rows("mv/dict_hist")) == 2
    assert await world.rows("customer_list", "country") == [("Persia",), ("Peru",), ("Thailand",)]
    async with never_scanning(world, "customer_list") as engine, engine.running("batching"):
        await assert_stays_right(world, engine, "customer_list")


async def test_a_handler_in_shared_mode_goes_on_and_is_joined(world):
    async def has_joined():
        return (await second.status()).handlers["sharing"].here == "sharing"

    async with never_scanning(world, "shared_list", settings=SHARED_MODE) as engine, engine.running("sharing"):
        await assert_right(world, engine, "shared_list")
        async with engine_of(world, settings=SHARED_MODE).running("sharing") as second:
            await until(has_joined)
            await assert_stays_right(world, engine, "shared_list")


@pytest.mark.parametrize(
    ("handler", "view", "settings"), [("computing", "tens", {}), ("shared_computing", "shared_tens", SHARED_MODE)]
)
async def test_a_view_with_a_computed_key_starts_before_and_after_setup(world, handler, view, settings):
    async with never_scanning(world, view, settings=settings) as engine, engine.running(handler):
        await assert_stays_right(world, engine, view)
    await engine.setup()
    async with engine.running(handler):
        await world.sql("UPDATE orders SET amount = amount + 1", "DELETE FROM orders WHERE id = 50")
        await assert_right(world, engine, view)
