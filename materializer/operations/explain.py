"""`explain`: how a view is maintained."""

from typing import Literal

from materializer.definitions.lookup import view_named
from materializer.errors import ConfigError, DefinitionError
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions
from materializer.planning.drawing import as_mermaid, as_tree
from materializer.planning.explanation import explain_plan
from materializer.planning.plan import check_shared

ExplainStyle = Literal["tree", "mermaid"]

_DRAWERS = {"tree": as_tree, "mermaid": as_mermaid}


def _within_reach(definitions: Definitions, view: str) -> Definitions:
    """The views that can be read about from a URL alone, which names no DESTINATION."""
    places = (None, definitions.views[view].destination)
    return Definitions({name: each for name, each in definitions.views.items() if each.destination in places}, {})


async def explain_view(resources: Resources, definitions: Definitions, view: str, style: ExplainStyle) -> str:
    if style not in _DRAWERS:
        raise ConfigError(f"The style of an explanation is 'tree' or 'mermaid', not {style!r}")
    view_named(definitions, view)
    reachable = definitions if resources.source.is_configured else _within_reach(definitions, view)
    inspection = await resources.inspector().inspect(reachable)
    if view not in inspection.plans:
        raise DefinitionError(each.problem for each in inspection.findings if each.view == view)
    plan = inspection.plans[view]
    if resources.settings.shared and (refusals := [each.problem for each in check_shared(plan)]):
        raise DefinitionError(refusals)
    handler = next((each for each in definitions.handlers.values() if view in each.views), None)
    return _DRAWERS[style](explain_plan(plan, handler, resources.store.db.path, resources.settings))
