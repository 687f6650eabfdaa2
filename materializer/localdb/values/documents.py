"""JSON and YSON documents: checking them, and writing them as JSON."""

import json
import math
from collections.abc import Callable
from typing import Any

from materializer.localdb.values import numbers, yson
from materializer.localdb.values.escapes import json_string


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def valid_json(text: str) -> str | None:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return None
    return text


def to_json_document(text: str) -> str | None:
    """JSON as a JsonDocument, which keeps neither formatting nor member order, and shows 16 digits of a number."""
    return None if valid_json(text) is None else write_json(json.loads(text, parse_int=float), "{:.16g}".format)


def write_json(value: Any, number: Callable[[float], str] = numbers.format_double) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{json_string(name)}:{write_json(value[name], number)}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(write_json(item, number) for item in value) + "]"
    if isinstance(value, float):
        return number(value) if math.isfinite(value) else f'"{value}"'
    return json_string(value) if isinstance(value, str) else json.dumps(value)


def read_yson(data: bytes) -> Any:
    """A YSON document as a value for `json.dumps`."""
    return yson.to_json(yson.read(data))


def valid_yson(data: bytes) -> bytes | None:
    try:
        yson.read(data)
    except (ValueError, RecursionError):
        return None
    return data
