"""`ViewPlan`: what the runtime may know of a view, whatever its kind."""

from collections.abc import Iterable, Iterator, Sequence

import attrs

from materializer.language.syntax import View
from materializer.planning.access import Filter, lookup
from materializer.planning.findings import Finding, finding, of_view
from materializer.planning.helper_tables import HelperTable
from materializer.planning.schema import Column, Table
from materializer.planning.sieves import Sieve
from materializer.planning.unique_indexes import plan_unique_indexes
from materializer.planning.walks import Walk
from materializer.planning.yql import Query, quote


@attrs.frozen
class Statement:
    """A query that will run. `on_view` ones go to the view's database; `hot` ones run for live changes."""

    purpose: str
    query: Query
    on_view: bool = False
    hot: bool = True


@attrs.frozen(kw_only=True)
class Traits:
    """What follows from a view's query for the work around it. The defaults are those of the easiest view."""

    volatile_columns: frozenset[str] = frozenset()
    """The columns whose values change by themselves, and so cannot be compared."""
    is_steady: bool = True
    """Whether a row can change only if one of the walks' `used_columns` does."""
    keys_give_units: bool = True
    """Whether a view key alone tells its unit, with no query."""
    needs_search: bool = False
    """Whether going from a view row back to its unit takes a pass over all units."""
    leaves_extra_rows: bool = False
    """Whether reconciling may miss rows that it should delete, so that only a scan or a repair removes them."""
    keys_can_be_taken: bool = False
    """Whether one unit can take a view key from another, which is then parked until the key is free."""
    assumes_one_to_one: bool = False
    """Whether it rests on an assumption about the view's key. If that is false, mending one row deletes others."""
    may_lose_rows_until_indexed: bool = False
    """Whether an index that the view's table lacks is needed to keep its rows, and not only for speed."""
    has_unique_keys: bool = False
    """Whether it is proved that the query gives no view key twice."""
    needed_indexes: frozenset[str] = frozenset()
    """The indexes of the view's table that reconciling reads."""
    approximate_columns: frozenset[str] = frozenset()
    """The columns in which a float may differ in its last digits, since it depends on the order of the rows."""
    takes_ranges: bool = True
    """Whether `verify` can be limited to a range of the main table's keys."""
    units_cover_table: bool = False
    """Whether a pass over the units reaches every stored row too, so that none needs to be searched for."""
    range_columns: tuple[Column, ...] = ()
    """The view's columns that hold the value by which a range of `verify` chooses units."""
    link_columns: frozenset[str] = frozenset()
    """With SKIP_DELETES, the view's columns that name partners whose values may be kept."""
    writes_only_differences: bool = False
    """Whether a row is compared with the stored one before it is written, since many hints will change nothing."""
    has_client_columns: bool = False
    """Whether some columns are filled in here, so that no query alone can tell if a row is right."""
    obstacles_to_sharing: tuple[str, ...] = ()
    """The reasons, besides those of any view, why shared mode cannot keep it right."""


@attrs.frozen
class Dependencies:
    """The tables that a view reads. A stored record of them shows when changes may have gone unseen.

    `columns` are those that it uses, each with its table's path. `unit_tables` are those that its scans read.
    """

    tables: tuple[Table, ...]
    columns: frozenset[tuple[str, Column]]
    unit_tables: tuple[Table, ...]


def written_columns(target: Table, outputs: Iterable[str]) -> tuple[Column, ...]:
    """The columns of a view row: the key first, then the other outputs."""
    return target.select(tuple(dict.fromkeys([*target.key, *outputs])))


class ViewPlan:
    """The plan of one view: its table, the statements on that table, and its walks. Each kind has a subclass.

    A view that groups is kept in several *steps*. Each earlier one writes a helper table, and has such a plan too.

    Attributes:
        target: The view's table.
        natural_table: The table that `setup` would design for the view with no settings.
        keeps_rows: Whether no row is ever deleted from the table, as with SKIP_DELETES.
        helpers: The earlier steps, each after those that it reads.
        helper_tables: All the tables that those use.
        columns: The columns of a view row, in which the key is at `key_positions`.
        upsert: The statement that writes the view rows in `$rows`.
        delete: The statement that deletes the view keys in `$extra`.
        stored_rows: The query for the rows that the table has under some view keys.
        stored_keys: The same, for their keys alone.
        stored_links: The same, for the columns `key_and_links`: the key and the traits' `link_columns`.
    """

    def __init__(
        self,
        view: View,
        target: Table,
        natural_table: Table,
        dependencies: Dependencies,
        walks: Sequence[Walk],
        traits: Traits,
        keeps_rows: bool | None = None,
    ) -> None:
        self.view = view
        self.name = view.name
        self.target = target
        self.natural_table = natural_table
        self.dependencies = dependencies
        self.walks = tuple(walks)
        self.traits = traits
        self.keeps_rows = view.skip_deletes if keeps_rows is None else keeps_rows
        self.helpers: tuple[ViewPlan, ...] = ()
        self.helper_tables: tuple[HelperTable, ...] = ()
        self.columns = written_columns(target, (column.name for column in natural_table.columns))
        self.key_positions = tuple(range(len(target.key)))
        self.unique_indexes = plan_unique_indexes(target, self.columns, may_delete=not self.keeps_rows)

        table = quote(target.path)
        names = [column.name for column in self.columns]
        self.upsert = Query(f"UPSERT INTO {table} SELECT * FROM AS_TABLE($rows);", {"rows": self.columns})
        self.delete = Query(f"DELETE FROM {table} ON SELECT * FROM AS_TABLE($extra);", {"extra": target.key_columns})
        self.stored_rows = lookup(target, target.key, names)
        self.stored_keys = lookup(target, target.key, target.key)
        self.key_and_links = tuple(name for name in names if name in traits.link_columns or name in target.key)
        self.stored_links = lookup(target, target.key, self.key_and_links)

    def add_helpers(self, steps: Sequence["ViewPlan"], tables: Sequence[HelperTable]) -> None:
        """Makes it the last of these steps. Its dependencies become those of the whole view."""
        self.helpers = tuple(steps)
        self.helper_tables = tuple(tables)
        own = {each.table.path: each.table for each in tables}
        parts = [step.dependencies for step in self.steps]
        self.dependencies = Dependencies(
            tables=(*(table for each in parts for table in each.tables if table.path not in own), *own.values()),
            columns=frozenset().union(*(each.columns for each in parts)),
            unit_tables=tuple(table for each in parts for table in each.unit_tables if table.path not in own),
        )

    @property
    def steps(self) -> tuple["ViewPlan", ...]:
        return (*self.helpers, self)

    @property
    def levels(self) -> list[tuple["ViewPlan", "ViewPlan"]]:
        """The earlier steps in pairs: some members, and what is computed from them."""
        return list(zip(self.helpers[::2], self.helpers[1::2], strict=True))

    @property
    def all_walks(self) -> list[Walk]:
        return [walk for step in self.steps for walk in step.walks]

    @property
    def awaits_helpers(self) -> bool:
        return any(each.table.awaits_setup for each in self.helper_tables)

    @property
    def compared_columns(self) -> list[Column]:
        """Those of the `columns` in which a stored row must equal the given one."""
        return [c for c in self.columns if c.name not in self.traits.volatile_columns or c.name in self.target.key]

    def table_sieve(self, filters: Sequence[Filter]) -> Sieve | None:
        """A sieve whose suspects include each stored key that a pass over the units does not compare, if it has one."""
        return None

    def statements(self) -> Iterator[Statement]:
        """The queries of this step, in their forms for keys without NULL."""
        yield Statement("write rows", self.upsert, on_view=True)
        yield Statement("delete rows", self.delete, on_view=True)

    @property
    def rows_can_block_each_other(self) -> bool:
        """Whether a row may have to wait for another to let go of its key, or of a unique value."""
        return bool(self.unique_indexes) or self.traits.keys_can_be_taken


def check_shared(plan: ViewPlan) -> Iterator[Finding]:
    """The errors that keep a view out of shared mode."""
    reasons = []
    if plan.view.destination:
        reasons.append("it is in a DESTINATION, and no transaction spans two databases")
    if any(table.path == plan.target.path for table in plan.dependencies.tables):
        reasons.append("it reads its own table")
    reasons += plan.traits.obstacles_to_sharing
    fix = "turn job.shared off for its handler, or give the view a key that holds the main key"
    if plan.helpers:
        reasons = ["it groups rows or ranks them, and each helper table needs a single writer"]
    elif plan.helper_tables:
        reasons = ["it goes by the present time, and its clock needs a single writer"]
    if plan.helper_tables or (plan.view.sql and plan.view.sql.recomputes):
        fix = "give it a handler of its own, with job.shared off"
    messages = (f"{plan.name} cannot be kept in shared mode: {reason}" for reason in reasons)
    return of_view(plan.name, (finding("shared-mode-impossible", plan.view.position, each, fix) for each in messages))
