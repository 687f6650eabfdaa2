"""Running the planner's keyed queries and pagers, and the one loop over pages."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Generic, Self, TypeVar

from materializer.database.batch_size import BatchSize
from materializer.database.client import Database
from materializer.database.queries import Transaction
from materializer.database.retries import BRIEFLY, retry
from materializer.database.rows import ResultTooLarge, Rows
from materializer.planning.access import KeyedQuery, Nulls, Pager
from materializer.planning.schema import Key, Table
from materializer.planning.sieves import Sieve
from materializer.planning.yql import Query, quote

T = TypeVar("T")
Cursor = TypeVar("Cursor")

Read = Callable[[Query, Mapping[str, object]], Awaitable[list[Rows]]]
"""One attempt at a read-only query."""

WHOLE_QUERY_SECONDS = 1800
"""YDB's own limit, for the few queries that must read whole tables."""

_KEYS_PER_PART = 1000


def reader(source: Database | Transaction, seconds: float) -> Read:
    return lambda query, values: source.read(query, values, timeout=seconds)


class Pages(Generic[T, Cursor]):
    """The pages that `read_page` gives, for `async for`.

    It takes a cursor, or None for the first page. It returns a page, and the next one's cursor or None after the last.
    """

    def __init__(self, read_page: Callable[[Cursor | None], Awaitable[tuple[T, Cursor | None]]]) -> None:
        self._read_page = read_page
        self._cursor: Cursor | None = None
        self._is_finished = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if self._is_finished:
            raise StopAsyncIteration
        content, self._cursor = await self._read_page(self._cursor)
        self._is_finished = self._cursor is None
        return content

    async def exhaust(self) -> None:
        """Goes through all pages, where `read_page` does the work itself."""
        async for _ in self:
            pass


def nulls_of(key: Key) -> Nulls:
    return tuple(value is None for value in key)


def without_nulls(key: Key) -> Key:
    return tuple(value for value in key if value is not None)


def numbered(name: str, values: Sequence[object]) -> dict[str, object]:
    """As the parameters `$name0, $name1, ...`."""
    return {f"{name}{at}": value for at, value in enumerate(values)}


def by_nulls(keys: Iterable[Key]) -> dict[Nulls, list[Key]]:
    """The keys by their patterns of NULLs, each of which takes its own query."""
    groups: dict[Nulls, list[Key]] = {}
    for key in keys:
        groups.setdefault(nulls_of(key), []).append(key)
    return groups


async def fetch(read: Read, query: KeyedQuery, keys: Sequence[Key], *, bounded: bool = False) -> Rows:
    """All result sets for these keys, as one. If it is `bounded`, it may raise ResultTooLarge."""
    if keys and None not in itertools.chain.from_iterable(keys):
        return Rows.concat(await read(query.plain.bounded if bounded else query.plain, {"keys": keys}))
    results = []
    for nulls, some in by_nulls(keys).items():
        variant = query.variant(nulls)
        results += await read(variant.bounded if bounded else variant, {"keys": list(map(without_nulls, some))})
    return Rows.concat(results)


async def fetch_in_parts(read: Read, query: KeyedQuery, keys: Sequence[Key], size: BatchSize) -> AsyncIterator[Rows]:
    """What `fetch` gives for keys that have one row at most, in parts that fit in memory however wide the rows are."""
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


async def fetch_or_check(read: Read, query: KeyedQuery, keys: Sequence[Key], *, bounded: bool = False) -> Rows:
    """What `fetch` gives, but it asks the server even for no keys, which shows whether the query itself is sound."""
    if keys:
        return await fetch(read, query, keys, bounded=bounded)
    return Rows.concat(await read(query.plain, {"keys": []}))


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
    if len(rows) != limit:
        return rows, None
    [last] = rows.take([-1]).tuples(range(len(pager.cursor)))
    return rows, last


async def page(
    read: Read,
    pager: Pager,
    cursor: Key | None,
    limit: int,
    values: Mapping[str, object] | None = None,
    until: Key | None = None,
) -> tuple[list[Key], Key | None]:
    """What `page_rows` gives, decoded."""
    rows, following = await page_rows(read, pager, cursor, limit, values, until)
    return rows.tuples(), following


async def sieve_page(
    read: Read, sieve: Sieve, cursor: Key | None, limit: int, values: Mapping[str, object] | None = None
) -> tuple[Rows, int, Key | None]:
    """What a sieve finds in the rows after `cursor`, their number, and the next page's cursor if there may be one."""
    values = {**(values or {}), **sieve.values, **numbered("after", cursor or ()), "limit": limit}
    ends, found = await read(sieve.variant(cursor and nulls_of(cursor)).bounded, values)
    [(count, *last)] = ends.tuples()
    return found, count, tuple(last) if count == limit else None


def project(rows: Sequence[Key], columns: Sequence[str], wanted: Sequence[str]) -> list[Key]:
    """The distinct values of the `wanted` columns."""
    if tuple(columns) == tuple(wanted):
        return list(dict.fromkeys(rows))
    positions = [columns.index(name) for name in wanted]
    if not positions:
        return [()] if rows else []
    return list(dict.fromkeys(zip(*(map(itemgetter(at), rows) for at in positions), strict=True)))


async def random_rows(db: Database, table: Table, columns: Sequence[str], share: float, wanted: int) -> list[Key]:
    """These columns of a random share of a table's rows, which should be about `wanted`. It reads the whole table."""
    names = ", ".join(map(quote, columns))
    varying = ", ".join(map(quote, table.key))
    # Random is evaluated once for each set of arguments. The limit matters only if the estimate is far too low.
    query = Query(
        f"SELECT {names} FROM {quote(table.path)} WHERE Random({varying}) < {share:.12f} LIMIT {wanted * 20};"
    )
    [result] = await retry(lambda: db.read(query, timeout=WHOLE_QUERY_SECONDS), BRIEFLY)
    return result.tuples()
