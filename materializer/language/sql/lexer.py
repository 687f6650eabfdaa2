# ruff: noqa: F821, N802, RUF012
# mypy: disable-error-code="misc, name-defined, untyped-decorator"
"""The tokens of plain SQL. A word is only a name here: `keywords.py` decides where it is more."""

import re

from sly import Lexer
from sly.lex import Token

from materializer.language import words


class SqlLexer(Lexer):
    """The lexer of one statement. It never fails, and its rules are tried in the order written."""

    reflags = re.DOTALL
    tokens = {
        *("NAME", "QUOTED", "NUMBER", "STRING", "EXPRESSION", "COMPARISON", "OPERATOR", "MODULE", "PUNCTUATION"),
        *("DOUBLE_QUOTED", "UNCLOSED", "FOREIGN_WORD", "STRAY"),
    }

    ignore_blank = r"[\s\ufeff]+"
    ignore_comment = r"--[^\n]*|/\*.*?\*/"

    EXPRESSION = r"\#\[.*?\]\#"
    STRING = r"'(?:[^'\\]|\\.|'')*+'(?:[sSuU](?!\w))?"
    QUOTED = r"`(?:[^`\\]|\\.)*+`"
    DOUBLE_QUOTED = words.DOUBLE_QUOTED
    UNCLOSED = r"(?:/\*|\#\[|['`]).*"
    NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\w*"
    NAME = words.PLAIN_NAME + r"(?!\w)"
    OPERATOR = r"\|\||\?\?|<<|>>|[&|^]"
    COMPARISON = r"<>|[<>!=]=|[<>=]"
    MODULE = r"::"

    @_(r"[;:,.()\[\]+*/%~?-]")
    def PUNCTUATION(self, token: Token) -> Token:
        token.type = token.value
        return token

    FOREIGN_WORD = r"\w+"
    STRAY = r"."
