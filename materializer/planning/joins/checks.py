"""Checks of one view, in the order in which they become possible: sources, table, plan."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from materializer.config import ViewSettings
from materializer.language.syntax import ColumnRef, Equality, Part, Source, View
from materializer.planning import ddl, opaque
from materializer.planning.access import best_access
from materializer.planning.conversion import INTEGERS, STORABLE, UNKEYABLE, Conversion, comparable, conversion, holds
from materializer.planning.findings import Finding, finding, listed, suggestion
from materializer.planning.index_checks import check_index, missing_index
from materializer.planning.joins.binding import BoundPart, literal_type
from materializer.planning.joins.filters import proved_by
from materializer.planning.joins.ownership import Ownership, unpinned_aliases
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.joins.table_design import design_columns
from materializer.planning.plan import Statement
from materializer.planning.query_plans import scanned_tables
from materializer.planning.schema import Index, Table, Type
from materializer.planning.yql import quote

_RESERVED_ALIASES = ("sys_keys", "sys_const")


def check_sources(part: Part, tables: Mapping[str, Table]) -> Iterator[Finding]:
    """A source that is not among `tables` is passed over."""
    by_alias = {source.alias: tables[source.table] for source in part.sources if source.table in tables}
    references = [output.expression for output in part.outputs if isinstance(output.expression, ColumnRef)]
    references += [reference for expression in part.opaques() for reference in expression.reads]
    for source in part.sources:
        references += [side for each in source.on for side in (each.left, each.right) if isinstance(side, ColumnRef)]
        if source.alias in _RESERVED_ALIASES:
            message = f"the alias {source.alias} is used by the generated queries"
            yield finding("reserved-alias", source.position, message, "choose another alias")
        for equality in source.on:
            yield from _check_equality(source, equality, by_alias)
    for reference in references:
        table = by_alias.get(reference.alias)
        if table and not table.column(reference.column):
            names = [column.name for column in table.columns]
            message = f"table {table.path} has no column {reference.column}.{suggestion(reference.column, names)}"
            yield finding("unknown-column", reference.position, message, f"use one of {listed(names)}, or add it")
    for expression in part.opaques():
        if not opaque.is_self_contained(expression):
            message = "the text is not one expression: it has an unmatched bracket or a semicolon"
            yield finding("bad-expression", expression.position, message)
        if opaque.has_subquery(expression):
            message = "changes to a table that is read inside an expression never reach the view"
            yield finding("unwatched-subquery", expression.position, message, "join the table instead")
        if opaque.has_window(expression):
            message = "a window function reads other rows, but is computed only over the rows that change together"
            yield finding("window-function", expression.position, message, "compute it when reading the view")
        if opaque.is_volatile(expression):
            message = "this expression changes by itself, but a row is recomputed only when its sources change"
            yield finding("volatile-expression", expression.position, message, "compute it when reading the view")


def _check_equality(source: Source, equality: Equality, tables: Mapping[str, Table]) -> Iterator[Finding]:
    sides = (equality.left, equality.right)
    if sum(isinstance(side, ColumnRef) and side.alias == source.alias for side in sides) != 1:
        message = f"exactly one side of this equality must be a column of {source.alias}, the table being joined"
        yield finding("illegal-join", equality.position, message, "move the condition to WHERE #[ ]#")
        return
    types: list[Type] = []
    for side in sides:
        if not isinstance(side, ColumnRef):
            types.append(literal_type(side, in_join=True))
        elif side.alias in tables and (column := tables[side.alias].column(side.column)):
            types.append(column.type)
    if len(types) == 2 and not comparable(*types):
        message = f"{types[0].name} cannot be compared with {types[1].name}"
        yield finding("join-type-mismatch", equality.position, message, "join columns of the same kind of type")


def check_upstream(part: BoundPart, views: Mapping[str, View]) -> Iterator[Finding]:
    """`views` are by the paths of their tables."""
    for alias, join in part.joins.items():
        if view := views.get(join.table.path):
            written = {output.name for each in view.parts for output in each.outputs}
            for name in sorted(part.used_columns(alias) - written):
                message = f"{name} is not an output of the view {view.name}, so nothing keeps that column up to date"
                yield finding("unwritten-column", join.source.position, message, "read one of its outputs instead")


def check_table_design(view: View, table: Table, settings: ViewSettings) -> Iterator[Finding]:
    """Whether the table that `setup` would create can be created."""
    if not table.key:
        message = f"view {view.name} has no table, and its outputs do not hold the main table's key"
        fix = f"select the main table's key columns, or set view.{view.name}.key in the configuration"
        yield finding("no-view-key", view.position, message, fix)
    for name in table.key:
        if (column := table.column(name)) and column.type.name in UNKEYABLE:
            message = f"view.{view.name}.key holds {name}, but a {column.type.name} cannot be in a key"
            yield finding("bad-view-setting", view.position, message)
    names = [column.name for column in table.columns]
    for name in dict.fromkeys(name for columns in (settings.key, *settings.indexes.values()) for name in columns):
        if name not in names:
            message = f"the settings of view {view.name} name {name}, which is not its column.{suggestion(name, names)}"
            yield finding("bad-view-setting", view.position, message)


def check_target(parts: Sequence[BoundPart], target: Table) -> Iterator[Finding]:
    """Whether every output has a column to go to. `target` has the columns that would be added to it."""
    for part in parts:
        for name in target.key:
            if name not in part.outputs:
                message = f"{name} is in the key of {target.path}, but this SELECT has no such output"
                yield finding("key-not-output", part.part.position, message, f"add an output named {name}")
        positions = {output.name: output.position for output in part.part.outputs}
        for column in target.select(tuple(dict.fromkeys(name for each in parts for name in each.outputs))):
            kind, position = part.output_type(column.name), positions.get(column.name, part.part.position)
            what = f"output {column.name} is {kind.name}, and the column of {target.path} is {column.type.name}"
            way = conversion(kind, column.type)
            if kind.name == "Null" and way is None:
                message = f"this SELECT gives only NULL for {column.name}, which is NOT NULL in {target.path}"
                yield finding("type-mismatch", position, message, "give it a value, or make the column nullable")
            elif way is None or (target.awaits_setup and kind.family not in STORABLE | {"Null"}):
                fix = "convert it in #[ ]# to the type that the column has, or should have"
                yield finding("type-mismatch", position, f"{what}: such a value cannot be stored there", fix)
            elif not holds(kind, column.type) and _is_loose(way, kind, constant=part.is_constant(column.name)):
                effects = ["values are rounded" * way.rounds, way.caveat, "a row whose value does not fit is parked"]
                message = f"{what}: {'; '.join(filter(None, effects))}"
                yield finding("loose-conversion", position, message, "CAST it in #[ ]#, or match the types")
            output = part.outputs.get(column.name)
            is_never_null = isinstance(output, ColumnRef) and (output.alias, output.column) in proved_by(part).not_null
            if way and kind.optional and not column.type.optional and not is_never_null:
                message = f"output {column.name} can be NULL, and the column is NOT NULL: such a row is parked"
                yield finding("null-into-not-null", position, message, "use COALESCE, or make the column nullable")


def _is_loose(way: Conversion, kind: Type, *, constant: bool) -> bool:
    """A constant that does not fit fails at the first row, but one that is rounded would pass unseen."""
    return way.rounds and kind.name not in INTEGERS if constant else way.fallible or way.rounds


def check_missing_columns(view: View, parts: Sequence[BoundPart], target: Table) -> Iterator[Finding]:
    named = {name for part in parts for name in part.outputs}
    spare = [column.name for column in target.columns if column.name not in named]
    for column in design_columns(parts):
        if not target.column(column.name):
            position = next(o.position for part in view.parts for o in part.outputs if o.name == column.name)
            message = f"table {target.path} has no column {column.name}.{suggestion(column.name, spare)}"
            statement = ddl.add_column(target, column)
            yield finding("missing-view-column", position, message, ddl=[statement], destination=view.destination)


def check_settings(view: View, target: Table, settings: ViewSettings) -> Iterator[Finding]:
    """Compares an existing table with the view's configuration."""
    if settings.key and settings.key != target.key:
        message = f"view.{view.name}.key is {listed(settings.key)}, but the table has the key {listed(target.key)}"
        yield finding("unused-view-setting", view.position, message, "apply it with `materializer rebuild start`")
    for name, columns in settings.indexes.items():
        if not all(map(target.column, columns)):  # It may be meant for a definition that is still pending.
            message = f"view.{view.name}.index.{name} is on {listed(columns)}, which {target.path} does not have"
            yield finding("unused-view-setting", view.position, message)
        elif all(index.name != name for index in target.indexes):
            message = f"table {target.path} lacks the configured index {name}"
            statement = ddl.add_index(target, Index(name, columns))
            yield finding("missing-view-index", view.position, message, ddl=[statement], destination=view.destination)


def _check_table(plan: JoinPlan) -> Iterator[Finding]:
    path, position = plan.target.path, plan.view.position
    if plan.target.has_ttl:
        message = f"the table {path} has a TTL, which deletes rows that the query still gives; a scan brings them back"
        fix = f"put the TTL on the source table, and run ALTER TABLE {quote(path)} RESET (TTL);"
        yield finding("view-ttl", position, message, fix)
    if plan.target.column_store:
        message = (
            f"{path} is a column table. Each write also checks a row table, which many releases of YDB refuse"
            " in one transaction; the handler is then blocked. YDB never looks its rows up by key"
        )
        yield finding("column-table", position, message, "use a row table")


def check_plan(plan: JoinPlan) -> Iterator[Finding]:
    yield from _check_table(plan)
    for route in plan.routes:
        for member in route.members:
            part = member.part
            for alias, join in part.joins.items():
                columns = join.columns if join.source.on else member.claim.unit
                yield from check_index(join.source, best_access(join.table, columns), columns, f"reading {alias}")
            yield from _check_ownership(plan, member)
            yield from _check_uniqueness(plan, part)
        yield from _check_overlap(plan, route)


def _check_ownership(plan: JoinPlan, member: Member) -> Iterator[Finding]:
    part, claim, position = member.part, member.claim, member.part.part.position
    main = part.main
    taken = {column.name for column in plan.target.columns}
    wanted = ", ".join(
        f"{main.source.alias}.{name} AS {f'{main.source.alias}_{name}' if name in taken else name}"
        for name in main.table.key
    )
    if claim.index_wanted:
        cost = "every batch of changes reads the whole view to find the rows that they replace"
        if claim.shares_computed_key:
            cost = "nothing leads from a main key to its rows but the computed key, which two main keys may share"
        yield missing_index(
            "missing-view-index", plan.view, plan.target, claim.index_wanted, cost, plan.view.destination
        )
    if plan.keeps_rows:
        return  # Ownership only tells which rows to delete.
    if claim.ownership is Ownership.UNKNOWN:
        message = f"no column of {plan.name} holds the key of {main.table.path}, so only a scan removes a stale row"
        yield finding("unknown-ownership", position, message, f"add the outputs {wanted}, and an index on them")
    elif len(claim.unit) < len(main.table.key):
        shared = f"with the same {listed(claim.unit)} " * bool(claim.unit)
        yield finding("partial-key", position, f"all rows of {main.table.path} {shared}are recomputed when one changes")
    for output in part.part.outputs:
        if output.name in claim.assumed:
            reads = listed(claim.locator[output.name].reads)
            message = (
                f"key column {output.name}, whatever the other columns hold, is assumed to differ whenever"
                f" {reads} does, in rows that the query leaves out too;"
                " if it does not, one main row deletes another's view rows"
            )
            fix = f"add the outputs {wanted}, or make sure that it does"
            yield finding("assumed-one-to-one", output.position, message, fix)


def _check_uniqueness(plan: JoinPlan, part: BoundPart) -> Iterator[Finding]:
    for alias in unpinned_aliases(part, plan.target.key_columns)[:1]:
        join = part.joins[alias]
        wanted = [f"{alias}.{name}" for name in join.table.key if name not in join.columns]
        message = (
            f"several rows of {join.table.path} may give one key {listed(plan.target.key)} of {plan.name};"
            " the view then holds just one of them"
        )
        fix = f"put {', '.join(wanted)} in the view's key, or make sure that the data has no such rows"
        yield finding("duplicate-key", join.source.position, message, fix)


def _check_overlap(plan: JoinPlan, route: RoutePlan) -> Iterator[Finding]:
    position = route.members[0].part.part.position
    fix = "give each part its own constant in a column of the view's key"
    if route.contested and route.needs_search:
        message = f"part {route.name} may share keys with another, so each batch of deletes runs its whole query"
        yield finding("overlap-needs-scan", position, message, fix)
    elif route.contested or len(route.members) > 1:
        lanes = ", and runs on one lane" * route.contested
        message = f"part {route.name} may share keys with another{lanes}; of two rows with one key the view holds one"
        yield finding("parts-overlap", position, message, fix)


def _lacking_an_index(plan: JoinPlan) -> set[str]:
    """The tables whose scans another problem already reports."""
    accesses = [step.access for walk in plan.walks for step in walk.steps]
    paths = set()
    for member in (member for route in plan.routes for member in route.members):
        joins = member.part.joins.values()
        accesses += [best_access(join.table, join.columns if join.source.on else member.claim.unit) for join in joins]
        if member.claim.index_wanted:
            paths.add(plan.target.path)
        if not member.claim.unit:
            paths.add(member.part.main.table.path)
    return paths | {access.table.path for access in accesses if not access.complete}


def check_scans(plan: JoinPlan, server_plans: Iterable[tuple[Statement, str]]) -> Iterator[Finding]:
    reported = _lacking_an_index(plan)
    for statement, server_plan in server_plans:
        for path in scanned_tables(server_plan):
            if path not in reported:
                reported.add(path)
                message = f"by the server's plan, each query that will {statement.purpose} scans the table {path}"
                fix = (
                    "join it by columns of one type that start its key or an index; `materializer sql` shows the query"
                )
                yield finding("table-scan", plan.view.position, message, fix)
