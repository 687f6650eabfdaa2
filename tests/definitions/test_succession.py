"""Of several definitions that all fit, the one that was put forward last runs, and restarts do not undo that."""

import asyncio
import contextlib
import json

import pytest

from tests.shop import stock
from tests.world import script


def version(mark):
    return script(v=f"SELECT o.id AS id, '{mark}'u AS mark FROM orders AS o")


async def built_from_a(world):
    await stock(world, orders=1)
    async with world.running(version("a")):
        pass


async def set_up(world, marks):
    for mark in marks:
        await world.engine(version(mark)).setup()


async def after_starts(world, marks):
    """The version that the view has after a start with each of these files."""
    found = ""
    for mark in marks:
        async with world.engine(version(mark)).running() as engine:
            await engine.caught_up()
            [(running,)] = await world.rows("v", "mark")
            await world.assert_converges(engine, version(running))
        found += running
    return found


@pytest.mark.parametrize(("setups", "starts"), [("bc", "bc"), ("bc", "cb"), ("ba", "ba"), ("ba", "ab")])
async def test_a_definition_that_a_later_setup_displaced_does_not_come_back(world, setups, starts):
    await built_from_a(world)
    await set_up(world, setups)
    assert await after_starts(world, starts) == setups[-1] * 2


async def test_a_withdrawn_definition_does_not_stand_in_the_way_back_to_the_java_tool(world):
    await built_from_a(world)
    await set_up(world, "ba")
    assert (await world.engine(version("a")).check_migration()).ok


async def test_setup_goes_back_while_the_owner_adopts(world):
    await stock(world, orders=1)
    async with world.running(version("a")) as owner:
        recording = world.faults.delay_queries("(view_path, record, scans", 1)
        await set_up(world, "b")
        async with asyncio.TaskGroup() as group:
            group.create_task(owner.caught_up())
            await recording.wait()
            await set_up(world, "a")
        await world.assert_converges(owner)
    assert await after_starts(world, "b") == "a"


async def test_a_request_that_was_stored_without_a_later_field_is_cleared(world):
    await built_from_a(world)
    await set_up(world, "b")
    [(text,)] = await world.rows("mv/views", "wanted")
    earlier = json.dumps({name: value for name, value in json.loads(text).items() if name != "displaced"})
    await world.sql(f"UPDATE `mv/views` SET wanted = {json.dumps(earlier)}u")
    assert await after_starts(world, "bcc") == "bcc"


@pytest.mark.parametrize("setups", ["b", "bc"])
async def test_a_rebuild_displaces_what_setup_asked_for_before(world, setups):
    await built_from_a(world)
    await set_up(world, setups)
    await world.engine(version("c")).rebuild("v")
    assert await after_starts(world, "bc") == "cc"


@pytest.mark.parametrize("definitions", [None, version("a")], ids=["url", "file"])
async def test_a_rebuild_of_the_same_definition_displaces_nothing(world, definitions):
    await built_from_a(world)
    await set_up(world, "b")
    await world.engine(definitions).rebuild("v")
    assert await after_starts(world, "b") == "b"


async def test_a_file_that_is_deployed_during_a_rebuild_follows_it(world):
    await built_from_a(world)
    await world.engine(version("b")).rebuild("v", hold=True)
    async with world.engine(version("c")).running() as pod:
        await world.assert_converges(pod, version("a"))
        await pod.swap_rebuild("v")
        await world.assert_converges(pod)
    assert await after_starts(world, "bc") == "cc"


async def test_a_cancelled_rebuild_does_not_bring_back_what_its_definition_displaced(world):
    await built_from_a(world)
    await set_up(world, "bc")
    engine = world.engine(version("c"))
    await engine.rebuild("v", hold=True)
    await engine.cancel_rebuild("v")
    assert await after_starts(world, "bc") == "aa"


@pytest.mark.parametrize(("setups", "outcome"), [("c", "c"), ("b", "b"), ("ca", "b")])
async def test_what_setup_asks_for_during_a_rebuild_follows_it(world, setups, outcome):
    await built_from_a(world)
    engine = world.engine(version("b"))
    await engine.rebuild("v", hold=True)
    await set_up(world, setups)
    await engine.swap_rebuild("v")
    assert await after_starts(world, "ab" + setups[0]) == outcome * 3


@pytest.mark.parametrize("adopter", ["owner", "standby", "rebuild"])
async def test_a_standbys_file_that_a_later_definition_passed_by_does_not_come_back(world, adopter):
    await stock(world, orders=1)
    async with contextlib.AsyncExitStack() as first:
        owner = await first.enter_async_context(world.running(version("a")))
        async with world.engine(version("b")).running() as standby:
            if adopter == "standby":
                await owner.pause("h")
            await (world.engine(version("c")).rebuild("v") if adopter == "rebuild" else set_up(world, "c"))
            if adopter == "owner":
                await owner.caught_up()
            await first.aclose()
            await standby.resume("h")
            await world.assert_converges(standby, version("c"))
    assert await after_starts(world, "bc") == "cc"


async def test_a_file_that_only_a_command_has_read_is_still_adopted(world):
    await built_from_a(world)
    await set_up(world, "b")
    await world.engine(version("c")).scan("v")
    assert await after_starts(world, "c") == "c"


async def test_a_standby_that_started_after_setup_is_newer_than_what_setup_asked_for(world):
    await stock(world, orders=1)
    async with contextlib.AsyncExitStack() as old:
        await old.enter_async_context(world.running(version("a")))
        await world.engine(version("b")).setup()
        async with world.engine(version("c")).running() as newer:
            await world.assert_converges(newer, version("b"))
            await old.aclose()
            await world.assert_converges(newer)
