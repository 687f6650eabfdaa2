"""Running the planner's keyed queries and pagers."""

import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from operator import itemgetter
from typing import TypeVar

from materializer.database import Database, Key, ResultTooLarge, Rows, Transaction, TransientError
from materializer.database.batch_size import BatchSize
from materializer.errors import DatabaseError
from materializer.planning.access import KeyedQuery, Nulls, Pager
from materializer.planning.yql import Query
from materializer.tasks import halves

T = TypeVar("T")

Read = Callable[[Query, Mapping[str, object]], Awaitable[list[Rows]]]
"""One attempt at a read-only query."""

WHOLE_QUERY_SECONDS = 1800
"""YDB's own limit, for the few queries that must read whole tables."""

_KEYS_PER_PART = 1000

TIME_OUTS = ("TIMEOUT", "CLIENT_TIMEOUT", "CANCELLED")
_NEVER_A_ROWS_FAULT = ("SCHEME_ERROR", "UNAUTHORIZED", "UNAUTHENTICATED", "UNSUPPORTED", "NOT_FOUND")
_OF_EXPRESSIONS = ("PRECONDITION_FAILED", "GENERIC_ERROR")
_OF_SIZE = ("materialization exceeded", "result size limit exceeded", "memory limit exceeded")


def reader(source: Database | Transaction, seconds: float) -> Read:
    return lambda query, values: source.read(query, values, timeout=seconds)


def may_be_a_rows_fault(error: DatabaseError) -> bool:
    return not isinstance(error, TransientError) and error.status not in _NEVER_A_ROWS_FAULT


def is_surely_a_rows_fault(error: DatabaseError) -> bool:
    """For callers that pass over the row without parking it. A busy server fails innocent queries for memory too."""
    return error.status in _OF_EXPRESSIONS and "memory" not in str(error).lower()


def nulls_of(key: Key) -> Nulls:
    return tuple(value is None for value in key)


def without_nulls(key: Key) -> Key:
    return tuple(value for value in key if value is not None)


def numbered(name: str, values: Sequence[object]) -> dict[str, object]:
    """As the parameters `$name0, $name1, ...`."""
    return {f"{name}{at}": value for at, value in enumerate(values)}


def is_too_much(error: DatabaseError) -> bool:
    """Whether a query failed as one does that reads too many rows. YDB may apply a LIMIT only after a join."""
    return error.status in TIME_OUTS or is_too_large(error)


def is_too_large(error: DatabaseError) -> bool:
    """Whether a query's rows were more than the client or the server would hold."""
    text = str(error).lower()
    return error.status == "TOO_LARGE" or (error.status == "PRECONDITION_FAILED" and any(w in text for w in _OF_SIZE))


async def fetch(read: Read, query: KeyedQuery, keys: Sequence[Key], *, bounded: bool = False) -> Rows:
    """All result sets for these keys, as one. If it is `bounded`, it may raise ResultTooLarge."""
    if keys and None not in itertools.chain.from_iterable(keys):
        return Rows.concat(await read(query.plain.bounded if bounded else query.plain, {"keys": keys}))
    by_nulls: dict[Nulls, list[Key]] = defaultdict(list)
    for key in keys:
        by_nulls[nulls_of(key)].append(without_nulls(key))
    results = []
    for nulls, values in by_nulls.items():
        variant = query.variant(nulls)
        results += await read(variant.bounded if bounded else variant, {"keys": values})
    return Rows.concat(results)


async def fetch_in_parts(read: Read, query: KeyedQuery, keys: Sequence[Key], size: BatchSize) -> AsyncIterator[Rows]:
    """The same for keys that have one row at most, in parts that fit in memory however wide the rows are."""
    while keys:
        some = keys[: size.within(_KEYS_PER_PART)]
        try:
            rows = await fetch(read, query, some, bounded=True)
        except ResultTooLarge as error:
            size.note_too_large(len(some), error)
            continue
        size.note(len(some), rows)
        keys = keys[len(some) :]
        yield rows


async def sparing(call: Callable[[Sequence[Key]], Awaitable[T]], keys: Sequence[Key]) -> tuple[list[T], dict[Key, str]]:
    """The results of `call` over groups of the keys, and the error of each key whose own data fails it twice.

    `call` must reach the server even with no keys: a query that fails then is no row's fault.
    """
    try:
        return [await call(keys)], {}
    except DatabaseError as error:
        if not may_be_a_rows_fault(error):
            raise
        await call([])
    if len(keys) <= 1:
        try:
            return [await call(keys)], {}
        except DatabaseError as error:
            if not is_surely_a_rows_fault(error):
                raise
            return [], dict.fromkeys(keys, str(error))
    outcomes = [await sparing(call, half) for half in halves(keys)]
    return [each for found, _ in outcomes for each in found], {k: e for _, bad in outcomes for k, e in bad.items()}


async def fetch_sparing(read: Read, query: KeyedQuery, keys: Sequence[Key]) -> tuple[Rows, dict[Key, str]]:
    async def call(some: Sequence[Key]) -> Rows:
        return await fetch(read, query, some) if some else Rows.concat(await read(query.plain, {"keys": []}))

    results, failed = await sparing(call, keys) if keys else ([], {})
    return Rows.concat(results), failed


async def page_rows(
    read: Read,
    pager: Pager,
    cursor: Key | None,
    limit: int,
    values: Mapping[str, object] | None = None,
    until: Key | None = None,
    *,
    whole: bool = False,
) -> tuple[Rows, Key | None]:
    """The rows after `cursor`, and the cursor of the next page if there may be one.

    A page of wide rows is cut short. That would end a transaction, so one that must be `whole` raises ResultTooLarge.
    """
    bounds = numbered("after", cursor or ()) | numbered("until", until or ())
    query = pager.variant(cursor and nulls_of(cursor), until and nulls_of(until))
    try:
        [rows] = await read(query.bounded, {**(values or {}), **bounds, "limit": limit})
    except ResultTooLarge as error:
        if whole:
            raise
        rows = error.rows
        limit = len(rows)
    return rows, rows.take([-1]).tuples(range(len(pager.cursor)))[0] if len(rows) == limit else None


async def page(
    read: Read,
    pager: Pager,
    cursor: Key | None,
    limit: int,
    values: Mapping[str, object] | None = None,
    until: Key | None = None,
) -> tuple[list[Key], Key | None]:
    rows, following = await page_rows(read, pager, cursor, limit, values, until)
    return rows.tuples(), following


def project(rows: Sequence[Key], columns: Sequence[str], wanted: Sequence[str]) -> list[Key]:
    """The distinct values of the `wanted` columns."""
    if tuple(columns) == tuple(wanted):
        return list(dict.fromkeys(rows))
    positions = [columns.index(name) for name in wanted]
    if not positions:
        return [()] * bool(rows)
    return list(dict.fromkeys(zip(*(map(itemgetter(at), rows) for at in positions), strict=True)))
