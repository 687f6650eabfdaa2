"""What a statement may do to tables, as far as its first words say."""

import enum
import re

import attrs

from materializer.testing import vocabulary
from materializer.testing.refusals import misspelt, unmatched_bracket
from materializer.testing.tokens import Tokens, length_of, outermost, shape_of

_IF = r"(?:IF (?:NOT )?EXISTS )?"
_TABLE_LIKE = r"(?:OR REPLACE )?(?:EXTERNAL |TEMP |TEMPORARY )?(?:TABLE|VIEW) "
_CHANGE = re.compile(rf"(?<![^ ])(?<!SHOW )(?:CREATE|ALTER|DROP) {_TABLE_LIKE}{_IF}(?!ON |, )")
_RENAME = re.compile(r"(?<![^ ])RENAME TO ")
_STRANGE_START = re.compile(r"(CREATE|ALTER|DROP) (?P<object>\S+) ((?!\( |AS |ADD |DROP |SET |WITH )\S+ ){1,6}")
_UNQUOTED_PATH = re.compile(rf"(CREATE|ALTER|DROP) TABLE {_IF}(\S+ )?[-/] ")
_NEXT_STATEMENT = re.compile(rf"{_CHANGE.pattern}|(?<![^ ])((UPSERT|INSERT|REPLACE) INTO|DELETE FROM) ")
_WRITES = ("INSERT", "UPSERT", "REPLACE")
_HAS_BLOCKS = re.compile(r"(DEFINE|DO|EVALUATE|IF|FOR|PARALLEL) ")
# These name a table in the words of a change, and make none.
_QUOTES_A_CHANGE = re.compile(r"EXPLAIN |ALTER BACKUP ")


class Effect(enum.Enum):
    CREATE = enum.auto()
    ALTER = enum.auto()
    RENAME = enum.auto()
    DROP = enum.auto()
    ALTER_TOPIC = enum.auto()
    FREE = enum.auto()  # It removes something at a table's path that the local server never had.
    UNKNOWN = enum.auto()
    NONE = enum.auto()


_EFFECTS = {
    rf"CREATE TABLE {_IF}(?=\S+ \( )": Effect.CREATE,
    r"ALTER TABLE (?=\S+ RENAME TO \S+ $)": Effect.RENAME,
    r"ALTER TABLE (?!IF |ONLY |\S+ \. )": Effect.ALTER,
    rf"DROP TABLE {_IF}(?=\S+ $)": Effect.DROP,
    rf"ALTER TOPIC {_IF}": Effect.ALTER_TOPIC,
    rf"DROP (EXTERNAL TABLE|VIEW) {_IF}": Effect.FREE,
}


@attrs.frozen
class Reading:
    """`targets` name what the statement changes, and `head` and `body` are the tokens around the first of them."""

    effect: Effect
    targets: Tokens = ()
    head: Tokens = ()
    body: Tokens = ()


def reading_of(tokens: Tokens) -> Reading:
    if tokens[0].upper() in _WRITES:
        return Reading(Effect.NONE)  # It may hold megabytes of rows, and holds no other statement.
    shape = shape_of(tokens)
    for pattern, effect in _EFFECTS.items():
        if (match := re.match(pattern, shape)) and (at := length_of(match[0])) < len(tokens):
            return Reading(effect, [tokens[at], *_after(_RENAME, tokens)], tokens[:at], tokens[at + 1 :])
    targets = possible_targets(tokens)
    return Reading(Effect.UNKNOWN if targets else Effect.NONE, targets)


def possible_targets(tokens: Tokens) -> Tokens:
    """The names of the tables that the tokens may make, change or remove. A placeholder stands for any text."""
    shape = shape_of(tokens)
    if _QUOTES_A_CHANGE.match(shape):
        return ()
    if shape.startswith("RESTORE ") or (shape == "? " and tokens[0].startswith("${")):
        return ("${any}",)
    if shape.startswith("CREATE ASYNC REPLICATION "):
        # Each may be a table or a folder.
        names = _after(re.compile(r"(?<![^ ])AS "), tokens)
        return [*names, *(f"{name.strip('`')}/${{any}}" for name in names)]
    changed = _after(_CHANGE, tokens)
    if (start := _STRANGE_START.match(shape)) and start["object"] not in vocabulary.OBJECTS - {"TABLE"}:
        # There is no telling which of the first words is the name.
        changed += tokens[2 : length_of(start[0])]
    return changed and [*changed, *_after(_RENAME, tokens)]


def _after(pattern: re.Pattern[str], tokens: Tokens) -> list[str]:
    shape = shape_of(tokens)
    places = (length_of(shape[: match.end()]) for match in pattern.finditer(shape))
    return [tokens[at] for at in places if at < len(tokens)]


def flaw_of(tokens: Tokens) -> str | None:
    """Why the tokens are plainly not one statement of YQL."""
    words = shape_of(tokens[:3]).split()
    if flaw := unmatched_bracket(tokens):
        return flaw
    if words[0] not in vocabulary.VERBS and words[0][0] not in "$(" and not tokens[0].startswith("${"):
        meant = misspelt(words[0], vocabulary.VERBS)
        hint = f"Did you mean {meant}?" if meant else "It is a typo, or newer than this check."
        return f"no statement of YQL is known to start with {tokens[0]}. {hint}"
    if words[0] in ("CREATE", "ALTER", "DROP"):
        if len(words) < 3:
            return "the statement names nothing"
        if meant := misspelt(words[1], vocabulary.OBJECTS):
            return f"YQL has no {words[0]} {tokens[1]}. Did you mean {meant}?"
        if "INDEX" in words[1:3] and words[1] not in vocabulary.OBJECTS:
            return "YQL adds and drops an index with ALTER TABLE"
    if _UNQUOTED_PATH.match(shape_of(tokens[:8])):
        return "a table's path with / or - in it needs back quotes"
    outer = shape_of([tokens[at] for at in outermost(tokens)])
    second = (_NEXT_STATEMENT if _CHANGE.match(outer) else _CHANGE).search(outer, 1)
    if second and not _HAS_BLOCKS.match(outer) and not _QUOTES_A_CHANGE.match(outer):
        return f"a semicolon is missing before {second[0].strip()}"
    return None
