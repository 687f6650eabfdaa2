"""Queries and transactions on the raw ExecuteQuery stream, where an error may follow rows."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from types import MappingProxyType
from typing import Any, Literal

from materializer.database import raw_messages, sdk
from materializer.database.failures import TransientError, check, connection_lost
from materializer.database.parameters import bind
from materializer.database.rights import needing, right_for_ddl
from materializer.database.rows import ResultTooLarge, Rows
from materializer.database.sdk import ydb_query_pb2
from materializer.database.sessions import Session, SessionPool
from materializer.database.tasks import attempt
from materializer.database.transport import Transport, read_message
from materializer.errors import DatabaseError
from materializer.planning.yql import Query

Values = Mapping[str, Any]
TransactionMode = Literal["snapshot_read_only", "serializable_read_write"]
NO_VALUES: Values = MappingProxyType({})

_ROLLBACK_SECONDS = 1
# After these the session is gone, or may still be running the request.
_ENDS_THE_SESSION = frozenset(
    {"BAD_SESSION", "SESSION_EXPIRED", "SESSION_BUSY", "CONNECTION_LOST", "CLIENT_TIMEOUT", "TOO_LARGE"}
)


def _request(query: Query, values: Values) -> Any:
    request = raw_messages.ExecuteQueryRequest(
        exec_mode=ydb_query_pb2.EXEC_MODE_EXECUTE, stats_mode=ydb_query_pb2.STATS_MODE_NONE
    )
    request.query_content.syntax = ydb_query_pb2.SYNTAX_YQL_V1
    request.query_content.text = query.text
    bind(request.parameters, query, values)
    return request


class BorrowedSession:
    """One caller's use of a session, which is taken from the pool at the first request."""

    def __init__(self, transport: Transport, pool: SessionPool, result_bytes: int) -> None:
        self._transport = transport
        self._pool = pool
        self._result_bytes = result_bytes
        self._session: Session | None = None
        self._reusable = True
        self._sent = False
        self.transaction_id = ""
        self.plan = ""

    async def execute(self, request: Any, timeout: float, *, writes: bool, bounded: bool = False) -> list[Rows]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        self._sent = False
        try:
            if self._session is None:
                self._session = await self._pool.acquire(timeout)
            request.session_id = self._session.id
            remaining = max(deadline - loop.time(), 0.001)
            return await attempt(self._stream(request, self._session.node_id, remaining, bounded), remaining)
        except BaseException as error:
            if not isinstance(error, DatabaseError) or error.status in _ENDS_THE_SESSION:
                self._reusable = False
            if isinstance(error, TransientError) and not (writes and self._sent):
                error.outcome_unknown = False
            raise

    async def _stream(self, request: Any, node_id: int, timeout: float, bounded: bool) -> list[Rows]:
        link = await self._transport.link(node_id)
        results: list[Rows] = []
        size = 0
        answered = False
        self._sent = True
        with link.call(raw_messages.QueryStub, "ExecuteQuery", request, timeout=timeout) as call:
            while (part := await read_message(call)) is not None:
                answered = True
                self.transaction_id = part.tx_meta.id or self.transaction_id
                check(part)
                self.plan = part.exec_stats.query_plan or self.plan
                if part.HasField("result_set"):
                    while len(results) <= part.result_set_index:
                        results.append(Rows((), []))
                    rows = results[part.result_set_index]
                    size += rows.extend(part.result_set)
                    if bounded and size > self._result_bytes and len(rows) > 1:
                        raise ResultTooLarge(rows, self._result_bytes)
        if not answered:
            raise connection_lost("the query ended without an answer")
        if request.tx_control.commit_tx:
            self.transaction_id = ""
        return results

    async def roll_back(self) -> None:
        if self._session is None or not self.transaction_id or not self._reusable:
            return
        request = ydb_query_pb2.RollbackTransactionRequest(session_id=self._session.id, tx_id=self.transaction_id)
        try:
            await self._transport.unary(
                sdk.QueryServiceStub, "RollbackTransaction", request, _ROLLBACK_SECONDS, self._session.node_id
            )
        except DatabaseError as error:
            if error.status != "NOT_FOUND":
                return
        self.transaction_id = ""

    def release(self) -> None:
        """Gives the session back. It is deleted if that is the only way left to end its transaction."""
        if self._session is not None:
            self._pool.release(self._session, reusable=self._reusable and not self.transaction_id)
            self._session = None


class Transaction:
    """A transaction, whose statements run one after another. It begins with the first, and any error ends it."""

    def __init__(self, session: BorrowedSession, mode: TransactionMode) -> None:
        self._session = session
        self._mode = mode
        self._usable = True

    async def read(self, query: Query, values: Values = NO_VALUES, *, timeout: float = 30) -> list[Rows]:
        return await self._execute(query, values, timeout, commit=False)

    async def commit(self, query: Query, values: Values = NO_VALUES, *, timeout: float = 30) -> list[Rows]:
        """Run a last query and commit, in one round trip."""
        return await self._execute(query, values, timeout, commit=True)

    async def _execute(self, query: Query, values: Values, timeout: float, *, commit: bool) -> list[Rows]:
        if not self._usable:
            raise DatabaseError("The transaction is over, or is running another query", "BAD_REQUEST")
        request = _request(query, values)
        request.tx_control.commit_tx = commit
        if begun := self._session.transaction_id:
            request.tx_control.tx_id = begun
        else:
            getattr(request.tx_control.begin_tx, self._mode).SetInParent()
        self._usable = False
        try:
            results = await self._session.execute(
                request, timeout, writes=commit and self._mode == "serializable_read_write", bounded=query.is_bounded
            )
        except DatabaseError as error:
            if begun and error.status == "NOT_FOUND":  # The server has dropped the transaction.
                raise TransientError(str(error), error.status) from None
            raise
        if not commit and not self._session.transaction_id:
            raise DatabaseError("YDB began a transaction without naming it", "INTERNAL_ERROR")
        self._usable = not commit
        return results


@contextlib.asynccontextmanager
async def open_transaction(session: BorrowedSession, mode: TransactionMode) -> AsyncIterator[Transaction]:
    transaction = Transaction(session, mode)
    try:
        try:
            yield transaction
        except Exception:
            await session.roll_back()
            raise
        await session.roll_back()
    finally:
        transaction._usable = False
        session.release()


async def run_alone(
    session: BorrowedSession, mode: TransactionMode, query: Query, values: Values, timeout: float
) -> list[Rows]:
    """A transaction of one query. It is the hot path, so it does without a context manager."""
    try:
        return await Transaction(session, mode).commit(query, values, timeout=timeout)
    except Exception:
        await session.roll_back()
        raise
    finally:
        session.release()


async def run_implicit(session: BorrowedSession, query: Query, values: Values, timeout: float) -> list[Rows]:
    """A query that names no transaction."""
    try:
        return await session.execute(_request(query, values), timeout, writes=True)
    finally:
        session.release()


async def run_ddl(session: BorrowedSession, text: str, timeout: float) -> None:
    with needing(right_for_ddl(text)):
        await run_implicit(session, Query(text), NO_VALUES, timeout)


async def explain(session: BorrowedSession, query: Query, timeout: float) -> str:
    request = _request(Query(query.text), NO_VALUES)
    request.exec_mode = ydb_query_pb2.EXEC_MODE_EXPLAIN
    try:
        await session.execute(request, timeout, writes=False)
    finally:
        session.release()
    return session.plan
