"""Parsing a whole script, one statement at a time, so that an error in one does not hide those in the next."""

import re
from collections.abc import Iterator, Sequence

from sly.lex import Token

from materializer.errors import DefinitionError, Position, Problem
from materializer.language.checks import ParsedHandler, check_statements
from materializer.language.diagnosis import advice_on_dropped_text, report_syntax_error
from materializer.language.grammar import StatementParser
from materializer.language.lalr import UnexpectedToken
from materializer.language.lexer import DefinitionsLexer
from materializer.language.limits import MAX_STATEMENT_TOKENS, MAX_TEXT_LENGTH
from materializer.language.script import Script
from materializer.language.syntax import Definitions, View

_LONGEST_HEAD = 7
"""The tokens of `CREATE ASYNC MATERIALIZED VIEW name DESTINATION name`."""


def parse_scripts(files: Sequence[tuple[str, str]]) -> Definitions:
    if (length := sum(len(text) for text, _ in files)) > MAX_TEXT_LENGTH:
        message = f"the definitions have {length:,} characters, and the limit is {MAX_TEXT_LENGTH:,}"
        raise DefinitionError([Problem("too-long", "error", Position(files[0][1], 1, 1), message, "shorten them")])
    problems: list[Problem] = []
    scripts = [Script(text, file, problems) for text, file in files]
    parsed = [statement for script in scripts for statement in _parse_statements(script)]
    first = scripts[0]
    if not parsed:
        fix = "write a CREATE MATERIALIZED VIEW statement, or check that this is the right file"
        first.report("no-statements", first.position(0), "there is no view or handler here", fix)
    definitions = check_statements(first, list(filter(None, parsed)), complete=all(parsed))
    if problems:
        raise first.failure()
    return definitions


def _parse_statements(script: Script) -> Iterator[View | ParsedHandler | None]:
    """Each statement of one text, or None for one whose error has been reported."""
    if surrogate := re.search("[\ud800-\udfff]", script.text):
        message = "the text holds a byte that was not decoded"
        script.report("bad-encoding", script.position(surrogate.start()), message, "save and read it as UTF-8")
        raise script.failure()
    for number, tokens in enumerate(_statements(script)):
        head = [token.type for token in tokens[:3]]
        if head[0] == "CREATE" and head[1] not in ("ASYNC", "HANDLER", ";"):
            yield _parse_sql(script, tokens, is_async=False)
        else:
            yield _parse_java_form(script, tokens, is_first=number == 0)


def _parse_sql(script: Script, tokens: Sequence[Token], *, is_async: bool) -> View | None:
    # Its grammar is the larger one, and a file in the Java form should not pay for building its tables.
    from materializer.language.sql.parsing import parse_view

    return parse_view(script, tokens[0].index, tokens[-1], is_async=is_async)


def _parse_java_form(script: Script, tokens: Sequence[Token], *, is_first: bool) -> View | ParsedHandler | None:
    """What the Java form's grammar reads keeps its meaning. Only a view that it cannot read is tried as plain SQL."""
    known = len(script.problems)
    try:
        statement: View | ParsedHandler = StatementParser(script).parse(iter(tokens))
        return statement
    except UnexpectedToken as unexpected:
        at = next(at for at, token in enumerate(tokens) if token.index == unexpected.index)
    if tokens[2:] and tokens[2].type == "MATERIALIZED":
        as_java = script.take_problems(known)
        if view := _parse_sql(script, tokens, is_async=True):
            return view
        if _is_further(script.problems[-1], script.position(tokens[at].index)):
            if advice := advice_on_dropped_text(tokens, at, first_statement=is_first):
                script.add_advice(known, advice)
            return None
        script.problems[known:] = as_java
    report_syntax_error(script, tokens, at, first_statement=is_first)
    return None


def _is_further(problem: Problem, place: Position) -> bool:
    """Whether reading a statement as plain SQL has got beyond this place, and so has the more telling error."""
    return problem.code != "syntax-error" or (problem.position or place) > place


def _statements(script: Script) -> Iterator[list[Token]]:
    """The tokens of each statement. The last is always a semicolon, with no text if it was left out."""
    tokens: list[Token] = []
    for token in DefinitionsLexer().tokenize(script.text):
        if _begins_options(tokens, token):
            token.type = "OPTIONS"
        tokens.append(token)
        if token.type == ";":
            if len(tokens) > 1:
                yield tokens
            tokens = []
        elif len(tokens) > MAX_STATEMENT_TOKENS:
            message = f"this statement has more than {MAX_STATEMENT_TOKENS:,} words and marks"
            script.report("too-long", script.position(tokens[0].index), message, "split it, or add the missing `;`")
            raise script.failure()
    if tokens:
        end = Token()
        end.type = ";"
        end.value = ""
        end.lineno = 1
        end.index = end.end = tokens[-1].end
        yield [*tokens, end]


def _begins_options(before: list[Token], token: Token) -> bool:
    """Whether a token is the keyword OPTIONS, which it is only after a view's name or its destination."""
    if len(before) > _LONGEST_HEAD or token.type != "NAME" or token.value.upper() != "OPTIONS":
        return False
    return len(before) >= 2 and before[-2].type in ("VIEW", "DESTINATION")
