"""From the text of one statement in plain SQL to its `View`, with every check that needs no database."""

import functools
import hashlib
import json
from collections.abc import Iterator, Sequence

import attrs
from sly.lex import Token

from materializer.language import leaves, tree
from materializer.language.lalr import UnexpectedToken, is_acceptable
from materializer.language.limits import MAX_NESTING
from materializer.language.opaque import yql_tokens
from materializer.language.script import Script, back_quoted
from materializer.language.sql import keywords
from materializer.language.sql.diagnosis import report_syntax_error
from materializer.language.sql.folding import fold
from materializer.language.sql.grammar import HeadClause, ParsedView, SqlParser, TooDeep
from materializer.language.sql.lexer import SqlLexer
from materializer.language.sql.mentions import tables_read
from materializer.language.sql.refusals import refusals
from materializer.language.syntax import View

_OPTIONS = ("SKIP_DELETES", "ADOPT", "RECOMPUTE")
_STATES_PER_LEVEL = 16
"""More than any construct leaves on the parser's stack while one inside it is read."""


def parse_view(script: Script, start: int, end: Token, *, is_async: bool) -> View | None:
    """The view that begins at `start` and ends with this semicolon, unless a problem has been reported."""
    tokens = list(SqlLexer().tokenize(script.text[start : end.index]))
    for token in tokens:
        token.index += start
        token.end += start
    tokens.append(end)
    parser = SqlParser(script, is_async=is_async)
    known_problems = len(script.problems)
    try:
        parsed = parser.parse(_with_keywords(parser, tokens))
    except UnexpectedToken as unexpected:
        report_syntax_error(script, tokens, next(at for at, t in enumerate(tokens) if t.index == unexpected.index))
        return None
    except TooDeep as deep:
        message = f"this is nested more than {MAX_NESTING} deep"
        script.report("too-complex", script.position(deep.index), message, "make a part of it a view of its own")
        return None
    for refusal in refusals(parsed.query.query):
        script.report(*refusal)
    if len(script.problems) > known_problems:
        return None
    return _view(script, parsed, [each for each in tokens[:-1] if each.index >= parsed.query_index], is_async)


def _with_keywords(parser: SqlParser, tokens: Sequence[Token]) -> Iterator[Token]:
    """The tokens, each typed as the parser comes to ask for it."""
    brackets = 0
    for at, token in enumerate(tokens):
        brackets += (token.type in ("(", "[")) - (token.type in (")", "]"))
        if brackets > MAX_NESTING or len(parser.statestack) > MAX_NESTING * _STATES_PER_LEVEL:
            raise TooDeep(token.index)
        if token.type == "NAME":
            token.type = keywords.type_of_word(
                tokens, at, functools.partial(is_acceptable, SqlParser, parser.statestack)
            )
        yield token


def _view(script: Script, parsed: ParsedView, query_tokens: Sequence[Token], is_async: bool) -> View:
    clauses = _distinct_clauses(script, parsed.clauses)
    options = leaves.view_options(script, [option for each in clauses for option in each.options], _OPTIONS)
    statement = tree.Statement(
        query=attrs.evolve(parsed.query, name=None),
        text=script.text[query_tokens[0].index : query_tokens[-1].end],
        digest=_digest(query_tokens),
        start=script.position(query_tokens[0].index),
        is_async=is_async,
        key=next((each.columns for each in clauses if each.word == "PRIMARY KEY"), ()),
        indexes=tuple((each.name, each.columns) for each in clauses if each.word == "INDEX"),
        adopts=options.get("adopt", False),
        recomputes=options.get("recompute", False),
        places={name: place for each in clauses for name, place in zip(each.columns, each.places, strict=True)},
        tables=tables_read(parsed.query.query),
    )
    folded = fold(statement)
    for problem in folded.problems:
        script.report(problem.code, problem.position or parsed.query.position, problem.message, problem.fix)
    return View(
        parsed.query.name or "",
        parts=(),
        destination=next((each.name for each in clauses if each.word == "DESTINATION"), None),
        skip_deletes=options.get("skip_deletes", False),
        sql=attrs.evolve(statement, has_open_names=folded.needs is not None),
        position=parsed.query.position,
    )


def _distinct_clauses(script: Script, clauses: Sequence[HeadClause]) -> Sequence[HeadClause]:
    seen = set()
    for clause in clauses:
        what = f"the index {back_quoted(clause.name)}" if clause.word == "INDEX" else clause.word
        if what in seen and not clause.options:
            script.report("bad-option", clause.position, f"{what} is given twice", "remove one")
        if len(set(clause.columns)) < len(clause.columns):
            script.report("bad-option", clause.position, f"{what} names a column twice", "remove one")
        seen.add(what)
    return clauses


def _digest(tokens: Sequence[Token]) -> str:
    """A hash of a query that ignores layout, the case of keywords, back quotes and words that change nothing.

    It is stored in users' databases, so it goes by tokens and not by the tree, which is free to change.
    """
    words: list[object] = []
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        is_call = token.type == "NAME" and following is not None and following.type == "("
        if token.type in ("AS", "INNER", "OUTER"):
            continue
        if token.type == "EXPRESSION":
            words.append(yql_tokens(token.value[2:-2]))
        elif token.type == "QUOTED":
            words.append(token.value)
        elif token.type == "NAME" and not is_call:
            words.append(f"`{token.value}`")
        else:
            words.append(token.value if token.type == "STRING" else token.value.upper())
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()
