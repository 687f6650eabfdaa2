"""Telling the user's mistakes from YQL that only the local server does not know."""

import difflib
import enum
import itertools
import re
from collections.abc import Collection, Iterator

import attrs

from materializer.errors import DatabaseError
from materializer.testing import vocabulary
from materializer.testing.tokens import BRACKETS, Tokens, shape_of, space_before, spaced

_SYNTAX_ERROR = re.compile(r"Unexpected token")
_UNKNOWN_WORD = re.compile(
    r"(?:Unknown simple type|Unknown \w+ setting:|Unknown value|Module not loaded for script type:) '?(\w+)"
    r"|(\w+)(?:: unknown option| reset is not supported)"
)
_UNKNOWN_FUNCTION = re.compile(r"Unknown builtin: (\w+)")
_UNKNOWN_FORM = re.compile(
    r"Invalid type: |takes no parameters|Expected TTL = "
    # The local server's functions may lack optional parameters.
    r"|named argument is not allowed|unexpected keyword argument|too many positional arguments"
)
_LACKS_OPERAND = re.compile(r"(?<![^ ])(?<!\. )([-+/%=|&^]|AND|OR) (?=[),;] |$)")
_LACKS_ITEM = re.compile(r"(?<![^ ]), , ")


class Kind(enum.Enum):
    MISTAKE = enum.auto()  # YDB refuses it too.
    BROKEN = enum.auto()  # A mistake of syntax, which leaves no telling where the clauses are.
    LACKING = enum.auto()  # The local server knows that YDB has it.
    UNFAMILIAR = enum.auto()  # It is either.


@attrs.frozen
class Refusal:
    kind: Kind
    detail: str

    @property
    def is_mistake(self) -> bool:
        return self.kind in (Kind.MISTAKE, Kind.BROKEN)

    @property
    def is_of_syntax(self) -> bool:
        return self.kind is Kind.UNFAMILIAR and bool(_SYNTAX_ERROR.search(self.detail))

    @property
    def reason(self) -> str:
        """A clause to follow "because"."""
        if self.kind is Kind.UNFAMILIAR:
            return f"the local server cannot tell whether it is a typo or YQL that it does not know ({self.detail})"
        return self.detail


def refusal_of(error: DatabaseError, tokens: Tokens) -> Refusal:
    """What the local server's answer to these tokens says of them."""
    message = str(error)
    detail = message.removeprefix(f"{error.status}: ")
    if error.status == "UNSUPPORTED":
        return Refusal(Kind.LACKING, detail.replace("The local", "the local", 1))
    if placeholder := next((token for token in tokens if "${" in token), None):
        return Refusal(Kind.LACKING, f"{placeholder} takes its value from the migration tool")
    if (function := _UNKNOWN_FUNCTION.search(message)) and vocabulary.is_function(function[1]):
        return Refusal(Kind.LACKING, f"the local server does not implement the function {function[1]}")
    if unknown := _UNKNOWN_WORD.search(message):
        choices = re.findall(r"\w+", message.partition("expected one of")[2])
        if meant := misspelt(unknown[1] or unknown[2], choices or vocabulary.NAMES):
            return Refusal(Kind.MISTAKE, f"{message}. Did you mean {meant}?")
        return Refusal(Kind.UNFAMILIAR, detail)
    if _SYNTAX_ERROR.search(message) and (flaw := plain_flaw(tokens)):
        return Refusal(Kind.BROKEN, f"{message}: {flaw}")
    if _SYNTAX_ERROR.search(message) or _UNKNOWN_FORM.search(message):
        # A place in a query that the user never wrote would mislead.
        return Refusal(Kind.UNFAMILIAR, re.sub(r"<main>:\d+:\d+: Error: ", "", detail))
    return Refusal(Kind.MISTAKE, message)


def misspelt(word: str, known: Collection[str]) -> str | None:
    """The known word that this one is a slip of one letter away from."""
    by_upper = {each.upper(): each for each in known}
    if len(word) < 3 or word.upper() in by_upper:
        return None
    near = difflib.get_close_matches(word.upper(), by_upper, n=1, cutoff=1 - 1 / len(word) - 1e-9)
    return by_upper[near[0]] if near and abs(len(near[0]) - len(word)) <= 1 else None


def respellings(tokens: Tokens) -> Iterator[tuple[str, Tokens]]:
    """Each keyword that a token may be a typo of, with the tokens as they would then be."""
    for at, token in enumerate(tokens):
        if token.isalpha() and tokens[at - 1] != "." and (meant := misspelt(token, vocabulary.KEYWORDS)):
            yield meant, [*tokens[:at], spaced(meant, space_before(token)), *tokens[at + 1 :]]


def unmatched_bracket(tokens: Tokens) -> str | None:
    """A clause that names the first bracket with no partner."""
    opened: list[str] = []
    for token in tokens:
        if token in BRACKETS:
            opened.append(token)
        elif token in BRACKETS.values() and (not opened or BRACKETS[opened.pop()] != token):
            return f"a {token} closes nothing"
    return f"a {opened[-1]} is never closed" if opened else None


def plain_flaw(tokens: Tokens) -> str | None:
    """Why no grammar could accept the tokens, if that is plain."""
    shape = shape_of(tokens)
    words = [word for before, word in itertools.pairwise(["", *shape.split()]) if before not in (".", "AS")]
    if flaw := unmatched_bracket(tokens):
        return flaw
    if operator := _LACKS_OPERAND.search(shape):
        return f"nothing follows {operator[1]}"
    if _LACKS_ITEM.search(shape):
        return "nothing is between two commas"
    if words.count("CASE") > words.count("END"):
        return "a CASE has no END"
    if stray := next((token for token in tokens if token[0] not in "`@'\"" and not token.isascii()), None):
        return f"YQL has no {stray} outside quotes"
    return None
