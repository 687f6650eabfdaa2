"""Parked keys: units that are set aside, durably and with their error, so that the rest can flow on."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from materializer.database import Database, Key, key_from_json, key_text, key_to_json, shown
from materializer.planning.routes import Route
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.schema import COUNT, TEXT, read_if_present

_REMEMBERED = 20_000
_LONGEST_ERROR = 2000


@attrs.frozen
class ParkedKey:
    """A main key of `part` whose rows in `view` may be wrong."""

    view: str
    part: str
    key: tuple[Any, ...]
    error: str
    parked_at: float

    def __str__(self) -> str:
        return f"{key_text(self.key)}: {self.error}"


class _Row(NamedTuple):
    """The types are stored so that a key can be shown with no plan, as when a source is gone."""

    route: str
    main_key: str
    key_types: str
    error: str
    parked_at: int

    def shown_key(self) -> tuple[Any, ...]:
        columns = [Column("", Type(name)) for name in self.key_types.split()]
        try:
            return shown(columns, key_from_json(self.main_key))
        except ValueError:
            return (self.main_key,)


def _identifier(route: Route, unit: Key) -> str:
    # A key may be as long as a whole primary key is allowed to be.
    return hashlib.sha256(f"{route.name}\n{key_to_json(unit)}".encode()).hexdigest()[:32]


def _key_types(route: Route) -> str:
    return " ".join(column.type.name for column in route.unit)


class ParkedTable:
    """One view's rows in the table of parked keys."""

    def __init__(self, context: Context, db: Database, view: str) -> None:
        self.path = db.path(view)
        self._view = view
        self._db = db
        table, path = context.control_table(db, "parked"), {"view_path": TEXT}
        self.park = Query(
            f"UPSERT INTO {table} SELECT $view_path AS view_path, id, route, main_key, key_types, error,"
            " CurrentUtcTimestamp() AS parked_at FROM AS_TABLE($park);",
            {**path, "park": tuple(Column(name, TEXT) for name in ("id", "route", "main_key", "key_types", "error"))},
        )
        self.unpark = Query(
            f"DELETE FROM {table} ON SELECT $view_path AS view_path, id FROM AS_TABLE($unpark);",
            {**path, "unpark": (Column("id", TEXT),)},
        )
        self._count = Query(f"SELECT COUNT(*) AS keys FROM {table} WHERE view_path = $view_path;", path)
        self._page = Query(
            f"SELECT view_path, id, route, main_key, key_types, error, parked_at FROM {table}"
            " WHERE view_path = $view_path AND id > $after ORDER BY view_path, id LIMIT $limit;",
            {**path, "after": TEXT, "limit": COUNT},
        )

    async def count(self) -> int:
        return sum(count for (count,) in await read_if_present(self._db, self._count, {"view_path": self.path}))

    async def page(self, after: str, limit: int) -> dict[str, _Row]:
        rows = await read_if_present(self._db, self._page, {"view_path": self.path, "after": after, "limit": limit})
        return {name: _Row(*row) for _, name, *row in rows}

    async def listed(self, limit: int) -> list[ParkedKey]:
        rows = (await self.page("", limit)).values()
        return [ParkedKey(self._view, row.route, row.shown_key(), row.error, row.parked_at / 1e6) for row in rows]


class Parking:
    """The owner's side. It remembers what is parked, so that an ordinary batch need not touch the table."""

    def __init__(self, table: ParkedTable, routes: Sequence[Route]) -> None:
        self.table = table
        self.times_parked = 0
        self.times_mended = 0
        self._routes = {route.name: route for route in routes}
        self._known: dict[Route, set[Key]] = {route: set() for route in routes}
        self.overflowed = False
        self.has_foreign = False

    @property
    def is_empty(self) -> bool:
        return not (self.overflowed or self.has_foreign or any(self._known.values()))

    def remember(self, route: Route, units: Iterable[Key]) -> None:
        for unit in units:
            self.overflowed |= len(self._known[route]) >= _REMEMBERED
            if not self.overflowed:
                self._known[route].add(unit)

    def forget(self, route: Route, units: Sequence[Key]) -> None:
        self.times_mended += bool(units)
        self._known[route].difference_update(units)

    def among(self, route: Route, units: Sequence[Key]) -> list[Key]:
        """Those of the units that may be parked."""
        known = self._known[route]
        return [unit for unit in units if self.overflowed or unit in known] if known or self.overflowed else []

    def parking(self, route: Route, errors: Mapping[Key, str]) -> dict[str, object]:
        """The values for `table.park`. The write may land whatever it answers, so the units are remembered now."""
        self.remember(route, errors)
        self.times_parked += 1
        rows = [
            (_identifier(route, unit), route.name, key_to_json(unit), _key_types(route), error[:_LONGEST_ERROR])
            for unit, error in errors.items()
        ]
        return {"view_path": self.table.path, "park": rows}

    def unparking(self, route: Route, units: Sequence[Key]) -> dict[str, object]:
        return {"view_path": self.table.path, "unpark": [(_identifier(route, unit),) for unit in units]}

    def sort(self, page: Mapping[str, _Row]) -> tuple[dict[Route, list[Key]], list[str]]:
        """A page's units by route, and the identifiers of its rows that mean nothing under the present plan."""
        units: dict[Route, list[Key]] = {}
        foreign = []
        for name, parked in page.items():
            route = self._routes.get(parked.route)
            try:
                unit = key_from_json(parked.main_key)
            except ValueError:
                route = None
            is_ours = route and parked.key_types == _key_types(route) and route.is_unit(unit)
            if route and is_ours and name == _identifier(route, unit):
                units.setdefault(route, []).append(unit)
            else:
                foreign.append(name)
        return units, foreign
