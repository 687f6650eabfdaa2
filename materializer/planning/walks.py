"""Walks: how a change in a table finds the units that it may affect, parent by parent."""

import functools
from collections.abc import Iterator

import attrs

from materializer.language.syntax import Number
from materializer.planning.access import Access, Filter, KeyedQuery, Pager, best_access, leading, lookup
from materializer.planning.binding import BoundPart, Join
from materializer.planning.conversion import INTEGERS
from materializer.planning.routes import Member, Route
from materializer.planning.schema import Table, Type

FAN_OUT = 4000
"""A lookup that finds more rows than this is paged, out of the way of other changes."""


@attrs.frozen(eq=False)
class Step:
    """From values of the columns `by` to the `outputs` of the rows that have them.

    Outputs that are join values are useless with a NULL in them; a main key keeps its NULLs.
    """

    alias: str
    access: Access
    by: tuple[str, ...]
    outputs: tuple[str, ...]
    keeps_nulls: bool
    query: KeyedQuery
    pager: Pager

    @classmethod
    def of(
        cls, join: Join, by: tuple[str, ...], types: list[Type], outputs: tuple[str, ...], *, keeps_nulls: bool
    ) -> "Step":
        table, selected = join.table, tuple(dict.fromkeys(outputs))
        filters = [Filter(c.name, "=", f"value{at}", types[at], c.type) for at, c in enumerate(table.select(by))]
        query = lookup(table, by, selected, types=types, tail=f"LIMIT {FAN_OUT + 1}")
        pager = Pager.of(table, selected, filters)
        return cls(join.source.alias, best_access(table, by), by, outputs, keeps_nulls, query, pager)

    @property
    def output_positions(self) -> list[int]:
        selected = list(dict.fromkeys(self.outputs))
        return [selected.index(name) for name in self.outputs]


@attrs.frozen(eq=False)
class Walk:
    """Takes `columns` of a changed row through `steps`. With no way to the main table, `columns` is None.

    `constants` are key values that a row must have to join at all. `current` reads `columns` by the row's
    key, for a feed that does not carry them.
    """

    route: Route
    part: BoundPart
    alias: str
    columns: tuple[str, ...] | None
    steps: tuple[Step, ...]
    constants: tuple[tuple[int, object], ...]
    current: Step | None

    @property
    def table(self) -> Table:
        return self.part.joins[self.alias].table

    @functools.cached_property
    def present(self) -> KeyedQuery:
        """Of some keys of the table, those that it has."""
        return lookup(self.table, self.table.key, self.table.key)

    @property
    def is_main(self) -> bool:
        return self.alias == self.part.main.source.alias

    @property
    def image_columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns or () if name not in self.table.key)

    @property
    def used_columns(self) -> set[str]:
        return self.part.used_columns(self.alias)

    @property
    def resolves_keys_cheaply(self) -> bool:
        """Whether a row's key alone leads to its units, with no table read in full."""
        indexed = all(leading(step.access.order, step.by) for step in self.steps)
        return self.columns is not None and not self.image_columns and indexed


def plan_walks(route: Route, member: Member) -> Iterator[Walk]:
    part = member.part
    main = part.main.source.alias
    ways: dict[str, tuple[tuple[str, ...], tuple[Step, ...]]] = {main: (member.claim.unit, ())}
    for alias, join in part.joins.items():
        # Any parent gives enough keys. The one with most links, then the nearest, tends to give fewest.
        parents = [parent for parent in reversed(ways) if any(cell[0] == parent for _, cell in join.links)]
        if parents:
            parent = max(parents, key=lambda name: sum(cell[0] == name for _, cell in join.links))
            needed, steps = ways[parent]
            links = {cell[1]: column for column, cell in join.links if cell[0] == parent}
            types = {theirs: part.cell_type((alias, ours)) for theirs, ours in links.items()}
            if all(name in links and types[name].name == part.cell_type((parent, name)).name for name in needed):
                ways[alias] = tuple(links[name] for name in needed), steps
            else:
                step = Step.of(part.joins[parent], tuple(links), [*types.values()], needed, keeps_nulls=parent == main)
                ways[alias] = tuple(links.values()), (step, *steps)
        columns, steps = ways.get(alias, (None, ()))
        current = None
        if columns and not set(columns) <= set(join.table.key):
            key_types = [column.type for column in join.table.key_columns]
            current = Step.of(join, join.table.key, key_types, columns, keeps_nulls=False)
        yield Walk(route, part, alias, columns, steps, tuple(_key_constants(join)), current)


def _key_constants(join: Join) -> Iterator[tuple[int, object]]:
    for name, literal in join.constants:
        if name in join.table.key:
            at = join.table.key.index(name)
            kind = join.table.key_columns[at].type.name
            if kind == "String" or (kind in INTEGERS and isinstance(literal, Number)):
                yield at, literal.value
            elif kind == "Utf8" and isinstance(literal.value, bytes):
                yield at, literal.value.decode(errors="surrogateescape")
