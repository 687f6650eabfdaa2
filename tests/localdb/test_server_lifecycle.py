"""Starting, stopping and keeping data. As in YDB, whatever was committed survives a crash whole."""

import asyncio
import sys

import grpc
import pytest

from materializer.localdb import LocalServer, StartError, Status
from materializer.localdb.namespace import Kind
from materializer.localdb.status import YdbError
from tests.localdb.wire import FEED, NODE, CoordinationSession, Reader, call, make_feed, publish

WRITER = """
import asyncio, itertools, sys
from materializer.localdb import LocalServer

async def main():
    async with LocalServer(data=sys.argv[1], cdc_delay=60) as server:
        disk, topic = server.state.disk, server.state.broker.get("t/f")
        for number in itertools.count(1):
            with disk.transaction():
                disk.put("rows", b"%d" % number, b"")
                topic.publish(b"%d" % number, b"change")
            if number == 200:
                print(flush=True)

asyncio.run(main())
"""


async def test_a_busy_port_or_folder_is_one_clear_error(tmp_path, capfd):
    async with LocalServer(data=tmp_path / "one") as server:
        with pytest.raises(StartError, match=f"127.0.0.1:{server.port}: Address already in use"):
            await LocalServer(port=server.port, data=tmp_path / "two").start()
        with pytest.raises(StartError, match="in use by another local server"):
            await LocalServer(data=tmp_path / "one").start()
    async with LocalServer(data=tmp_path / "one"), LocalServer(data=tmp_path / "two"):
        assert not capfd.readouterr().err


async def test_a_folder_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "localdb.sqlite").write_text("not a database" * 100)
    with pytest.raises(StartError, match="Cannot use the data folder"):
        await LocalServer(data=tmp_path).start()


@pytest.mark.parametrize("options", [{"partitions": 0}, {"cdc_delay": -1}, {"port": 70_000}, {"barrier_interval": 0}])
def test_senseless_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LocalServer(**options)


async def test_no_task_or_timer_outlives_a_busy_server():
    loop = asyncio.get_running_loop()
    tasks = asyncio.all_tasks()
    server = LocalServer(cdc_delay=60)
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        publish(make_feed(server, barrier_interval=1), range(10))
        await call(channel, "CreateNode", path=NODE)
        streams = [await Reader.open(channel), await CoordinationSession.open(channel)]
        await server.close()
        assert {await stream.transport_status() for stream in streams} == {grpc.StatusCode.UNAVAILABLE}
    assert asyncio.all_tasks() == tasks
    assert not [timer for timer in loop._scheduled if not timer.cancelled()]


@pytest.mark.parametrize("server_options", [{"cdc_delay": 0.05}])
async def test_a_restart_drops_streams_and_keeps_the_port_locks_and_late_records(server, channel):
    topic = make_feed(server, partitions=1)
    port = server.port
    await call(channel, "CreateNode", path=NODE)
    session = await CoordinationSession.open(channel)
    await session.try_lock()
    publish(topic, range(3))
    await server.restart()
    assert await session.transport_status() == grpc.StatusCode.UNAVAILABLE
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        assert await (await CoordinationSession.open(channel, session_id=session.id)).holders() == ([session.id], [])
        reader = await Reader.open(channel)
        await reader.accept()
        assert await reader.offsets(3) == [0, 1, 2]


async def test_a_data_folder_keeps_feeds_positions_and_the_clock(tmp_path):
    async with LocalServer(data=tmp_path) as server:
        topic = make_feed(server, partitions=1, records=4)
        server.faults.expire_feed()
        publish(topic, [4, 5])
        topic.commit("c", topic.partitions[0], 5)
        server.faults.split_partition(FEED)
        settings = topic.settings
        created_at = topic.entry.created_at
        last = server.state.clock.tick()
    async with LocalServer(data=tmp_path) as server:
        topic = server.state.broker.get(FEED)
        assert (topic.settings, topic.entry.created_at) == (settings, created_at)
        assert (topic.partitions[0].start, topic.partitions[0].record(5)) == (4, b"5")
        assert server.state.clock.tick() > last


async def test_rows_and_their_records_survive_a_kill_together(tmp_path):
    async with LocalServer(data=tmp_path) as server:
        make_feed(server)
    writer = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WRITER, tmp_path, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await writer.stdout.readline()
        with pytest.raises(StartError, match="in use"):
            await LocalServer(data=tmp_path).start()
    finally:
        writer.kill()
        await writer.communicate()
    async with LocalServer(data=tmp_path) as server:
        records = sum(partition.end for partition in server.state.broker.get(FEED).partitions)
        assert records == len(list(server.state.disk.items("rows"))) >= 200


async def test_a_moved_path_keeps_its_own_permissions_and_inherits_its_new_directorys(server):
    """`ydb/core/tx/schemeshard/schemeshard__operation_move_table.cpp`"""
    namespace = server.state.namespace
    table = namespace.create("a/b/t", Kind.TABLE, "ann")
    folder = namespace.create("c", Kind.DIRECTORY)
    table.permissions["bob"] = ["ydb.generic.read"]
    folder.permissions["eve"] = ["ydb.generic.write"]
    described = namespace.describe(namespace.move("a/b/t", "/local/c/u"))
    assert (described.name, described.owner, namespace.children("a/b")) == ("u", "ann", [])
    assert [grant.subject for grant in described.effective_permissions] == ["eve", "bob"]


@pytest.mark.parametrize("path", ["t", "t/under", "/elsewhere/t", "a b/t", "../t", "x" * 256])
async def test_an_impossible_path_is_a_scheme_error(server, path):
    server.state.namespace.create("t", Kind.TABLE)
    with pytest.raises(YdbError) as refusal:
        server.state.namespace.create(path, Kind.TABLE)
    assert refusal.value.status == Status.SCHEME_ERROR
    assert [entry.name for entry in server.state.namespace.children("/local")] == ["t"]
