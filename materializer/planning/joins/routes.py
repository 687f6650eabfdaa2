"""The plans of routes: the parts of a view that are reconciled together, by one kind of key, with their queries."""

from collections.abc import Iterable, Sequence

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
    part: BoundPart
    claim: Claim

    @property
    def unit_types(self) -> tuple[Type, ...]:
        return tuple(column.type for column in self.part.main.table.select(self.claim.unit))

    def alignment(self) -> object:
        """Equal for two parts whose units mean the same view rows, so that they can share a route."""
        locator = self.claim.locator
        if self.claim.ownership in (Ownership.HELD, Ownership.UNKNOWN):
            return self
        if not all(origin.copy or not origin.reads for origin in locator.values()):
            return self
        shape = [(name, [self.claim.unit.index(c) for c in o.reads], o.constant) for name, o in locator.items()]
        return shape, [kind.name for kind in self.unit_types]


class RoutePlan:
    """A *unit* is a key of this route: the main key, or the part of it that the view's key depends on.

    `contested` routes can give the same view keys as another route, which hints cannot tell. They all
    run on one lane, and a row is deleted only once none of them gives it.
    """

    def __init__(
        self, members: Sequence[Member], target: Table, columns: Sequence[Column], most_rows: int, *, contested: bool
    ) -> None:
        first = members[0]
        self.members = tuple(members)
        self.most_rows = most_rows
        self.name = "+".join(sorted(member.part.part.alias for member in members))
        self.main_table = first.part.part.main.table
        self.ownership = first.claim.ownership
        self.contested = contested
        self.one_lane = contested or self.ownership in (Ownership.HELD, Ownership.UNKNOWN)
        self.unit = tuple(
            Column(name, first.unit_types[at].nullable(any(member.unit_types[at].optional for member in members)))
            for at, name in enumerate(first.claim.unit)
        )
        self.at_most_one_row = (
            len(members) == 1
            and set(first.claim.unit) == set(first.part.main.table.key)
            and all(join.is_unique_on(join.columns) for join in first.part.joins.values() if join.source.on)
        )
        limit = "" if self.at_most_one_row else f"\nLIMIT {most_rows + 1}"
        self.rows = self.query(columns, limit)
        self.all_rows = self.query(columns)
        self.present = [
            lookup(member.part.main.table, member.claim.unit, member.claim.unit) for member in members if self.unit
        ]

        self._target = target
        self._columns = columns
        self._locator = target.select(tuple(first.claim.locator))
        self._origins = tuple(first.claim.locator.values())
        self._unit_at = {name: at for at, name in enumerate(first.claim.unit)}
        self._locator_is_unit = [(o.copy, c.type) for o, c in zip(self._origins, self._locator, strict=True)] == [
            (True, column.type) for column in self.unit
        ]
        self.locate = self._locate_query(first)
        reads_view = self.ownership not in (Ownership.COMPUTED, Ownership.UNKNOWN)
        locator = tuple(first.claim.locator)
        self.owned = lookup(target, locator, target.key, tail=f"LIMIT {most_rows + 1}") if reads_view else None
        self._all_owned = lookup(target, locator, target.key)
        self.slices = Slices.of(first.part, first.claim, target, tuple(columns)) if len(members) == 1 else None

        self._inverse = self._find_inverse(first.claim)
        self.keys_and_units = {member: self._keys_and_units(member) for member in members}
        """For each part, by whole main keys: the view keys that they give, each followed by its unit."""
        unit_names = list(first.claim.locator)[: len(self.unit)]
        self.unit_positions: tuple[int, ...] = ()
        self.stored_units: KeyedQuery | None = None
        if self.ownership is Ownership.HELD and not contested:
            self.unit_positions = tuple([column.name for column in columns].index(name) for name in unit_names)
            selected = list(dict.fromkeys([*target.key, *unit_names]))
            self.stored_units = lookup(target, target.key, selected)
            self.stored_unit_positions = tuple(selected.index(name) for name in unit_names)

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
        each_once = sum(bool(origin.reads) for origin in self._origins) == len(self.unit)
        return self._inverse is not None and self.locate is None and bool(self.unit) and each_once

    def row_pages(self, nulls: Nulls) -> Pager:
        """Pages of the rows that the units in `$keys` give, in the order of the view's key."""
        query = self.query(self._columns, separator="\nUNION ALL\n").variant(nulls)
        return Pager.over(query, self._target.key_columns, [column.name for column in self._columns])

    def owned_pages(self, nulls: Nulls) -> Pager:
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
        return [value for value in values if all(fits(c.type, v) for c, v in zip(self._locator, value, strict=True))]

    def may_give(self, view_key: Key) -> bool:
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
        """These columns of the view rows that some units give."""

        def body(nulls: Nulls) -> str:
            selects = (m.part.select(m.part.values_yql(columns), m.claim.unit, nulls) + tail for m in self.members)
            return separator.join(selects) + ";"

        return KeyedQuery([column.type for column in self.unit], body)

    def _locate_query(self, first: Member) -> Query | None:
        if all(origin.copy or not origin.reads for origin in self._origins):
            return None
        alias = first.part.main.source.alias
        values = [
            f"{column_of(alias, origin.reads[0]) if origin.copy else first.part.value_yql(column, strict=False)}"
            f" AS sys_v{at}"
            for at, (column, origin) in enumerate(zip(self._locator, self._origins, strict=True))
        ]
        return over_main_key(first.part, values, first.claim.unit)

    def _find_inverse(self, held: Claim) -> tuple[tuple[int, bool, int], ...] | None:
        sources = {
            origin.reads[0]: (self._target.key.index(name), origin.copy, origin.offset)
            for name, origin in sorted(held.locator.items(), key=lambda item: item[1].copy)
            if origin.offset is not None and name in self._target.key
        }
        return tuple(sources[name] for name in held.unit) if sources.keys() == set(held.unit) else None

    def _keys_and_units(self, member: Member) -> KeyedQuery:
        part, main = member.part, member.part.main
        unit = [f"{column_of(main.source.alias, name)} AS sys_u{at}" for at, name in enumerate(member.claim.unit)]
        outputs = [*part.values_yql(self._target.key_columns, strict=False), *unit]
        types = [column.type for column in main.table.key_columns]
        return KeyedQuery(types, lambda nulls: part.select(outputs, main.table.key, nulls) + ";")


def plan_routes(
    parts: Sequence[BoundPart], target: Table, columns: Sequence[Column], most_rows: int
) -> tuple[RoutePlan, ...]:
    routes = []
    for group in overlapping_groups(parts, target.key):
        members = [Member(part, claim(part, target)) for part in group]
        if all(member.alignment() == members[0].alignment() for member in members):
            routes.append(RoutePlan(members, target, columns, most_rows, contested=False))
        else:
            routes += [RoutePlan([member], target, columns, most_rows, contested=True) for member in members]
    return tuple(routes)
