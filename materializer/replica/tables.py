"""A table as a replica reads it: its feed, its queries, and its rows as Python values."""

import contextlib
from collections.abc import Sequence
from typing import Any

from materializer.database import BRIEFLY, Database, Key, Rows, from_python, retry
from materializer.database.paging import Pages, fetch, page_rows, reader
from materializer.errors import ConfigError, DatabaseError
from materializer.jobs.resources import Resources
from materializer.language.syntax import View
from materializer.planning import ddl
from materializer.planning.access import Filter, Pager, lookup
from materializer.planning.findings import suggestion
from materializer.planning.schema import Column, Feed, FeedMode, Table
from materializer.rebuild.saved_feeds import REPLICA_FEED
from materializer.replica.follower import UnfitRowsError
from materializer.replica.shapes import Names, RowOptions, RowShape, Stored
from materializer.replica.updates import ReplicaError
from materializer.replica.values import python_value
from materializer.store.control_tables import ControlTables
from materializer.store.deliveries import other_feeds
from materializer.store.rebuild_status import CHANGING_TABLES, read_rebuild

_QUERY_SECONDS = 30
_AS_THEY_COME = frozenset(
    {"Bool", "Float", "Double", "Utf8", "String", "Json", "JsonDocument", "Yson"}
    | {f"{sign}{bits}" for sign in ("Int", "Uint") for bits in (8, 16, 32, 64)}
)


async def database_and_view(resources: Resources, name: str) -> tuple[Database, View | None]:
    """The database that holds a table, and its view if it is one's. Without definitions, it is the main one."""
    view = (await resources.source.read()).views.get(name) if resources.source.is_configured else None
    return await resources.store.databases.of(view.destination if view else None), view


async def describe_row_table(db: Database, name: str) -> Table:
    """The table's description. It raises ConfigError if there is none, or it is a column table."""
    if (table := await db.describe_table(db.path(name))) is None:
        folder, slash, last = name.rpartition("/")
        near = suggestion(last, await db.list_tables(folder + slash))
        raise ConfigError(f"There is no table {name} in {db.name}.{near or ' A view gets its table from `apply`.'}")
    if table.column_store:
        raise ConfigError(f"{name} is a column table, which can have no feed, so it cannot be replicated")
    return table


def suitable_feeds(table: Table) -> list[Feed]:
    """The feeds that a replica can follow, the best first. Barriers show a stalled feed, and images are only a cost.

    The deliveries' feed is not one: it goes with the last delivery, and nothing shows that a replica reads it.
    """
    feeds = [feed for feed in other_feeds(table) if feed.format == "JSON" and feed.state != "DISABLED"]
    return sorted(feeds, key=lambda feed: (not feed.barrier_seconds, feed.mode is not FeedMode.KEYS_ONLY, feed.name))


async def is_being_swapped(tables: ControlTables, name: str) -> bool:
    """Whether a rebuild may have taken the table's feeds away, as far as this user may know."""
    try:
        rebuild = await read_rebuild(tables, name)
    except DatabaseError as error:
        if error.status != "UNAUTHORIZED":
            raise
        return False
    return rebuild is not None and rebuild.phase in CHANGING_TABLES


def feed_ddl(table: Table) -> str:
    taken = {each.name for each in table.feeds} | {each.name for each in table.indexes}
    names = (REPLICA_FEED, *(f"{REPLICA_FEED}_{number}" for number in range(2, len(taken) + 2)))
    return ddl.add_feed(table.path, next(name for name in names if name not in taken), ddl.FeedOptions())


def no_feed(name: str, table: Table) -> ReplicaError:
    return ReplicaError(
        f"{name} has no JSON changefeed for a replica to follow. Run `materializer setup --replica {name}`, or:\n"
        + feed_ddl(table)
    )


def wire_prefix(name: str, table: Table, prefix: Sequence[object]) -> Key:
    if len(prefix) > len(table.key):
        raise ConfigError(f"The prefix {prefix!r} is longer than the key of {name}, which is ({', '.join(table.key)})")
    try:
        return tuple(from_python(column.type, value) for column, value in zip(table.key_columns, prefix, strict=False))
    except ValueError as error:
        raise ConfigError(f"The prefix {prefix!r} does not fit the key of {name}: {error}") from None


class TableReader:
    """The queries for one description of a table. `form` is equal for two readers that give the same rows."""

    def __init__(self, db: Database, name: str, table: Table, options: RowOptions, prefix: Sequence[object]) -> None:
        columns = table.select(options.choose_columns(name, [column.name for column in table.columns]))
        names = tuple(column.name for column in columns)
        key = table.key_columns
        self.table = table
        self.shape = RowShape(names, _types(columns), table.key, _types(key))
        self.form = (table.identity, columns, key)
        self._name = name
        self._read = reader(db, _QUERY_SECONDS)
        self._prefix = wire_prefix(name, table, prefix)
        filters = [Filter(column.name, "=", f"prefix{at}", column.type) for at, column in enumerate(key[: len(prefix)])]
        self._values = {each.parameter: value for each, value in zip(filters, self._prefix, strict=True)}
        self._pager = Pager.of(table, (*table.key, *names), filters)
        self._lookup = lookup(table, table.key, self._pager.columns)
        self._selected = table.select(self._pager.columns)

    def within_prefix(self, keys: list[Key]) -> list[Key]:
        prefix = self._prefix
        return [key for key in keys if key[: len(prefix)] == prefix] if prefix else keys

    def pages(self, shape: RowShape, size: int) -> Pages[dict[Key, Stored], Key]:
        async def read_page(cursor: Key | None) -> tuple[dict[Key, Stored], Key | None]:
            rows, following = await retry(
                lambda: page_rows(self._read, self._pager, cursor, size, self._values), BRIEFLY
            )
            return self._decode(rows, shape), following

        return Pages(read_page)

    async def look_up(self, keys: Sequence[Key], shape: RowShape) -> tuple[dict[Key, Stored], list[Key]]:
        """The rows that have these wire-level keys, and the keys that have no row."""
        found = self._decode(await retry(lambda: fetch(self._read, self._lookup, keys), BRIEFLY), shape)
        types = [column.type for column in self.table.key_columns]
        asked = []
        for key in keys:
            with contextlib.suppress(ValueError):  # A key that Python cannot hold was never stored.
                asked.append(tuple(map(python_value, types, key)))
        return found, [key for key in asked if key not in found]

    def _decode(self, rows: Rows, shape: RowShape) -> dict[Key, Stored]:
        if not len(rows):
            return {}
        rows.check_fit(self._selected)  # The table may have been swapped since it was described.
        values = {
            column.name: self._convert(column, cells)
            for column, cells in zip(self._selected, zip(*rows.tuples(), strict=True), strict=True)
        }
        keys = zip(*(values[name] for name in shape.key_names), strict=True)
        stored = zip(*(values[name] for name in shape.names), [shape.names] * len(rows), strict=True)
        return dict(zip(keys, stored, strict=True))

    def _convert(self, column: Column, cells: Sequence[Any]) -> Sequence[Any]:
        if column.type.name in _AS_THEY_COME:
            return cells
        try:
            return [python_value(column.type, cell) for cell in cells]
        except ValueError as error:
            raise UnfitRowsError(f"The column {column.name} of {self._name} cannot be replicated: {error}") from None


def _types(columns: Sequence[Column]) -> Names:
    return tuple(column.type.name for column in columns)
