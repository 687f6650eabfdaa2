"""The clauses of CREATE TABLE and ALTER TABLE: what each is about, and plainer forms of it that a view sees alike."""

import enum
import re

import attrs

from materializer.testing.tokens import Tokens, comma_separated, enclosed, length_of, name_of, shape_of, with_commas

_FEED_SETTINGS = re.compile(
    r"(MODE|FORMAT|VIRTUAL_TIMESTAMPS|RESOLVED_TIMESTAMPS|BARRIERS_INTERVAL|RETENTION_PERIOD"
    r"|TOPIC_(AUTO_PARTITIONING|(MIN|MAX)_ACTIVE_PARTITIONS)) "
)


class Subject(enum.Enum):
    """What a clause makes or changes, and so what is unknown if it cannot be applied."""

    NEW_COLUMN = enum.auto()
    COLUMN = enum.auto()
    KEY = enum.auto()
    INDEX = enum.auto()
    FEED = enum.auto()
    FAMILY = enum.auto()
    TTL = enum.auto()
    STORE = enum.auto()
    UNUSED_INDEX = enum.auto()  # Of a kind that no view reads.
    TUNING = enum.auto()
    UNKNOWN = enum.auto()


@attrs.frozen
class Clause:
    """One entry, setting or action of a statement. `name` is that of its column, index, feed or family."""

    tokens: Tokens
    subject: Subject
    name: str = ""


# The first pattern that fits says what a clause is about. The name, if there is one, is the last token that it spans.
_ENTRIES = {
    r"PRIMARY KEY ": Subject.KEY,
    r"(PARTITION|ORDER) BY ": Subject.TUNING,
    r"INDEX \S+ (?=LOCAL |GLOBAL .*USING )": Subject.UNUSED_INDEX,
    r"INDEX \S+ (?=.*ON \( )": Subject.INDEX,
    r"FAMILY \S+ (?=\( (?!\d))": Subject.FAMILY,
    r"CHANGEFEED \S+ (?=WITH )": Subject.FEED,
    r"(CONSTRAINT \S+ )?(FOREIGN KEY|PRIMARY KEY|UNIQUE|CHECK) \( ": Subject.UNKNOWN,
    r"\S+ (?=\S)": Subject.NEW_COLUMN,
}
_ACTIONS = {
    r"(SET|RESET) (\( )?TTL ": Subject.TTL,
    r"(SET|RESET|COMPACT) ": Subject.TUNING,
    r"ALTER INDEX \S+ ": Subject.UNUSED_INDEX,
    r"(DROP|RENAME) INDEX \S+ ": Subject.INDEX,
    r"(DROP|ALTER) CHANGEFEED \S+ ": Subject.FEED,
    r"ALTER FAMILY \S+ ": Subject.FAMILY,
    r"ALTER (COLUMN )?\S+ SET FAMILY \S+ ": Subject.FAMILY,
    r"ALTER (COLUMN )?\S+ (SET|DROP) (DEFAULT|FAMILY|COMPRESSION|ENCODING) ": Subject.TUNING,
    r"ALTER COLUMN \S+ |DROP (COLUMN )?\S+ $": Subject.COLUMN,
}
_SETTINGS = {"TTL ": Subject.TTL, "STORE ": Subject.STORE, "": Subject.TUNING}


def _classified(tokens: Tokens, patterns: dict[str, Subject]) -> Clause:
    shape = shape_of(tokens)
    for pattern, subject in patterns.items():
        if match := re.match(pattern, shape):
            return Clause(tokens, subject, name_of(tokens[length_of(match[0]) - 1]))
    return Clause(tokens, Subject.UNKNOWN)


def entries(tokens: Tokens) -> list[Clause]:
    """The items between the parentheses of CREATE TABLE."""
    return [_classified(entry, _ENTRIES) for entry in _items(tokens)]


def settings(tokens: Tokens) -> list[Clause]:
    """The items between the parentheses of WITH."""
    return [_classified(setting, _SETTINGS) for setting in _settings(tokens)]


def actions(tokens: Tokens) -> list[Clause]:
    """The actions of ALTER TABLE or ALTER TOPIC, with one for each setting."""
    found = []
    for action in _joined_tiers(_items(tokens), r"SET TTL ", r"(ADD|DROP|ALTER|SET|RESET|RENAME|COMPACT) "):
        shape = shape_of(action)
        if shape.startswith(("SET ( ", "RESET ( ")) and not enclosed(action[1:])[1]:
            found += [_classified([action[0], "(", *each, ")"], _ACTIONS) for each in _settings(action[2:-1])]
        elif shape.startswith("ADD COLUMN ") and len(action) > 3:
            found.append(Clause(action, Subject.NEW_COLUMN, name_of(action[2])))
        elif shape.startswith("ADD "):
            found.append(attrs.evolve(_classified(action[1:], _ENTRIES), tokens=action))
        else:
            found.append(_classified(action, _ACTIONS))
    return found


def _items(tokens: Tokens) -> list[Tokens]:
    """The items between commas. A comma inside a column's type, as in `Dict<Text, Text>`, separates nothing."""
    items: list[Tokens] = []
    for item in comma_separated(tokens):
        last = items[-1] if items else ()
        if re.match(r"(ADD (COLUMN )?)?\S+ \w+ < ", shape_of(last)) and last.count("<") > last.count(">"):
            items[-1] = [*last, ",", *item]
        else:
            items.append(item)
    return items


def _settings(tokens: Tokens) -> list[Tokens]:
    return _joined_tiers(comma_separated(tokens), r"TTL = ", r"\S+ = ")


def _joined_tiers(items: list[Tokens], ttl: str, next_item: str) -> list[Tokens]:
    """The items with each TTL whole again: its tiers have commas between them, and no brackets around."""
    joined: list[Tokens] = []
    for item in items:
        if joined and re.match(ttl, shape_of(joined[-1])) and not re.match(next_item, shape_of(item)):
            joined[-1] = [*joined[-1], ",", *item]
        else:
            joined.append(item)
    return joined


def plainer(clause: Clause) -> Tokens | None:
    """The clause without the parts that no view depends on, if it has such parts."""
    tokens = clause.tokens
    shape = shape_of(tokens)
    words = shape.split()
    if clause.subject is Subject.INDEX and (tail := re.search(r"\) WITH \( ", shape)):
        return tokens[: shape.count(" ", 0, tail.start()) + 1]
    if clause.subject is Subject.FEED and words[0] == "ADD":
        kept = [each for each in comma_separated(enclosed(tokens[4:])[0]) if _FEED_SETTINGS.match(shape_of(each))]
        return [*tokens[:4], "(", *with_commas(kept), ")"]
    if clause.subject is Subject.TTL and "DELETE" in words:
        # Only the last tier deletes, and the others move rows to another storage.
        end = words.index("DELETE")
        start = words.index("TTL") + 1
        if words[start] == "=":
            start += 1
        tiers = comma_separated(tokens[start:end])
        last_tier = tiers[-1] if tiers else ()
        return [*tokens[:start], *last_tier, *tokens[end + 1 :]]
    return None
