"""The plans of routes: the parts of a view that are reconciled together, by one kind of key, with their queries."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from materializer.planning.access import KeyedQuery, Nulls, Pager, column_of, lookup
from materializer.planning.conversion import INTEGERS, fits
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.ownership import Claim, Ownership, claim, overlapping_groups
from materializer.planning.joins.questions import over_main_key
from materializer.planning.joins.slices import Slices
from materializer.planning.schema import Column, Key, Table, Type
from materializer.planning.yql import Query


@attrs.frozen(eq=False)
class Member:
    """One part of a route, with its unit and ownership."""

    part: BoundPart
    claim: Claim

    @property
    def unit_types(self) -> tuple[Type, ...]:
        return tuple(column.type for column in self.part.main.table.select(self.claim.unit))

    def alignment(self) -> object:
        """A value that is equal for two parts whose units mean the same view rows, so that they can share a route."""
        locator = self.claim.locator
        if self.claim.ownership in (Ownership.HELD, Ownership.UNKNOWN):
            return self
        if not self.claim.locates_by_copies:
            return self
        shape = [(name, [self.claim.unit.index(c) for c in o.reads], o.constant) for name, o in locator.items()]
        return shape, [kind.name for kind in self.unit_types]


class _UnitInKey(NamedTuple):
    """The place of a unit's column in the view's key, which holds a `copy` of it or else adds `offset` to it."""

    position: int
    copy: bool
    offset: int


class RoutePlan:
    """The plan of one route: its unit, its ownership, and the queries from units to view rows and back.

    A *unit* is what is reconciled: the main key, or the part of it that the view's key depends on. *Ownership* is how
    a unit's view rows are found. They are those that have its values in the *locator*, some columns of the view.

    Attributes:
        members: The parts that are reconciled together. Their units and locators are alike, so the first stands for
            all.
        name: The names of those parts. It is stored with parked units.
        main_table: The first part's main table, as the definition names it.
        unit: The columns of a unit. With none, the whole main table is one unit.
        contested: Whether another route can give the same view keys, which hints cannot tell. Such routes all run on
            one lane, and a row is deleted only once none of them gives it.
        one_lane: Whether two units can give one view key, so that they must not be reconciled side by side.
        at_most_one_row: Whether no unit can give several rows.
        most_rows: The most rows that a batch may give or own. `rows` and `owned` stop one row beyond it.
        slices: The way to read a unit that has more rows than that a share at a time, if there is one.
        rows: The query from units to the view rows that they give, with one result for each part.
        all_rows: The same, with no limit.
        present: For each part, the query that gives, of some units, those that its main table has. Empty if a unit
            has no columns.
        keys_and_units: For each part, the query from whole main keys to the view keys that they give, each followed
            by its unit.
        locate: The query from units to their locator's values. None if `locator_values` computes those.
        owned: The query from a locator's values to the view keys that have them. None if ownership reads no view row.
        stored_units: The query from view keys to the units that their stored rows name. None unless a key can pass
            from one unit to another within this route alone.
        unit_positions: With `stored_units`, where the unit is in a view row.
        stored_unit_positions: With `stored_units`, where the unit is in a row of that query.
    """

    def __init__(
        self, members: Sequence[Member], target: Table, columns: Sequence[Column], most_rows: int, *, contested: bool
    ) -> None:
        first = members[0]
        self._target = target
        self._columns = columns

        self.members = tuple(members)
        self.name = "+".join(sorted(member.part.part.alias for member in members))
        self.main_table = first.part.part.main.table
        self.unit = _unit_columns(members)
        self.ownership = first.claim.ownership
        self.contested = contested
        self.one_lane = contested or self.ownership in (Ownership.HELD, Ownership.UNKNOWN)
        self.at_most_one_row = len(members) == 1 and _gives_one_row_at_most(first)
        self.most_rows = most_rows
        limit = f"LIMIT {most_rows + 1}"

        # From units to the rows that they give.
        self.rows = self.query(columns, "" if self.at_most_one_row else f"\n{limit}")
        self.all_rows = self.query(columns)
        self.slices = Slices.of(first.part, first.claim, target, tuple(columns)) if len(members) == 1 else None
        self.present = [_present_query(member) for member in members] if self.unit else []
        self.keys_and_units = {member: self._keys_and_units(member) for member in members}

        # From units to the rows that they own.
        locator = tuple(first.claim.locator)
        self._locator = target.select(locator)
        self._origins = tuple(first.claim.locator.values())
        self._unit_at = {name: at for at, name in enumerate(first.claim.unit)}
        self._locator_is_unit = self._locator_copies_unit()
        self.locate = self._locate_query(first)
        reads_view = self.ownership not in (Ownership.COMPUTED, Ownership.UNKNOWN)
        self.owned = lookup(target, locator, target.key, tail=limit) if reads_view else None
        self._all_owned = lookup(target, locator, target.key)

        # From view rows back to their units.
        self._inverse = _find_inverse(first.claim, target.key)
        self.stored_units: KeyedQuery | None = None
        self.unit_positions: tuple[int, ...] = ()
        self.stored_unit_positions: tuple[int, ...] = ()
        if self.ownership is Ownership.HELD and not contested:
            copies = locator[: len(self.unit)]  # Such a locator starts with the copies of the main key.
            selected = list(dict.fromkeys([*target.key, *copies]))
            self.stored_units = lookup(target, target.key, selected)
            self.unit_positions = tuple(map([column.name for column in columns].index, copies))
            self.stored_unit_positions = tuple(map(selected.index, copies))

    @property
    def view_key(self) -> tuple[str, ...]:
        return self._target.key

    @property
    def needs_search(self) -> bool:
        """Whether going from a view row back to its unit means a pass over the whole main table."""
        return self._inverse is None and self.stored_units is None

    @property
    def inverts(self) -> bool:
        """Whether a view key alone leads back to its unit."""
        return self._inverse is not None

    @property
    def owns_by_copy(self) -> bool:
        """Whether the unit that `invert` gives is sure to own the row."""
        each_once = len([origin for origin in self._origins if origin.reads]) == len(self.unit)
        return self._inverse is not None and self.locate is None and bool(self.unit) and each_once

    def row_pages(self, nulls: Nulls) -> Pager:
        """Pages of the rows that the units in `$keys` give, in the order of the view's key."""
        query = self.query(self._columns, separator="\nUNION ALL\n").variant(nulls)
        return Pager.over(query, self._target.key_columns, [column.name for column in self._columns])

    def owned_pages(self, nulls: Nulls) -> Pager:
        """Pages of the view keys that have the locator's values in `$keys`."""
        return Pager.over(self._all_owned.variant(nulls), self._target.key_columns)

    def locator_values(self, units: Sequence[Key]) -> Sequence[Key]:
        """The locator's values for these units, where `locate` is not needed. A unit that cannot fit owns nothing."""
        if self._locator_is_unit:
            return units
        values = (
            tuple(unit[self._unit_at[o.reads[0]]] if o.reads else o.constant for o in self._origins) for unit in units
        )
        return self.fitting(values)

    def fitting(self, values: Iterable[Key]) -> list[Key]:
        """Those values that the locator's columns can hold."""
        return [value for value in values if all(fits(c.type, v) for c, v in zip(self._locator, value, strict=True))]

    def may_give(self, view_key: Key) -> bool:
        """Whether the view key has the constants that this route puts in every key."""
        constants = self.members[0].part.answers.constants
        return all(constants.get(name, value) == value for name, value in zip(self._target.key, view_key, strict=True))

    def invert(self, view_key: Key) -> Key | None:
        """The only unit that could give this view key, or None if that takes a query to find."""
        if self._inverse is None:
            return None
        unit = []
        for column, (at, copy, offset) in zip(self.unit, self._inverse, strict=True):
            value = view_key[at]
            if not copy:
                if value is None:
                    return None
                span = INTEGERS[column.type.name]  # The addition may have wrapped.
                value = (value - offset - span.start) % (span.stop - span.start) + span.start
            unit.append(value)
        return tuple(unit)

    def query(self, columns: Sequence[Column], tail: str = "", separator: str = ";\n") -> KeyedQuery:
        """The query for these columns of the view rows that some units give. `tail` ends each part's SELECT."""

        def body(nulls: Nulls) -> str:
            selects = (m.part.select(m.part.values_yql(columns), m.claim.unit, nulls) + tail for m in self.members)
            return separator.join(selects) + ";"

        return KeyedQuery([column.type for column in self.unit], body)

    def _locator_copies_unit(self) -> bool:
        """Whether a unit is its own locator value: the locator has copies alone, with the types of the unit."""
        same_types = [column.type for column in self._locator] == [column.type for column in self.unit]
        return same_types and all(origin.copy for origin in self._origins)

    def _locate_query(self, first: Member) -> Query | None:
        if first.claim.locates_by_copies:
            return None
        values = []
        for at, (column, origin) in enumerate(zip(self._locator, self._origins, strict=True)):
            if origin.copy:
                value = column_of(first.part.main.source.alias, origin.reads[0])
            else:
                value = first.part.value_yql(column, strict=False)
            values.append(f"{value} AS sys_v{at}")
        return over_main_key(first.part, values, first.claim.unit)

    def _keys_and_units(self, member: Member) -> KeyedQuery:
        part = member.part
        main = part.main
        unit = [f"{column_of(main.source.alias, name)} AS sys_u{at}" for at, name in enumerate(member.claim.unit)]
        outputs = [*part.values_yql(self._target.key_columns, strict=False), *unit]
        types = [column.type for column in main.table.key_columns]
        return KeyedQuery(types, lambda nulls: part.select(outputs, main.table.key, nulls) + ";")


def _unit_columns(members: Sequence[Member]) -> tuple[Column, ...]:
    """The first part's unit. A column takes NULL if it does in any part."""
    first = members[0]
    columns = []
    for at, name in enumerate(first.claim.unit):
        optional = any(member.unit_types[at].optional for member in members)
        columns.append(Column(name, first.unit_types[at].nullable(optional)))
    return tuple(columns)


def _gives_one_row_at_most(member: Member) -> bool:
    is_one_main_row = set(member.claim.unit) == set(member.part.main.table.key)
    return is_one_main_row and not member.part.multiplies


def _present_query(member: Member) -> KeyedQuery:
    return lookup(member.part.main.table, member.claim.unit, member.claim.unit)


def _find_inverse(part_claim: Claim, view_key: tuple[str, ...]) -> tuple[_UnitInKey, ...] | None:
    """The place of each column of the unit in the view's key. None if one of them cannot be read off there."""
    places = {}
    # Copies come last, so that they win over sums.
    for name, origin in sorted(part_claim.locator.items(), key=lambda item: item[1].copy):
        if origin.offset is not None and name in view_key:
            places[origin.reads[0]] = _UnitInKey(view_key.index(name), origin.copy, origin.offset)
    if places.keys() != set(part_claim.unit):
        return None
    return tuple(places[name] for name in part_claim.unit)


def plan_routes(
    parts: Sequence[BoundPart], target: Table, columns: Sequence[Column], most_rows: int
) -> tuple[RoutePlan, ...]:
    """The routes of a view. Parts that may share view keys get one route if aligned, or else a contested one each."""
    routes = []
    for group in overlapping_groups(parts, target.key):
        members = [Member(part, claim(part, target)) for part in group]
        if all(member.alignment() == members[0].alignment() for member in members):
            routes.append(RoutePlan(members, target, columns, most_rows, contested=False))
        else:
            routes += [RoutePlan([member], target, columns, most_rows, contested=True) for member in members]
    return tuple(routes)
