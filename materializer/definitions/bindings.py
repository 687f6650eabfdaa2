"""Fixing what a view's stars and unqualified names mean.

They are bound when the view is deployed, and the binding is a part of its definition. So a migration never changes a
running view. Every process reads its file with the binding that the same text was deployed with. Only a deploy binds it
afresh, and then only if that text is the newest: an old file must not pass for a new one because a table has changed.
"""

import enum
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence

import attrs

from materializer.database import BRIEFLY, TransientError, retry
from materializer.deployment.machine import ViewState
from materializer.deployment.stored import StoredDeployment, place_of
from materializer.deployment.table import decoded
from materializer.errors import DatabaseError
from materializer.language.fingerprints import split_fingerprint, text_fingerprint
from materializer.language.sql.folding import fold
from materializer.language.syntax import Definitions, View
from materializer.language.tree import Binding, Statement
from materializer.planning.catalog import NotChecked
from materializer.planning.dependencies import view_levels
from materializer.planning.findings import Finding, finding, of_view
from materializer.planning.outputs import output_names, selectable
from materializer.store.scripts import parse_if_known
from materializer.store.store import Store

Columns = Mapping[str, Sequence[str]]
"""The names of tables' columns, by the tables' names in a view."""


class Rebinding(enum.Enum):
    """How far a deployed view's names follow its sources."""

    NONE = enum.auto()
    IN_PLACE = enum.auto()
    """Unless the view would lose an output, which takes a rebuild."""
    ANY = enum.auto()


async def with_bindings(store: Store, file: Definitions, rebinding: Rebinding = Rebinding.NONE) -> Definitions:
    """The file with its views bound. One whose names do not fit the tables is left for the planner to refuse."""
    if not any(view.sql and view.sql.has_open_names for view in file.views.values()):
        return file
    stored = decoded(await retry(store.deployment.read, BRIEFLY))
    views = dict(file.views)
    for name in (name for level in view_levels(file, store.db.path) for name in level):
        view = views[name]
        if view.sql and view.sql.has_open_names:
            binding = await _binding(store, stored, view, view.sql, views, rebinding)
            views[name] = attrs.evolve(view, sql=attrs.evolve(view.sql, binding=binding))
    return attrs.evolve(file, views=views)


async def _binding(
    store: Store, stored: StoredDeployment, view: View, sql: Statement, views: Mapping[str, View], rebinding: Rebinding
) -> Binding | None:
    state = stored.state.view(place_of(view, store.db.path))
    text = text_fingerprint(view)
    known = _known_fingerprint(state, text)
    script = await parse_if_known(stored.texts.get(known or "")) if known in state.live else None
    deployed = next((each.sql.binding for each in script.views.values() if each.sql), None) if script else None
    is_newest = state.intended is None or state.intended == known
    if deployed and (rebinding is Rebinding.NONE or not is_newest):
        return deployed
    columns = await _present_columns(store, view, views)
    if known and not deployed:  # It keeps its fingerprint, and so stays retired.
        return rebound(sql, columns, None, split_fingerprint(known)[1])
    if deployed and rebinding is Rebinding.IN_PLACE:
        outputs = fold(sql, dict(deployed.columns)).output_names
        if not set(outputs) <= set(fold(sql, columns).output_names):
            return deployed
    return rebound(sql, columns, deployed)


def _known_fingerprint(state: ViewState, text: str) -> str | None:
    """The latest fingerprint that this text has had with a binding: a live one if there is any."""
    ranked = [*filter(None, [state.intended]), *reversed(state.live), *reversed(state.retired)]
    return next((each for each in ranked if each.startswith(f"{text}.")), None)


def rebound(sql: Statement, columns: Columns, deployed: Binding | None, label: str = "") -> Binding | None:
    """The binding for tables with these columns. The `deployed` one stands if it means the same, or is all there is.

    A new label also depends on the last one, so that going back to earlier columns is no retired definition.
    """
    folded = fold(sql, columns)
    if not folded.branches or (deployed and fold(sql, dict(deployed.columns)).branches == folded.branches):
        return deployed
    used = tuple(folded.used_columns.items())
    outline = json.dumps([used, deployed and deployed.label])
    return Binding(used, label or hashlib.sha256(outline.encode()).hexdigest()[:12])


async def _present_columns(store: Store, view: View, views: Mapping[str, View]) -> Columns:
    """Those of the view's sources, as far as they can be had. A view among them has those that it is about to have."""
    db = store.db
    upstream = {db.path(each.name): each for each in views.values() if not each.destination}
    columns = {}
    for name in (table.name for table in view.tables):
        if db.path(name) in upstream:
            names = output_names(upstream[db.path(name)])
        else:
            names = await _described_columns(store, name)
        if names:
            columns[name] = selectable(names)
    return columns


async def _described_columns(store: Store, name: str) -> list[str]:
    try:
        table = await retry(functools.partial(store.db.describe_table, name), BRIEFLY)
    except (DatabaseError, NotChecked) as error:
        if isinstance(error, TransientError):
            raise
        return []  # It concerns this view alone, whose planning will meet it again.
    return [column.name for column in table.columns] if table else []


async def check_bindings(store: Store, file: Definitions) -> list[Finding]:
    """Warnings of the deployed views whose text would mean something else, or nothing, on today's tables."""
    found: list[Finding] = []
    for view in file.views.values():
        if view.sql and view.sql.binding:
            found += of_view(view.name, _outdated(view, view.sql, await _present_columns(store, view, file.views)))
    return found


def _outdated(view: View, sql: Statement, columns: Columns) -> Iterator[Finding]:
    today = fold(sql, columns)
    for problem in today.problems:
        message = f"{view.name} runs as it was deployed, but could not be deployed anew: {problem.message}"
        yield finding("outdated-names", problem.position or view.position, message, problem.fix)
    if gained := [name for name in today.output_names if name not in output_names(view)]:
        message = f"since {view.name} was deployed, a source has gained {', '.join(gained)}, which its star now means"
        yield finding("outdated-names", view.position, message, "add it to the view with `materializer apply`")
    elif today.branches and today.branches != fold(sql).branches and today.output_names == output_names(view):
        message = f"since {view.name} was deployed, a source has gained a column that one of its names would now mean"
        fix = "write each name after its table; otherwise the next `materializer apply` changes what the view holds"
        yield finding("outdated-names", view.position, message, fix)
