"""The Query service."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence

from materializer.localdb.faults import CallFaults, Request
from materializer.localdb.options import NODE_ID, Limits
from materializer.localdb.protos import query_pb, value_pb
from materializer.localdb.rpc import Caller
from materializer.localdb.status import Status, YdbError, unsupported
from materializer.localdb.tables.sessions import Session, Sessions
from materializer.localdb.values import wire
from materializer.localdb.values.types import Row
from materializer.localdb.yql.runner import Outcome, Result, Runner

Part = query_pb.ExecuteQueryResponsePart

_PART_ROWS = 1000
_TEXT_KINDS = ("String", "Utf8", "Json", "Yson")
_MAX_ROW_BYTES = 50 * 2**20


class QueryService:
    """The methods of `Ydb.Query.V1.QueryService`: sessions, transactions and queries with streamed results."""

    def __init__(self, runner: Runner, sessions: Sessions, faults: CallFaults, limits: Limits) -> None:
        self._runner = runner
        self._sessions = sessions
        self._faults = faults
        self._limits = limits

    async def create_session(
        self, request: query_pb.CreateSessionRequest, caller: Caller
    ) -> query_pb.CreateSessionResponse:
        return query_pb.CreateSessionResponse(session_id=self._sessions.create().id, node_id=NODE_ID)

    async def delete_session(self, request: query_pb.DeleteSessionRequest, caller: Caller) -> None:
        self._sessions.close(self._sessions.get(request.session_id))

    async def attach_session(
        self, request: query_pb.AttachSessionRequest, caller: Caller
    ) -> AsyncGenerator[query_pb.SessionState, None]:
        """Keep a stream open for a session. When either ends, so does the other."""
        session = self._sessions.get(request.session_id)
        try:
            yield query_pb.SessionState()
            await session.closed.wait()
        finally:
            self._sessions.close(session)

    async def begin_transaction(
        self, request: query_pb.BeginTransactionRequest, caller: Caller
    ) -> query_pb.BeginTransactionResponse:
        with self._sessions.use(request.session_id) as session:
            begun = session.begin(request.tx_settings)
            return query_pb.BeginTransactionResponse(tx_meta=query_pb.TransactionMeta(id=begun.id))

    async def commit_transaction(self, request: query_pb.CommitTransactionRequest, caller: Caller) -> None:
        with self._sessions.use(request.session_id) as session:
            transaction = session.take(request.tx_id)
            described = Request("CommitTransaction", "\n".join(transaction.texts), transaction.has_writes)
            await self._faults.apply(described, transaction.commit)

    async def rollback_transaction(self, request: query_pb.RollbackTransactionRequest, caller: Caller) -> None:
        with self._sessions.use(request.session_id) as session:
            session.take(request.tx_id)

    async def execute_query(self, request: query_pb.ExecuteQueryRequest, caller: Caller) -> AsyncGenerator[Part, None]:
        _check_options(request)
        outcome = Outcome()
        last = Part()
        failure = None
        with self._sessions.use(request.session_id) as session:
            try:
                if request.exec_mode == query_pb.EXEC_MODE_EXPLAIN:
                    last.exec_stats.query_plan = await self._explain(request)
                elif transaction_id := await self._execute(request, session, caller.user, outcome):
                    last.tx_meta.id = transaction_id
                elif request.tx_control.tx_id:
                    last.tx_meta.SetInParent()  # The empty id tells the Java SDK that its transaction has ended.
            except YdbError as error:
                failure = error
            # As in YDB, rows may come before an error, so only a clean end proves a commit.
            for part in _all_parts(tuple(outcome.results), request, self._limits.result_part_bytes):
                yield part
                await asyncio.sleep(0)
            if failure:
                raise failure
        if request.stats_mode > query_pb.STATS_MODE_NONE:
            last.exec_stats.MergeFrom(outcome.statistics())
        if last.ByteSize() or not outcome.results:
            yield last

    async def _explain(self, request: query_pb.ExecuteQueryRequest) -> str:
        async def plan() -> str:
            return self._runner.prepare(request.query_content.text, request.parameters).plan()

        return await self._faults.apply(Request("ExecuteQuery", request.query_content.text, commits=False), plan)

    async def _execute(
        self, request: query_pb.ExecuteQueryRequest, session: Session, user: str, outcome: Outcome
    ) -> str:
        """Run a query into `outcome`, and return the transaction's id if it stays open."""
        text = request.query_content.text
        control = request.tx_control if request.HasField("tx_control") else None
        with session.transaction_of(control) as current:
            program = self._runner.prepare(text, request.parameters)
            if program.scheme_changes and control is not None:
                raise YdbError(Status.PRECONDITION_FAILED, "Scheme operations cannot be executed inside transaction")
            writes = bool(program.write_verbs or program.scheme_changes) or current.transaction.has_writes

            async def run() -> None:
                await self._runner.run(text, request.parameters, current, user, outcome)

            await self._faults.apply(Request("ExecuteQuery", text, commits=writes and not current.id), run)
        return current.id


def _check_options(request: query_pb.ExecuteQueryRequest) -> None:
    if request.exec_mode not in (query_pb.EXEC_MODE_EXECUTE, query_pb.EXEC_MODE_EXPLAIN):
        raise YdbError(Status.BAD_REQUEST, f"Unexpected query action: {query_pb.ExecMode.Name(request.exec_mode)}")
    if request.query_content.syntax == query_pb.SYNTAX_PG:
        raise unsupported("PostgreSQL syntax")
    if request.result_set_format == value_pb.ResultSet.FORMAT_ARROW:
        raise unsupported("results in the Arrow format")


def _all_parts(results: Sequence[Result], request: query_pb.ExecuteQueryRequest, max_bytes: int) -> Iterator[Part]:
    columns_once = request.schema_inclusion_mode == query_pb.SCHEMA_INCLUSION_MODE_FIRST_ONLY
    for index, result in enumerate(results):
        for number, part in enumerate(_parts(result, max_bytes)):
            part.result_set_index = index
            if number and columns_once:
                part.result_set.ClearField("columns")
            yield part


def _parts(result: Result, max_bytes: int) -> Iterator[Part]:
    """A result in parts. Even two rows come in two, so that a client that reads only the first is caught."""
    size = min(_PART_ROWS, (len(result.rows) + 1) // 2) or 1
    for start in range(0, len(result.rows) or 1, size):
        yield from _small_parts(result, result.rows[start : start + size], max_bytes)


def _small_parts(result: Result, rows: Sequence[Row], max_bytes: int) -> Iterator[Part]:
    part = Part()
    # Encoding a thousand wide rows only to learn that they are too many would take gigabytes.
    size = _text_length(result, rows)
    if size <= max_bytes or len(rows) == 1:
        wire.write_rows(part.result_set, result.names, result.types, rows)
        size = part.ByteSize()
    if size > max_bytes and len(rows) > 1:
        yield from _small_parts(result, rows[: len(rows) // 2], max_bytes)
        yield from _small_parts(result, rows[len(rows) // 2 :], max_bytes)
    elif size > _MAX_ROW_BYTES:
        raise YdbError(Status.PRECONDITION_FAILED, f"Query result size limit exceeded. ({size} > {_MAX_ROW_BYTES})")
    else:
        yield part


def _text_length(result: Result, rows: Sequence[Row]) -> int:
    texts = (at for at, kind in enumerate(result.types) if kind.required.kind in _TEXT_KINDS)
    return sum(len(row[at] or "") for at in texts for row in rows)
