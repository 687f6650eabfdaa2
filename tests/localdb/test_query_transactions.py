"""Snapshots, optimistic locks and the rules of each transaction mode."""

import pytest
import ydb

from materializer.localdb import protos
from tests.localdb.client import drain, refused


@pytest.fixture(autouse=True)
async def table(db):
    await db.run("""
        CREATE TABLE t (
            id Int32, n Int32, m Int32, INDEX by_n GLOBAL ON (n), INDEX lagging GLOBAL ASYNC ON (m), PRIMARY KEY (id)
        );
        CREATE TABLE other (id Int32, a Int32, b Int32, PRIMARY KEY (id));
    """)
    await db.run("UPSERT INTO t (id, n) VALUES (1, 10), (2, 20)")


async def test_a_snapshot_does_not_see_later_commits(db):
    async with db.transaction(ydb.QuerySnapshotReadOnly()) as snapshot:
        await drain(snapshot, "SELECT * FROM other")
        for text in (
            "UPDATE t SET n = n + 1",
            "DELETE FROM t WHERE id = 2",
            "UPSERT INTO t (id, n) VALUES (2, 5), (3, 5)",
        ):
            await db.run(text)
            assert await drain(snapshot, "SELECT id, n FROM t VIEW by_n ORDER BY n") == [(1, 10), (2, 20)]
            assert await drain(snapshot, "SELECT t.n FROM (SELECT 2 AS id) AS k JOIN t ON t.id = k.id") == [(20,)]
        await snapshot.commit()
    assert await db.rows("SELECT id, n FROM t") == [(1, 11), (2, 5), (3, 5)]


async def test_writes_are_private_until_commit_and_gone_after_rollback(db):
    async with db.transaction() as transaction:
        await transaction.begin()
        assert await drain(transaction, "DELETE FROM t; SELECT COUNT(*) FROM t") == [(0,)]
        assert await db.rows("SELECT COUNT(*) FROM t") == [(2,)]
        await transaction.rollback()
    assert await db.rows("SELECT COUNT(*) FROM t") == [(2,)]


@pytest.mark.parametrize(
    ("read", "write", "conflicts"),
    [
        ("t WHERE id = 1", "UPDATE t SET n = n WHERE id = 1", True),
        ("t WHERE id = 1", "DELETE FROM t WHERE id = 2", False),
        ("t WHERE id > 5", "UPSERT INTO t (id) VALUES (6)", True),
        ("t WHERE id > 5", "UPSERT INTO t (id) VALUES (5)", False),
        ("t VIEW by_n WHERE n = 7", "UPDATE t SET n = 7 WHERE id = 1", True),
        ("t VIEW by_n WHERE n = 10", "UPDATE t SET n = 7 WHERE id = 1", True),
        ("(SELECT 9 AS k) AS k JOIN t ON t.id = k.k", "UPSERT INTO t (id) VALUES (9)", True),
    ],
)
async def test_a_write_into_a_range_that_was_read_aborts_even_if_the_range_was_empty(db, read, write, conflicts):
    async with db.transaction() as transaction:
        await drain(transaction, f"SELECT * FROM {read}")
        await db.run(write)
        if conflicts:
            with refused("ABORTED", "Transaction locks invalidated"):
                await drain(transaction, "UPSERT INTO other (id) VALUES (1)", commit=True)
        else:
            await drain(transaction, "UPSERT INTO other (id) VALUES (1)", commit=True)
    assert await db.rows("SELECT id FROM other") == ([] if conflicts else [(1,)])


async def test_blind_writes_do_not_conflict_and_the_last_commit_wins(db):
    async with db.transaction() as transaction:
        await drain(transaction, "UPSERT INTO other (id, a) VALUES (1, 1)")
        await db.run("UPSERT INTO other (id, a, b) VALUES (1, 2, 2)")
        await transaction.commit()
    assert await db.rows("SELECT a, b FROM other") == [(1, 2)]


async def test_a_schema_change_aborts_a_transaction_that_used_the_table(db):
    async with db.transaction() as transaction:
        await drain(transaction, "UPSERT INTO other (id) VALUES (1)")
        await db.run("ALTER TABLE other DROP COLUMN a")
        with refused("ABORTED"):
            await transaction.commit()


@pytest.mark.parametrize("mode", [ydb.QuerySnapshotReadOnly, ydb.QueryOnlineReadOnly, ydb.QueryStaleReadOnly])
async def test_read_only_modes_refuse_writes(db, mode):
    async with db.transaction(mode()) as transaction:
        with refused("GENERIC_ERROR", "read only transaction"):
            await drain(transaction, "DELETE FROM t", commit=True)


@pytest.mark.parametrize("mode", [ydb.QueryOnlineReadOnly, ydb.QueryStaleReadOnly])
async def test_online_and_stale_transactions_are_opened_only_by_a_query_and_keep_no_snapshot(db, mode):
    async with db.transaction(mode()) as transaction:
        with refused("BAD_REQUEST", "open transactions not supported"):
            await transaction.begin()
    await db.run("CREATE TABLE fresh (k Int32, PRIMARY KEY (k))")
    async with db.transaction(mode()) as transaction:
        assert await drain(transaction, "SELECT k FROM fresh") == []
        await db.run("UPSERT INTO fresh (k) VALUES (1)")
        assert await drain(transaction, "SELECT k FROM fresh") == [(1,)]
        await transaction.commit()


async def test_an_asynchronous_index_is_readable_only_in_stale_mode(db):
    with refused("PRECONDITION_FAILED", "only with StaleRO"):
        await db.run("SELECT id FROM t VIEW lagging")
    async with db.transaction(ydb.QueryStaleReadOnly()) as transaction:
        assert await drain(transaction, "SELECT COUNT(*) FROM t VIEW lagging", commit=True) == [(2,)]


async def test_ddl_is_refused_in_a_transaction_and_beside_data_statements(db):
    async with db.transaction() as transaction:
        with refused("PRECONDITION_FAILED", "inside transaction"):
            await drain(transaction, "DROP TABLE t", commit=True)
    with refused("GENERIC_ERROR", "mixed"):
        await db.run("DROP TABLE t; SELECT * FROM other")


async def test_a_transaction_that_writes_cannot_touch_both_a_row_and_a_column_table(db):
    await db.run("CREATE TABLE by_row (k Int32 NOT NULL, PRIMARY KEY (k))")
    await db.run("CREATE TABLE by_column (k Int32 NOT NULL, PRIMARY KEY (k)) WITH (STORE = COLUMN)")
    await db.run("SELECT * FROM by_row; SELECT * FROM by_column")
    await db.run("UPSERT INTO by_column (k) VALUES (1)")
    for text in "UPSERT INTO by_column SELECT * FROM by_row", "DELETE FROM by_row; SELECT * FROM by_column":
        with refused("PRECONDITION_FAILED", "between column and row tables"):
            await db.run(text)


async def test_a_query_that_commits_an_open_transaction_ends_with_an_empty_transaction_id(db):
    async with db.transaction() as transaction:
        await transaction.begin()
        request = protos.query_pb.ExecuteQueryRequest(
            session_id=transaction.session_id,
            exec_mode="EXEC_MODE_EXECUTE",
            tx_control={"tx_id": transaction.tx_id, "commit_tx": True},
            query_content={"text": "SELECT 1"},
        )
        *_, last = [part async for part in await db.driver(request, ydb._apis.QueryService.Stub, "ExecuteQuery")]
    assert last.HasField("tx_meta") and not last.tx_meta.id


async def test_attaching_a_session_can_be_made_to_fail(db):
    db.server.faults.fail_calls("AttachSession", "NOT_FOUND")
    with refused("NOT_FOUND"):
        await ydb.aio.QuerySession(db.driver).create()
