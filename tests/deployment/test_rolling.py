"""Old and new pods side by side, while a deploy adds, removes or renames something."""

import time

import pytest

from materializer import ConfigError
from materializer.store.documents import Document
from materializer.store.handlers import HandlerTable
from tests.cluster.support import POLLING
from tests.deployment.pods import (
    CODES,
    ONE_VIEW,
    STATUSES,
    TWO_VIEWS,
    marked,
    owns,
    reading_own_writes,
    rename,
    scans_of,
)
from tests.shop import JOINED, handler_status, set_status, status_of, stock
from tests.world import script

WITH_INPUT = script(v=JOINED)
WITHOUT_INPUT = WITH_INPUT.replace(", INPUT `customers` CHANGEFEED feed AS STREAM", "")
ADDITIONS = {"view": (ONE_VIEW, TWO_VIEWS, "w"), "input": (WITHOUT_INPUT, WITH_INPUT, "v")}


async def create_without_deploying(world, file):
    for statement in await world.engine(file).setup(dry_run=True):
        await world.sql(statement)


@pytest.mark.parametrize("added", ADDITIONS)
async def test_an_old_owner_takes_up_what_setup_adds(world, pods, added):
    before, after, _ = ADDITIONS[added]
    old = await pods.deploy(before)
    await rename(world, 0, "before the deploy")
    new = await pods.deploy(after)
    await rename(world, 1, "after it")
    await new.sync_rows("customers", [(1,)])
    assert not await world.differences(after)
    assert (await old.status()).handlers["h"].here == "running"
    assert not any(view.unkept for view in (await new.status()).views.values())

    await pods.stop(new, old)
    restarted = await pods.start(before)
    await rename(world, 2, "after a restart")
    await world.assert_converges(restarted, after)


@pytest.mark.parametrize("cluster", [False, True], ids=["local", "job"])
@pytest.mark.parametrize("added", ADDITIONS)
async def test_what_only_a_standbys_file_adds_is_unkept_until_that_is_the_owner(world, pods, added, cluster):
    before, after, view = ADDITIONS[added]
    await world.engine(before).setup()
    old = await pods.start(before, POLLING, cluster=cluster)
    if cluster:
        await old.start_job("h")
    await old.caught_up()
    await create_without_deploying(world, after)
    new = await pods.start(after, POLLING, cluster=cluster)
    await rename(world, 1, "unseen")

    status = await handler_status(new, lambda status: status.cause == "unkept view")
    assert "the handler h runs without it" in status.views[view].unkept
    for wait in (new.caught_up(timeout=10), new.sync_rows("customers", [(1,)], timeout=10)):
        with pytest.raises(ConfigError, match=f"Nobody keeps the view {view}.* runs without it.*materializer apply"):
            await wait
    await new.sync_rows("orders", [(1,)])
    await old.caught_up()

    await pods.stop(old)
    await world.assert_converges(new)
    assert (await new.status()).views[view].unkept is None


@pytest.mark.parametrize("asker", ["owner", "standby"])
async def test_old_pods_waits_leave_out_a_view_that_was_removed(world, pods, asker, caplog):
    before = script(v=STATUSES, w=CODES, x="SELECT c.id AS id FROM customers AS c")
    owner = await pods.deploy(before)
    old = owner if asker == "owner" else await pods.start(before)
    async with reading_own_writes(world, old, 1):
        await pods.deploy(ONE_VIEW)
    await world.assert_converges(old, ONE_VIEW)
    assert "view w: nobody keeps it, so waits leave it out" in caplog.text
    assert "a later deploy has removed it" in (await old.status()).views["w"].unkept
    with pytest.raises(ConfigError, match=r"Nobody keeps the view x.*a later deploy has removed it"):
        await old.sync_rows("customers", [(1,)], timeout=10)


@pytest.mark.parametrize("by", ["setup", "file"])
@pytest.mark.parametrize("consumer", ["same", "another"])
async def test_a_renamed_handler_takes_its_views_once_and_old_pods_waits_follow(world, pods, consumer, by):
    def file(handler, consumer):
        return script(v=STATUSES, w=CODES).replace("HANDLER h", f"HANDLER {handler} CONSUMER {consumer}")

    before, after = file("h", "same"), file("renamed", consumer)
    old = await pods.deploy(before)
    standby = await pods.start(before)
    scans = [await scans_of(world, view) for view in "vw"]
    async with reading_own_writes(world, old, 0), reading_own_writes(world, standby, 1):
        await (world.engine(after).setup() if by == "setup" else create_without_deploying(world, after))
        await old.caught_up()
        assert (await old.status()).views["v"].unkept is None
        new = await pods.start(after)
        await owns(new, "renamed")
        async with reading_own_writes(world, new, 2):
            await old.caught_up()
    await pods.stop(old)
    await owns(standby)
    await set_status(world, 0, "last")
    await world.assert_converges(standby)
    assert set((await standby.status()).handlers["renamed"].views) == {"v", "w"}
    assert [await scans_of(world, view) - 1 for view in "vw"] == scans


async def test_an_old_pod_waits_beside_a_new_view_in_a_destination_that_it_has_no_settings_for(world, pods):
    after = script(v=STATUSES, w=CODES).replace("VIEW `w`", "VIEW `w` DESTINATION far")
    await world.engine(ONE_VIEW).setup()
    await pods.deploy(after, {"far.ydb.url": world.url})
    old = await pods.start(ONE_VIEW)
    await set_status(world, 1, "paid")
    await old.sync_rows("orders", [(1,)])
    await world.assert_converges(old, after)


async def marks_after_starts(world, pods, marks):
    found = ""
    for mark in marks:
        engine = await pods.start(marked(mark))
        await engine.caught_up()
        [(running,)] = set(await world.rows("v", "mark"))
        assert not await world.differences(marked(running))
        await pods.stop(engine)
        found += running
    return found


async def hold_rebuild(world, mark):
    engine = world.engine(marked(mark))
    assert (await engine.rebuild("v", hold=True)).is_active
    return engine


async def test_a_setup_from_a_host_whose_clock_is_ahead_does_not_keep_a_later_file_out(world, pods, monkeypatch):
    await pods.stop(await pods.deploy(marked("a")))
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() + 30)
        await world.engine(marked("b")).setup()
    assert await marks_after_starts(world, pods, "bcbc") == "bccc"


async def test_a_file_that_was_seen_during_a_rebuild_does_not_return_after_a_later_one(world, pods):
    await pods.stop(await pods.deploy(marked("a")))
    rebuilder = await hold_rebuild(world, "a")
    assert await marks_after_starts(world, pods, "b") == "a"
    await rebuilder.swap_rebuild("v")
    assert await marks_after_starts(world, pods, "cbc") == "ccc"


async def test_a_setup_during_a_rebuild_outranks_a_file_that_was_seen_before_it(world, pods):
    await pods.stop(await pods.deploy(marked("a")))
    rebuilder = await hold_rebuild(world, "b")
    pod = await pods.start(marked("c"))
    await owns(pod)
    await rebuilder.setup()
    await rebuilder.swap_rebuild("v")
    await world.assert_converges(pod, marked("b"))
    await pods.stop(pod)
    assert await marks_after_starts(world, pods, "c") == "b"


async def test_the_file_of_a_standby_that_never_owned_does_not_return_after_a_later_one(world, pods):
    owner = await pods.deploy(marked("a"))
    await pods.stop(await pods.start(marked("b")), owner)
    assert await marks_after_starts(world, pods, "cbc") == "ccc"


async def test_sync_rows_in_an_owner_reads_nothing_about_the_deployment(world, monkeypatch):
    await stock(world, orders=3)
    async with world.running(TWO_VIEWS) as owner:
        await owner.sync_rows("orders", [(1,)])
        for name in ("read", "row"):
            monkeypatch.setattr(HandlerTable, name, None)
        monkeypatch.setattr(Document, "read", None)
        await set_status(world, 1, "paid")
        await owner.sync_rows("orders", [(1,)])
        monkeypatch.undo()
        assert await status_of(world, 1) == "paid"
