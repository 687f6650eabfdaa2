"""Which indexes a plan reads."""

from collections.abc import Iterable

from materializer.planning.joins.plan import as_join_plan
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.planning.yql import quote


def used_indexes(plan: ViewPlan) -> set[SchemaObject]:
    """The indexes that its queries name, of its sources and of its own table."""
    queries = "\n".join(each.query.body for each in as_join_plan(plan).statements())
    destination = plan.view.destination
    own = {SchemaObject(Kind.INDEX, plan.target.path, n, destination=destination) for n in plan.traits.needed_indexes}
    return own | _named_in(queries, [plan.target], destination) | _named_in(queries, plan.dependencies.tables, None)


def _named_in(queries: str, tables: Iterable[Table], destination: str | None) -> set[SchemaObject]:
    return {
        SchemaObject(Kind.INDEX, table.path, index.name, destination=destination)
        for table in tables
        for index in table.indexes
        if f"{quote(table.path)} VIEW {quote(index.name)}" in queries
    }
