"""Checks of a finished plan: what it costs, and where it cannot keep the view equal to its query."""

from collections.abc import Iterable, Iterator

from materializer.planning.access import best_access
from materializer.planning.findings import Finding, finding, listed
from materializer.planning.index_checks import check_index, missing_index
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.ownership import Ownership, is_a_partition
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.joins.uniqueness import unpinned_aliases
from materializer.planning.plan import Statement, ViewPlan
from materializer.planning.query_plans import scanned_tables
from materializer.planning.yql import quote


def _check_table(plan: JoinPlan) -> Iterator[Finding]:
    path = plan.target.path
    position = plan.view.position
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


def _check_derived_key(plan: JoinPlan) -> Iterator[Finding]:
    """A plain view that declares no key must hold every row, so a table that may not is an error."""
    view = plan.view
    derived = plan.natural_table.key
    stored = plan.target.key
    is_derived = view.sql is not None and view.is_plain and not view.sql.key
    if is_derived and not set(derived) <= set(stored) and not plan.traits.has_unique_keys:
        message = f"{plan.name} needs the key {listed(derived)} to hold all its rows; its table has {listed(stored)}"
        fix = f"rebuild it with `materializer apply`; or, if no rows share that, declare PRIMARY KEY {listed(stored)}"
        yield finding("key-too-short", view.position, message, fix)


def check_plan(plan: JoinPlan) -> Iterator[Finding]:
    yield from _check_table(plan)
    yield from _check_derived_key(plan)
    for route in plan.routes:
        for member in route.members:
            part = member.part
            for alias, join in part.joins.items():
                columns = member.claim.unit if join.is_main else join.columns
                yield from check_index(join.source, best_access(join.table, columns), columns, f"reading {alias}")
            yield from _check_ownership(plan, member)
            yield from _check_uniqueness(plan, part)
        yield from _check_overlap(plan, route)


def _check_ownership(plan: JoinPlan, member: Member) -> Iterator[Finding]:
    part = member.part
    claim = member.claim
    position = part.part.position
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
        message = f"no column of {plan.name} holds the key of {main.table.path}, so only a scan removes an extra row"
        yield finding("unknown-ownership", position, message, f"add the outputs {wanted}, and an index on them")
    elif len(claim.unit) < len(main.table.key) and not is_a_partition(claim.unit, main.table):
        shared = f"with the same {listed(claim.unit)} " if claim.unit else ""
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
        lanes = ", and runs on one lane" if route.contested else ""
        message = f"part {route.name} may share keys with another{lanes}; of two rows with one key the view holds one"
        yield finding("parts-overlap", position, message, fix)


def _lacking_an_index(plan: JoinPlan) -> set[str]:
    """The tables whose scans another problem already reports."""
    accesses = [step.access for walk in plan.walks for step in walk.steps]
    paths = set()
    for member in (member for route in plan.routes for member in route.members):
        joins = member.part.joins.values()
        accesses += [best_access(join.table, member.claim.unit if join.is_main else join.columns) for join in joins]
        if member.claim.index_wanted:
            paths.add(plan.target.path)
        if not member.claim.unit:
            paths.add(member.part.main.table.path)
    return paths | {access.table.path for access in accesses if not access.complete}


def check_scans(plan: ViewPlan, server_plans: Iterable[tuple[Statement, str]]) -> Iterator[Finding]:
    """The tables that hot queries scan by the server's own plans, though no index is missing."""
    reported = _lacking_an_index(plan) if isinstance(plan, JoinPlan) else set()
    for statement, server_plan in server_plans:
        for path in scanned_tables(server_plan):
            if path not in reported:
                reported.add(path)
                message = f"by the server's plan, each query that will {statement.purpose} scans the table {path}"
                fix = (
                    "join it by columns of one type that start its key or an index; `materializer sql` shows the query"
                )
                yield finding("table-scan", plan.view.position, message, fix)
