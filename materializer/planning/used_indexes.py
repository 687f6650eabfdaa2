"""Which indexes a plan reads."""

from collections.abc import Iterable

from materializer.planning.clock.plan import clock_of
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.planning.yql import quote


def used_indexes(plan: ViewPlan) -> set[SchemaObject]:
    """The indexes that its queries name, of its sources and of its own tables."""
    used: set[SchemaObject] = set()
    for step in plan.steps:
        queries = "\n".join(each.query.body for each in step.statements())
        destination = step.view.destination
        path = step.target.path
        used |= {SchemaObject(Kind.INDEX, path, name, destination=destination) for name in step.traits.needed_indexes}
        used |= _named_in(queries, [step.target], destination) | _named_in(queries, plan.dependencies.tables, None)
    if clock := clock_of(plan):
        used |= _named_in("\n".join(each.query.body for each in clock.statements()), plan.dependencies.tables, None)
    return used


def _named_in(queries: str, tables: Iterable[Table], destination: str | None) -> set[SchemaObject]:
    return {
        SchemaObject(Kind.INDEX, table.path, index.name, destination=destination)
        for table in tables
        for index in table.indexes
        if f"{quote(table.path)} VIEW {quote(index.name)}" in queries
    }
