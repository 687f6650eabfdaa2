# ruff: noqa: F821, N802, RUF012
# mypy: disable-error-code="misc, name-defined, untyped-decorator"
"""Text to tokens. It never fails: what is wrong becomes a token that the grammar has no place for."""

import re

from sly import Lexer
from sly.lex import Token

from materializer.language import words


class DefinitionsLexer(Lexer):
    """The lexer of a whole script. Its rules are tried in the order written."""

    reflags = re.DOTALL
    tokens = {"NAME", "QUOTED", "DIGITS", "STRING", "EXPRESSION", "UNCLOSED", "PUNCTUATION", "FOREIGN_WORD", "STRAY"}

    ignore_blank = r"[\s\ufeff]+"
    ignore_comment = r"--[^\n]*|/\*.*?\*/"

    EXPRESSION = r"\#\[.*?\]\#"
    STRING = r"'(?:[^'\\]|\\.)*+'[sSuU]?"
    QUOTED = r"`(?:[^`\\]|\\.)*+`"
    # It takes the rest of the text, so that the search for a closing mark is not repeated.
    UNCLOSED = r"(?:/\*|\#\[|['`]).*"
    DIGITS = r"[0-9]+"

    @_(words.PLAIN_NAME + r"(?!\w)")
    def NAME(self, token: Token) -> Token:
        word = token.value.upper()
        if word in words.KEYWORDS:
            token.type = word
        elif word in words.OTHER_SQL_WORDS:
            token.type = "SQL_WORD"
        return token

    @_(r"[;,.=()-]")
    def PUNCTUATION(self, token: Token) -> Token:
        token.type = token.value
        return token

    FOREIGN_WORD = r"\w+"
    STRAY = words.DOUBLE_QUOTED + r"|\]\#|[<>!]=|<>|."
