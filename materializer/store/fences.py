"""Fences: a row that every write checks, so that a late write cannot land on a newer one."""

import functools
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs

from materializer.database import Rows, Transaction, TransientError
from materializer.errors import DatabaseError
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query
from materializer.restarts import Fenced
from materializer.store.control_tables import COUNT, TEXT, ControlTables, Write, text_columns, together

RECORDS = -1
"""The fence row of whoever writes the subject's records. A lane's row has the lane's number."""
EXTRA_ROWS = -2
"""The fence row of the task that removes extra rows."""

_REFUSAL = "ydbmv: the fence has moved"
_LANE = Type("Int32")
_PARAMETERS = {"fence_subject": TEXT, "fence_lane": _LANE, "fence_token": TEXT, "fence_epoch": COUNT}
_OURS = "subject = $fence_subject AND lane = $fence_lane AND token = $fence_token"

Execute = Callable[..., Awaitable[list[Rows]]]
"""`Database.write`, or a method of a transaction that is open."""


@attrs.frozen(eq=False)
class Claim:
    """One writer's wish for the fence rows of a subject."""

    subject: str
    lanes: tuple[int, ...]


def guard(table: str, condition: str) -> str:
    # It is a result set because YQL may skip an Ensure whose value nobody reads.
    return f"SELECT Ensure(COUNT(*), COUNT(*) = 1ul, '{_REFUSAL}') AS fence FROM {table} WHERE {condition};"


class Fence:
    """One writer's fence row, and the way to write behind it.

    The writer does one thing at a time, except that it may begin several writes together and wait for them all.
    """

    def __init__(self, tables: ControlTables, subject: str, lane: int, token: str) -> None:
        self._db = tables.db
        self._table = tables.quoted("fences")
        self._seconds = tables.query_seconds
        self._values = {"fence_subject": subject, "fence_lane": lane, "fence_token": token}
        self._epoch = 0
        self._write_may_land = False
        self._guarded: dict[tuple[str, ...], Query] = {}

    @functools.cached_property
    def _look(self) -> Query:
        return Query(f"SELECT lane FROM {self._table} WHERE {_OURS};", _PARAMETERS)

    async def exclude_late_writes(self) -> None:
        """Makes sure that no earlier write can still land. What a write is based on must be read after this."""
        if self._write_may_land:
            self._epoch += 1
            update = f"UPDATE {self._table} SET epoch = $fence_epoch WHERE {_OURS} AND epoch < $fence_epoch;"
            await self._run(Query(f"{guard(self._table, _OURS)}\n{update}", _PARAMETERS), {})
            self._write_may_land = False

    async def confirm(self, transaction: Transaction | None = None) -> None:
        """One attempt to see that nobody has taken over. A `transaction` then fails if one does before it commits."""
        [rows] = await (transaction or self._db).read(self._look, {**self._values, "fence_epoch": self._epoch})
        if not len(rows):
            raise self._fenced()

    def _fenced(self) -> Fenced:
        return Fenced(f"another owner has taken over {self._values['fence_subject']}")

    def guarded(self, statements: Sequence[Query]) -> Query:
        """The statements as one query, after the check."""
        bodies = tuple(statement.body for statement in statements)
        if bodies not in self._guarded:
            parameters = {name: kind for statement in statements for name, kind in statement.parameters.items()}
            body = "\n".join([guard(self._table, f"{_OURS} AND epoch = $fence_epoch"), *bodies])
            self._guarded[bodies] = Query(body, _PARAMETERS | parameters)
        return self._guarded[bodies]

    async def write(self, statements: Sequence[Query], values: Mapping[str, object]) -> list[Rows]:
        """One attempt to run the statements in one transaction with the check."""
        await self.exclude_late_writes()
        try:
            results = await self._run(self.guarded(statements), values)
        except BaseException as error:  # A write whose task is cancelled may land too.
            self._write_may_land |= not isinstance(error, TransientError) or error.outcome_unknown
            raise
        return results[1:]

    async def write_together(self, writes: Sequence[Write]) -> list[Rows]:
        """The same for statements that each come with their own values."""
        return await self.write(*together(writes))

    async def _run(self, query: Query, values: Mapping[str, object], execute: Execute | None = None) -> list[Rows]:
        values = {**values, **self._values, "fence_epoch": self._epoch}
        try:
            return await (execute or self._db.write)(query, values, timeout=self._seconds)
        except DatabaseError as error:
            if _REFUSAL in str(error):
                raise self._fenced() from None
            raise


async def take_over(tables: ControlTables, subject: str, lanes: Sequence[int]) -> dict[int, Fence]:
    """One attempt to replace all the subject's fence rows."""
    claim = Claim(subject, tuple(lanes))
    return (await take_over_all(tables, [claim]))[claim]


async def take_over_all(tables: ControlTables, claims: Sequence[Claim]) -> dict[Claim, dict[int, Fence]]:
    """The same for several subjects in one transaction. Of two claims to one subject, the earlier is fenced out.

    Each attempt has its own tokens, so that one which lands late can revive no writer.
    """
    table = tables.quoted("fences")
    tokens = {claim: secrets.token_hex(12) for claim in claims}
    winners = {claim.subject: claim for claim in claims}
    query = Query(
        f"DELETE FROM {table} ON SELECT f.subject AS subject, f.lane AS lane"
        f" FROM AS_TABLE($subjects) AS k INNER JOIN {table} AS f ON f.subject = k.subject;\n"
        f"UPSERT INTO {table} SELECT subject, lane, token, 0ul AS epoch FROM AS_TABLE($rows);",
        {"subjects": text_columns("subject"), "rows": (*text_columns("subject", "token"), Column("lane", _LANE))},
    )
    rows = [(claim.subject, tokens[claim], lane) for claim in winners.values() for lane in claim.lanes]
    await tables.db.write(query, {"subjects": [(subject,) for subject in winners], "rows": rows})
    return {
        claim: {lane: Fence(tables, claim.subject, lane, tokens[claim]) for lane in claim.lanes} for claim in claims
    }


def forgetting_fences(tables: ControlTables, subject: str) -> Write:
    """The statement that deletes the subject's fence rows, which also fences out whoever still writes it."""
    return Query(f"DELETE FROM {tables.quoted('fences')} WHERE subject = $subject;", {"subject": TEXT}), {
        "subject": subject
    }
