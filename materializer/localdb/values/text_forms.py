"""Values of simple types to and from text, as CAST and change records have them."""

import re
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from materializer.localdb.values import documents, numbers, temporal, zones
from materializer.localdb.values.types import DATES, INTEGERS, INTERVALS, ZONED_DATES, Type

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def decode(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def format_uuid(value: bytes) -> str:
    return str(uuid.UUID(bytes_le=value))


def text_parser(target: Type) -> Callable[[str], Any]:
    """A function from text to a value of a simple type, or None."""
    kind = target.kind
    if kind in INTEGERS:
        return lambda text: temporal.within(numbers.parse_integer(text), kind)
    if kind in DATES:
        return partial(temporal.parse_date, kind=kind)
    if kind in INTERVALS:
        return partial(temporal.parse_interval, kind=kind)
    parsers: dict[str, Callable[[str], Any]] = {
        "Bool": lambda text: {"true": True, "false": False}.get(text.lower()),
        "Float": lambda text: None if (number := numbers.parse_double(text)) is None else numbers.to_float32(number),
        "Double": numbers.parse_double,
        "Decimal": partial(numbers.parse_decimal, target=target),
        "DyNumber": numbers.parse_dynumber,
        "String": str.encode,
        "Utf8": str,
        "Json": documents.valid_json,
        "JsonDocument": documents.to_json_document,
        "Yson": lambda text: documents.valid_yson(text.encode()),
        "Uuid": lambda text: uuid.UUID(text).bytes_le if _UUID.fullmatch(text) else None,
    }
    return parsers[kind]


def parse_bytes(data: bytes, target: Type) -> Any:
    if target.kind in ("String", "Yson"):
        return data if target.kind == "String" else documents.valid_yson(data)
    text = decode(data)
    return None if text is None else text_parser(target)(text)


def text_formatter(source: Type) -> Callable[[Any], str]:
    if source.kind in DATES:
        return partial(temporal.format_date, kind=source.kind)
    if source.kind in ZONED_DATES:
        return partial(zones.format_zoned, kind=source.kind)
    if source.kind in INTERVALS:
        return temporal.format_interval
    formatters: dict[str, Callable[[Any], str]] = {
        "Bool": lambda value: "true" if value else "false",
        "Float": numbers.format_float,
        "Double": numbers.format_double,
        "Decimal": partial(numbers.format_decimal, scale=source.scale),
        "DyNumber": numbers.format_dynumber,
        "Uuid": format_uuid,
    }
    return formatters.get(source.kind, str)
