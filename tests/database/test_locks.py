"""Exclusive locks, and every way to lose one."""

import asyncio
import time

import anyio
import pytest

from materializer.database import DatabaseError, LockBusy, LockLost, TransientError, lock_name, open_database
from materializer.database.retries import retry
from materializer.localdb.coordination.stream import SessionStream
from tests.database.support import NODE, count_calls, make_table, our_tasks, settings_for
from tests.world import until


@pytest.fixture
async def node(server, db):
    await db.ensure_coordination_node(NODE)
    return server.state.coordinator.get(NODE).state


@pytest.fixture
def acquires(monkeypatch):
    """The requests for a semaphore that reach the server."""
    seen, handle = [], SessionStream.handle

    def watch(stream, request):
        if request.HasField("acquire_semaphore"):
            seen.append(request.acquire_semaphore)
        handle(stream, request)

    monkeypatch.setattr(SessionStream, "handle", watch)
    return seen


def lock(db, data="me", *, timeout=10, wait=True):
    return db.lock(NODE, "h", data=data, timeout=timeout, wait=wait)


async def hold(db, data, held, **options):
    async with lock(db, data, **options):
        held.append(data)
        await anyio.sleep_forever()


async def test_a_node_is_created_once_with_its_folders(server, db):
    await asyncio.gather(*(db.ensure_coordination_node("a/b/node") for _ in range(3)))
    creations = count_calls(server, "CreateNode")
    await db.ensure_coordination_node("/local/a/b/node")
    assert (len(server.state.coordinator.nodes), creations.hits) == (1, 0)


async def test_a_path_that_holds_something_else_is_no_node(db):
    await make_table(db)
    with pytest.raises(DatabaseError, match="not a coordination node"):
        await db.ensure_coordination_node("t")


async def test_the_semaphore_is_the_one_that_the_java_tool_takes(db, node, acquires):
    assert lock_name("A/b;.$`'\"()\\") == "A/b_________"
    async with db.lock(NODE, "ydbmv$coordinator", data="coordinator://ё", timeout=10):
        assert await db.lock_owner(NODE, "ydbmv$coordinator") == "coordinator://ё"
    assert (acquires[0].name, acquires[0].count, acquires[0].ephemeral) == ("ydbmv_coordinator", 2**64 - 1, True)


async def test_a_busy_lock_is_refused_and_a_released_one_is_free_at_once(db, node):
    async with lock(db, "first"):
        with pytest.raises(LockBusy, match="`h`"):
            async with lock(db, "second", wait=False):
                pytest.fail("two owners")
        assert await db.lock_owner(NODE, "h") == "first"
    assert await db.lock_owner(NODE, "h") is None
    assert not node.sessions


async def test_owners_take_turns(db, node):
    events = []

    async def visit(name):
        async with lock(db, name):
            events.append(name)
            events.append(await db.lock_owner(NODE, "h"))

    await asyncio.gather(*map(visit, "abcd"))
    assert events[::2] == events[1::2] and sorted(events[::2]) == list("abcd")


async def test_a_lock_and_a_place_in_its_queue_outlast_many_leases(db, node, acquires):
    held = []
    async with asyncio.TaskGroup() as group:
        async with lock(db, timeout=0.6):
            waiter = group.create_task(hold(db, "next", held, timeout=0.6))
            await until(lambda: len(acquires) > 14)
            assert (held, len(node.sessions)) == ([], 2)
        await until(lambda: held)
        assert await db.lock_owner(NODE, "h") == "next"
        waiter.cancel()


@pytest.mark.parametrize("mishap", ["UNAVAILABLE", "CONNECTION_LOST", "restart"])
async def test_a_broken_stream_is_resumed_with_its_lock(server, db, node, acquires, mishap):
    async with lock(db):
        sessions, before = list(node.sessions), len(acquires)
        if mishap == "restart":
            await server.restart()
        else:
            server.faults.drop_coordination_streams(status=mishap)
        await until(lambda: len(acquires) > before)
        assert list(node.semaphores["h"].owners) == sessions
    assert not node.sessions


async def test_a_stalled_stream_is_replaced_before_the_lease_runs_out(server, db, node, acquires):
    async with lock(db, timeout=1):
        streams, before = count_calls(server, "Session"), len(acquires)
        server.faults.silence_coordination_streams()
        await until(lambda: len(acquires) > before)
        assert (streams.hits, len(node.sessions)) == (1, 1)


async def test_an_expired_session_cancels_the_body(server, db, node):
    with pytest.raises(LockLost, match="`h` was lost") as caught:
        async with lock(db):
            server.faults.expire_coordination_sessions(holding="h")
            await anyio.sleep_forever()
    assert caught.value.status == "SESSION_EXPIRED"


async def test_a_loss_is_reported_even_if_the_body_ends_without_noticing(server, db, node):
    with pytest.raises(LockLost):
        async with lock(db):
            server.faults.expire_coordination_sessions()
            with anyio.CancelScope(shield=True):
                await until(lambda: not any("_LockHolder" in repr(task) for task in our_tasks()))


async def test_an_owner_that_is_cut_off_stops_before_the_next_one_starts(server, db, node):
    held = []
    async with asyncio.TaskGroup() as group:
        with pytest.raises(LockLost, match=r"did not confirm it within 0\.5 s"):
            async with lock(db, timeout=0.5):
                silence = server.faults.silence_coordination_streams()
                heir = group.create_task(hold(db, "heir", held))
                await until(lambda: len(node.sessions) == 2)
                server.faults.fail_calls("Session", "UNAVAILABLE", times=None)
                try:
                    await anyio.sleep_forever()
                finally:
                    owners_at_the_end = list(held)
        await until(lambda: held)
        heir.cancel()
    assert (silence.hits, owners_at_the_end) == (1, [])


async def test_an_owner_whose_process_was_paused_beyond_the_lease_stops_at_its_next_await(db, node):
    went_on = False
    with pytest.raises(LockLost):
        async with lock(db, timeout=0.3):
            time.sleep(0.3)  # The pause itself.
            await db.lock_owner(NODE, "h")
            went_on = True
    assert not went_on


async def test_a_waiter_whose_session_expires_queues_again(server, db, node):
    held = []
    async with asyncio.TaskGroup() as group:
        with pytest.raises(LockLost):
            async with lock(db):
                waiter = group.create_task(hold(db, "next", held))
                await until(lambda: len(node.sessions) == 2)
                server.faults.expire_coordination_sessions()
                await anyio.sleep_forever()
        await until(lambda: held)
        assert await db.lock_owner(NODE, "h") == "next"
        waiter.cancel()


async def test_a_waiter_sits_out_an_outage_and_a_single_try_does_not(server, db, node):
    held = []
    await server.stop()
    with pytest.raises(TransientError, match="Cannot take the lock `h`"):
        await hold(db, "once", held, wait=False)
    async with asyncio.TaskGroup() as group:
        waiter = group.create_task(hold(db, "patient", held))
        await server.start()
        await until(lambda: held)
        waiter.cancel()
    assert held == ["patient"]


@pytest.mark.parametrize("queued", [False, True])
async def test_cancelling_frees_the_lock_or_the_place_in_its_queue(server, db, node, queued):
    held = []
    async with open_database(settings_for(server)) as other, anyio.create_task_group() as group:
        group.start_soon(hold, other, "owner", held)
        await until(lambda: held)
        if queued:
            group.start_soon(hold, other, "waiter", held)
            await until(lambda: len(node.sessions) == 2)
        group.cancel_scope.cancel()
    assert (dict(node.sessions), dict(node.semaphores)) == ({}, {})


async def test_an_error_in_the_body_comes_out_as_it_is(db, node):
    with pytest.raises(KeyError):
        async with lock(db):
            raise KeyError
    assert not node.sessions


async def test_a_missing_node_is_an_error_after_one_try(server, db):
    streams = count_calls(server, "Session")
    with pytest.raises(DatabaseError, match="Cannot take the lock `h` on `/local/mv/locks`"):
        await retry(lambda: hold(db, "me", []))
    assert streams.hits == 1
    assert await db.lock_owner(NODE, "h") is None


@pytest.mark.parametrize("timeout", [0, -1, float("inf"), float("nan"), 3600])
async def test_an_impossible_lease_is_refused(db, node, timeout):
    with pytest.raises(DatabaseError) as caught:
        await hold(db, "me", [], timeout=timeout)
    assert caught.value.status == "BAD_REQUEST"
