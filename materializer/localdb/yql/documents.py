"""JSON and YSON documents, and JsonPath's accessors."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from materializer.localdb.yql import lexer, numbers, yson
from materializer.localdb.yql.errors import invalid, unsupported

_PATH_STEP = re.compile(
    r"""\s*(?:\.\s*(?:(?P<member>[A-Za-z_]\w*+)(?!\s*\()|(?P<quoted>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(?P<members>\*))
    |\[\s*(?:(?P<index>[0-9]+|last)|(?P<elements>\*))\s*\])\s*""",
    re.VERBOSE,
)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def valid_json(text: str) -> str | None:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return None
    return text


def to_json_document(text: str) -> str | None:
    """A JsonDocument keeps neither formatting nor member order, and holds every number as a Double."""
    return None if valid_json(text) is None else write_json(json.loads(text, parse_int=float))


def write_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{write_json(name)}:{write_json(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(write_json, value)) + "]"
    if isinstance(value, float):
        return numbers.format_double(value) if math.isfinite(value) else f'"{value}"'
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def read_yson(data: bytes) -> Any:
    """A YSON document as a value for `json.dumps`."""
    return yson.to_json(yson.read(data))


def valid_yson(data: bytes) -> bytes | None:
    try:
        yson.read(data)
    except (ValueError, RecursionError):
        return None
    return data


def compile_path(path: str) -> Callable[[str], list[Any]]:
    """A function from a document to what the path finds in it. A strict path that misses raises LookupError."""
    head = re.match(r"\s*(?:(lax|strict)\s+)?\$\s*", path)
    if head is None and "$" not in path:
        raise invalid(f"Error parsing jsonpath: {path}")
    steps, position = [], head.end() if head else 0
    while position < len(path):
        step = _PATH_STEP.match(path, position)
        if head is None or step is None or step.lastgroup is None:
            raise unsupported(f"JsonPath filters, methods and arithmetic: {path}")
        kind, text = step.lastgroup, step.group(step.lastgroup)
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
    if kind in ("member", "members"):
        if isinstance(item, dict) and (kind == "members" or text in item):
            return list(item.values()) if kind == "members" else [item[text]]
        if isinstance(item, list) and not strict:
            return [found for inner in item if isinstance(inner, dict) for found in _step(inner, kind, text, strict)]
    elif isinstance(item, list) or not strict:
        elements = item if isinstance(item, list) else [item]
        if kind == "elements":
            return elements
        index = len(elements) - 1 if text == "last" else int(text)
        if 0 <= index < len(elements):
            return [elements[index]]
    if strict:
        raise LookupError(f"nothing at {text}")
    return []
