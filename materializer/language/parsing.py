"""Parsing a whole script, one statement at a time, so that an error in one does not hide those in the next."""

import re
from collections.abc import Iterator

from sly.lex import Token

from materializer.errors import DefinitionError, Position, Problem
from materializer.language.checks import check_statements
from materializer.language.diagnosis import report_syntax_error
from materializer.language.grammar import StatementParser, UnexpectedToken
from materializer.language.lexer import DefinitionsLexer
from materializer.language.limits import MAX_STATEMENT_TOKENS, MAX_TEXT_LENGTH
from materializer.language.script import Script
from materializer.language.syntax import Definitions

_LONGEST_HEAD = 7
"""The tokens of `CREATE ASYNC MATERIALIZED VIEW name DESTINATION name`."""


def parse_script(text: str, file: str) -> Definitions:
    if len(text) > MAX_TEXT_LENGTH:
        message = f"the definitions have {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}"
        raise DefinitionError([Problem("too-long", "error", Position(file, 1, 1), message, "split the file")])
    script = Script(text, file)
    if surrogate := re.search("[\ud800-\udfff]", script.text):
        message = "the text holds a byte that was not decoded"
        script.report("bad-encoding", script.position(surrogate.start()), message, "save and read it as UTF-8")
        raise script.failure()

    statements = []
    count = 0
    for count, tokens in enumerate(_statements(script), 1):
        try:
            statements.append(StatementParser(script).parse(iter(tokens)))
        except UnexpectedToken as unexpected:
            at = next(at for at, token in enumerate(tokens) if token.index == unexpected.index)
            report_syntax_error(script, tokens, at, first_statement=count == 1)
    if not count:
        fix = "write a CREATE ASYNC MATERIALIZED VIEW statement, or check that this is the right file"
        script.report("no-statements", script.position(0), "there is no view or handler here", fix)
    definitions = check_statements(script, statements, complete=len(statements) == count)
    if script.problems:
        raise script.failure()
    return definitions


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
