"""The clauses of CREATE TABLE and ALTER TABLE: what each is about, and plainer forms of it that a view sees alike."""

import enum
import itertools
import re
from collections.abc import Iterable

import attrs

from materializer.testing import vocabulary
from materializer.testing.tokens import Tokens, comma_separated, enclosed, name_of, outermost, shape_of, tokens_of

_OPTION_STARTS = ("NOT", "NULL", "DEFAULT", "FAMILY", "COMPRESSION", "ENCODING")
_KNOWN_OPTION = re.compile(r"(NOT )?NULL |DEFAULT .+|FAMILY \S+ |(COMPRESSION|ENCODING) \( .*\) ")
_FEED_SETTINGS = re.compile(
    r"(MODE|FORMAT|VIRTUAL_TIMESTAMPS|RESOLVED_TIMESTAMPS|BARRIERS_INTERVAL|RETENTION_PERIOD"
    r"|TOPIC_(AUTO_PARTITIONING|(MIN|MAX)_ACTIVE_PARTITIONS)) "
)
_NO_UUID = "00000000-0000-0000-0000-000000000000"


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
    """`name` is that of its column, index, feed or family."""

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
            return Clause(tokens, subject, name_of(tokens[match[0].count(" ") - 1]))
    return Clause(tokens, Subject.UNKNOWN)


def entries(tokens: Tokens) -> list[Clause]:
    """The items between the parentheses of CREATE TABLE."""
    return [_classified(entry, _ENTRIES) for entry in _items(tokens)]


def settings(tokens: Tokens) -> list[Clause]:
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
    """A comma inside a column's type, as in `Dict<Text, Text>`, separates nothing."""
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
    """The tiers of a TTL have commas between them, and no brackets around."""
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
        return [*tokens[:4], "(", *listed(kept), ")"]
    if clause.subject is Subject.TTL and "DELETE" in words:
        # Only the last tier deletes, and the others move rows to another storage.
        end = words.index("DELETE")
        start = words.index("TTL") + 1 + (words[words.index("TTL") + 1] == "=")
        return [*tokens[:start], *itertools.chain(*comma_separated(tokens[start:end])[-1:]), *tokens[end + 1 :]]
    return None


def listed(items: Iterable[Tokens]) -> Tokens:
    """The items that are not empty, with commas between them."""
    return [token for item in items if item for token in (",", *item)][1:]


@attrs.frozen
class ColumnDefinition:
    """`unknown_options` are those that YQL's grammar is not known to have."""

    name: str
    type: Tokens
    not_null: bool
    default: Tokens
    unknown_options: list[Tokens]

    @classmethod
    def of(cls, tokens: Tokens) -> "ColumnDefinition":
        length = _type_length(tokens[1:])
        options = _options(tokens[1 + length :])
        return cls(
            name=tokens[0],
            type=tokens[1 : 1 + length],
            not_null=any(shape_of(option).startswith("NOT NULL ") for option in options),
            default=next((option[1:] for option in options if option[0].upper() == "DEFAULT"), ()),
            unknown_options=[option for option in options if not _KNOWN_OPTION.fullmatch(shape_of(option))],
        )

    @property
    def has_computed_default(self) -> bool:
        """The local server is no judge of one that is more than a literal."""
        return not re.fullmatch(r"(- )?(\? (\w )?|\w+ (\. \w+ )?)?", shape_of(self.default))

    @property
    def swallows_next(self) -> bool:
        """Whether another entry follows with no comma before it."""
        words = shape_of([token for option in self.unknown_options for token in option]).split()
        return "INDEX" in words or "PRIMARY" in words or any(map(vocabulary.is_type, words[1:2]))

    def plain(self) -> Tokens:
        """All that a view can see of it: its type, whether it may be NULL, and whether a write must name it."""
        tokens = [self.name, *self.type]
        if self.not_null:
            tokens += ["NOT", "NULL"]
        if self.not_null and self.default:
            tokens += ["DEFAULT", *tokens_of(f" {_any_value(self.type)}")]
        return tokens


def _any_value(of: Tokens) -> str:
    name = of[0].lower()
    if name == "uuid":
        return f'Uuid("{_NO_UUID}")'
    if name in ("json", "jsondocument", "yson", "dynumber"):
        return f'{name}("0")'
    return f"Unwrap(CAST(0 AS {' '.join(of)}))"


def _type_length(tokens: Tokens) -> int:
    shape = shape_of(tokens)
    match = re.match(r"\S+ (< .*> |\( (\d+ |, )+\) )?", shape)
    length = match[0].count(" ") if match else 0
    return length + len(list(itertools.takewhile(lambda token: token == "?", tokens[length:])))


def _options(tokens: Tokens) -> list[Tokens]:
    if tokens and tokens[0] == "(" and not enclosed(tokens)[1]:
        return comma_separated(tokens[1:-1])
    words = ["", *shape_of(tokens).split()]
    starts = [
        at
        for at in outermost(tokens)
        if not at or (words[at + 1] in _OPTION_STARTS and words[at] not in ("NOT", "DEFAULT", "IS"))
    ]
    return [tokens[start:end] for start, end in itertools.pairwise([*starts, len(tokens)])]
