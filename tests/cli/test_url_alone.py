"""Commands that go by the stored definitions, when those are out of date or out of reach."""

import json

import pytest

from materializer import Config, Materializer
from tests.cli.shop import create_sources
from tests.world import open_world, script

QUERY = "SELECT o.id AS id, o.customer_id AS customer FROM orders AS o"


async def views_by_handler(cli, world):
    handlers = json.loads((await cli("status", "--json", "--url", world.url))[1])["handlers"]
    return {name: list(handler["views"]) for name, handler in handlers.items()}


@pytest.mark.parametrize(("old", "new"), [("a", "b"), ("b", "a")])
async def test_a_renamed_handler_takes_the_place_of_the_old_one(cli, world, old, new):
    await create_sources(world)
    async with world.running(script(v=QUERY, handler=old)):
        pass
    async with world.running(script(v=QUERY, handler=new)):
        assert await views_by_handler(cli, world) == {new: ["v"]}
        assert (await Materializer(Config(world.url)).caught_up()).ok
    await world.sql("DELETE FROM v WHERE id = 1")
    assert (await cli("verify", "--repair", "--url", world.url))[0] == 0
    assert len(await world.rows("v")) == 3
    assert await views_by_handler(cli, world) == {new: ["v"]}


async def test_a_stopped_handler_keeps_the_views_that_no_other_has_run(cli, world):
    await create_sources(world)
    async with world.running(script(v=QUERY, w=QUERY, handler="a")):
        pass
    async with world.running(script(w=QUERY, handler="b")):
        assert await views_by_handler(cli, world) == {"a": ["v"], "b": ["w"]}
        assert (await cli("scan", "v", "--url", world.url))[0] == 0
        assert await views_by_handler(cli, world) == {"a": ["v"], "b": ["w"]}


async def test_a_dropped_view_hides_no_other_and_its_handler_can_be_retired(cli, world):
    await create_sources(world)
    async with world.running(script(v=QUERY, handler="a") + script(w=QUERY, handler="b")):
        pass
    await world.sql("DROP TABLE v")
    status, out, err = await cli("verify", "--url", world.url)
    assert (status, out) == (1, "w: 3 rows checked, no differences\n") and "view v has no table" in err
    await world.sql(
        "DELETE FROM `mv/handlers` WHERE handler = 'a'u", "DELETE FROM `mv/scans_state` WHERE job_name = 'a'u"
    )
    assert (await cli("verify", "--url", world.url))[0] == 0


async def test_a_view_in_a_destination_hides_neither_the_lag_nor_the_other_views(cli, world):
    await create_sources(world)
    definitions = script(v=QUERY, w=QUERY).replace("`w` AS", "`w` DESTINATION far AS")
    url = ("--url", world.url)
    async with open_world(local=True) as far, world.running(definitions, {"far.ydb.url": far.url}):
        handler = json.loads((await cli("status", "--json", *url))[1])["handlers"]["h"]
        assert handler["state"] == "running" and handler["lag_seconds"] is not None
        assert [(view["filled"], view["parked"]) for view in handler["views"].values()] == [(True, 0), (None, None)]
        assert "w: its state is unknown: DESTINATION far has no database" in (await cli("status", *url))[1]
        await world.sql("DELETE FROM v WHERE id = 1")
        for arguments in (("verify", "v", "--repair"), ("scan", "v"), ("explain", "v"), ("parked", "v")):
            assert (await cli(*arguments, *url))[0] == 0, arguments
        status, _, err = await cli("verify", "w", *url)
        assert status == 1 and "set far.ydb.url in a configuration (-c)" in err
    await world.sql("DELETE FROM v WHERE id = 1")
    assert (await cli("verify", "v", "--repair", *url))[0] == 0
    status, _, err = await cli("scan", "v", *url)
    assert status == 1 and "DESTINATION far has no database" in err
