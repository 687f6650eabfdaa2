"""A YSON document as a tree of nodes, and its text and binary forms.

| Node | Python value |
|---|---|
| Entity (`#`, JSON's null) | `ENTITY`, as `None` is NULL |
| Boolean, double, string | `bool`, `float`, `bytes` |
| Signed and unsigned integer | `int`, `Unsigned` |
| List, map | `tuple`; `dict` with `bytes` keys |
| A node with attributes | `Attributed` |
"""

import json
import math
import re
import struct
from collections.abc import Callable
from typing import Any

import attrs

from materializer.localdb.values import numbers, types
from materializer.localdb.values.escapes import json_string, unescape

YsonNode = Any
ENTITY = object()

_TOKEN = re.compile(
    rb'\s*("(?:[^"\\]|\\.)*"|%[a-z+-]+|[+-]?[0-9][0-9.eE+-]*u?|[A-Za-z_][\w.-]*|[][{}<>=;#\x01-\x06])', re.DOTALL
)
_WORDS = {b"#": ENTITY, b"%true": True, b"%false": False, b"\x04": False, b"\x05": True}
_NEEDS_ESCAPE = re.compile(rb'["\\]|[^ -~]')
_SHORT_ESCAPES = {b'"': b'\\"', b"\\": b"\\\\", b"\r": b"\\r", b"\n": b"\\n", b"\t": b"\\t"}


class Unsigned(int):
    """A Uint64 node."""


@attrs.frozen
class Attributed:
    """A node with attributes: `<name = ...>value`."""

    attributes: dict[bytes, YsonNode]
    value: YsonNode


def bare(node: YsonNode) -> YsonNode:
    """A node without its attributes."""
    return node.value if isinstance(node, Attributed) else node


class _Reader:
    """A parser of one YSON document, in either form."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def token(self) -> bytes:
        match = _TOKEN.match(self.data, self.position)
        if match is None:
            raise ValueError("not YSON")
        self.position = match.end()
        return match.group(1)

    def take(self, count: int) -> bytes:
        self.position += count
        if count < 0 or self.position > len(self.data):
            raise ValueError("truncated YSON")
        return self.data[self.position - count : self.position]

    def varint(self, signed: bool) -> int:
        value = shift = 0
        while True:
            byte = self.take(1)[0]
            value |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return (value >> 1) ^ -(value & 1) if signed else value

    def entries(self, end: bytes, named: bool) -> list[Any]:
        entries = []
        while (token := self.token()) != end:
            entry = self.value(token)
            if named and (not isinstance(entry, bytes) or self.token() != b"="):
                raise ValueError("expected a key and =")
            entries.append((entry, self.value(self.token())) if named else entry)
            if (token := self.token()) == end:
                break
            if token != b";":
                raise ValueError("expected ;")
        return entries

    def value(self, token: bytes) -> YsonNode:
        match token:
            case b"[":
                return tuple(self.entries(b"]", named=False))
            case b"{":
                return dict(self.entries(b"}", named=True))
            case b"<":
                return Attributed(dict(self.entries(b">", named=True)), self.value(self.token()))
            case b"\x01":
                return self.take(self.varint(signed=True))
            case b"\x02":
                return self.varint(signed=True)
            case b"\x03":
                return struct.unpack("<d", self.take(8))[0]
            case b"\x06":
                return Unsigned(self.varint(signed=False))
        if token in _WORDS:
            return _WORDS[token]
        if token.startswith(b'"'):
            return unescape(token[1:-1])
        if token[:1].isalpha() or token.startswith(b"_"):
            return token
        text = token.decode()
        integer = numbers.parse_integer(text.removesuffix("u"))
        if integer is None:
            return float(text.removeprefix("%"))
        return Unsigned(integer) if text.endswith("u") else integer


def read(data: bytes) -> YsonNode:
    """The node that either form of YSON holds. Raises ValueError for anything else."""
    reader = _Reader(data)
    node = reader.value(reader.token())
    if data[reader.position :].strip():
        raise ValueError("text after a YSON value")
    return node


def from_json(value: Any) -> YsonNode:
    """The node for a value that `json.loads` gave."""
    match value:
        case None:
            return ENTITY
        case str():
            return value.encode(errors="replace")
        case list():
            return tuple(map(from_json, value))
        case dict():
            return {from_json(name): from_json(member) for name, member in value.items()}
        case int() if not types.BOUNDS["Int64"][0] <= value <= types.BOUNDS["Int64"][1]:
            return Unsigned(value) if 0 < value <= types.BOUNDS["Uint64"][1] else float(str(value))
    return value


def to_json(node: YsonNode) -> Any:
    """A value for `json.dumps`. Bytes that are not UTF-8 are replaced."""
    match node:
        case bytes():
            return node.decode(errors="replace")
        case tuple():
            return list(map(to_json, node))
        case dict():
            return {to_json(name): to_json(member) for name, member in node.items()}
        case Attributed(attributes, value):
            return {"$attributes": to_json(attributes), "$value": to_json(value)}
    return None if node is ENTITY else node


def write_json(node: YsonNode, *, skip_entities: bool = False, latin: bool = False, quote_nan: bool = False) -> str:
    """A node as JSON text. Raises ValueError for what JSON cannot hold.

    `latin` takes each byte of a string for a character.
    """

    def write(node: YsonNode) -> str:
        match node:
            case bytes():
                return json_string(node.decode("latin-1" if latin else "utf-8"))
            case float() if math.isfinite(node):
                return numbers.format_double(node)
            case float() if quote_nan:
                return f'"{node}"'
            case tuple():
                return f"[{','.join(map(write, node))}]"
            case dict():
                names = [name for name in sorted(node) if not (skip_entities and bare(node[name]) is ENTITY)]
                return "{" + ",".join(f"{write(name)}:{write(node[name])}" for name in names) + "}"
            case Attributed(attributes, value):
                return f'{{"$attributes":{write(attributes)},"$value":{write(value)}}}'
        return json.dumps(to_json(node), allow_nan=False)

    return write(node)


def write_binary(node: YsonNode) -> bytes:
    return _write(node, _binary_scalar, b";", b"=")


def write_text(node: YsonNode) -> bytes:
    return _write(node, _text_scalar, b"; ", b" = ")


def _write(root: YsonNode, scalar: Callable[[YsonNode], bytes], separator: bytes, equals: bytes) -> bytes:
    def members(node: dict[bytes, YsonNode]) -> bytes:
        return separator.join(scalar(name) + equals + write(node[name]) for name in sorted(node))

    def write(node: YsonNode) -> bytes:
        match node:
            case tuple():
                return b"[%b]" % separator.join(map(write, node))
            case dict():
                return b"{%b}" % members(node)
            case Attributed(attributes, value):
                return b"<%b>%b" % (members(attributes), write(value))
        return b"#" if node is ENTITY else scalar(node)

    return write(root)


def _varint(value: int, *, signed: bool) -> bytes:
    if signed:
        value = (value << 1) ^ (value >> 63)
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    return bytes([*data, value])


def _binary_scalar(node: YsonNode) -> bytes:
    match node:
        case bytes():
            return b"\x01" + _varint(len(node), signed=True) + node
        case bool():
            return b"\x05" if node else b"\x04"
        case Unsigned():
            return b"\x06" + _varint(node, signed=False)
        case int():
            return b"\x02" + _varint(node, signed=True)
    return b"\x03" + struct.pack("<d", node)


def _text_scalar(node: YsonNode) -> bytes:
    match node:
        case bytes():
            return b'"%b"' % _NEEDS_ESCAPE.sub(_escaped, node)
        case bool():
            return b"%true" if node else b"%false"
        case int():
            return b"%du" % node if isinstance(node, Unsigned) else b"%d" % node
    return (f"{node:#.17g}" if math.isfinite(node) else f"%{node}").encode()


def _escaped(match: re.Match[bytes]) -> bytes:
    """The shortest of C's escapes that does not run into the next character."""
    if match.group() in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[match.group()]
    code = match.group()[0]
    following = match.string[match.end() : match.end() + 1] or b" "
    if code < 8 and following not in b"01234567":
        return b"\\%o" % code
    return b"\\%03o" % code if following in b"0123456789abcdefABCDEF" else b"\\x%02X" % code
