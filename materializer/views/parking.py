"""`Parking`: a running view's knowledge of its parked units."""

from collections.abc import Iterable, Mapping, Sequence

from materializer.database import Key, key_from_json
from materializer.database.paging import Pages
from materializer.store.control_tables import Write
from materializer.store.parked import ParkedRow, ParkedTable, parked_id, type_names
from materializer.tasks import Signal
from materializer.view_kinds.protocol import Route, is_unit

_REMEMBERED = 20_000


class Parking:
    """A memory of what is parked, so that an ordinary batch need not touch the table.

    Attributes:
        is_incomplete: Whether any unit may be parked, because there are too many or other processes park them too.
        has_foreign: Whether the table has rows that mean nothing under the present plan.
        times_parked: A count that shows whether anything was parked between two moments. `times_mended` is alike.
        changed: It is notified when a unit is parked.
    """

    def __init__(self, table: ParkedTable, routes: Sequence[Route], *, shared: bool) -> None:
        self.table = table
        self.is_incomplete = shared
        self.has_foreign = False
        self.times_parked = 0
        self.times_mended = 0
        self.changed = Signal()
        self._routes = {route.name: route for route in routes}
        self._known: dict[Route, set[Key]] = {route: set() for route in routes}

    @property
    def is_empty(self) -> bool:
        return not (self.is_incomplete or self.has_foreign or any(self._known.values()))

    async def load(self) -> None:
        """One attempt to learn what earlier owners have parked."""
        if self.is_incomplete:
            return
        async for rows in Pages(self.table.page):
            units, foreign = self.sort(rows)
            for route, some in units.items():
                self.remember(route, some)
            if foreign:
                self.has_foreign = True
            if self.is_incomplete:
                break

    def remember(self, route: Route, units: Iterable[Key]) -> None:
        self.changed.notify()
        known = self._known[route]
        for unit in units:
            if self.is_incomplete or len(known) >= _REMEMBERED:
                self.is_incomplete = True
                return
            known.add(unit)

    def forget(self, route: Route, units: Sequence[Key]) -> None:
        if units:
            self.times_mended += 1
            self._known[route].difference_update(units)

    def among(self, route: Route, units: Sequence[Key]) -> Sequence[Key]:
        """Those of the units that may be parked."""
        if self.is_incomplete:
            return units
        known = self._known[route]
        return [unit for unit in units if unit in known] if known else []

    def parking(self, route: Route, errors: Mapping[Key, str]) -> Write:
        """The statement that parks these units. It may land whatever it answers, so they are remembered now."""
        self.remember(route, errors)
        self.times_parked += 1
        return self.table.parking(route.name, route.unit_columns, errors)

    def unparking(self, route: Route, units: Sequence[Key]) -> Write:
        return self.table.unparking(parked_id(route.name, unit) for unit in units)

    def sort(self, rows: Mapping[str, ParkedRow]) -> tuple[dict[Route, list[Key]], list[str]]:
        """The rows' units by route, and the identifiers of the rows that mean nothing under the present plan."""
        units: dict[Route, list[Key]] = {}
        foreign = []
        for identifier, row in rows.items():
            route = self._routes.get(row.route)
            if route and (unit := _unit_of(route, identifier, row)) is not None:
                units.setdefault(route, []).append(unit)
            else:
                foreign.append(identifier)
        return units, foreign


def _unit_of(route: Route, identifier: str, row: ParkedRow) -> Key | None:
    """The row's unit, if it was parked under a route like this one."""
    try:
        unit = key_from_json(row.main_key)
    except ValueError:
        return None
    has_same_types = row.key_types == type_names(route.unit_columns) and is_unit(route, unit)
    return unit if has_same_types and identifier == parked_id(route.name, unit) else None
