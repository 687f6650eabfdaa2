"""A migration file's text, split into the statements that its tool would run on the way up."""

import bisect
import re
from collections.abc import Mapping

import attrs

from materializer.errors import Position
from materializer.testing import liquibase
from materializer.testing.tokens import PLACEHOLDER, TOKEN, Tokens, spaced, tokens_of

_GOOSE = re.compile(r"--\s*\+goose\s+(.*)", re.IGNORECASE)
_GOOSE_DIRECTIVES = ("up", "down", "statementbegin", "statementend", "no transaction", "envsub on", "envsub off")
_GOOSE_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")
_DOWN = re.compile(r"--\s*(\+migrate\s+|migrate:)down\b|---- create above / drop below ----", re.IGNORECASE)
_UP = re.compile(r"^--\s*(\+migrate\s+|migrate:)up\b", re.IGNORECASE | re.MULTILINE)
_BREAKPOINT = re.compile(r"-->\s*statement-breakpoint")
_LINE_END = r"(?=[ \t]*(--.*)?$)"
_GO = re.compile(rf"GO([ \t]+\d+)?[ \t]*;?{_LINE_END}", re.IGNORECASE | re.MULTILINE)
_BLOCK_STARTS = (("DO", "BEGIN"), ("DEFINE", "ACTION"), ("DEFINE", "SUBQUERY"))
_BLOCK_ENDS = (("END", "DO"), ("END", "DEFINE"))


class UnreadableMigration(Exception):
    """An error that keeps a migration file from being split into statements."""

    def __init__(self, position: Position, message: str) -> None:
        super().__init__(message)
        self.position = position


@attrs.frozen
class MigrationStatement:
    """One statement of a migration file.

    Attributes:
        query: The number of its query. Statements with the same one are sent together, so they share PRAGMAs.
        optional: Whether it may fail.
    """

    position: Position
    tokens: Tokens
    query: int
    optional: bool


def split_statements(
    text: str, file: str, environment: Mapping[str, str] | None = None, properties: dict[str, str] | None = None
) -> list[MigrationStatement]:
    """The statements of a file's text.

    Placeholders are filled from `environment` and Liquibase's `properties`, to which the file's own are added.
    """
    text = re.sub(r"\r\n?", "\n", text)
    return _Splitter(text, file, environment or {}, {} if properties is None else properties).run()


class _Splitter:
    """One pass over a file's tokens, which follows the directives in its comments."""

    def __init__(self, text: str, file: str, environment: Mapping[str, str], properties: dict[str, str]) -> None:
        self._text = text
        self._file = file
        self._environment = environment
        self._properties = properties
        self._lines = text.split("\n")
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._offset = 0
        self._statements: list[MigrationStatement] = []
        self._query = 0
        # The statement that is being read.
        self._tokens: list[str] = []
        self._start = 0
        self._space = ""
        self._open_blocks = 0
        self._open_parentheses = 0
        # What the directives so far have said.
        self._is_liquibase = bool(liquibase.HEADER.match(text))
        self._is_goose = False
        self._envsub = False
        self._goose_block: Position | None = None
        self._delimiter: str | None = None
        self._optional = False

    def run(self) -> list[MigrationStatement]:
        while match := TOKEN.match(self._text, self._offset):
            self._offset = match.end()
            if match["unclosed"]:
                raise UnreadableMigration(self._position(match.start()), f"this {match[0]} is never closed")
            if match["space"]:
                self._space += match[0]
                if match[0].startswith("--"):
                    self._read_comment(match[0], self._position(match.start()))
            elif end := self._separator_end(match):
                self._offset = end
                self._end_query()
            elif match[0] == ";" and self._open_blocks <= 0:
                self._end_statement()
            else:
                self._add_token(match)
        self._end_statement()
        if self._goose_block:
            raise UnreadableMigration(self._goose_block, "this StatementBegin has no StatementEnd")
        return self._statements

    def _position(self, offset: int) -> Position:
        line = bisect.bisect_right(self._line_starts, offset)
        return Position(self._file, line, offset - self._line_starts[line - 1] + 1, self._lines[line - 1])

    def _starts_line(self, at: Position) -> bool:
        return not at.source_line[: at.column - 1].strip()

    def _separator_end(self, token: re.Match[str]) -> int | None:
        """Where the separator ends, if the token begins one. Inside parentheses, `go` is a column's name."""
        start = token.start()
        if self._open_parentheses > 0:
            return None
        if (go := _GO.match(self._text, start)) and self._starts_line(self._position(start)):
            return go.end()
        mark = self._delimiter
        if mark and mark != ";" and (token[0] == mark or not mark.isalnum()):
            found = re.compile(re.escape(mark) + _LINE_END, re.MULTILINE).match(self._text, start)
            return found.end() if found else None
        return None

    def _add_token(self, match: re.Match[str]) -> None:
        word = match[0].upper()
        pair = (self._tokens[-1].upper() if self._tokens else "", word)
        # Lambdas, actions and loops have semicolons inside.
        if word == "{" or pair in _BLOCK_STARTS:
            self._open_blocks += 1
        elif word == "}" or pair in _BLOCK_ENDS:
            self._open_blocks -= 1
        elif word == "(":
            self._open_parentheses += 1
        elif word == ")":
            self._open_parentheses -= 1
        if not self._tokens:
            self._start = match.start()
            self._space = ""
        if "$" in word:
            self._tokens += tokens_of(self._space + self._fill_placeholders(match[0]))
        else:
            self._tokens.append(spaced(match[0], self._space))
        self._space = ""

    def _fill_placeholders(self, token: str) -> str:
        if self._envsub:
            token = _GOOSE_VARIABLE.sub(r"${\1}", token)
        return PLACEHOLDER.sub(lambda found: self._placeholder_value(found[1], found[0]), token)

    def _placeholder_value(self, name: str, unknown: str) -> str:
        if self._envsub:
            return self._environment.get(re.split(r"[:?-]", name)[0], unknown)
        if self._is_liquibase:
            return self._environment.get(name, self._properties.get(name, unknown))
        return self._environment.get(f"FLYWAY_PLACEHOLDERS_{name.upper()}", unknown)

    def _end_statement(self) -> None:
        if self._tokens:
            position = self._position(self._start)
            self._statements.append(MigrationStatement(position, tuple(self._tokens), self._query, self._optional))
        self._tokens = []
        self._open_blocks = 0
        self._open_parentheses = 0
        if self._delimiter == ";" or (self._is_goose and not self._goose_block):
            self._query += 1

    def _end_query(self) -> None:
        self._end_statement()
        self._query += 1

    def _skip_to(self, line: re.Pattern[str]) -> None:
        found = line.search(self._text, self._offset)
        self._offset = found.start() if found else len(self._text)

    def _read_comment(self, comment: str, at: Position) -> None:
        if _BREAKPOINT.match(comment):
            self._end_query()
        elif not self._starts_line(at):
            return
        elif self._is_liquibase:
            self._follow_liquibase(comment, at)
        elif goose := _GOOSE.fullmatch(comment):
            self._follow_goose(goose[1].strip(), at)
        elif _DOWN.match(comment):
            self._end_query()
            self._skip_to(_UP)

    def _follow_goose(self, written: str, at: Position) -> None:
        directive = " ".join(written.lower().split())
        if directive not in _GOOSE_DIRECTIVES:
            raise UnreadableMigration(at, f"goose has no annotation {written}")
        if directive == "down":
            if not self._is_goose:
                raise UnreadableMigration(at, "goose needs `-- +goose Up` before `-- +goose Down`")
            self._offset = len(self._text)
        elif directive.startswith("envsub"):
            self._envsub = directive == "envsub on"
        elif directive != "no transaction":
            if (directive == "statementend") != bool(self._goose_block):
                raise UnreadableMigration(at, "StatementBegin and StatementEnd must come in pairs")
            self._end_query()
            self._is_goose = True
            self._goose_block = at if directive == "statementbegin" else None

    def _follow_liquibase(self, comment: str, at: Position) -> None:
        if liquibase.CHANGESET.match(comment):
            self._end_query()
            changeset = liquibase.changeset_of(comment)
            self._delimiter = changeset.delimiter
            self._optional = changeset.optional
            if not changeset.runs:
                self._skip_to(liquibase.NEXT_CHANGESET)
        elif liquibase.SKIPPING_PRECONDITIONS.match(comment):
            self._optional = True
        elif liquibase.PROPERTY.match(comment):
            for name, value in liquibase.property_of(comment).items():
                self._properties.setdefault(name, value)  # The first definition holds.
        elif ignored := liquibase.IGNORE_LINES.match(comment):
            if not ignored[1].isdigit():
                self._skip_to(liquibase.END_OF_IGNORED)
            else:
                resumes = at.line + int(ignored[1])
                self._offset = self._line_starts[resumes] if resumes < len(self._line_starts) else len(self._text)
