"""The YQL for documents: each type's JSON form, and objects and arrays of those.

A document is put together as text. `Yson::From` would sort its names, and refuses Decimal, Uuid and the times.
The forms are stored in users' views: never change one.
"""

from collections.abc import Sequence

from materializer.planning.conversion import FLOATS, INTEGERS, JSONS, STORABLE
from materializer.planning.yql import bytes_literal

MOST_DOCUMENT_BYTES = 8_000_000
"""What YDB's documentation allows in one cell."""
TOO_LARGE = f"a document is larger than the {MOST_DOCUMENT_BYTES:,} bytes that a cell can hold"

_VALUE = "$sys_value"


def _text(text: str) -> str:
    return f"{bytes_literal(text.encode())}u"


def _quoted(text: str) -> str:
    """For text that needs no escapes."""
    mark = _text('"')
    return f"{mark} || CAST({text} AS Utf8) || {mark}"


def _with_value(value: str, body: str) -> str:
    """The body, with the value in `_VALUE`. Pasted at each use, it would double with each level of a document."""
    return f"(({_VALUE}) -> ({body}))({value})"


def has_json_form(kind: str) -> bool:
    return kind == "Null" or kind.partition("(")[0] in STORABLE


def json_text(value: str, kind: str) -> str:
    """YQL for the Utf8 that spells a value of this type in JSON. It fails the row rather than lose the value."""
    if kind == "Null":
        return _text("null")
    text = f"CAST({_VALUE} AS Utf8)"
    if kind in (*INTEGERS, *JSONS, "Bool"):
        form = text
    elif kind in FLOATS:  # JSON has no infinities and no NaN, and only for those is the difference not 0.
        form = f"IF({_VALUE} - {_VALUE} = 0, {text}, {_quoted(_VALUE)})"
    elif kind == "Utf8":
        form = f"CAST(Yson::SerializeJson(Yson::From({_VALUE})) AS Utf8)"
    elif kind in ("String", "Yson"):
        form = _quoted(f"String::Base64Encode({_VALUE if kind == 'String' else f'ToBytes({_VALUE})'})")
    else:
        form = _quoted(_VALUE)
    # Unwrap stands outside, so that nothing depends on whether the server evaluates the branch that IF does not take.
    message = bytes_literal(f"a value of the type {kind} has no JSON form".encode())
    return _with_value(value, f"Unwrap(IF({_VALUE} IS NULL, {_text('null')}, {form}), {message})")


def document_text(pieces: Sequence[str], texts: Sequence[str]) -> str:
    """YQL for the Utf8 that has one of the texts between each two pieces."""
    operands = [each for piece, text in zip(pieces, texts, strict=False) for each in (_text(piece), text)]
    return f"({' || '.join([*operands, _text(pieces[-1])])})"


def as_document(text: str) -> str:
    checked = f"Ensure({_VALUE}, Length({_VALUE}) <= {MOST_DOCUMENT_BYTES}u, {bytes_literal(TOO_LARGE.encode())})"
    return _with_value(text, f"Unwrap(CAST({checked} AS Json), 'a document is nested too deeply')")
