"""The definitions language: text to syntax tree, and back."""

from materializer.language.fingerprints import fingerprint
from materializer.language.opaque import yql_tokens
from materializer.language.render import render_handler, render_view
from materializer.language.syntax import Definitions

__all__ = ["fingerprint", "parse", "render_handler", "render_view", "yql_tokens"]


def parse(text: str, file: str = "<definitions>") -> Definitions:
    """Parses and checks a script. Raises `DefinitionError` with every problem found; `file` is for positions."""
    # sly builds its tables on import, which commands that parse nothing should not pay for.
    from materializer.language.parsing import parse_script

    return parse_script(text, file)
