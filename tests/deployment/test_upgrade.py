"""A process of the release c841c32 beside one of this release."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from materializer import ConfigError
from tests.deployment.pods import NAMES, marked, owns, rename, scans_of
from tests.release.record import unpack
from tests.shop import handler_status, set_status
from tests.world import script


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c841c32")
    try:
        unpack("c841c32", folder)
    except (subprocess.CalledProcessError, FileNotFoundError):
        pytest.skip("it needs the git history")
    return folder


@pytest.fixture
async def released(world, source):
    """Gives a command to the released pod, and waits for its end."""
    arguments = (sys.executable, "-P", Path(__file__).with_name("released_pod.py"), world.url)
    environment = {**os.environ, "PYTHONPATH": str(source)}
    child = await asyncio.create_subprocess_exec(
        *arguments, cwd=source, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    async def command(name, file=None):
        child.stdin.write(f"{json.dumps([name, file])}\n".encode())
        assert await asyncio.wait_for(child.stdout.readline(), 60) == b"done\n"

    yield command
    with contextlib.suppress(ProcessLookupError):
        child.kill()
    await child.wait()


async def test_the_lock_goes_to_and_fro_and_the_last_setup_stands(world, pods, released):
    async def assert_runs(mark, scans):
        await set_status(world, 1, f"{mark}{next(changes)}")
        await released("wait")
        await world.assert_converges(new, marked(mark))
        assert await scans_of(world, "v") == scans

    async def hand_to_new():
        await released("stop")
        await owns(new)
        await released("start", marked("a"))

    async def hand_to_released():
        await pods.stop(new)
        await released("wait")
        return await pods.start(marked("b"))

    changes = iter(range(100))
    await released("setup", marked("a"))
    await released("start", marked("a"))
    await released("wait")
    new = await pods.start(marked("a"))
    await hand_to_new()
    await assert_runs("a", scans=1)

    await world.engine(marked("b")).setup()
    await assert_runs("b", scans=2)
    new = await hand_to_released()
    await assert_runs("b", scans=2)

    await world.engine(marked("c")).setup()
    await assert_runs("c", scans=3)
    await hand_to_new()
    await assert_runs("c", scans=3)

    await released("setup", marked("d"))
    await assert_runs("d", scans=4)
    new = await hand_to_released()
    await released("setup", marked("e"))
    await assert_runs("e", scans=5)
    await hand_to_new()
    await assert_runs("e", scans=5)
    assert (await world.engine(marked("e")).check_migration()).ok
    assert "not built from this definition" in (await new.check_migration()).outstanding[0]


async def test_a_view_that_a_released_owner_lacks_is_unkept_until_a_new_pod_owns(world, pods, released):
    before = marked("a")
    after = script(v="SELECT o.id AS id, o.status AS status, 'a'u AS mark FROM orders AS o", w=NAMES)
    await released("setup", before)
    await released("start", before)
    await released("wait")
    await world.engine(after).setup()
    new = await pods.start(after)
    status = await handler_status(new, lambda status: status.cause == "unkept view")
    assert "an older release" in status.views["w"].unkept
    with pytest.raises(ConfigError, match="Nobody keeps the view w"):
        await new.caught_up()

    await released("stop")
    await world.assert_converges(new)
    await released("start", before)
    await pods.stop(new)
    await rename(world, 1, "while the released pod owns")
    await released("wait")
    new = await pods.start(after)
    await released("stop")
    await world.assert_converges(new)
    assert await scans_of(world, "v") == 1
