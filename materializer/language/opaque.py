"""The tokens of the YQL between `#[` and `]#`, which is otherwise the server's business."""

import re
from collections.abc import Iterator

# Stored fingerprints are made of these tokens: a change here makes users' views look redefined.
_TOKEN = re.compile(
    r"""
      (?P<blank> \s+ | --[^\r\n]* | /\*.*?\*/ )
    | (?: '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | (?:@@.*?@@)++@? ) (?i:[suyj]|p[tbv]?)?
    | `(?:[^`\\]|\\.|``)*+`
    | (?P<unclosed> (?:['"`]|@@|/\*).* )
    | (?: 0[xX] | [0-9]+ (?:\.(?![A-Za-z_])[0-9]*)? (?:[eE][+-]?[0-9]+)? ) \w*
    | \w+
    | ::
    | .
    """,
    re.VERBOSE | re.DOTALL,
)


def token_matches(text: str) -> Iterator[re.Match[str]]:
    """A match for each token. A quote or comment that is never closed gives a last one, of the group `unclosed`."""
    return (match for match in _TOKEN.finditer(text) if match.lastgroup != "blank")


def yql_tokens(text: str) -> list[str]:
    """Strings, back-quoted names and numbers as written, words, `::` and single other characters."""
    return [match[0] for match in token_matches(text)]
