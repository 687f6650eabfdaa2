"""What a statement may do to tables, as far as its first words say."""

import enum
import re

import attrs

from materializer.testing import vocabulary
from materializer.testing.tokens import Tokens, length_of, shape_of

IF_EXISTS = r"(?:IF (?:NOT )?EXISTS )?"
_TABLE_LIKE = r"(?:OR REPLACE )?(?:EXTERNAL |TEMP |TEMPORARY )?(?:TABLE|VIEW) "
TABLE_DDL = re.compile(rf"(?<![^ ])(?<!SHOW )(?:CREATE|ALTER|DROP) {_TABLE_LIKE}{IF_EXISTS}(?!ON |, )")
_RENAME = re.compile(r"(?<![^ ])RENAME TO ")
_STRANGE_START = re.compile(r"(CREATE|ALTER|DROP) (?P<object>\S+) ((?!\( |AS |ADD |DROP |SET |WITH )\S+ ){1,6}")
_WRITES = ("INSERT", "UPSERT", "REPLACE")
# These name a table in the words of a change, and make none.
QUOTES_TABLE_DDL = re.compile(r"EXPLAIN |ALTER BACKUP ")


class Effect(enum.Enum):
    """The kind of change that a statement makes to a table."""

    CREATE = enum.auto()
    ALTER = enum.auto()
    RENAME = enum.auto()
    DROP = enum.auto()
    ALTER_TOPIC = enum.auto()
    DROP_NON_TABLE = enum.auto()  # It removes something at a table's path that the local server never had.
    UNKNOWN = enum.auto()
    NONE = enum.auto()


_EFFECTS = {
    rf"CREATE TABLE {IF_EXISTS}(?=\S+ \( )": Effect.CREATE,
    r"ALTER TABLE (?=\S+ RENAME TO \S+ $)": Effect.RENAME,
    r"ALTER TABLE (?!IF |ONLY |\S+ \. )": Effect.ALTER,
    rf"DROP TABLE {IF_EXISTS}(?=\S+ $)": Effect.DROP,
    rf"ALTER TOPIC {IF_EXISTS}": Effect.ALTER_TOPIC,
    rf"DROP (EXTERNAL TABLE|VIEW) {IF_EXISTS}": Effect.DROP_NON_TABLE,
}


@attrs.frozen
class Classified:
    """A statement's effect, and the `targets` that it has it on. `head` and `body` surround the first target."""

    effect: Effect
    targets: Tokens = ()
    head: Tokens = ()
    body: Tokens = ()


def classify(tokens: Tokens) -> Classified:
    if tokens[0].upper() in _WRITES:
        return Classified(Effect.NONE)  # It may hold megabytes of rows, and holds no other statement.
    shape = shape_of(tokens)
    for pattern, effect in _EFFECTS.items():
        if (match := re.match(pattern, shape)) and (at := length_of(match[0])) < len(tokens):
            return Classified(effect, [tokens[at], *_after(_RENAME, tokens)], tokens[:at], tokens[at + 1 :])
    targets = possible_targets(tokens)
    return Classified(Effect.UNKNOWN if targets else Effect.NONE, targets)


def possible_targets(tokens: Tokens) -> Tokens:
    """The names of the tables that the tokens may make, change or remove. A placeholder stands for any text."""
    shape = shape_of(tokens)
    if QUOTES_TABLE_DDL.match(shape):
        return ()
    if shape.startswith("RESTORE ") or (shape == "? " and tokens[0].startswith("${")):
        return ("${any}",)
    if shape.startswith("CREATE ASYNC REPLICATION "):
        # Each may be a table or a folder.
        names = _after(re.compile(r"(?<![^ ])AS "), tokens)
        return [*names, *(f"{name.strip('`')}/${{any}}" for name in names)]
    changed = _after(TABLE_DDL, tokens)
    if (start := _STRANGE_START.match(shape)) and start["object"] not in vocabulary.OBJECTS - {"TABLE"}:
        # There is no telling which of the first words is the name.
        changed += tokens[2 : length_of(start[0])]
    if not changed:
        return []
    return [*changed, *_after(_RENAME, tokens)]


def _after(pattern: re.Pattern[str], tokens: Tokens) -> list[str]:
    """The token that follows each match of the pattern in the tokens' shape."""
    shape = shape_of(tokens)
    places = (length_of(shape[: match.end()]) for match in pattern.finditer(shape))
    return [tokens[at] for at in places if at < len(tokens)]
