"""Reconciling in one transaction on the server, which needs no lane to keep order and so no single owner."""

from materializer.planning.access import Nulls, best_access, column_of, named, select
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.routes import RoutePlan
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column
from materializer.planning.yql import Query, RowList, quote


def owned_parameter(nulls: Nulls) -> str:
    return "owned" + "".join(f"_{at}" for at, null in enumerate(nulls) if null)


def reconciling(plan: ViewPlan, route: RoutePlan, nulls: Nulls, locators: tuple[Nulls, ...]) -> Query:
    """The statement that reconciles the units in `$keys`, which have these NULLs.

    The values of their locator columns come in one `owned_parameter` for each pattern in `locators`.
    """
    target = plan.target
    names = ", ".join(map(quote, plan.target.key))
    parameters = dict(route.all_rows.variant(nulls).parameters)
    given = (m.part.select(m.part.values_yql(plan.columns), m.claim.unit, nulls) for m in route.members)
    statements = ["$given = (\n" + "\nUNION ALL\n".join(given) + "\n);"]
    owned = []
    for pattern in locators:
        query, members = _owned(plan, route, pattern)
        owned.append(query)
        if members:
            parameters[owned_parameter(pattern)] = members
    if owned:
        # GROUP BY, unlike a join, matches NULLs.
        both = "\nUNION ALL\n".join([*owned, f"SELECT {names}, 1 AS sys_given FROM $given"])
        extra = f"SELECT {names} FROM (\n{both}\n)\nGROUP BY {names}\nHAVING MAX(sys_given) = 0"
        statements.append(f"DELETE FROM {quote(target.path)} ON\n{extra};")
    statements.append(f"UPSERT INTO {quote(target.path)} SELECT * FROM $given;")
    return Query("\n".join(statements), parameters)


def _owned(plan: ViewPlan, route: RoutePlan, nulls: Nulls) -> tuple[str, RowList]:
    """The SELECT of the view keys that locators with these NULLs own, and the type of its parameter."""
    target = plan.target
    source = f"AS_TABLE(${owned_parameter(nulls)})"
    outputs = [*named("t", target.key), "0 AS sys_given"]
    if route.ownership is Ownership.COMPUTED:
        return select(outputs, [f"{source} AS `t`"]), target.key_columns
    locator = list(zip(target.select(tuple(route.members[0].claim.locator)), nulls, strict=True))
    members = tuple(Column(column.name, column.type.nullable(False)) for column, null in locator if not null)
    table = best_access(target, [column.name for column, _ in locator]).source("t")
    on = " AND ".join(f"{column_of('t', each.name)} = {column_of('k', each.name)}" for each in members)
    conditions = [f"{column_of('t', column.name)} IS NULL" for column, null in locator if null]
    sources = [f"{source} AS `k`", f"INNER JOIN {table} ON {on}"] if on else [table]
    return select(outputs, sources, conditions), members
