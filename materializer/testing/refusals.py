"""Telling the user's mistakes from YQL that only the local server does not know."""

import enum
import re
from collections.abc import Iterator

import attrs

from materializer.errors import DatabaseError
from materializer.testing import vocabulary
from materializer.testing.flaws import intended_word, syntax_flaw
from materializer.testing.tokens import Tokens, space_before, spaced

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


class RefusalKind(enum.Enum):
    """What a refusal by the local server says of how YDB would answer."""

    MISTAKE = enum.auto()  # YDB refuses it too.
    BROKEN = enum.auto()  # A mistake of syntax, which leaves no telling where the clauses are.
    LACKING = enum.auto()  # The local server knows that YDB has it.
    UNFAMILIAR = enum.auto()  # It is either a mistake or lacking.


@attrs.frozen
class Refusal:
    """The local server's refusal of a statement or a query. `detail` is its cause, for a message."""

    kind: RefusalKind
    detail: str

    @property
    def is_mistake(self) -> bool:
        return self.kind in (RefusalKind.MISTAKE, RefusalKind.BROKEN)

    @property
    def is_of_syntax(self) -> bool:
        return self.kind is RefusalKind.UNFAMILIAR and bool(_SYNTAX_ERROR.search(self.detail))

    @property
    def reason(self) -> str:
        """A clause to follow "because"."""
        if self.kind is RefusalKind.UNFAMILIAR:
            return f"the local server cannot tell whether it is a typo or YQL that it does not know ({self.detail})"
        return self.detail


def refusal_of(error: DatabaseError, tokens: Tokens) -> Refusal:
    """What the local server's answer to these tokens says of them."""
    message = str(error)
    detail = message.removeprefix(f"{error.status}: ")
    if error.status == "UNSUPPORTED":
        return Refusal(RefusalKind.LACKING, detail.replace("The local", "the local", 1))
    if placeholder := next((token for token in tokens if "${" in token), None):
        return Refusal(RefusalKind.LACKING, f"{placeholder} takes its value from the migration tool")
    if (function := _UNKNOWN_FUNCTION.search(message)) and vocabulary.is_rare_function(function[1]):
        return Refusal(RefusalKind.LACKING, f"the local server does not implement the function {function[1]}")
    if unknown := _UNKNOWN_WORD.search(message):
        choices = re.findall(r"\w+", message.partition("expected one of")[2])
        if meant := intended_word(unknown[1] or unknown[2], choices or vocabulary.NAMES):
            return Refusal(RefusalKind.MISTAKE, f"{message}. Did you mean {meant}?")
        return Refusal(RefusalKind.UNFAMILIAR, detail)
    if _SYNTAX_ERROR.search(message) and (flaw := syntax_flaw(tokens)):
        return Refusal(RefusalKind.BROKEN, f"{message}: {flaw}")
    if _SYNTAX_ERROR.search(message) or _UNKNOWN_FORM.search(message):
        # A place in a query that the user never wrote would mislead.
        return Refusal(RefusalKind.UNFAMILIAR, re.sub(r"<main>:\d+:\d+: Error: ", "", detail))
    return Refusal(RefusalKind.MISTAKE, message)


def respellings(tokens: Tokens) -> Iterator[tuple[str, Tokens]]:
    """Each keyword that a token may be a typo of, with the tokens as they would then be."""
    for at, token in enumerate(tokens):
        if token.isalpha() and tokens[at - 1] != "." and (meant := intended_word(token, vocabulary.KEYWORDS)):
            yield meant, [*tokens[:at], spaced(meant, space_before(token)), *tokens[at + 1 :]]
