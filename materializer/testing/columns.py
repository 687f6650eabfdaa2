"""A column's definition in CREATE TABLE or ADD COLUMN, and the plainest form of it that a view sees alike."""

import itertools
import re

import attrs

from materializer.testing import vocabulary
from materializer.testing.tokens import Tokens, comma_separated, enclosed, length_of, outermost, shape_of, tokens_of

_OPTION_STARTS = ("NOT", "NULL", "DEFAULT", "FAMILY", "COMPRESSION", "ENCODING")
_KNOWN_OPTION = re.compile(r"(NOT )?NULL |DEFAULT .+|FAMILY \S+ |(COMPRESSION|ENCODING) \( .*\) ")
_NO_UUID = "00000000-0000-0000-0000-000000000000"


@attrs.frozen
class ColumnDefinition:
    """A column's name, type and options. `unknown_options` are those that YQL's grammar is not known to have."""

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
        """Whether the default is more than a literal, so that the local server may refuse a sound one."""
        return not re.fullmatch(r"(- )?(\? (\w )?|\w+ (\. \w+ )?)?", shape_of(self.default))

    @property
    def lacks_comma(self) -> bool:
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
    """An expression of this type."""
    name = of[0].lower()
    if name == "uuid":
        return f'Uuid("{_NO_UUID}")'
    if name in ("json", "jsondocument", "yson", "dynumber"):
        return f'{name}("0")'
    return f"Unwrap(CAST(0 AS {' '.join(of)}))"


def _type_length(tokens: Tokens) -> int:
    """How many of the first tokens spell a type."""
    shape = shape_of(tokens)
    match = re.match(r"\S+ (< .*> |\( (\d+ |, )+\) )?", shape)
    length = length_of(match[0]) if match else 0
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
