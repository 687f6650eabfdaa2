"""Runs the grammar over the lexer's tokens.

Most YQL keywords are also legal names, so a word is a keyword only where the parser can take one.
"""

import functools
from collections.abc import Container, Sequence
from importlib import resources

from lark import Lark, Token, UnexpectedInput

from materializer.localdb.status import YdbError, invalid, unsupported
from materializer.localdb.yql import lexer, unsupported_syntax
from materializer.localdb.yql.builder import TreeBuilder
from materializer.localdb.yql.lexer import Lexeme
from materializer.localdb.yql.syntax import Statement


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESERVED = _words("ALL AS BETWEEN CASE DISTINCT FROM HAVING LIMIT NOT NULL SELECT UNION WHEN WHERE WITH")
_KEYWORDS_BEFORE_PARENTHESIS = _words("CAST BITCAST JSON_VALUE JSON_EXISTS JSON_QUERY")
_CONTAINER_TYPES = _words("OPTIONAL LIST TUPLE STRUCT")
_LACKING_TYPES = _words("DICT SET VARIANT ENUM TAGGED STREAM FLOW RESOURCE CALLABLE LINEAR DYNAMICLINEAR")
# These begin an entry of CREATE TABLE only if the entry's name is followed by one of these. Otherwise they are columns.
_TABLE_ENTRIES = {"INDEX": ("GLOBAL", "LOCAL", "ON"), "FAMILY": ("(",)}


@functools.cache
def _grammar() -> tuple[Lark, dict[str, str]]:
    """The parser, and its terminals' names by their text."""
    text = resources.files(__package__).joinpath("grammar.lark").read_text()
    parser = Lark(text, parser="lalr", lexer="basic", transformer=TreeBuilder(), maybe_placeholders=True)
    return parser, {terminal.pattern.value: terminal.name for terminal in parser.terminals}


def warm_up() -> None:
    """Build the parse tables now and not in the first query."""
    _grammar()


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Sequence[Statement]:
    if text.startswith(("--!ansi_lexer", "--!syntax_pg")):
        raise unsupported(text.split()[0])
    grammar, terminals = _grammar()
    parser = grammar.parse_interactive()
    lexemes = list(lexer.scan(text))
    for position in range(len(lexemes)):
        try:
            for token in _tokens(lexemes, position, terminals, parser.choices()):  # type: ignore[no-untyped-call]
                parser.feed_token(token)
        except UnexpectedInput:
            raise _syntax_error(text, lexemes, position) from None
    try:
        statements: list[Statement] = parser.feed_token(Token("$END", ""))
    except UnexpectedInput:
        raise _syntax_error(text, [*lexemes, Lexeme("mark", "<EOF>", len(text))], len(lexemes)) from None
    return statements


def _tokens(lexemes: list[Lexeme], position: int, terminals: dict[str, str], expected: Container[str]) -> list[Token]:
    kind, text, _ = lexemes[position]
    if kind == "quoted":
        return [Token("NAME", lexer.unquote_name(text))]
    if kind == "VARIABLE":
        return [Token(kind, text.replace("`", ""))]
    if kind == "mark":
        if text in (">>", "??") and terminals[text] not in expected:
            return [Token(terminals[text[0]], text[0])] * 2
        return [Token(terminals.get(text, "UNKNOWN_MARK"), text)]
    if kind == "word":
        return [_word_token(lexemes, position, terminals, expected)]
    return [Token(kind, text)]


def _word_token(lexemes: list[Lexeme], position: int, terminals: dict[str, str], expected: Container[str]) -> Token:
    """A word as a keyword, a container type or a name, by its neighbours and by what the parser can take."""
    text = lexemes[position].text
    word = text.upper()
    before = lexemes[position - 1].text.upper() if position else ""
    after = lexemes[position + 1].text if position + 1 < len(lexemes) else ""
    if word in _LACKING_TYPES and after == "<" and before != ".":
        raise unsupported(f"type {text}")
    if word in _CONTAINER_TYPES and after == "<" and "CONTAINER" in expected:
        return Token("CONTAINER", text)
    if terminals.get(word) in expected and _stands_as_keyword(word, before, lexemes[position + 1 : position + 3]):
        return Token(terminals[word], word)
    # Permissions are spelled with reserved words: GRANT SELECT, ALL.
    if word in _RESERVED and before not in (".", "AS", "::") and after != ":" and not _in_grant(lexemes, position):
        return Token("RESERVED_WORD", text)
    return Token("NAME", text)


def _stands_as_keyword(word: str, before: str, next_two: Sequence[Lexeme]) -> bool:
    """Whether a word that the parser could take as a keyword has the neighbours of one."""
    if word in _KEYWORDS_BEFORE_PARENTHESIS:
        return len(next_two) > 0 and next_two[0].text == "("
    if word in _TABLE_ENTRIES and before in ("(", ","):
        return len(next_two) > 1 and next_two[1].text.upper() in _TABLE_ENTRIES[word]
    return True


def _in_grant(lexemes: list[Lexeme], position: int) -> bool:
    start = next((i + 1 for i in range(position - 1, -1, -1) if lexemes[i].text == ";"), 0)
    return lexemes[start].text.upper() in ("GRANT", "REVOKE")


def _syntax_error(text: str, lexemes: list[Lexeme], position: int) -> YdbError:
    if construct := unsupported_syntax.construct_at(lexemes, position):
        return unsupported(construct)
    lexeme = lexemes[position]
    line = text.count("\n", 0, lexeme.offset) + 1
    column = lexeme.offset - text.rfind("\n", 0, lexeme.offset) - 1
    return invalid(f"<main>:{line}:{column}: Error: Unexpected token '{lexeme.text}'")
