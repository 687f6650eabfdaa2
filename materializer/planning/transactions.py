"""Reconciling in one transaction on the server, which needs no lane to keep order and so no single owner."""

from collections.abc import Iterator

from materializer.planning.access import Nulls, best_access, column_of, named, select
from materializer.planning.findings import Finding, finding, of_view
from materializer.planning.ownership import Ownership
from materializer.planning.plan import ViewPlan
from materializer.planning.routes import Route
from materializer.planning.schema import Column
from materializer.planning.yql import Query, RowList, quote


def check_shared(plan: ViewPlan) -> Iterator[Finding]:
    reasons = []
    if plan.view.destination:
        reasons.append("it is in a DESTINATION, and no transaction spans two databases")
    if any(join.table.path == plan.target.path for part in plan.parts for join in part.joins.values()):
        reasons.append("it reads its own table")
    if any(route.contested or _passes_keys_by_value(route) for route in plan.routes):
        reasons.append("one of its keys can pass from one main key to another, which takes a single lane")
    fix = "turn job.shared off for its handler, or give the view a key that holds the main key"
    messages = (f"{plan.name} cannot be kept in shared mode: {reason}" for reason in reasons)
    return of_view(plan.name, (finding("shared-mode-impossible", plan.view.position, each, fix) for each in messages))


def _passes_keys_by_value(route: Route) -> bool:
    """A computed key passes between main keys too, but each gives one row at most, which fits in a transaction."""
    return route.ownership is Ownership.HELD and not route.members[0].claim.shares_computed_key


def owned_parameter(nulls: Nulls) -> str:
    return "owned" + "".join(f"_{at}" for at, null in enumerate(nulls) if null)


def reconciling(plan: ViewPlan, route: Route, nulls: Nulls, locators: tuple[Nulls, ...]) -> Query:
    """Reconciles the units in `$keys`, which have these NULLs.

    The values of their locator columns come in one `owned_parameter` for each pattern in `locators`.
    """
    target, names = plan.target, ", ".join(map(quote, plan.target.key))
    parameters = dict(route.all_rows.variant(nulls).parameters)
    given = (m.part.select(m.part.values_yql(plan.columns), m.claim.unit, nulls) for m in route.members)
    statements = ["$given = (\n" + "\nUNION ALL\n".join(given) + "\n);"]
    owned = []
    for pattern in locators:
        query, members = _owned(plan, route, pattern)
        owned.append(query)
        parameters |= {owned_parameter(pattern): members} if members else {}
    if owned:
        # GROUP BY, unlike a join, matches NULLs.
        both = "\nUNION ALL\n".join([*owned, f"SELECT {names}, 1 AS sys_given FROM $given"])
        stale = f"SELECT {names} FROM (\n{both}\n)\nGROUP BY {names}\nHAVING MAX(sys_given) = 0"
        statements.append(f"DELETE FROM {quote(target.path)} ON\n{stale};")
    statements.append(f"UPSERT INTO {quote(target.path)} SELECT * FROM $given;")
    return Query("\n".join(statements), parameters)


def _owned(plan: ViewPlan, route: Route, nulls: Nulls) -> tuple[str, RowList]:
    target, source = plan.target, f"AS_TABLE(${owned_parameter(nulls)})"
    outputs = [*named("t", target.key), "0 AS sys_given"]
    if route.ownership is Ownership.COMPUTED:
        return select(outputs, [f"{source} AS `t`"]), target.key_columns
    locator = list(zip(target.select(tuple(route.members[0].claim.locator)), nulls, strict=True))
    members = tuple(Column(column.name, column.type.nullable(False)) for column, null in locator if not null)
    table = best_access(target, [column.name for column, _ in locator]).source("t")
    on = " AND ".join(f"{column_of('t', each.name)} = {column_of('k', each.name)}" for each in members)
    conditions = [f"{column_of('t', column.name)} IS NULL" for column, null in locator if null]
    return select(outputs, [f"{source} AS `k`", f"INNER JOIN {table} ON {on}"] if on else [table], conditions), members
