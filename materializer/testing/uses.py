"""Which tables and columns the definitions use, and so which unknowns of the schema concern them."""

from collections.abc import Callable, Iterator

import attrs

from materializer.errors import Position, Problem
from materializer.language import tree
from materializer.language.sql.branches import with_members
from materializer.language.sql.folding import fold
from materializer.language.syntax import ColumnRef, Definitions, Part, Source, View
from materializer.language.tree import Statement
from materializer.planning import opaque
from materializer.planning.findings import NOT_CHECKED, finding
from materializer.planning.outputs import selectable
from materializer.planning.schema import Column, Table, Type
from materializer.testing.offline_database import OfflineDatabase, tables_named
from materializer.testing.tokens import name_of, tokens_of
from materializer.testing.unknowns import Unknown

# A column that is absent, or has another type, causes these before the view's table is looked at.
_EARLY_ERRORS = ("unknown-column", "join-type-mismatch")


@attrs.frozen
class Use:
    """A view's use of an unknown column. `positions` are the places where an error about it may be reported."""

    column: str
    unknown: Unknown
    positions: tuple[Position, ...]

    def excuses(self, problem: Problem) -> bool:
        """Whether the problem may arise only because the column is unknown."""
        return problem.code in _EARLY_ERRORS and problem.position in self.positions


def tables_used(definitions: Definitions, path: Callable[[str], str]) -> set[str]:
    """The paths of the tables that the definitions name in the main database."""
    names = [item.table for handler in definitions.handlers.values() for item in handler.inputs]
    for view in definitions.views.values():
        if not view.destination:
            names.append(view.name)
        names += [table.name for table in view.tables]
        texts = [view.sql.text] if view.sql else [each.text for part in view.parts for each in part.opaques()]
        names += [name for text in texts for name in tables_named(tokens_of(text))]
    return set(map(path, names))


async def meet_unknowns(db: OfflineDatabase, definitions: Definitions) -> list[Use]:
    """Once the migrations are applied, notes the unknowns that concern a view and would stop none of its checks.

    Returns the uses of unknown columns. A view with one gets an unknown table, as its outputs' types are unknown.
    """
    unknowns = db.unknowns
    unknowns.met.clear()  # A later migration may have resolved those that `setup` met on the way.
    for path in tables_used(definitions, db.path):
        unknowns.met += unknowns.tables[path].left_out_clauses
    uses: list[Use] = []
    for view in definitions.views.values():
        own = await _uses_in_view(db, view)
        uses += own
        unknowns.met += [use.unknown for use in own]
        if view.destination:
            continue
        path = db.path(view.name)
        if own:
            unknowns.add(path, Unknown(f"the view uses {own[0].column}, and {own[0].unknown.reason}"))
        if ttl := unknowns.tables[path].ttl:
            unknowns.met.append(ttl)
    return uses


def not_checked(use: Use) -> Problem:
    """The problem that tells the user of this use."""
    message = f"not checked: the use of {use.column}, because {use.unknown.reason}"
    return finding(NOT_CHECKED, use.positions[0], message).problem


async def _uses_in_view(db: OfflineDatabase, view: View) -> list[Use]:
    if view.sql:
        return await _uses_in_sql(db, view, view.sql)
    uses: list[Use] = []
    for part in view.parts:
        for source in part.sources:
            uses += await _uses_of_source(db, part, source)
        uses += _uses_in_subqueries(db, part)
        if not view.destination:
            uses += _uses_of_own_table(db, view, part)
    return uses


async def _uses_in_sql(db: OfflineDatabase, view: View, sql: Statement) -> list[Use]:
    uses: list[Use] = []
    columns = {}
    for source in view.tables:
        table = await db.local.describe_table(db.path(source.name)) if not db.foreign(db.path(source.name)) else None
        unknown = _unknown_columns(db, source.name)
        columns[source.name] = list(
            dict.fromkeys([*(each.name for each in (table.columns if table else ())), *unknown])
        )
        key = table.key if table else ()
        uses += [Use(f"{source.name}.{name}", unknown[name], (source.position,)) for name in key if name in unknown]
    own = {} if view.destination else _unknown_columns(db, view.name)
    branches = fold(sql, {table: selectable(names) for table, names in columns.items()}).branches
    for branch in with_members(branches):
        tables = {table.alias: table.name for table in branch.block.tables() if not table.grouping}
        for node in (node for node in branch.nodes() if isinstance(node, tree.Column) and node.alias in tables):
            if cause := _unknown_columns(db, tables[node.alias]).get(node.name):
                uses.append(Use(f"{tables[node.alias]}.{node.name}", cause, (node.position,)))
    for branch in branches:
        uses += [Use(f"{view.name}.{o.name}", own[o.name], (o.position,)) for o in branch.outputs if o.name in own]
    return uses


async def _uses_of_source(db: OfflineDatabase, part: Part, source: Source) -> list[Use]:
    columns = _unknown_columns(db, source.table)
    if not columns:
        return []
    table = await db.local.describe_table(db.path(source.table))
    uses: list[Use] = []
    for name, unknown in columns.items():
        places = list(_places(part, source.alias, name))
        if table and name in table.key:
            places.append((source.position,))  # Every view uses the keys of its sources.
        uses += [Use(f"{source.table}.{name}", unknown, place) for place in places]
    return uses


def _uses_in_subqueries(db: OfflineDatabase, part: Part) -> Iterator[Use]:
    for expression in part.opaques():
        tokens = tokens_of(expression.text)
        for table in tables_named(tokens):
            for name, unknown in _unknown_columns(db, table).items():
                if name in map(name_of, tokens):
                    yield Use(f"{table}.{name}", unknown, (expression.position,))


def _uses_of_own_table(db: OfflineDatabase, view: View, part: Part) -> Iterator[Use]:
    columns = _unknown_columns(db, view.name)
    for output in part.outputs:
        if output.name in columns:
            yield Use(f"{view.name}.{output.name}", columns[output.name], (output.position,))


def _unknown_columns(db: OfflineDatabase, table: str) -> dict[str, Unknown]:
    return db.unknowns.tables[db.path(table)].columns


def _places(part: Part, alias: str, column: str) -> Iterator[tuple[Position, ...]]:
    """For each use of a source's column in the part, the positions where an error about it may be reported."""

    def is_the_column(expression: object) -> bool:
        return isinstance(expression, ColumnRef) and (expression.alias, expression.column) == (alias, column)

    yield from ((output.expression.position,) for output in part.outputs if is_the_column(output.expression))
    for source in part.sources:
        for equality in source.on:
            for side in (equality.left, equality.right):
                if is_the_column(side):
                    yield (side.position, equality.position)
    alone = Table("", (Column(column, Type("String")),), ())
    aliases = {source.alias for source in part.sources}
    for expression in part.opaques():
        yield from ((reference.position,) for reference in expression.reads if is_the_column(reference))
        if opaque.columns_read(expression, alias, alone, aliases):
            yield (expression.position,)
