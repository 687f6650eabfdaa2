"""`generate`: the DDL that is missing and the queries that will run, as text."""

from typing import Literal

from materializer.definitions.bindings import Rebinding
from materializer.definitions.setup_steps import check_mendable, setup_steps
from materializer.jobs.resources import Resources
from materializer.operations.setup import control_steps
from materializer.planning import listing

ListingStyle = Literal["full", "SQL", "SQL_DEBUG"]


async def generate(resources: Resources, style: ListingStyle) -> str:
    definitions = await resources.source.read(needed=None, rebinding=Rebinding.IN_PLACE)
    inspection = await resources.inspector().inspect(definitions)
    if style != "full":
        check_mendable(inspection.findings)
        return listing.in_java_form(inspection.plans.values(), resources.config.view, queries=style == "SQL_DEBUG")
    missing = await control_steps(resources.store, resources.config.cluster, definitions) + setup_steps(
        inspection.findings
    )
    sections = ["-- What `setup` would create.", *map(str, missing)] if missing else ["-- Nothing is left to set up."]
    for name in definitions.views:
        sections += listing.view_sections(inspection.plans[name])
    return "\n\n".join(sections) + "\n"
