"""`generate`: the DDL that is missing and the queries that will run, as text."""

from typing import Literal

from materializer.definitions.inspection import inspect
from materializer.errors import DefinitionError
from materializer.operations.setup import control_steps, planned_steps, shown
from materializer.planning import listing
from materializer.store.context import Context

Style = Literal["full", "SQL", "SQL_DEBUG"]


async def generate(context: Context, style: Style) -> str:
    definitions = await context.definitions(needed=None)
    inspection = await inspect(context, definitions)
    if style != "full":
        if errors := [each.problem for each in inspection.findings if each.is_error and not each.ddl]:
            raise DefinitionError(errors)
        return listing.in_java_form(inspection.plans.values(), context.config.view, queries=style == "SQL_DEBUG")
    missing = shown(await control_steps(context, definitions) + planned_steps(inspection))
    sections = ["-- What `setup` would create.", *missing] if missing else ["-- Nothing is left to set up."]
    for name in definitions.views:
        sections += listing.view_sections(inspection.plans[name])
    return "\n\n".join(sections) + "\n"
