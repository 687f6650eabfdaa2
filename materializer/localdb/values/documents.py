"""JSON and YSON documents: checking them, and writing them as JSON."""

import json
import math
from typing import Any

from materializer.localdb.values import numbers, yson


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def valid_json(text: str) -> str | None:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return None
    return text


def to_json_document(text: str) -> str | None:
    """JSON as a JsonDocument, which keeps neither formatting nor member order, and has every number as a Double."""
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
