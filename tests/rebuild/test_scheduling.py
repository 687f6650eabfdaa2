"""The queue, the pace and the clock of rebuilds."""

import datetime

import pytest
from prometheus_client import CollectorRegistry

from materializer import ConfigError, MaterializerError
from materializer.rebuild import schedule
from materializer.rebuild.state import Phase, RebuildOptions
from tests.rebuild.test_rebuilding import WIDER, tables
from tests.shop import JOINED, ORDERS, handler_status, set_status, stock
from tests.world import command, script, spawned, until


async def reaches(engine, condition, view="v"):
    async def found():
        status = (await engine.status()).views[view].rebuild
        return status if condition(status) else None

    return await until(found)


async def test_pause_resume_and_cancel(world):
    await stock(world, orders=400)
    registry = CollectorRegistry()
    async with world.running(ORDERS, registry=registry) as owner:
        new = world.engine(WIDER)
        await new.rebuild("v", rate=20, wait=False)
        moving = await reaches(new, lambda status: status.eta_seconds)
        assert (moving.phase, moving.rows_total) == ("copying", 400)
        assert registry.get_sample_value("ydbmv_rebuild_phase", {"handler": "h", "target": "v", "phase": "copying"})
        assert (await new.pause_rebuild("v")).waiting == "paused"
        assert not (await new.check_migration()).ok
        await set_status(world, 1, "paid")
        await world.assert_converges(owner)
        with pytest.raises(ConfigError, match="Another rebuild"):
            await owner.rebuild("v")
        assert (await new.resume_rebuild("v", rate=30)).waiting is None
        assert (await new.cancel_rebuild("v")).phase == "cancelled"
        assert await tables(world) == ["v"]
        await world.assert_converges(owner)


async def test_a_rebuild_is_cancelled_under_a_paused_handler(world):
    await stock(world)
    async with world.running(ORDERS) as owner:
        new = world.engine(WIDER)
        await owner.pause("h")
        await new.rebuild("v", wait=False)
        with pytest.raises(MaterializerError, match="h is paused, so the rebuild waits"):
            await new.wait_for_rebuild("v")
        assert "given up" in (await new.cancel_rebuild("v")).waiting
        await owner.resume("h")
        assert (await new.wait_for_rebuild("v")).phase == "cancelled"
        assert await tables(world) == ["v"]


async def test_the_command_says_why_it_waits_and_what_an_interrupt_leaves(world, tmp_path):
    await stock(world)
    now = datetime.datetime.now(datetime.UTC)
    window = "-".join(f"{now + datetime.timedelta(hours=hours):%H:%M}" for hours in (2, 3))
    async with (
        world.running(ORDERS) as owner,
        spawned(tmp_path, "rebuild", "start", "v", "--window", window, "--url", world.url) as process,
    ):
        await until(lambda: f"v: outside its window, {window}" in process.err)
        process.child.terminate()
        assert await process.wait() == 130
        assert "not given up" in process.err
        assert (await owner.status()).views["v"].rebuild.is_active


async def test_a_duration_stops_the_work_and_it_goes_on_from_its_place(world):
    await stock(world, orders=400)
    async with world.running(ORDERS):
        pass
    new = world.engine(WIDER)
    stopped = await new.rebuild("v", rate=20, duration="2s")
    assert stopped.waiting == "its duration has run out"
    assert (await new.resume_rebuild("v", rate=100_000)).phase == "done"
    assert await world.differences(WIDER) == {}


async def test_a_held_table_stays_current_until_it_is_swapped(world):
    await stock(world)
    filtered = script(v=JOINED + " WHERE #[ o.id > 0 ]#")
    async with world.running(ORDERS):
        assert (await world.engine(filtered).rebuild("v", hold=True)).phase == "ready"
    async with world.engine(filtered).running() as owner:  # The new file fits, and must not be adopted in place.
        await set_status(world, 1, "paid")
        await world.assert_converges(owner, ORDERS)
        await world.sql("ALTER TABLE customers DROP COLUMN name")
        await set_status(world, 2, "paid")
        await handler_status(owner, lambda status: status.state == "blocked")
        await world.sql("ALTER TABLE customers ADD COLUMN name Text")  # It is empty now, and no feed says so.
        await owner.swap_rebuild("v")
        assert await world.differences(filtered) == {}


async def test_the_queue_goes_by_priority_which_can_change(world, caplog):
    await stock(world)
    async with world.running(script(a=JOINED, b=JOINED, c=JOINED)) as engine:
        await engine.rebuild("a", rate=1, wait=False)
        await engine.rebuild("b", priority=1, wait=False)
        assert (await engine.rebuild("c", wait=False)).waiting == "waiting for its turn"
        assert (await engine.rebuild("c", priority=2, wait=False)).priority == 2
        await engine.pause_rebuild("a")
        await engine.wait_for_rebuild("b")
    assert [record.view for record in caplog.records if record.message.endswith("rebuild is done")] == ["c", "b"]


async def test_it_waits_outside_its_window(world):
    await stock(world)
    hour = datetime.datetime.now(datetime.UTC).hour
    async with world.running(ORDERS) as engine:
        status = await engine.rebuild("v", window=f"{(hour + 3) % 24}:00-{(hour + 4) % 24}:00", wait=False)
        assert (status.phase, status.waiting[:18]) == ("queued", "outside its window")
        await engine.resume_rebuild("v", window="")
        assert (await engine.wait_for_rebuild("v")).phase == "done"


async def test_it_slows_while_the_live_view_lags(world):
    await stock(world, orders=300)
    async with world.running(ORDERS, {"job.rebuild.max.lag.seconds": 0.5}) as engine:
        await engine.rebuild("v", rate=10, wait=False)
        await reaches(engine, lambda status: status.rows_done)
        with world.faults.delay_queries("UPSERT INTO `/local/v` ", 3600):
            await set_status(world, 1, "paid")
            assert await reaches(engine, lambda status: "slowed" in (status.waiting or ""))


async def test_the_command_line(world, tmp_path):
    await stock(world)
    (tmp_path / "new.sql").write_text(WIDER)
    place = ("--url", world.url, "--definitions", "new.sql")
    async with world.running(ORDERS):
        status, out, _ = await command(tmp_path, "rebuild", "start", *place, "v", "--dry-run")
        assert (status, await tables(world)) == (0, ["v"])
        assert all(words in out for words in ("add the column code", "extra space", "CREATE TABLE"))
        status, out, _ = await command(tmp_path, "rebuild", "start", *place, "v")
        assert (status, out[:15]) == (0, "v: rebuild done")
        status, out, _ = await command(tmp_path, "rebuild", "drop-old", "--url", world.url, "v")
        assert (status, await tables(world)) == (0, ["v"])


def at(text):
    return datetime.datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("window", "moment", "holds"),
    [
        ("01:00-05:00", "2026-01-01T01:00Z", True),
        ("01:00-05:00", "2026-01-01T05:00Z", False),
        ("22:00-06:00", "2026-01-01T23:30Z", True),
        ("22:00-06:00", "2026-01-01T12:00Z", False),
        ("01:00-02:00 Europe/Berlin", "2026-01-01T00:30Z", True),
        ("01:00-02:00 Europe/Berlin", "2026-07-01T00:30Z", False),
    ],
)
def test_a_window_holds_its_hours(window, moment, holds):
    assert (schedule.reason_to_wait(RebuildOptions(0, window=window), Phase.COPYING, at(moment)) is None) == holds


@pytest.mark.parametrize("text", ["1-5", "01:00-01:00", "25:00-01:00", "01:60-02:00", "01:00-02:00 Mars/Base"])
def test_a_bad_window_is_refused(text):
    with pytest.raises(ConfigError):
        schedule.Window.parse(text)


def test_durations():
    assert [schedule.parse_duration(each) for each in ("2h", "1h30m", "90", 1.5)] == [7200, 5400, 90, 1.5]
    for bad in ("", "0s", "2 hours", "-1", "h"):
        with pytest.raises(ConfigError):
            schedule.parse_duration(bad)
