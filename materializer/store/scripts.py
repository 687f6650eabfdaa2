"""Definitions as the control tables hold them, in a form that the first release can still read.

That release parses every handler's stored script at each start, and fails on syntax that it does not know. So a script
with newer syntax is stored as its plain form, after a comment that holds the real text.
"""

import json
from collections.abc import Sequence

import anyio.to_thread
import attrs

from materializer.language import parse, render_handler, render_view
from materializer.language.syntax import Definitions, Handler, View

_NEWER = "-- for newer releases: "


def stored_script(views: Sequence[View], handler: Handler) -> str:
    script = "".join(map(render_view, views)) + render_handler(handler)
    plain = "".join(render_view(attrs.evolve(view, skip_deletes=False)) for view in views) + render_handler(handler)
    return script if script == plain else f"{_NEWER}{json.dumps(script)}\n{plain}"


async def parse_stored(text: str) -> Definitions:
    if text.startswith(_NEWER):
        text = json.loads(text.removeprefix(_NEWER).partition("\n")[0])
    return await anyio.to_thread.run_sync(parse, text, "<stored definitions>")
