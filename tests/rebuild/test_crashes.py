"""An owner that dies at any point, under writes, with a reader watching."""

import asyncio
import contextlib
import itertools
import os
import signal
import sys

import pytest

from tests.rebuild import traps
from tests.rebuild.test_rebuilding import tables
from tests.rebuild.traps import POINTS
from tests.shop import JOINED, ORDERS, VIEW_WRITE, set_status, stock
from tests.world import script, until

NEW = script(v=JOINED.replace("SELECT", "SELECT o.code AS code,"))
SETTINGS = {"view.v.key": "status, id", "view.v.index.by_code": "code"}
ROWS = 30
KILLS = POINTS if os.environ.get("KILL_EVERYWHERE") else ["after-swapping", "after-rename"]


class Trap:
    """Stops the owner dead at each point, the first time that it gets there."""

    def __init__(self, patch):
        self.sprung = []
        traps.set_traps(patch.setattr, self._maybe_hang)

    async def _maybe_hang(self, point):
        if point in POINTS and point not in self.sprung:
            self.sprung.append(point)
            await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def traffic(world):
    """The writes keep the set of orders, so the reader must always find every one."""
    looks = []

    async def write():
        for number in itertools.count():
            await set_status(world, number % ROWS, f"s{number % 7}")
            await asyncio.sleep(0.03)

    async def read():
        while True:
            looks.append(sorted(row["id"] for row in await world.sql("SELECT id FROM v")))
            await asyncio.sleep(0.02)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(write()), group.create_task(read())]
        yield
        for task in tasks:
            task.cancel()
    assert len(looks) > 10
    assert [look for look in looks if look != list(range(ROWS))] == []


async def test_the_owner_dies_on_both_sides_of_every_step(world, monkeypatch):
    await stock(world, orders=ROWS)
    async with world.running(ORDERS):
        pass
    trap, files = Trap(monkeypatch), itertools.cycle([ORDERS, NEW, NEW])
    await world.engine(NEW, SETTINGS).rebuild("v", wait=False)
    async with traffic(world):
        for count in range(1, len(POINTS) + 1):
            async with world.engine(next(files)).running():
                await until(lambda: len(trap.sprung) >= count)  # noqa: B023
    assert trap.sprung == POINTS
    async with world.engine(ORDERS).running() as engine:
        await world.assert_converges(engine, NEW)
    table = await world.describe("v")
    assert (table.primary_key, len(table.indexes), await tables(world)) == (["status", "id"], 2, ["v", "v_old"])


@pytest.mark.timeout(60 * len(KILLS))
async def test_the_owners_process_is_killed(world, tmp_path):
    await stock(world, orders=ROWS)
    async with world.running(ORDERS):
        pass
    await world.engine(NEW, SETTINGS).rebuild("v", wait=False)
    async with traffic(world):
        for point, definitions in zip(KILLS, itertools.cycle([ORDERS, NEW, NEW])):
            (file := tmp_path / "views.sql").write_text(definitions)
            arguments = (traps.__file__, point, "run", "--url", world.url, "--definitions", file)
            owner = await asyncio.create_subprocess_exec(sys.executable, *arguments)
            try:
                assert await asyncio.wait_for(owner.wait(), 60) == -signal.SIGKILL
            finally:
                with contextlib.suppress(ProcessLookupError):
                    owner.kill()
            if KILLS is not POINTS:  # The short run does not wait for the lock's time-out.
                world.faults.expire_coordination_sessions()
    async with world.engine(ORDERS).running() as engine:
        await world.assert_converges(engine, NEW)
    table = await world.describe("v")
    assert (table.primary_key, len(table.indexes), await tables(world)) == (["status", "id"], 2, ["v", "v_old"])


@pytest.mark.parametrize("landed", [True, False])
async def test_a_rename_with_an_unknown_outcome_is_settled_by_the_table_itself(world, landed):
    await stock(world, orders=ROWS)
    async with world.running(ORDERS) as owner:
        fault = world.faults.fail_calls("RenameTables", "TIMEOUT", after_commit=landed)
        async with traffic(world):
            await world.engine(NEW, SETTINGS).rebuild("v")
        assert fault.hits == 1
        await world.assert_converges(owner, NEW)


async def test_a_write_for_the_old_table_cannot_land_in_the_new(world):
    await stock(world)
    async with world.running(ORDERS) as owner:
        new = world.engine(NEW)
        await new.rebuild("v", hold=True)
        late = world.faults.hold_writes(VIEW_WRITE + " ", status="TIMEOUT")
        await set_status(world, 1, "stale")
        await late.wait()
        await set_status(world, 1, "fresh")
        await new.swap_rebuild("v")
        await owner.caught_up()
        await late.release()
        await world.assert_converges(owner, NEW)


async def test_a_new_request_finishes_an_interrupted_swap_and_then_is_carried_out(world):
    await stock(world)
    async with world.running(ORDERS):
        stuck = world.faults.delay_calls("RenameTables", 3600)
        await world.engine(NEW).rebuild("v", wait=False)
        await stuck.wait()
    newer = NEW.replace("SELECT", "SELECT c.id AS customer,")
    assert len((await world.engine(newer).rebuild("v")).old_tables) == 2
    assert await world.differences(newer) == {}
