"""Sessions, parameters, results and injected faults."""

import asyncio

import grpc
import pytest
import ydb
from ydb._grpc.common.ydb_query_v1_pb2_grpc import QueryServiceStub

from materializer.localdb import Status
from materializer.localdb.protos import query_pb
from tests.localdb.client import drain, refused


@pytest.fixture
async def stub(channel):
    return QueryServiceStub(channel)


@pytest.fixture
async def session(stub):
    return (await stub.CreateSession(query_pb.CreateSessionRequest())).session_id


async def execute(stub, session, text, exec_mode="EXEC_MODE_EXECUTE", **members):
    request = query_pb.ExecuteQueryRequest(
        session_id=session, exec_mode=exec_mode, query_content={"text": text}, **members
    )
    return [part async for part in stub.ExecuteQuery(request, wait_for_ready=True)]


async def status_of(*arguments, **members):
    return Status((await execute(*arguments, **members))[-1].status).name


@pytest.fixture
async def table(db):
    await db.run("CREATE TABLE t (id Int32, PRIMARY KEY (id))")


async def test_results_come_in_parts_and_in_no_order(stub, session):
    numbers = "AS_TABLE(ListMap(ListFromRange(0, 2500), ($n) -> (<|n: $n|>)))"
    parts = await execute(
        stub, session, f"SELECT n FROM (SELECT n FROM {numbers} ORDER BY n); SELECT 1 AS x WHERE FALSE"
    )
    found = [row.items[0].int32_value for part in parts for row in part.result_set.rows]
    assert sorted(found) == list(range(2500)) != found
    assert [(part.result_set_index, part.result_set.columns[0].name) for part in parts] == [(0, "n")] * 3 + [(1, "x")]


async def test_an_error_can_follow_parts_with_rows(stub, session):
    parts = await execute(stub, session, "SELECT 1; SELECT Ensure(1, FALSE)")
    assert [(part.status, len(part.result_set.rows)) for part in parts] == [
        (Status.SUCCESS, 1),
        (Status.PRECONDITION_FAILED, 0),
    ]


async def test_a_parameter_must_have_exactly_its_declared_type(db):
    text = "DECLARE $n AS Uint32; DECLARE $maybe AS Utf8?; SELECT $n, $maybe"
    assert await db.rows(text, n=(1, ydb.PrimitiveType.Uint32), extra=5) == [(1, None)]
    with refused("BAD_REQUEST", "type mismatch"):
        await db.run(text, n=(1, ydb.PrimitiveType.Int32))
    with refused("BAD_REQUEST", "Missing value"):
        await db.run(text)


async def test_a_value_must_be_within_its_type(db):
    for value, of in (256, "Uint8"), (50_000, "Date"), ("{", "Json"):
        with refused("BAD_REQUEST", "Invalid value"):
            await db.run("SELECT $p", p=(value, ydb.PrimitiveType[of]))


async def test_an_undeclared_parameter_takes_its_type_from_each_request(db):
    assert [await db.rows("SELECT $p", p=value) for value in (1, "one")] == [[(1,)], [("one",)]]


@pytest.mark.parametrize("server_options", [{"require_declare": True}])
async def test_release_24_4_requires_declare(db):
    with refused("GENERIC_ERROR", "Unknown name: $p"):
        await db.run("SELECT $p", p=1)


async def test_explain_compiles_without_values_and_runs_nothing(db, table, stub, session):
    text = "DECLARE $id AS Int32; UPSERT INTO t (id) VALUES ($id)"
    assert await status_of(stub, session, text, "EXEC_MODE_EXPLAIN") == "SUCCESS"
    assert await status_of(stub, session, "SELECT nothing_here FROM t", "EXEC_MODE_EXPLAIN") == "GENERIC_ERROR"
    assert await db.rows("SELECT * FROM t") == []


async def test_validate_and_parse_are_not_implemented_by_ydb(stub, session):
    for mode in "EXEC_MODE_VALIDATE", "EXEC_MODE_PARSE":
        assert await status_of(stub, session, "SELECT 1", mode) == "BAD_REQUEST"


async def test_a_session_runs_one_request_at_a_time(server, table, stub, session):
    fault = server.faults.hold_writes("DELETE")
    async with asyncio.TaskGroup() as tasks:
        first = tasks.create_task(status_of(stub, session, "DELETE FROM t"))
        await fault.wait()
        assert await status_of(stub, session, "SELECT 1") == "SESSION_BUSY"
        await fault.release()
    assert (first.result(), await status_of(stub, session, "SELECT 1")) == ("SUCCESS", "SUCCESS")


async def test_a_session_ends_with_its_attach_stream(stub, session):
    stream = stub.AttachSession(query_pb.AttachSessionRequest(session_id=session))
    assert (await stream.read()).status == Status.SUCCESS
    await stub.DeleteSession(query_pb.DeleteSessionRequest(session_id=session))
    assert await stream.read() is grpc.aio.EOF
    assert await status_of(stub, session, "SELECT 1") == "BAD_SESSION"


async def test_a_restart_forgets_sessions(server, session):
    await server.restart()
    async with grpc.aio.insecure_channel(
        f"127.0.0.1:{server.port}", [("grpc.use_local_subchannel_pool", 1)]
    ) as channel:
        assert await status_of(QueryServiceStub(channel), session, "SELECT 1") == "BAD_SESSION"


async def test_a_cached_query_follows_a_schema_change(db, table):
    await db.run("UPSERT INTO t (id) VALUES (1); SELECT * FROM t")
    await db.run("ALTER TABLE t ADD COLUMN n Int32")
    assert await db.rows("UPSERT INTO t (id) VALUES (1); SELECT * FROM t") == [(1, None)]


@pytest.mark.parametrize("committed", [False, True])
async def test_undetermined_may_or_may_not_have_committed(db, table, committed):
    db.server.faults.fail_queries("UPSERT", "UNDETERMINED", after_commit=committed)
    with refused("UNDETERMINED"):
        await db.run("UPSERT INTO t (id) VALUES (1)")
    assert await db.rows("SELECT * FROM t") == ([(1,)] if committed else [])


async def test_a_held_write_lands_after_its_time_out_and_reads_pass_meanwhile(db, table):
    fault = db.server.faults.hold_writes(" t", status="TIMEOUT", times=None)
    with refused("TIMEOUT"):
        await db.run("UPSERT INTO t (id) VALUES (1)")
    assert await db.rows("SELECT * FROM t") == []
    assert await fault.release() == [Status.SUCCESS]
    assert await db.rows("SELECT * FROM t") == [(1,)]


async def test_a_late_commit_still_checks_its_locks(db, table):
    fault = db.server.faults.hold_writes("VALUES (1)", status="TIMEOUT")
    async with db.transaction() as transaction:
        await drain(transaction, "SELECT * FROM t WHERE id = 2; UPSERT INTO t (id) VALUES (1)")
        with refused("TIMEOUT"):
            await transaction.commit()
    await db.run("UPSERT INTO t (id) VALUES (2)")
    assert await fault.release() == [Status.ABORTED]
