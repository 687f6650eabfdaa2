"""The values of numbers, strings, typed literals and types in plain SQL. A bad one is reported, and parsing goes on."""

import datetime
import re
from decimal import Decimal

from materializer.errors import Position
from materializer.language import leaves
from materializer.language.script import Script, back_quoted
from materializer.language.tree import Call, Constant, Expression, Integer, Text

_SECONDS: dict[str, Decimal | int] = {"MICROSECOND": Decimal("1e-6"), "MILLISECOND": Decimal("1e-3"), "SECOND": 1}
_SECONDS |= {"MINUTE": 60, "HOUR": 3600, "DAY": 86_400, "WEEK": 7 * 86_400}
INTERVAL_UNITS = frozenset({*_SECONDS, "MONTH", "QUARTER", "YEAR"})

_SUFFIXED_INTEGER = re.compile(r"(?:[0-9]+|0x[0-9a-f]+|0o[0-7]+|0b[01]+)u?[lst]?")
_REAL = re.compile(r"([0-9]*)\.?([0-9]*)((?:e[+-]?[0-9]+)?f?)")
_STRING_PIECE = re.compile(r"\\(.)|''", re.DOTALL)
_KNOWN_ESCAPES = "abfnrtv0123xuU\\'\"`"
_AMOUNT = re.compile(r"\s*([+-]?[0-9]{1,18}(?:\.[0-9]{1,6})?)\s*([a-z]+)\s*", re.IGNORECASE)

# fmt: off
YQL_TYPES = {name.lower(): name for name in (
    "Bool", "Int8", "Int16", "Int32", "Int64", "Uint8", "Uint16", "Uint32", "Uint64", "Float", "Double", "Decimal",
    "DyNumber", "String", "Utf8", "Json", "JsonDocument", "Yson", "Uuid", "Date", "Datetime", "Timestamp", "Interval",
    "Date32", "Datetime64", "Timestamp64", "Interval64", "TzDate", "TzDatetime", "TzTimestamp",
)} | {"text": "Utf8", "bytes": "String"}
_SQL_TYPES = {
    "boolean": "Bool", "tinyint": "Int8", "smallint": "Int16", "int": "Int32", "integer": "Int32", "bigint": "Int64",
    "real": "Float", "double precision": "Double", "numeric": "Decimal", "varchar": "Utf8", "character varying": "Utf8",
}
# fmt: on


def number(script: Script, index: int, written: str) -> Expression:
    position = script.position(index)
    text = written.lower()
    if text.isascii() and text.isdigit():
        return Integer(leaves.number(script, index, text, 1).value, position=position)
    if _SUFFIXED_INTEGER.fullmatch(text):
        return Constant(text, position=position)
    if real := _REAL.fullmatch(text):
        return Constant(f"{real[1] or 0}.{real[2] or 0}{real[3]}", position=position)
    script.report("bad-literal", position, f"{back_quoted(written)} is no number", "put a space or AS before a name")
    return Constant("NULL", position=position)


def negated(script: Script, literal: Integer, index: int) -> Integer:
    sign = -1 if literal.value > 0 else 1
    return Integer(leaves.number(script, index, str(abs(literal.value)), sign).value, position=script.position(index))


def string(script: Script, index: int, written: str, *, is_async: bool) -> Text:
    def respelt(piece: re.Match[str]) -> str:
        # Standard SQL keeps such a backslash and YQL drops it, which would change a pattern in silence.
        if piece[1] and piece[1] not in _KNOWN_ESCAPES and not is_async:
            fix = f"write {back_quoted(chr(92) + piece[0])} to keep the backslash, or leave it out"
            if piece[1] in "%_":
                fix = f"LIKE has no escape of its own: write LIKE '...!{piece[1]}...' ESCAPE '!'"
            position = script.position(index + 1 + piece.start())
            script.report("bad-string", position, f"{back_quoted(piece[0])} is no escape", fix)
        return piece[0] if piece[1] else r"\'"

    body, _, suffix = written[1:].rpartition("'")
    literal = leaves.string(script, index, f"'{_STRING_PIECE.sub(respelt, body)}'{suffix}")
    return Text(literal.value, literal.suffix, position=literal.position)


def typed(kind: str, text: str, position: Position) -> Call:
    """YQL's literal of a type, such as `Date('2024-01-31')`."""
    return Call(kind, operands=(Text(text.encode(), position=position),), position=position)


def moment_of(kind: str, text: Text) -> Call | None:
    """The Date or the Timestamp that a string spells in ISO's form, if it does. With no offset it is in UTC."""
    try:
        if kind == "Date":
            return typed(kind, datetime.date.fromisoformat(text.value.decode()).isoformat(), text.position)
        value = datetime.datetime.fromisoformat(text.value.decode())
        if value.tzinfo:
            value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
    return typed(kind, f"{value.isoformat()}Z", text.position)


def moment(script: Script, word: str, text: Text) -> Expression:
    """`DATE '2024-01-31'` or `TIMESTAMP '2024-01-31 12:00:00'`."""
    kind = word.capitalize()
    if literal := moment_of(kind, text):
        return literal
    example = "2024-01-31" if kind == "Date" else "2024-01-31 12:00:00"
    script.report("bad-literal", text.position, f"this is no {kind.lower()}", f"write it as '{example}'")
    return text


def interval(script: Script, position: Position, text: str) -> Expression:
    seconds = seconds_in(script, position, text)
    return typed("Interval", f"{'-' if seconds < 0 else ''}PT{abs(seconds).normalize():f}S", position)


def seconds_in(script: Script, position: Position, text: str) -> Decimal:
    """The length that amounts with their units spell, as in `1 day 12 hours`."""
    seconds = Decimal(0)
    at = 0
    while amount := _AMOUNT.match(text, at):
        unit = amount[2].upper().removesuffix("S")
        if unit not in _SECONDS:
            break
        seconds += Decimal(amount[1]) * _SECONDS[unit]
        at = amount.end()
    if at == 0 or at < len(text):
        fix = (
            "write INTERVAL '3' DAY or INTERVAL '1 day 12 hours', in units from microseconds to weeks."
            " Months differ in length: use DateTime::MakeTimestamp(DateTime::ShiftMonths(time, n)), or with the"
            " present time a number of days"
        )
        script.report("bad-literal", position, f"{back_quoted(text)} is no interval of a fixed length", fix)
    return seconds


def type_name(script: Script, index: int, written: str, parameters: tuple[str, ...]) -> str:
    """A type as YQL spells it."""
    position = script.position(index)
    known = YQL_TYPES | _SQL_TYPES
    name = known.get(written.lower())
    if name is None:
        fix = script.did_you_mean(written, YQL_TYPES.values()) or "name one of YQL's simple types, such as Int64"
        script.report("unknown-type", position, f"there is no type {back_quoted(written)}", fix)
    elif name == "Decimal":
        if 1 <= len(parameters) <= 2 and all(each.isascii() and each.isdigit() for each in parameters):
            return f"Decimal({parameters[0]},{parameters[1] if parameters[1:] else 0})"
        script.report("unknown-type", position, "a Decimal needs its precision and its scale", "write Decimal(22, 9)")
    elif parameters:
        script.report("unknown-type", position, f"the type {name} has no length", "remove the parentheses")
    return name or written
