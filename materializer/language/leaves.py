"""The values of names, numbers, strings and expressions. A bad one is reported, and parsing goes on."""

import re
from collections.abc import Sequence

from materializer.errors import Position
from materializer.language.limits import MAX_LITERAL_LENGTH, MAX_NAME_LENGTH
from materializer.language.opaque import token_matches
from materializer.language.script import Script, back_quoted
from materializer.language.syntax import Number, String

_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_CONTROLS = {b"a": b"\a", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_TRUTHS = {
    **dict.fromkeys((b"true", b"yes", b"1", b"y", b"t"), True),
    **dict.fromkeys((b"false", b"no", b"0", b"n", b"f"), False),
}
_LOWEST = -(2**63)
_HIGHEST = 2**64 - 1


def _fits(script: Script, index: int, what: str, text: str | bytes, limit: int) -> bool:
    """Whether the text is within the limit. If it is not, that is reported."""
    if len(text) > limit:
        unit = "bytes" if isinstance(text, bytes) else "characters"
        message = f"this {what} has {len(text):,} {unit}, and the limit is {limit:,}"
        script.report("too-long", script.position(index), message, "check that it ends where you meant it to")
    return len(text) <= limit


def name(script: Script, index: int, written: str) -> str:
    """A name without its back quotes. Nothing is unescaped, as in the Java tool."""
    text = written[1:-1] if written.startswith("`") else written
    _fits(script, index, "name", text, MAX_NAME_LENGTH)
    if not text:
        script.report("empty-name", script.position(index), "there is no name between the back quotes")
    return text


def number(script: Script, index: int, digits: str, sign: int) -> Number:
    position = script.position(index)
    value = sign * int(digits.lstrip("0")[: len(str(_HIGHEST)) + 1] or "0")
    if not _LOWEST <= value <= _HIGHEST:
        message = f"a number must be from {_LOWEST} to {_HIGHEST}"
        script.report("number-out-of-range", position, message, "for a larger output write #[ Decimal('...', 35, 0) ]#")
    return Number(value, position=position)


def _unescape(match: re.Match[bytes]) -> bytes:
    escape = match[1]
    if len(escape) == 1:
        if escape in b"0123xuU":
            raise ValueError("too few digits")
        return _CONTROLS.get(escape, escape)
    if escape[:1] in b"uU":
        return chr(int(escape[1:], 16)).encode()
    return bytes([int(escape[1:], 16) if escape[:1] == b"x" else int(escape, 8)])


def string(script: Script, index: int, written: str) -> String:
    position = script.position(index)
    body, _, suffix = written[1:].rpartition("'")
    value = b""
    try:
        value = _ESCAPE.sub(_unescape, body.encode())
        if suffix.lower() == "u":
            value.decode()
    except UnicodeDecodeError:
        script.report("bad-string", position, "this Utf8 string is not valid UTF-8", "for bytes use the suffix s")
    except (ValueError, OverflowError):
        fix = r"write \xHH, \uHHHH, \UHHHHHHHH or three octal digits, and \\ for a backslash itself"
        script.report("bad-string", position, "this string has an escape that is incomplete or no character", fix)
    _fits(script, index, "string", value, MAX_LITERAL_LENGTH)
    return String(value, suffix.lower(), position=position)


def expression(script: Script, index: int, written: str) -> str:
    body = written[2:-2]
    if _fits(script, index, "expression", body.strip(), MAX_LITERAL_LENGTH):
        _check_expression(script, index, body)
    return body.strip()


def _check_expression(script: Script, index: int, body: str) -> None:
    token = None
    for token in token_matches(body):
        if token.lastgroup == "unclosed":
            script.report(
                "unclosed-expression",
                script.position(index + 2 + token.start()),
                f"the quote or comment at {back_quoted(token[0])} is still open where the expression ends",
                "close it; an expression ends at the first ]#, even in a string, so write that as ']' || '#'",
            )
            return
        if body.startswith("#[", token.start()):
            script.report(
                "unclosed-expression",
                script.position(index),
                f"this #[ is not closed before the next one, on line {script.position(index + 2 + token.start()).line}",
                "add the missing ]#. The Java tool read both as one expression",
            )
            return
    if token is None:
        script.report("empty-expression", script.position(index), "there is no expression between #[ and ]#")


def view_options(
    script: Script, options: Sequence[tuple[str, Position, bytes]], known: Sequence[str] = ("SKIP_DELETES",)
) -> dict[str, bool]:
    """The values of a view's OPTIONS, by their names in lower case."""
    fields: dict[str, bool] = {}
    for written, position, value in options:
        option = written.upper()
        truth = _TRUTHS.get(value.strip().lower())
        if option not in known:
            fix = script.did_you_mean(option, known) or f"use {' or '.join(known)}"
            script.report("bad-option", position, f"there is no option {back_quoted(written)}", fix)
        elif truth is None:
            script.report("bad-option", position, f"{option} is neither true nor false", "write 'true' or 'false'")
        elif fields.setdefault(option.lower(), truth) != truth:
            script.report("bad-option", position, f"{option} is given as both true and false", "remove one")
    return fields
