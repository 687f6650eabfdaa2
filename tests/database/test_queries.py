"""Queries, transactions and their sessions, under faults, time-outs and cancellation."""

import asyncio
import contextlib
import logging

import anyio
import pytest

from materializer.database import Backoff, DatabaseError, Rows, TransientError, open_database, sdk
from materializer.database.retries import RetryPolicy, retry
from materializer.localdb.services.query import QueryService
from materializer.localdb.status import Status, YdbError
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query
from tests.database.support import (
    NODE,
    count_calls,
    make_feed,
    make_table,
    our_tasks,
    rows_of,
    settings_for,
    upsert,
)
from tests.world import until

ONE = Query("SELECT 1 AS one")
ALL = Query("SELECT k, v FROM t")
ROW = {"rows": [(1, "a")]}


@pytest.fixture
async def table(db):
    return await make_table(db)


@pytest.fixture
def ending(monkeypatch):
    """Ask for it before the server. Then put in it how the next query ends: `(parts to send, error or None)`."""
    endings, execute = [], QueryService.execute_query

    async def execute_query(service, request, call):
        count, error = endings.pop() if endings else (None, None)
        for part in [part async for part in execute(service, request, call)][:count]:
            yield part
        if error:
            raise YdbError(error, "after some parts")

    monkeypatch.setattr(QueryService, "execute_query", execute_query)
    return endings


async def test_each_select_gives_one_result_however_many_parts_it_came_in(db, table):
    await db.write(upsert(table), {"rows": [(k, str(k)) for k in range(2500)]})
    text = "SELECT k, v FROM t; SELECT v FROM t WHERE k = -1; SELECT k FROM t WHERE k = 7"
    everything, nothing, one = await db.read(Query(text))
    assert sorted(everything.tuples()) == [(k, str(k)) for k in range(2500)]
    assert (nothing.tuples(), nothing.columns) == ([], (Column("v", Type("Utf8", True)),))
    assert one.tuples() == [(7,)]


async def test_rows_are_cut_joined_and_sent_back_undecoded(db, table):
    copy, values = await make_table(db, "copy"), [(k, "x" * (500 if k == 3 else k) or None) for k in range(20)]
    await db.write(upsert(table), {"rows": values})
    [rows] = await db.read(Query("SELECT k, v FROM t ORDER BY k"))
    pieces = list(rows.slices(max_rows=6, max_bytes=100))
    assert all(len(piece) <= 6 and (piece.byte_size() <= 100 or len(piece) == 1) for piece in pieces)
    assert rows.take([3, 0]).tuples([0]) == [(3,), (0,)]
    for batch in Rows.concat([]), rows.take([]), Rows.concat(pieces):
        await db.write(upsert(copy), {"rows": batch})
    assert await rows_of(db, copy) == values


async def test_rows_that_do_not_fit_their_parameter_are_not_sent(server, db, table):
    [swapped, nulls] = await db.read(Query("SELECT 'a'u AS v, 1 AS k; SELECT CAST(NULL AS Int32) AS k, 'a'u AS v"))
    queries = server.faults.delay_queries("", 0, times=None)
    for rows in swapped, nulls, [(None, "a")], [(1,)], [(2**31, "a")], [("1", "a")], [(1, "\ud800")], None:
        with pytest.raises(DatabaseError) as caught:
            await db.write(upsert(table), {"rows": rows})
        assert not isinstance(caught.value, TransientError)
    with pytest.raises(DatabaseError, match=r"\$rows"):
        await db.write(upsert(table))
    assert queries.hits == 0


@pytest.mark.parametrize(("kind", "value"), [("Uint64", 2**64 - 1), ("Int8", 0), ("Timestamp", 1), ("Utf8", None)])
async def test_a_parameter_has_the_declared_type_and_not_a_guessed_one(db, kind, value):
    declared = Type(kind, value is None)
    [rows] = await db.read(Query("SELECT $p AS p", {"p": declared}), {"p": value})
    assert (rows.columns[0].type, rows.tuples()) == (declared, [(value,)])


async def test_explain_compiles_without_running(db, table):
    assert await db.explain(upsert(table))
    await db.explain(Query("UPSERT INTO t (k) VALUES (1)"))
    with pytest.raises(DatabaseError, match="absent") as caught:
        await db.explain(Query("SELECT absent FROM t"))
    assert not isinstance(caught.value, TransientError)
    assert await rows_of(db, table) == []


async def test_a_snapshot_stays_the_same_and_refuses_writes(db, table):
    async with db.snapshot() as snapshot:
        [before] = await snapshot.read(ALL)
        await db.write(upsert(table), ROW)
        [after] = await snapshot.read(ALL)
    assert (len(before), len(after)) == (0, 0)
    with pytest.raises(DatabaseError):
        await db.read(upsert(table), ROW)


async def test_a_transaction_that_is_not_committed_is_rolled_back_and_its_session_kept(server, db, table):
    sessions, rollbacks = count_calls(server, "CreateSession"), count_calls(server, "RollbackTransaction")
    for error in None, KeyError:
        with contextlib.suppress(KeyError):
            async with db.transaction() as transaction:
                await transaction.read(upsert(table), ROW)
                if error:
                    raise error
    assert (await rows_of(db, table), sessions.hits, rollbacks.hits) == ([], 0, 2)
    with pytest.raises(DatabaseError, match="is over"):
        await transaction.read(ONE)


async def test_a_conflict_aborts_the_transaction_for_good(db, table):
    async with db.transaction() as transaction:
        await transaction.read(ALL)
        await db.write(upsert(table), ROW)
        with pytest.raises(TransientError) as caught:
            await transaction.commit(upsert(table), {"rows": [(2, "b")]})
        with pytest.raises(DatabaseError, match="is over"):
            await transaction.commit(ONE)
    assert (caught.value.status, caught.value.outcome_unknown) == ("ABORTED", False)
    assert await rows_of(db, table) == [(1, "a")]


@pytest.mark.parametrize(
    ("statuses", "unknown"),
    [
        ("ABORTED UNAVAILABLE OVERLOADED BAD_SESSION SESSION_BUSY", False),
        ("UNDETERMINED TIMEOUT CANCELLED SESSION_EXPIRED CONNECTION_LOST", True),
        ("GENERIC_ERROR BAD_REQUEST SCHEME_ERROR PRECONDITION_FAILED UNAUTHORIZED UNSUPPORTED NOT_FOUND", None),
    ],
)
async def test_each_failure_is_tried_once_and_says_whether_a_write_may_have_landed(
    server, db, table, statuses, unknown
):
    for status in statuses.split():
        with server.faults.fail_queries("", status, times=None) as fault:
            with pytest.raises(DatabaseError) as write:
                await db.write(upsert(table), ROW)
            with pytest.raises(DatabaseError) as read:
                await db.read(ALL)
        assert (write.value.status, getattr(write.value, "outcome_unknown", None), fault.hits) == (status, unknown, 2)
        assert getattr(read.value, "outcome_unknown", None) is (None if unknown is None else False)


@pytest.mark.parametrize("end", [(1, Status.ABORTED), (None, Status.ABORTED), (1, Status.CONNECTION_LOST), (0, None)])
async def test_only_a_whole_answer_counts(ending, db, table, end):
    await db.write(upsert(table), ROW)
    ending.append(end)
    with pytest.raises(TransientError):
        await db.write(ALL)


async def test_a_write_that_times_out_may_yet_land_and_its_session_is_not_used_again(server, db, table):
    held, sessions = server.faults.hold_writes("UPSERT"), count_calls(server, "CreateSession")
    with pytest.raises(TransientError) as caught:
        await db.write(upsert(table), ROW, timeout=0.2)
    assert (caught.value.status, caught.value.outcome_unknown) == ("CLIENT_TIMEOUT", True)
    assert (await rows_of(db, table), sessions.hits) == ([], 1)
    await held.release()
    assert await rows_of(db, table) == [(1, "a")]


async def test_the_pool_is_bounded_and_a_write_that_got_no_session_has_not_landed(server, table):
    sessions = count_calls(server, "CreateSession")
    async with open_database(settings_for(server, pool_size=2)) as db:
        await asyncio.gather(*(db.read(ONE) for _ in range(20)))
        async with db.snapshot() as first, db.snapshot() as second:
            await first.read(ALL)
            await second.read(ALL)
            with pytest.raises(TransientError, match=r"ydb\.poolSize") as caught:
                await db.write(upsert(table), ROW, timeout=0.02)
    assert (sessions.hits, caught.value.outcome_unknown) == (2, False)


@pytest.mark.parametrize("method", ["CreateSession", "AttachSession"])
async def test_a_session_that_cannot_be_opened_takes_no_place_in_the_pool(server, method):
    async with open_database(settings_for(server, pool_size=1)) as db:
        server.faults.fail_queries("", "BAD_SESSION")
        server.faults.fail_calls(method, "UNAVAILABLE", times=2)
        errors = []
        [rows] = await retry(lambda: db.read(ONE, timeout=5), RetryPolicy(seconds=5), on_error=errors.append)
    assert ([error.status for error in errors], len(rows)) == (["BAD_SESSION", "UNAVAILABLE", "UNAVAILABLE"], 1)


@pytest.mark.parametrize("hint", ["session_shutdown", "node_shutdown"])
async def test_a_session_that_the_server_wants_back_finishes_its_transaction_first(server, monkeypatch, hint):
    wanted, attach = asyncio.Event(), QueryService.attach_session

    async def attach_session(service, request, call):
        async with contextlib.aclosing(attach(service, request, call)) as states:
            yield await anext(states)
            await wanted.wait()
            yield sdk.ydb_query_pb2.SessionState(**{hint: {}})
            async for state in states:
                yield state

    monkeypatch.setattr(QueryService, "attach_session", attach_session)
    await server.restart()
    async with open_database(settings_for(server)) as db:
        deleted = count_calls(server, "DeleteSession")
        async with db.transaction() as transaction:
            await transaction.read(ONE)
            wanted.set()
            await until(lambda: all(session.draining for session in db._pool._tasks))
            await transaction.commit(ONE)
            assert deleted.hits == 0
        await until(lambda: deleted.hits)


async def test_work_goes_on_after_a_restart(server, db, table):
    async with db.transaction() as transaction:
        await transaction.read(ALL)
        await server.stop()
        with pytest.raises(TransientError):
            await db.read(ONE)
        await server.start()
        with pytest.raises(TransientError):
            await transaction.commit(upsert(table), {"rows": [(2, "b")]})
    await retry(lambda: db.write(upsert(table), ROW), RetryPolicy(seconds=10))
    assert await rows_of(db, table) == [(1, "a")]


async def test_no_row_is_logged(db, table, caplog):
    for name in "ydb", "materializer":
        caplog.set_level(logging.DEBUG, name)
    await db.write(upsert(table), {"rows": [(1, "private")]})
    [rows] = await db.read(ALL)
    assert "private" not in caplog.text + repr(rows)


async def test_retrying_gives_up_at_its_deadline_and_at_once_on_a_lasting_error(server, db):
    for status, tries in ("ABORTED", range(2, 10)), ("GENERIC_ERROR", [1]):
        with server.faults.fail_queries("", status, times=None) as fault, pytest.raises(DatabaseError, match=status):
            await retry(lambda: db.read(ONE), RetryPolicy(seconds=0.15))
        assert fault.hits in tries


def test_pauses_grow_to_a_limit_and_begin_longer_under_overload():
    backoff = Backoff()
    pauses = [backoff.next_pause() for _ in range(20)]
    assert 0 < pauses[0] <= 0.02 and 1.5 <= pauses[-1] <= 3
    backoff.reset()
    assert 0.2 <= backoff.next_pause(TransientError("", "OVERLOADED")) <= 0.4


async def test_an_answer_without_a_status_is_no_success(server, db, monkeypatch):
    async def unfinished(link, service, method, request, timeout):
        return sdk.ydb_table_pb2.RenameTablesResponse(operation={"id": "running", "ready": False})

    with monkeypatch.context() as patch:
        patch.setattr("materializer.database.transport.Link.unary", unfinished)
        with pytest.raises(TransientError) as caught:
            await db.rename_tables([("a", "b")])
    assert caught.value.outcome_unknown


async def busy(server, reached):
    """Use all that the layer has, and end inside a query."""
    async with open_database(settings_for(server)) as db:
        await db.ensure_coordination_node(NODE)
        async with (
            db.lock(NODE, "h", data="", timeout=60),
            db.read_feed("t", "f", "c"),
            db.transaction() as transaction,
        ):
            await transaction.read(ONE)
            reached.set()
            await transaction.commit(Query("SELECT 'slow' AS s"))


@pytest.mark.parametrize("native", [False, True], ids=["scope", "task"])
async def test_cancelling_at_any_moment_leaves_no_task_lock_reader_or_connection(server, open_channels, native):
    topic, reached, turns = make_feed(server), asyncio.Event(), 0
    slow = server.faults.delay_queries("slow", 3600, times=None)

    async def run(scope):
        with scope:
            await busy(server, reached)

    while not slow.hits:
        task = asyncio.create_task(run(scope := anyio.CancelScope()))
        for _ in range(turns := turns + 1 + turns // 5):
            await asyncio.sleep(0)
        task.cancel() if native else scope.cancel()
        await asyncio.wait([task])
        assert task.cancelled() if native else task.result() is None
        assert (our_tasks(), open_channels()) == ([], [])
        assert not any(node.state.semaphores for node in server.state.coordinator.nodes)
        await until(lambda: not topic.readers)
    assert reached.is_set()


async def test_closing_deletes_every_session(server):
    created, deleted = count_calls(server, "CreateSession"), count_calls(server, "DeleteSession")
    slow = server.faults.delay_queries("", 3600, times=None)
    async with open_database(settings_for(server)) as db, anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(db.read, ONE)
        await slow.wait(3)
        group.cancel_scope.cancel()
    assert (created.hits, deleted.hits) == (3, 3)


async def test_closing_during_an_outage_ends_everything(server):
    make_feed(server)
    slow = server.faults.delay_queries("slow", 3600)
    task = asyncio.create_task(busy(server, asyncio.Event()))
    await slow.wait()
    await server.stop()
    with pytest.raises(TransientError):
        await task
    assert our_tasks() == []
