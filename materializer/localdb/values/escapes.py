"""Backslash escapes, as YQL and YSON write them in strings."""

import json
import re

from materializer.localdb.status import invalid

_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv0", b"\a\b\f\n\r\t\v\0", strict=True))
_SPELT_OTHERWISE = re.compile(r"\\(?:u[0-9a-f]{4}|.)|[\u2028\u2029\ud800-\udfff]")


def _unescape_one(match: re.Match[bytes]) -> bytes:
    escape = match.group(1)
    if len(escape) == 1:
        if escape in b"xuU":
            raise invalid("Failed to parse string literal: invalid escape sequence")
        return bytes([_SIMPLE_ESCAPES.get(escape[0], escape[0])])
    if escape[:1] == b"x":
        return bytes([int(escape[1:], 16)])
    if escape[:1].isdigit():
        return bytes([int(escape, 8)])
    try:
        return chr(int(escape[1:], 16)).encode()
    except ValueError:
        raise invalid("Failed to parse string literal: invalid Unicode escape") from None


def unescape(data: bytes) -> bytes:
    return _ESCAPE.sub(_unescape_one, data)


def json_string(text: str) -> str:
    """The text as YDB's JSON writer quotes it: with capitals in escapes, and no line separator left bare."""
    quoted = json.dumps(text, ensure_ascii=False)
    return quoted if text.isprintable() else _SPELT_OTHERWISE.sub(_respelt, quoted)


def _respelt(match: re.Match[str]) -> str:
    found = match.group()
    return f"\\u{ord(found):04X}" if len(found) == 1 else found[:2] + found[2:].upper()
