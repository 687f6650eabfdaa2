"""Definitions as the control tables hold them, in a form that the first release can still read.

That release parses every handler's stored script at each start, and fails on syntax that it does not know. So a script
with newer syntax is stored as a stand-in that it can parse, after a comment that holds the real text. A second comment
holds the views' bindings.
"""

import contextlib
import functools
import json
from collections.abc import Sequence

import anyio.to_thread
import attrs

from materializer.errors import DefinitionError
from materializer.language import fingerprint, parse, render_handler, render_view
from materializer.language.syntax import ColumnRef, Definitions, Handler, Input, JoinKind, Output, Part, Source, View
from materializer.language.tree import Binding
from materializer.language.words import DEFAULT_PART
from materializer.planning.dependencies import Resolve, tables_read

_NEWER = "-- for newer releases: "
_BINDINGS = "-- bindings: "


@attrs.frozen
class StoredDefinition:
    """One view's definition. `text` is a script: the view, and a handler with the inputs that it reads."""

    text: str
    fingerprint: str


def stored_script(views: Sequence[View], handler: Handler) -> str:
    script = "".join(map(render_view, views)) + render_handler(handler)
    stand_in = "".join(render_view(_stand_in(view)) for view in views) + render_handler(handler)
    if script == stand_in:
        return script
    bindings = {view.name: attrs.astuple(view.sql.binding) for view in views if view.sql and view.sql.binding}
    bound = f"{_BINDINGS}{json.dumps(bindings)}\n" if bindings else ""
    return f"{_NEWER}{json.dumps(script)}\n{bound}{stand_in}"


def _stand_in(view: View) -> View:
    """The view for the first release. One in plain SQL names a column that no table has, so that it is never run."""
    if view.sql is None:
        return attrs.evolve(view, skip_deletes=False)
    at = view.position
    output = Output(ColumnRef("t", "this view needs a newer release", position=at), "unknown", position=at)
    source = Source(view.tables[0].name, "t", JoinKind.MAIN, position=at)
    return View(view.name, (Part(DEFAULT_PART, (output,), (source,), position=at),), view.destination, position=at)


async def parse_stored(text: str, file: str = "<stored definitions>") -> Definitions:
    return await anyio.to_thread.run_sync(_parse_stored, text, file)


@functools.lru_cache(maxsize=512)  # Every wait reads the scripts of its handlers.
def _parse_stored(text: str, file: str) -> Definitions:
    if not text.startswith(_NEWER):
        return parse(text, file)
    first, second, _ = text.split("\n", 2)
    definitions = parse(json.loads(first.removeprefix(_NEWER)), file)
    bindings = json.loads(second.removeprefix(_BINDINGS)) if second.startswith(_BINDINGS) else {}
    views = dict(definitions.views)
    for name, (columns, label) in bindings.items():
        binding = Binding(tuple((table, tuple(names)) for table, names in columns), label)
        if sql := views[name].sql:
            views[name] = attrs.evolve(views[name], sql=attrs.evolve(sql, binding=binding))
    return attrs.evolve(definitions, views=views)


async def parse_if_known(text: str | None) -> Definitions | None:
    """A stored script, unless there is none, or it has syntax that only a newer release knows."""
    with contextlib.suppress(DefinitionError):
        return await parse_stored(text) if text else None
    return None


def handler_script(definitions: Definitions, handler: Handler) -> str:
    return stored_script([definitions.views[name] for name in handler.views], handler)


def stored_form(view: View, handler: Handler, path: Resolve) -> StoredDefinition:
    read = tables_read(view, path)
    inputs = tuple(item for item in handler.inputs if path(item.table) in read) or handler.inputs
    text = stored_script([view], attrs.evolve(handler, views=(view.name,), inputs=inputs))
    return StoredDefinition(text, fingerprint(view))


async def parse_stored_view(stored: StoredDefinition) -> tuple[View, tuple[Input, ...]]:
    """The view, and the inputs that it reads. Its positions differ from those of any other stored view."""
    definitions = await parse_stored(stored.text, f"<stored definition {stored.fingerprint[:8]}>")
    [view] = definitions.views.values()
    [handler] = definitions.handlers.values()
    return view, handler.inputs


def may_have_batch_inputs(script: str | None) -> bool:
    """A quick test that spares parsing a stored script."""
    return " AS BATCH" in (script or "")
