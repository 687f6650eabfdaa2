"""Definitions as the control tables hold them, in a form that the first release can still read.

That release parses every handler's stored script at each start, and fails on syntax that it does not know. So a script
with newer syntax is stored as its plain form, after a comment that holds the real text.
"""

import contextlib
import functools
import json
from collections.abc import Sequence

import anyio.to_thread
import attrs

from materializer.errors import DefinitionError
from materializer.language import fingerprint, parse, render_handler, render_view
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.dependencies import Resolve, tables_read

_NEWER = "-- for newer releases: "


@attrs.frozen
class StoredDefinition:
    """One view's definition. `text` is a script: the view, and a handler with the inputs that it reads."""

    text: str
    fingerprint: str


def stored_script(views: Sequence[View], handler: Handler) -> str:
    script = "".join(map(render_view, views)) + render_handler(handler)
    plain = "".join(render_view(attrs.evolve(view, skip_deletes=False)) for view in views) + render_handler(handler)
    return script if script == plain else f"{_NEWER}{json.dumps(script)}\n{plain}"


async def parse_stored(text: str, file: str = "<stored definitions>") -> Definitions:
    return await anyio.to_thread.run_sync(_parse_stored, text, file)


@functools.lru_cache(maxsize=512)  # Every wait reads the scripts of its handlers.
def _parse_stored(text: str, file: str) -> Definitions:
    if text.startswith(_NEWER):
        text = json.loads(text.removeprefix(_NEWER).partition("\n")[0])
    return parse(text, file)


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
