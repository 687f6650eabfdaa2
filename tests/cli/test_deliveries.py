"""What the commands know of deliveries, with a URL alone."""

import json
import logging

import pytest
from prometheus_client import CollectorRegistry

from materializer import ConfigError
from materializer.replica.updates import ReplicaError
from tests.delivery.support import JOB, Index, is_bad, looking, put, stock
from tests.world import script, until

QUERY = "SELECT t.id AS id, t.name AS name FROM t AS t"


async def test_a_delivery_is_watched_and_steered_in_a_database_with_no_definitions(cli, world, caplog):
    async def run(*arguments):
        return await cli(*arguments, "--url", world.url)

    async def shows(**wanted):
        async def is_so():
            seen.update(json.loads((await run("status", "--json"))[1])["deliveries"]["search"])
            return wanted.items() <= seen.items()

        seen = {}
        try:
            await until(is_so)
        except TimeoutError:
            raise AssertionError(seen) from None
        return seen

    caplog.set_level(logging.INFO, "materializer")
    world.tune(jobs={"report": 0.2}, deliveries={"first_retry_seconds": 3600, "longest_retry_seconds": 3600})
    await stock(world, 3)
    index, registry = Index(), CollectorRegistry()
    engine = world.engine(registry=registry)
    delivering = engine.delivering("t", index, name="search")
    index.gate.clear()
    async with delivering:
        await shows(view="t", state="running", stage="fill", cause="slow receiver")
        index.down = True
        index.gate.set()
        assert "ConnectionError: it is down" in (await shows(cause="receiver down"))["detail"]
        status, out, _ = await run("status")
        assert status == 0
        assert "delivery search: retrying, since the receiver raised ConnectionError" in out
        index.down, index.refuses = False, is_bad
        await shows(stage="live", cause=None, parked=0)

        await put(world, 1, "bad")
        assert (await shows(parked=1, cause=None))["parked_examples"][0]["key"] == [1]
        status, out, _ = await run("parked", "--retry")
        assert (status, out.split(": the receiver raised ")[0]) == (1, "delivery:search [1]")
        [key] = json.loads((await run("parked", "search", "--json"))[1])
        assert (key["view"], key["delivery"]) == ("t", "search")

        assert (await run("pause", "search"))[0] == 0
        await shows(state="paused", cause="paused")
        assert "is paused or blocked" in (await run("parked", "search", "--retry"))[2]
        index.refuses = lambda change: False
        assert (await run("resume", "delivery:search"))[0] == 0
        assert await run("parked", "delivery:search", "--retry") == (0, "No key is parked.\n", "")
    assert "delivery search: running" in caplog.text
    assert f"handler {JOB}" not in caplog.text

    assert "has no owner" in (await run("parked", "search", "--retry"))[2]
    assert "There is no delivery nope. There are: search" in (await run("pause", "delivery:nope"))[2]
    assert (await run("delivery", "restart", "search"))[0] == 2
    assert (await run("delivery", "restart", "search", "--yes"))[0] == 0
    await shows(state="stopped", cause="no owner", stage=None, reason="it was asked to start again")
    index.rows.clear()
    async with delivering:
        await index.comes_to_equal(world)
        with pytest.raises(ReplicaError, match="setup --replica t"):  # The feed is about to go.
            async with engine.replica("t"):
                pass
        assert len(await engine.setup_replica("t")) == 1
        assert (await run("delivery", "remove", "search", "--yes"))[0] == 0
        await until(lambda: registry.get_sample_value("ydbmv_handler_active", {"handler": JOB}) is None)
    async with looking(world) as stored:
        assert [feed.name for feed in (await stored.db.describe_table("t")).feeds] == ["replica"]


async def test_a_delivery_shows_in_plans_holds_off_a_drop_and_is_told_from_a_handler(cli, world):
    async def states_become(handler, delivery):
        async def is_so():
            status = await engine.status()
            return (status.handlers["h"].state, status.deliveries["h"].state) == (handler, delivery)

        await until(is_so)

    await stock(world, 3)
    async with world.running(script(v=QUERY, w=QUERY)) as engine, engine.delivering("v", Index(), name="h"):
        await engine.pause("delivery:h")
        await states_become("running", "paused")
    await engine.resume("delivery:h")
    await engine.pause("h")
    await states_become("paused", "stopped")
    await engine.resume("h")

    rebuilt = await world.engine(script(v=QUERY.replace("t.name", "t.id"), w=QUERY)).plan()
    assert [each.deliveries for each in rebuilt.changes] == [("h",), ()]
    assert "delivery h: hands over every row again after the swap" in str(rebuilt)
    for flag in ("--dry-run", "--yes"):
        status, _, err = await cli("drop", "v", flag, "--url", world.url)
        assert status == 1
        assert "run `materializer delivery remove h` first" in err
    without = world.engine(script(w=QUERY))
    assert "delivery h: stands in the way of the drop" in str(await without.plan())
    with pytest.raises(ConfigError, match="v is delivered by h"):
        await without.apply(wait=False, prune=True)
    await engine.remove_delivery("h")
    assert (await without.drop("v")).views == ("v",)
