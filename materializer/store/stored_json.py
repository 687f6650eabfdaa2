"""The JSON in the control tables. Older releases read it too, so fields may be added, but never changed."""

import re
from typing import TypeVar

import msgspec

from materializer.errors import DatabaseError

T = TypeVar("T")

# A fingerprint's options are stored in a field of their own, which the first release ignores. It would take any other
# fingerprint for a new definition, and its scan would delete the rows that SKIP_DELETES has kept.
# Quotes inside JSON strings are escaped, so users' text never matches.
_WITH_OPTIONS = re.compile(r'"fingerprint":"([0-9a-f]{64})\+(\w+)"')
_OPTIONS_APART = re.compile(r'"fingerprint":"([0-9a-f]{64})","options":"(\w+)"')


def to_json(value: object) -> str:
    return _WITH_OPTIONS.sub(r'"fingerprint":"\1","options":"\2"', msgspec.json.encode(value).decode())


def is_damage(error: Exception) -> bool:
    """Whether the error may be that of a damaged value, which concerns only the row that holds it."""
    return isinstance(error, DatabaseError) and error.status == "BAD_REQUEST"


def from_json(text: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(_OPTIONS_APART.sub(r'"fingerprint":"\1+\2"', text), type=kind)
    except msgspec.DecodeError as error:
        raise DatabaseError(f"A control table holds a damaged {kind.__name__} value: {error}", "BAD_REQUEST") from None
