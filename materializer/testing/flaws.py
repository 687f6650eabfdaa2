"""Mistakes that can be seen in the tokens of YQL, with no grammar and no server."""

import difflib
import itertools
import re
from collections.abc import Collection

from materializer.testing import vocabulary
from materializer.testing.effects import IF_EXISTS, QUOTES_TABLE_DDL, TABLE_DDL
from materializer.testing.tokens import BRACKETS, Tokens, outermost, shape_of

_UNQUOTED_PATH = re.compile(rf"(CREATE|ALTER|DROP) TABLE {IF_EXISTS}(\S+ )?[-/] ")
_NEXT_STATEMENT = re.compile(rf"{TABLE_DDL.pattern}|(?<![^ ])((UPSERT|INSERT|REPLACE) INTO|DELETE FROM) ")
_HAS_BLOCKS = re.compile(r"(DEFINE|DO|EVALUATE|IF|FOR|PARALLEL) ")
_LACKS_OPERAND = re.compile(r"(?<![^ ])(?<!\. )([-+/%=|&^]|AND|OR) (?=[),;] |$)")
_LACKS_ITEM = re.compile(r"(?<![^ ]), , ")


def statement_flaw(tokens: Tokens) -> str | None:
    """Why the tokens are plainly not one statement of YQL."""
    return _unmatched_bracket(tokens) or _wrong_start(tokens) or _unquoted_path(tokens) or _missing_semicolon(tokens)


def _wrong_start(tokens: Tokens) -> str | None:
    words = shape_of(tokens[:3]).split()
    if words[0] not in vocabulary.VERBS and words[0][0] not in "$(" and not tokens[0].startswith("${"):
        meant = intended_word(words[0], vocabulary.VERBS)
        hint = f"Did you mean {meant}?" if meant else "It is a typo, or newer than this check."
        return f"no statement of YQL is known to start with {tokens[0]}. {hint}"
    if words[0] in ("CREATE", "ALTER", "DROP"):
        if len(words) < 3:
            return "the statement names nothing"
        if meant := intended_word(words[1], vocabulary.OBJECTS):
            return f"YQL has no {words[0]} {tokens[1]}. Did you mean {meant}?"
        if "INDEX" in words[1:3] and words[1] not in vocabulary.OBJECTS:
            return "YQL adds and drops an index with ALTER TABLE"
    return None


def _unquoted_path(tokens: Tokens) -> str | None:
    if _UNQUOTED_PATH.match(shape_of(tokens[:8])):
        return "a table's path with / or - in it needs back quotes"
    return None


def _missing_semicolon(tokens: Tokens) -> str | None:
    outer = shape_of([tokens[at] for at in outermost(tokens)])
    next_start = _NEXT_STATEMENT if TABLE_DDL.match(outer) else TABLE_DDL
    second = next_start.search(outer, 1)
    if second and not _HAS_BLOCKS.match(outer) and not QUOTES_TABLE_DDL.match(outer):
        return f"a semicolon is missing before {second[0].strip()}"
    return None


def _unmatched_bracket(tokens: Tokens) -> str | None:
    """A clause that names the first bracket with no partner."""
    opened: list[str] = []
    for token in tokens:
        if token in BRACKETS:
            opened.append(token)
        elif token in BRACKETS.values() and (not opened or BRACKETS[opened.pop()] != token):
            return f"a {token} closes nothing"
    return f"a {opened[-1]} is never closed" if opened else None


def syntax_flaw(tokens: Tokens) -> str | None:
    """Why no grammar could accept the tokens, if that is plain."""
    shape = shape_of(tokens)
    words = [word for before, word in itertools.pairwise(["", *shape.split()]) if before not in (".", "AS")]
    if flaw := _unmatched_bracket(tokens):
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


def intended_word(word: str, known: Collection[str]) -> str | None:
    """The known word that this one is a slip of one letter away from."""
    by_upper = {each.upper(): each for each in known}
    if len(word) < 3 or word.upper() in by_upper:
        return None
    near = difflib.get_close_matches(word.upper(), by_upper, n=1, cutoff=1 - 1 / len(word) - 1e-9)
    return by_upper[near[0]] if near and abs(len(near[0]) - len(word)) <= 1 else None
