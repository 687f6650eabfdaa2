"""Fences: a row that every write checks, so that a late write cannot land on a newer one."""

import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from materializer.database import Database, Rows, Transaction, TransientError
from materializer.errors import DatabaseError, MaterializerError
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.schema import COUNT, TEXT

RECORDS, LEFTOVERS = -1, -2
"""The fence rows of the two writers that are not lanes."""

_REFUSAL = "ydbmv: the fence has moved"
_LANE = Type("Int32")
_PARAMETERS = {"fence_subject": TEXT, "fence_lane": _LANE, "fence_token": TEXT, "fence_epoch": COUNT}
_OURS = "subject = $fence_subject AND lane = $fence_lane AND token = $fence_token"

Execute = Callable[..., Awaitable[list[Rows]]]
"""`Database.write`, or a method of a transaction that is open."""


class Replan(MaterializerError):
    """What the handler was started on has changed, so it must start again."""


class Restart(Replan):
    """A planned start, which is no failure."""


class Fenced(Replan):
    """Another owner has taken over. Nothing more may be written."""


def guard(table: str, condition: str) -> str:
    # It is a result set because YQL may skip an Ensure whose value nobody reads.
    return f"SELECT Ensure(COUNT(*), COUNT(*) = 1ul, '{_REFUSAL}') AS fence FROM {table} WHERE {condition};"


class Fence:
    """For one writer, which does one thing at a time."""

    def __init__(self, db: Database, table: str, subject: str, lane: int, token: str, seconds: float) -> None:
        self._db = db
        self._table = table
        self._seconds = seconds
        self._values = {"fence_subject": subject, "fence_lane": lane, "fence_token": token}
        self._epoch = 0
        self._in_doubt = False
        self._look = Query(f"SELECT lane FROM {table} WHERE {_OURS};", _PARAMETERS)
        self._guarded: dict[tuple[str, ...], Query] = {}

    async def settle(self) -> None:
        """Makes sure that no earlier write can still land. What a write is based on must be read after this."""
        if self._in_doubt:
            self._epoch += 1
            update = f"UPDATE {self._table} SET epoch = $fence_epoch WHERE {_OURS} AND epoch < $fence_epoch;"
            await self._run(Query(f"{guard(self._table, _OURS)}\n{update}", _PARAMETERS), {})
            self._in_doubt = False

    async def confirm(self, transaction: Transaction | None = None) -> None:
        """One attempt to see that nobody has taken over. A `transaction` then fails if one does before it commits."""
        [rows] = await (transaction or self._db).read(self._look, {**self._values, "fence_epoch": self._epoch})
        if not len(rows):
            raise self._fenced()

    def _fenced(self) -> Fenced:
        return Fenced(f"another owner has taken over {self._values['fence_subject']}")

    def guarded(self, statements: Sequence[Query]) -> Query:
        bodies = tuple(statement.body for statement in statements)
        if bodies not in self._guarded:
            parameters = {name: kind for statement in statements for name, kind in statement.parameters.items()}
            body = "\n".join([guard(self._table, f"{_OURS} AND epoch = $fence_epoch"), *bodies])
            self._guarded[bodies] = Query(body, _PARAMETERS | parameters)
        return self._guarded[bodies]

    async def write(self, statements: Sequence[Query], values: Mapping[str, object]) -> list[Rows]:
        """One attempt to run the statements in one transaction with the check."""
        await self.settle()
        self._in_doubt = True  # And it stays so if this task is cancelled.
        try:
            results = await self._run(self.guarded(statements), values)
        except TransientError as error:
            self._in_doubt = error.outcome_unknown
            raise
        self._in_doubt = False
        return results[1:]

    async def _run(self, query: Query, values: Mapping[str, object], execute: Execute | None = None) -> list[Rows]:
        values = {**values, **self._values, "fence_epoch": self._epoch}
        try:
            return await (execute or self._db.write)(query, values, timeout=self._seconds)
        except DatabaseError as error:
            if _REFUSAL in str(error):
                raise self._fenced() from None
            raise


async def take_over(context: Context, db: Database, subject: str, lanes: Iterable[int]) -> dict[int, Fence]:
    """One attempt. Each has its own token, so that one which lands late can revive no writer."""
    table, token, lanes = context.control_table(db, "fences"), secrets.token_hex(12), list(lanes)
    query = Query(
        f"DELETE FROM {table} WHERE subject = $subject;\n"
        f"UPSERT INTO {table} SELECT $subject AS subject, lane, $token AS token, 0ul AS epoch FROM AS_TABLE($lanes);",
        {"subject": TEXT, "token": TEXT, "lanes": (Column("lane", _LANE),)},
    )
    await db.write(query, {"subject": subject, "token": token, "lanes": [(lane,) for lane in lanes]})
    return {lane: Fence(db, table, subject, lane, token, context.settings.query_seconds) for lane in lanes}
