"""JsonPath, as far as its accessors go."""

import json
import re
from collections.abc import Callable
from typing import Any

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.yql import lexer

_PATH_STEP = re.compile(
    r"""\s*(?:\.\s*(?:(?P<member>[A-Za-z_]\w*+)(?!\s*\()|(?P<quoted>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(?P<members>\*))
    |\[\s*(?:(?P<index>[0-9]+|last)|(?P<elements>\*))\s*\])\s*""",
    re.VERBOSE,
)


def compile_path(path: str) -> Callable[[str], list[Any]]:
    """A function from a document to what the path finds in it. A strict path that misses raises LookupError."""
    head = re.match(r"\s*(?:(lax|strict)\s+)?\$\s*", path)
    if head is None and "$" not in path:
        raise invalid(f"Error parsing jsonpath: {path}")
    steps = []
    position = head.end() if head else 0
    while position < len(path):
        step = _PATH_STEP.match(path, position)
        if head is None or step is None or step.lastgroup is None:
            raise unsupported(f"JsonPath filters, methods and arithmetic: {path}")
        kind = step.lastgroup
        text = step.group(step.lastgroup)
        steps.append(("member", lexer.string_literal(text)[0].decode()) if kind == "quoted" else (kind, text))
        position = step.end()
    strict = head is not None and head.group(1) == "strict"

    def find(document: str) -> list[Any]:
        found = [json.loads(document)]
        for kind, text in steps:
            found = [child for item in found for child in _step(item, kind, text, strict)]
        return found

    return find


def _step(item: Any, kind: str, text: str, strict: bool) -> list[Any]:
    """What one accessor finds in an item."""
    accessor = _members if kind in ("member", "members") else _elements
    found = accessor(item, kind, text, strict)
    if found is None and strict:
        raise LookupError(f"nothing at {text}")
    return found or []


def _members(item: Any, kind: str, name: str, strict: bool) -> list[Any] | None:
    """The result of `.name` or `.*`, or None for a miss. A lax path looks into the objects of an array."""
    if isinstance(item, dict) and (kind == "members" or name in item):
        return list(item.values()) if kind == "members" else [item[name]]
    if isinstance(item, list) and not strict:
        return [found for inner in item if isinstance(inner, dict) for found in _step(inner, kind, name, strict)]
    return None


def _elements(item: Any, kind: str, text: str, strict: bool) -> list[Any] | None:
    """The result of `[index]` or `[*]`, or None for a miss. A lax path takes any other item for an array of one."""
    if strict and not isinstance(item, list):
        return None
    elements = item if isinstance(item, list) else [item]
    if kind == "elements":
        return elements
    index = len(elements) - 1 if text == "last" else int(text)
    return [elements[index]] if 0 <= index < len(elements) else None
