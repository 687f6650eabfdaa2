"""The indexes that the engine has made for definitions which no longer run. Each costs every write to its table."""

from collections.abc import Collection

from materializer.definitions.inspection import Inspection
from materializer.deployment.stored import StoredDeployment
from materializer.errors import ConfigError, DatabaseError, Problem
from materializer.jobs.resources import Resources
from materializer.language import render_view
from materializer.language.syntax import Definitions
from materializer.operations.drop_decision import Needs
from materializer.planning.dependencies import tables_read
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.planning.used_indexes import used_indexes
from materializer.store.made import read_made
from materializer.store.scripts import parse_if_known


async def unused_indexes(resources: Resources, stored: StoredDeployment, inspection: Inspection) -> list[Problem]:
    """A warning for each such index of a source. `inspection` is the file's, whose views may be yet to need one."""
    made = [each.object for each in (await read_made(resources.store)).entries]
    unused = {each for each in made if each.kind is Kind.INDEX and each.table not in stored.addresses}
    written = Needs(texts=(*stored.texts.values(), *map(render_view, inspection.definitions.views.values())))
    unused = {each for each in unused if not written.include(each)}
    for plan in inspection.plans.values():
        unused -= used_indexes(plan)
    for text in stored.texts.values():
        if unused:
            unused -= await _needed_by(resources, text, unused)
    return [
        Problem("unused-index", "warning", None, f"no view reads the index {each.name} any more", each.drop_statement)
        for each in sorted(unused, key=repr)
    ]


async def _needed_by(resources: Resources, text: str, indexes: Collection[SchemaObject]) -> set[SchemaObject]:
    """Those that a stored definition reads. If it cannot be planned, it may read any of its sources'."""
    if (script := await parse_if_known(text)) is None:
        return set(indexes)
    [view] = script.views.values()
    of_sources = {each for each in indexes if each.table in tables_read(view, resources.store.db.path)}
    if not of_sources:
        return set()
    try:
        plan = (await resources.inspector().inspect(Definitions(script.views, {}))).plans.get(view.name)
    except (ConfigError, DatabaseError):
        return of_sources
    return used_indexes(plan) if plan else of_sources
