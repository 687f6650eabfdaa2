"""The table `parked`: units that are set aside, durably and with their error, so that the rest can flow on."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from materializer.database import Key, key_from_json, key_text, key_to_json, python_values
from materializer.errors import printable
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query
from materializer.store.control_tables import COUNT, TEXT, ControlTables, Write, read_if_present

_LONGEST_ERROR = 2000
_PAGE = 1000


@attrs.frozen
class ParkedKey:
    """A key that is set aside with an error, so that other keys flow on. Its rows may be wrong meanwhile.

    Attributes:
        view: The view's name.
        part: The `SELECT` that the key belongs to. A view with `UNION ALL` has several.
        key: The key of the view's main table, as Python values. With a `delivery`, it is the view's own key.
        error: Why its rows cannot be written, or why the receiver refused it.
        parked_at: When it was parked, in Unix seconds.
        delivery: The delivery whose receiver refuses it, if any. Then it is the receiver's row that may be wrong.
    """

    view: str
    part: str
    key: tuple[Any, ...]
    error: str
    parked_at: float
    delivery: str | None = None

    def __str__(self) -> str:
        return printable(f"{key_text(self.key)}: {self.error}")


class ParkedRow(NamedTuple):
    """One row of the table. `main_key` is the unit in JSON.

    Its types are stored so that it can be shown with no plan, as when a source is gone.
    """

    route: str
    main_key: str
    key_types: str
    error: str
    parked_at: int

    def shown_key(self) -> tuple[Any, ...]:
        columns = [Column("", Type(name)) for name in self.key_types.split()]
        try:
            return python_values(columns, key_from_json(self.main_key))
        except ValueError:
            return (self.main_key,)


def parked_id(route: str, unit: Key) -> str:
    """A row's identifier. It is a hash, since a unit may be as long as a whole primary key is allowed to be."""
    return hashlib.sha256(f"{route}\n{key_to_json(unit)}".encode()).hexdigest()[:32]


def type_names(unit_columns: Iterable[Column]) -> str:
    return " ".join(column.type.name for column in unit_columns)


async def is_anything_parked(tables: ControlTables) -> bool:
    return bool(await read_if_present(tables.db, Query(f"SELECT id FROM {tables.quoted('parked')} LIMIT 1;")))


class ParkedTable:
    """One view's rows in the table."""

    def __init__(self, tables: ControlTables, view: str) -> None:
        self._view = view
        self._db = tables.db
        self._key = {"view_path": tables.db.path(view)}
        self._table = table = tables.quoted("parked")
        path = {"view_path": TEXT}
        self._park = Query(
            f"UPSERT INTO {table} SELECT $view_path AS view_path, id, route, main_key, key_types, error,"
            " CurrentUtcTimestamp() AS parked_at FROM AS_TABLE($park);",
            {**path, "park": tuple(Column(name, TEXT) for name in ("id", "route", "main_key", "key_types", "error"))},
        )
        self._unpark = Query(
            f"DELETE FROM {table} ON SELECT $view_path AS view_path, id FROM AS_TABLE($unpark);",
            {**path, "unpark": (Column("id", TEXT),)},
        )
        self._count = Query(f"SELECT COUNT(*) AS keys FROM {table} WHERE view_path = $view_path;", path)
        self._page = Query(
            f"SELECT view_path, id, route, main_key, key_types, error, parked_at FROM {table}"
            " WHERE view_path = $view_path AND id > $after ORDER BY view_path, id LIMIT $limit;",
            {**path, "after": TEXT, "limit": COUNT},
        )
        self._any = Query(f"SELECT id FROM {table} WHERE view_path = $view_path LIMIT 1;", path)

    def parking(self, route: str, unit_columns: Sequence[Column], errors: Mapping[Key, str]) -> Write:
        types = type_names(unit_columns)
        rows = [
            (parked_id(route, unit), route, key_to_json(unit), types, error[:_LONGEST_ERROR])
            for unit, error in errors.items()
        ]
        return self._park, {**self._key, "park": rows}

    def unparking(self, identifiers: Iterable[str]) -> Write:
        return self._unpark, {**self._key, "unpark": [(each,) for each in identifiers]}

    def looking_for_any(self) -> Write:
        """The statement whose result has a row if any unit is parked."""
        return self._any, self._key

    def inheriting(self, shadow_path: str) -> Write:
        """The statement that replaces the view's rows with its shadow's."""
        query = Query(
            f"DELETE FROM {self._table} WHERE view_path = $view_path;\n"
            f"UPSERT INTO {self._table} SELECT $view_path AS view_path, id, route, main_key, key_types, error,"
            f" parked_at FROM {self._table} WHERE view_path = $shadow_path;",
            {"view_path": TEXT, "shadow_path": TEXT},
        )
        return query, {**self._key, "shadow_path": shadow_path}

    async def count(self) -> int:
        return sum(count for (count,) in await read_if_present(self._db, self._count, self._key))

    async def page(self, after: str | None, limit: int = _PAGE) -> tuple[dict[str, ParkedRow], str | None]:
        """The next rows by their identifiers, and the cursor of the next page if there may be one."""
        found = await read_if_present(self._db, self._page, {**self._key, "after": after or "", "limit": limit})
        rows = {identifier: ParkedRow(*row) for _, identifier, *row in found}
        return rows, max(rows) if rows and len(rows) == limit else None

    async def among(self, identifiers: Sequence[str]) -> dict[str, ParkedRow]:
        """The rows that have these identifiers."""
        query = Query(
            "SELECT t.id AS id, t.route AS route, t.main_key AS main_key, t.key_types AS key_types, t.error AS error,"
            f" t.parked_at AS parked_at FROM AS_TABLE($sought) AS s INNER JOIN {self._table} AS t"
            " ON t.view_path = s.view_path AND t.id = s.id;",
            {"sought": (Column("view_path", TEXT), Column("id", TEXT))},
        )
        sought = [(self._key["view_path"], each) for each in identifiers]
        found = await read_if_present(self._db, query, {"sought": sought})
        return {identifier: ParkedRow(*row) for identifier, *row in found}

    async def has_more_than(self, count: int) -> bool:
        """A test whose cost does not grow with the number of rows."""
        rows, _ = await self.page(None, count + 1)
        return len(rows) > count

    async def listed(self, limit: int) -> list[ParkedKey]:
        rows, _ = await self.page(None, limit)
        return [
            ParkedKey(self._view, row.route, row.shown_key(), row.error, row.parked_at / 1e6) for row in rows.values()
        ]
