"""Semaphores. Source: `tx_semaphore_*.cpp` and `tablet_db.cpp` in `ydb/core/kesus/tablet` of ydb-platform/ydb."""

import pytest

from materializer.localdb import Status
from tests.localdb.wire import NODE, CoordinationSession, call


@pytest.fixture
async def sessions(channel):
    await call(channel, "CreateNode", path=NODE)
    return [await CoordinationSession.open(channel) for _ in range(3)]


async def test_a_busy_lock_is_a_success_that_acquired_nothing(sessions):
    owner, other, _ = sessions
    assert (await owner.try_lock()).acquired and (await owner.try_lock()).acquired
    result = await other.try_lock(req_id=7)
    assert (result.req_id, result.status, result.acquired) == (7, Status.SUCCESS, False)
    assert await other.holders() == ([owner.id], [])


async def test_an_ephemeral_semaphore_goes_with_its_last_owner_and_order_ids_grow(sessions):
    session = sessions[0]
    orders = []
    for _ in range(2):
        await session.try_lock(data=b"me")
        (owner,) = (await session.ask("describe", include_owners=True)).semaphore_description.owners
        orders.append(owner.order_id)
        assert owner.data == b"me"
        assert (await session.ask("release")).released
        assert (await session.ask("describe")).status == Status.NOT_FOUND
    assert orders[0] < orders[1]
    assert not (await session.ask("release")).released


async def test_waiters_are_served_in_order_even_if_a_later_one_would_fit(sessions):
    sharer, exclusive, late_sharer = sessions
    await sharer.try_lock(count=1)
    await exclusive.queue()
    await late_sharer.queue(count=1)
    assert await sharer.holders() == ([sharer.id], [exclusive.id, late_sharer.id])
    for leaving, following in (sharer, exclusive), (exclusive, late_sharer):
        await leaving.ask("release")
        assert (await following.outcome()).acquired
        assert (await leaving.holders())[0] == [following.id]


async def test_a_wait_times_out(sessions):
    owner, waiter, _ = sessions
    await owner.try_lock()
    await waiter.queue(timeout_millis=10)
    result = await waiter.outcome()
    assert (result.status, result.acquired) == (Status.SUCCESS, False)


async def test_a_repeated_acquire_aborts_the_earlier_one_and_keeps_its_place(sessions):
    owner, first, second = sessions
    await owner.try_lock()
    await first.queue(req_id=1)
    await second.queue()
    aborted = await first.try_lock(req_id=2, timeout_millis=60_000)
    assert (aborted.req_id, aborted.status) == (1, Status.ABORTED)
    await first.expect("acquire_semaphore_pending")
    await owner.ask("release")
    assert (await first.outcome()).req_id == 2


async def test_lowering_a_count_lets_a_waiter_in(sessions):
    owner, waiter, _ = sessions
    await owner.try_lock()
    await waiter.queue(count=1)
    await owner.try_lock(count=1)
    assert (await waiter.outcome()).acquired


@pytest.mark.parametrize(
    ("action", "members", "status"),
    [
        ("acquire", {"count": 0}, Status.BAD_REQUEST),
        ("acquire", {"count": 2}, Status.BAD_REQUEST),
        ("acquire", {"count": 4}, Status.BAD_REQUEST),
        ("acquire", {"count": 1, "timeout_millis": 86_400_001}, Status.BAD_REQUEST),
        ("acquire", {"count": 1, "ephemeral": True}, Status.PRECONDITION_FAILED),
        ("acquire", {"count": 1, "name": "missing"}, Status.NOT_FOUND),
        ("create", {"limit": 1}, Status.ALREADY_EXISTS),
        ("create", {"limit": 0, "name": "new"}, Status.BAD_REQUEST),
        ("update", {"name": "missing"}, Status.NOT_FOUND),
        ("delete", {}, Status.PRECONDITION_FAILED),
    ],
)
async def test_a_refusal_leaves_the_session_open(sessions, action, members, status):
    session = sessions[0]
    await session.ask("create", limit=3)
    await session.ask("acquire", count=1)
    assert (await session.ask(action, **members)).status == status
    assert await session.holders() == ([session.id], [])


async def test_a_forced_delete_aborts_the_waiters(sessions):
    owner, waiter, _ = sessions
    await owner.ask("create", limit=1)
    await owner.ask("acquire", count=1)
    await waiter.queue(count=1, ephemeral=False)
    assert (await owner.ask("delete", force=True)).status == Status.SUCCESS
    assert (await waiter.outcome()).status == Status.ABORTED


async def test_a_watch_fires_once_for_what_it_watches(sessions):
    actor, watcher, _ = sessions
    await actor.ask("create", limit=1)
    assert (await watcher.ask("describe", req_id=5, watch_data=True)).watch_added
    await actor.ask("acquire", count=1)
    await actor.ask("update", data=b"one")
    await actor.ask("update", data=b"two")
    change = await watcher.expect("describe_semaphore_changed")
    assert (change.req_id, change.data_changed, change.owners_changed) == (5, True, False)
    assert (await watcher.ask("describe")).semaphore_description.data == b"two"
