"""The plan of one view: its routes, its walks, and the statements that read and write its table."""

from collections.abc import Iterator, Sequence

import attrs

from materializer.language.syntax import ColumnRef, Opaque, View
from materializer.planning import opaque
from materializer.planning.access import Pager, lookup
from materializer.planning.binding import BoundPart
from materializer.planning.partners import plan_partner_checks
from materializer.planning.routes import plan_routes
from materializer.planning.schema import Column, Table
from materializer.planning.unique_indexes import plan_unique_indexes
from materializer.planning.walks import plan_walks
from materializer.planning.yql import Query, quote


@attrs.frozen
class Statement:
    """A query that will run. `on_view` ones go to the view's database; `hot` ones run for live changes."""

    purpose: str
    query: Query
    on_view: bool = False
    hot: bool = True


class ViewPlan:
    """A row of the view has `columns`: the key first, then the other columns that some part names."""

    def __init__(self, view: View, parts: Sequence[BoundPart], target: Table) -> None:
        self.view = view
        self.name = view.name
        self.parts = tuple(parts)
        self.target = target
        names = tuple(dict.fromkeys([*target.key, *(name for part in parts for name in part.outputs)]))
        self.columns = target.select(names)
        self.key_positions = tuple(range(len(target.key)))
        self.routes = plan_routes(parts, target, self.columns)
        self.walks = tuple(w for route in self.routes for member in route.members for w in plan_walks(route, member))
        self.volatile = frozenset(
            name
            for part in parts
            for name, e in part.outputs.items()
            if isinstance(e, Opaque) and opaque.is_volatile(e)
        )

        self.keeps_rows = view.skip_deletes
        self.unique_indexes = plan_unique_indexes(target, self.columns, self.routes, may_delete=not self.keeps_rows)
        self.partner_checks = {
            route: plan_partner_checks(route, target, self.columns) if self.keeps_rows else () for route in self.routes
        }

        table = quote(target.path)
        self.upsert = Query(f"UPSERT INTO {table} SELECT * FROM AS_TABLE($rows);", {"rows": self.columns})
        self.delete = Query(f"DELETE FROM {table} ON SELECT * FROM AS_TABLE($stale);", {"stale": target.key_columns})
        self.stored_rows = lookup(target, target.key, names)
        self.stored_keys = lookup(target, target.key, target.key)
        links = {name for checks in self.partner_checks.values() for check in checks for name in check.links}
        self.link_columns = tuple(name for name in names if name in links or name in target.key)
        self.stored_links = lookup(target, target.key, self.link_columns)

    @property
    def needs_search(self) -> bool:
        return any(route.needs_search for route in self.routes)

    @property
    def rows_can_block_each_other(self) -> bool:
        """Whether a row may have to wait for another to let go of its key, or of a unique value."""
        return bool(self.unique_indexes) or any(route.holders for route in self.routes)

    def first_main_key_copies(self) -> list[Column]:
        """The view's columns that hold the first column of the main key, in every part and in the same type."""

        def copies(column: Column, part: BoundPart) -> bool:
            first, output = part.main.table.key_columns[0], part.outputs.get(column.name)
            is_copy = isinstance(output, ColumnRef) and (output.alias, output.column) == (
                part.part.main.alias,
                first.name,
            )
            return is_copy and first.type.name == column.type.name

        return [column for column in self.columns if all(copies(column, part) for part in self.parts)]

    def statements(self, part: BoundPart | None = None) -> Iterator[Statement]:
        """The queries for the whole view or for one part, in their forms for keys without NULL."""
        for route in self.routes:
            members = [member for member in route.members if part in (None, member.part)]
            if not members:
                continue
            name = f"the part {route.name}" if len(self.parts) > 1 else self.name
            yield Statement(f"compute the rows of {name}", route.rows.plain)
            if route.locate:
                yield Statement(f"compute the view keys of {name}", route.locate)
            if route.owned:
                yield Statement(f"find the view rows that keys of {name} own", route.owned.plain, on_view=True)
            for member in members if route.contested and route.needs_search else ():
                yield Statement(f"search the rows of {name} for view keys", route.keys_and_units[member].plain)
            for member in members:
                pager = Pager.of(member.part.main.table)
                yield Statement("read the first page of a scan", pager.variant(None), hot=False)
                yield Statement("read the next page of a scan", pager.variant((False,) * len(pager.cursor)), hot=False)
        for walk in self.walks:
            for step in walk.steps if part in (None, walk.part) else ():
                yield Statement(f"follow a change in {walk.alias} through {step.alias}", step.query.plain)
        yield Statement("write rows", self.upsert, on_view=True)
        yield Statement("delete rows", self.delete, on_view=True)
