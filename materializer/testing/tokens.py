"""The tokens of YQL, and the little structure that can be seen in them without a grammar."""

import re
from collections.abc import Iterable, Iterator, Sequence

PLACEHOLDER = re.compile(r"\$\{([^}\n]*)\}")
"""A value that a migration tool fills in. It is part of the word that it touches."""

TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |`(?:[^`\\]|\\.|``)*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:@@.*?@@)+@?
    |(?P<unclosed>/\*|@@|[`'"])
    |(?:\$\{[^}\n]*\}|\$?\w)(?:\$\{[^}\n]*\}|\w)*|.""",
    re.VERBOSE | re.DOTALL,
)
BRACKETS = {"(": ")", "[": "]", "{": "}"}


class Token(str):
    """A token that keeps the white space and comments before it, so that its text can be put together again."""

    space = " "


Tokens = Sequence[str]


def spaced(text: str, space: str) -> Token:
    """A token with this space before it."""
    token = Token(text)
    token.space = space
    return token


def tokens_of(text: str) -> list[str]:
    tokens: list[str] = []
    space = ""
    for match in TOKEN.finditer(text):
        if match["space"]:
            space += match[0]
        else:
            tokens.append(spaced(match[0], space))
            space = ""
    return tokens


def space_before(token: str) -> str:
    return token.space if isinstance(token, Token) else " "


def text_of(tokens: Iterable[str]) -> str:
    return "".join(space_before(token) + token for token in tokens)


def excerpt(tokens: Tokens, width: int = 80) -> str:
    """The tokens on one line, without comments, for a message."""
    text = " ".join("".join(f" {token}" if space_before(token) else token for token in tokens).split())
    return text if len(text) <= width else f"{text[: width - 3]}..."


def shape_of(tokens: Tokens) -> str:
    """The tokens as text for a pattern to match.

    Each token gives one word in upper case, with a space after it. What is quoted or has a placeholder gives `?`.
    """
    return "".join("? " if token[0] in "`@'\"" or "${" in token else f"{token.upper()} " for token in tokens)


def length_of(shape: str) -> int:
    """How many tokens a part of a shape stands for."""
    return shape.count(" ")


def name_of(token: str) -> str:
    """The name that a token stands for, without back quotes."""
    return re.sub(r"\\([`\\])", r"\1", token[1:-1]) if token.startswith("`") else token


def outermost(tokens: Tokens) -> Iterator[int]:
    """The places of the tokens that no bracket encloses. The outer brackets are among them."""
    depth = 0
    for at, token in enumerate(tokens):
        if token in BRACKETS.values():
            depth -= 1
        if depth <= 0:
            yield at
        if token in BRACKETS:
            depth += 1


def comma_separated(tokens: Tokens) -> list[Tokens]:
    """The items between the commas that no bracket encloses. Empty ones are left out."""
    commas = [at for at in outermost(tokens) if tokens[at] == ","]
    bounds = zip([-1, *commas], [*commas, len(tokens)], strict=True)
    return [tokens[start + 1 : end] for start, end in bounds if start + 1 < end]


def with_commas(items: Iterable[Tokens]) -> Tokens:
    """The items that are not empty, with commas between them."""
    return [token for item in items if item for token in (",", *item)][1:]


def enclosed(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """What is inside the bracket that the tokens start with, and what follows it."""
    end = next((at for at in outermost(tokens) if at), len(tokens))
    return tokens[1:end], tokens[end + 1 :]
