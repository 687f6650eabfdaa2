"""Walks: how a change in a source finds the units that it may affect, one look-up after another."""

import functools

import attrs

from materializer.language.syntax import Source
from materializer.planning.access import Access, KeyedQuery, Pager, leading, lookup
from materializer.planning.schema import Table


@attrs.frozen(eq=False)
class Step:
    """One look-up of a walk: from values of the columns `by` to the `outputs` of the rows that have them.

    Outputs that are join values are useless with a NULL in them, while a unit `keeps_nulls`.
    `query` stops one row beyond `fan_out`. A value that has more rows than that is read with `pager`.
    There is no `query` if a value stands for a range of the last column, which no join can look up.
    """

    source: Source
    access: Access
    by: tuple[str, ...]
    outputs: tuple[str, ...]
    keeps_nulls: bool
    query: KeyedQuery | None
    pager: Pager
    fan_out: int

    @property
    def alias(self) -> str:
        return self.source.alias

    @property
    def output_positions(self) -> list[int]:
        selected = list(dict.fromkeys(self.outputs))
        return [selected.index(name) for name in self.outputs]


@attrs.frozen(eq=False, kw_only=True)
class Walk:
    """The way from a changed row of one source to the units of one route.

    Attributes:
        route: The name of that route.
        part: The name of the part that reads the source.
        columns: The changed row's columns that the steps start from. None if nothing leads to the units.
        starts_at_units: Whether those columns are a unit's own, so that a NULL among them counts.
        constants: The values that a row must have in its key to join at all, each with its position there.
        current: The step that reads `columns` by the row's key, for a feed that does not carry them.
        used_columns: The columns whose change can change the view.
    """

    route: str
    part: str
    source: Source
    table: Table
    columns: tuple[str, ...] | None
    steps: tuple[Step, ...]
    starts_at_units: bool
    constants: tuple[tuple[int, object], ...]
    current: Step | None
    used_columns: frozenset[str]

    @property
    def alias(self) -> str:
        return self.source.alias

    @functools.cached_property
    def present(self) -> KeyedQuery:
        """The query that gives, of some keys of the table, those that it has."""
        return lookup(self.table, self.table.key, self.table.key)

    @property
    def image_columns(self) -> tuple[str, ...]:
        """Those of `columns` that only a record's images hold."""
        return tuple(name for name in self.columns or () if name not in self.table.key)

    @property
    def resolves_keys_cheaply(self) -> bool:
        """Whether a row's key alone leads to its units, with no table read in full."""
        indexed = all(leading(step.access.order, step.by) for step in self.steps)
        return self.columns is not None and not self.image_columns and indexed
