"""The definitions language: text to syntax tree, and back."""

from materializer.language.fingerprints import fingerprint
from materializer.language.opaque import yql_tokens
from materializer.language.render import render_handler, render_view
from materializer.language.syntax import Definitions

__all__ = ["fingerprint", "parse", "parse_files", "render_handler", "render_view", "yql_tokens"]


def parse(text: str, file: str = "<definitions>") -> Definitions:
    """Parses and checks a script. Raises `DefinitionError` with every problem found; `file` is for positions."""
    return parse_files(((text, file),))


def parse_files(files: tuple[tuple[str, str], ...]) -> Definitions:
    """The same for several texts, each with its file's name, which make one script together."""
    # sly builds its tables on import, which commands that parse nothing should not pay for.
    from materializer.language.parsing import parse_scripts

    return parse_scripts(files)
