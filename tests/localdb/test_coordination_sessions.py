"""Nodes and sessions. Sources, in ydb-platform/ydb: `ydb/services/kesus/grpc_service.cpp` and
`ydb/core/kesus/tablet/tx_session_attach.cpp`."""

import time

import grpc
import pytest

from materializer.localdb import LocalServer, Status
from materializer.localdb.protos import coordination_pb
from tests.localdb.wire import NODE, CoordinationSession, call


@pytest.fixture(autouse=True)
async def node(channel):
    assert await call(channel, "CreateNode", path=NODE, config={"self_check_period_millis": 700}) == Status.SUCCESS


async def test_a_node_is_created_once_altered_and_dropped(channel):
    assert await call(channel, "CreateNode", path=NODE) == Status.SUCCESS
    await call(channel, "AlterNode", path=NODE, config={"session_grace_period_millis": 2000})
    config = (await call(channel, "DescribeNode", coordination_pb.DescribeNodeResult, path=NODE)).config
    assert (config.self_check_period_millis, config.session_grace_period_millis) == (700, 2000)
    session = await CoordinationSession.open(channel)
    assert await call(channel, "DropNode", path=NODE) == Status.SUCCESS
    await session.failure()
    assert await (await CoordinationSession.connect(channel)).failure() == Status.SCHEME_ERROR


async def test_the_first_message_must_start_a_session(channel):
    session = CoordinationSession(channel, "Session")
    await session.send(ping={})
    assert await session.transport_status() == grpc.StatusCode.INVALID_ARGUMENT


async def test_the_server_pings_until_a_pong_is_missed(channel):
    session = await CoordinationSession.open(channel, timeout_millis=600)
    await session.send(pong={"opaque": (await session.expect("ping")).opaque})
    await session.expect("ping")
    assert await session.failure() == Status.TIMEOUT


async def test_a_ping_is_echoed_and_a_wrong_pong_is_fatal(channel):
    session = await CoordinationSession.open(channel)
    await session.send(ping={"opaque": 7})
    assert (await session.expect("pong")).opaque == 7
    await session.send(pong={"opaque": 7})
    assert await session.failure() == Status.BAD_REQUEST


@pytest.mark.parametrize(
    ("start", "status"),
    [
        ({"protection_key": b"other"}, Status.BAD_SESSION),
        ({"seq_no": 4}, Status.BAD_SESSION),
        ({"session_id": 99}, Status.SESSION_EXPIRED),
        ({"protection_key": b"k" * 17}, Status.BAD_REQUEST),
        ({"timeout_millis": 30 * 60_000 + 1}, Status.BAD_REQUEST),
    ],
)
async def test_a_bad_resume_leaves_the_session_alone(channel, start, status):
    owner = await CoordinationSession.open(channel, protection_key=b"key", seq_no=5)
    other = await CoordinationSession.connect(
        channel, **{"session_id": owner.id, "protection_key": b"key", "seq_no": 6, **start}
    )
    assert await other.failure() == status
    assert (await owner.try_lock()).acquired


async def test_resuming_takes_the_session_and_its_lock_from_the_old_stream(channel):
    old = await CoordinationSession.open(channel)
    await old.try_lock()
    new = await CoordinationSession.open(channel, session_id=old.id, seq_no=1)
    assert await old.failure() == Status.BAD_SESSION
    assert await new.holders() == ([old.id], [])


async def test_a_broken_stream_keeps_its_lock_for_the_timeout(channel):
    owner = await CoordinationSession.open(channel, timeout_millis=300)
    waiter = await CoordinationSession.open(channel)
    await owner.try_lock()
    broken_at = time.monotonic()
    owner.call.cancel()
    await waiter.queue()
    assert (await waiter.outcome()).acquired
    assert time.monotonic() - broken_at >= 0.29
    assert await (await CoordinationSession.connect(channel, session_id=owner.id)).failure() == Status.SESSION_EXPIRED


async def test_stopping_a_session_frees_its_lock_at_once(channel):
    owner = await CoordinationSession.open(channel)
    waiter = await CoordinationSession.open(channel)
    await owner.try_lock()
    await waiter.queue()
    await owner.send(session_stop={})
    assert (await owner.expect("session_stopped")).session_id == owner.id
    assert (await waiter.outcome()).acquired


async def test_fault_drops_streams_and_not_sessions(server, channel):
    session = await CoordinationSession.open(channel)
    await session.try_lock()
    assert server.faults.drop_coordination_streams().hits == 1
    assert await session.failure() == Status.UNAVAILABLE
    assert await (await CoordinationSession.open(channel, session_id=session.id)).holders() == ([session.id], [])


async def test_fault_expires_the_owner_of_a_lock(server, channel):
    owner = await CoordinationSession.open(channel)
    waiter = await CoordinationSession.open(channel)
    await owner.try_lock()
    await waiter.queue()
    assert server.faults.expire_coordination_sessions(holding="lock").hits == 1
    assert await owner.failure() == Status.SESSION_EXPIRED
    assert (await waiter.outcome()).acquired


async def test_fault_cuts_off_an_owner_that_then_loses_its_lock(server, channel):
    owner = await CoordinationSession.open(channel, timeout_millis=300)
    await owner.try_lock()
    with server.faults.silence_coordination_streams():
        waiter = await CoordinationSession.open(channel)
        await waiter.queue()
        assert (await waiter.outcome()).acquired
    assert await owner.failure() == Status.TIMEOUT


async def test_a_new_server_on_the_same_data_keeps_sessions_for_a_grace_period(tmp_path):
    async with LocalServer(data=tmp_path) as server, grpc.aio.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        await call(channel, "CreateNode", path=NODE, config={"session_grace_period_millis": 1000})
        waiter = await CoordinationSession.open(channel)
        owner = await CoordinationSession.open(channel, timeout_millis=300)
        await owner.try_lock()
        await waiter.queue()
    began = time.monotonic()
    async with LocalServer(data=tmp_path) as server, grpc.aio.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        resumed = await CoordinationSession.open(channel, session_id=waiter.id, seq_no=1)
        assert await resumed.holders() == ([owner.id], [waiter.id])
        await resumed.queue()
        assert (await resumed.outcome()).acquired
        assert time.monotonic() - began >= 1.29
        assert (await CoordinationSession.open(channel)).id > owner.id
