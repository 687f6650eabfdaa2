"""Keys as text, without their types. This form is stored in users' databases: never change it.

A key is a JSON array. What a JSON reader might alter is tagged text: `{"i": ...}` for an integer beyond 53 bits,
`{"f": ...}` for a float and `{"b": ...}` for bytes, in base64.
"""

import base64
import json
from typing import Any

from materializer.planning.schema import Key


def key_to_json(key: Key) -> str:
    return json.dumps([_tag(value) for value in key], ensure_ascii=False, separators=(",", ":"))


def key_from_json(text: str) -> Key:
    try:
        items = json.loads(text)
    except RecursionError:
        items = None
    if not isinstance(items, list):
        raise ValueError("A stored key must be a JSON array")
    return tuple(map(_untag, items))


def _tag(value: Any) -> Any:
    match value:
        case int() if abs(value) >= 1 << 53:
            return {"i": str(value)}
        case float():
            return {"f": repr(value)}
        case bytes():
            return {"b": base64.b64encode(value).decode()}
        case None | int() | str():
            return value
    raise ValueError(f"A key cannot hold a {type(value).__name__}")


def _untag(item: Any) -> Any:
    match item:
        case None | int() | str():
            return item
        case {"i": str(text)}:
            return int(text)
        case {"f": str(text)}:
            return float(text)
        case {"b": str(text)}:
            return base64.b64decode(text, validate=True)
    raise ValueError(f"A stored key cannot hold {json.dumps(item)[:80]}")
