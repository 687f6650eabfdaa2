"""`explain`: how a view is maintained."""

from typing import Literal

from materializer.definitions.inspection import inspect
from materializer.errors import ConfigError, DefinitionError
from materializer.language.syntax import Definitions
from materializer.operations.connection import Calls
from materializer.planning.drawing import as_mermaid, as_tree
from materializer.planning.explanation import explain_plan
from materializer.planning.findings import suggestion
from materializer.planning.transactions import check_shared
from materializer.store.context import Context
from materializer.store.handlers import within_reach

Style = Literal["tree", "mermaid"]

_DRAWERS = {"tree": as_tree, "mermaid": as_mermaid}


async def explain_view(context: Context, definitions: Definitions, view: str, style: Style) -> str:
    if style not in _DRAWERS:
        raise ConfigError(f"The style of an explanation is 'tree' or 'mermaid', not {style!r}")
    if view not in definitions.views:
        known = f" The views are: {', '.join(definitions.views) or 'none'}."
        raise ConfigError(f"There is no view {view}.{suggestion(view, definitions.views) or known}")
    inspection = await inspect(context, within_reach(context, definitions, view))
    if view not in inspection.plans:
        raise DefinitionError(each.problem for each in inspection.findings if each.view == view)
    plan = inspection.plans[view]
    if context.settings.shared and (refusals := [each.problem for each in check_shared(plan)]):
        raise DefinitionError(refusals)
    handler = next((each for each in definitions.handlers.values() if view in each.views), None)
    return _DRAWERS[style](explain_plan(plan, handler, context.db.path, context.settings))


class ExplainCalls(Calls):
    async def explain(self, view: str, *, style: Style = "tree") -> str:
        """A view's joins, how a change in each table finds its rows, its ownership case and its lanes.

        It goes by the configured definitions, or without any by the stored ones, and changes nothing.
        """
        async with self._connected() as crew:
            configured = self.config.has_definitions
            definitions = await (crew.context.definitions() if configured else crew.definitions())
            return await explain_view(crew.context, definitions, view, style)
