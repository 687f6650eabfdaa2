"""Which tables and columns the definitions use, and so which of the stand-in's doubts concern them."""

from collections.abc import Callable, Iterator

import attrs

from materializer.errors import Position, Problem
from materializer.language.syntax import ColumnRef, Definitions, Part, View
from materializer.planning import opaque
from materializer.planning.findings import NOT_CHECKED, finding
from materializer.planning.schema import Column, Table, Type
from materializer.testing.doubts import Doubt
from materializer.testing.stand_in import StandIn, tables_read
from materializer.testing.tokens import name_of, tokens_of

# A column that is absent, or has another type, causes these before the view's table is looked at.
_EARLY_ERRORS = ("unknown-column", "join-type-mismatch")


@attrs.frozen
class Use:
    """A use of a doubtful column. `positions` are the places where an error about it may be reported."""

    column: str
    doubt: Doubt
    positions: tuple[Position, ...]

    def excuses(self, problem: Problem) -> bool:
        return problem.code in _EARLY_ERRORS and problem.position in self.positions


def tables_used(definitions: Definitions, path: Callable[[str], str]) -> set[str]:
    names = [item.table for handler in definitions.handlers.values() for item in handler.inputs]
    for view in definitions.views.values():
        names += [] if view.destination else [view.name]
        for part in view.parts:
            names += [source.table for source in part.sources]
            names += [name for each in part.opaques() for name in tables_read(tokens_of(each.text))]
    return set(map(path, names))


async def meet_doubts(db: StandIn, definitions: Definitions) -> list[Use]:
    """Once the migrations are applied, notes the doubts that concern a view and would stop none of its checks.

    A view that uses a doubtful column gets a doubtful table, as the types of its outputs are unknown.
    """
    doubts = db.doubts
    doubts.met.clear()  # A later migration may have settled those that `setup` met on the way.
    for path in tables_used(definitions, db.path):
        doubts.met += doubts.tables[path].remarks
    uses: list[Use] = []
    for view in definitions.views.values():
        own = await _doubtful_uses(db, view)
        uses += own
        doubts.met += [use.doubt for use in own]
        if own and not view.destination:
            doubts.add(db.path(view.name), Doubt(f"the view uses {own[0].column}, and {own[0].doubt.reason}"))
        if not view.destination and (ttl := doubts.tables[db.path(view.name)].ttl):
            doubts.met.append(ttl)
    return uses


async def _doubtful_uses(db: StandIn, view: View) -> list[Use]:
    uses = []
    for part in view.parts:
        for source in part.sources:
            path = db.path(source.table)
            if columns := db.doubts.tables[path].columns:
                table = await db.local.describe_table(path)
                for name, doubt in columns.items():
                    places = [*_places(part, source.alias, name)]
                    if table and name in table.key:
                        places.append((source.position,))
                    uses += [Use(f"{source.table}.{name}", doubt, place) for place in places]
        uses += _in_subqueries(db, part)
        if not view.destination:
            own = db.doubts.tables[db.path(view.name)].columns
            outputs = (output for output in part.outputs if output.name in own)
            uses += [Use(f"{view.name}.{each.name}", own[each.name], (each.position,)) for each in outputs]
    return uses


def not_checked(use: Use) -> Problem:
    message = f"not checked: the use of {use.column}, because {use.doubt.reason}"
    return finding(NOT_CHECKED, use.positions[0], message).problem


def _places(part: Part, alias: str, column: str) -> Iterator[tuple[Position, ...]]:
    def is_it(expression: object) -> bool:
        return isinstance(expression, ColumnRef) and (expression.alias, expression.column) == (alias, column)

    yield from ((output.expression.position,) for output in part.outputs if is_it(output.expression))
    for equality in (equality for source in part.sources for equality in source.on):
        yield from ((side.position, equality.position) for side in (equality.left, equality.right) if is_it(side))
    alone = Table("", (Column(column, Type("String")),), ())
    aliases = {source.alias for source in part.sources}
    for expression in part.opaques():
        yield from ((reference.position,) for reference in expression.reads if is_it(reference))
        if opaque.columns_read(expression, alias, alone, aliases):
            yield (expression.position,)


def _in_subqueries(db: StandIn, part: Part) -> Iterator[Use]:
    for expression in part.opaques():
        tokens = tokens_of(expression.text)
        for table in tables_read(tokens):
            for name, doubt in db.doubts.tables[db.path(table)].columns.items():
                if name in map(name_of, tokens):
                    yield Use(f"{table}.{name}", doubt, (expression.position,))
