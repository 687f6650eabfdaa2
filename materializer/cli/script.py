"""A text of YQL, divided into requests that YDB takes: it refuses one that changes both the schema and data."""

import re
from collections.abc import Iterator, Sequence

import attrs

from materializer.database import TransientError
from materializer.errors import ConfigError, DatabaseError, Position
from materializer.testing.statements import MigrationStatement, UnreadableMigration, split_statements
from materializer.testing.tokens import shape_of, text_of

_SETS_CONTEXT = re.compile(r"\$|(PRAGMA|DECLARE|DEFINE|USE|IMPORT) ")
_STANDS_ALONE = re.compile(r"(CREATE|ALTER|DROP|GRANT|REVOKE|TRUNCATE|ANALYZE|BACKUP|RESTORE|BATCH) ")
_READS = re.compile(r"(\( )*SELECT ")
_WRITES = re.compile(r"(INSERT|UPSERT|REPLACE|UPDATE|DELETE) ")
_LEXER_SETTINGS = re.compile(r"(\s*--![^\r\n]*)*")


@attrs.frozen
class Request:
    """Statements that are sent together. In `text`, each has the line and column that it has in the script.

    Attributes:
        start: Where its first statement is, not counting those that only set the context.
        is_atomic: Whether it is known to take effect as a whole or not at all.
    """

    text: str
    start: Position
    only_reads: bool
    is_atomic: bool

    def leaves_doubt(self, error: DatabaseError) -> bool:
        """Whether it may have changed something in spite of this error."""
        return isinstance(error, TransientError) and error.outcome_unknown and not self.only_reads

    def may_repeat_after(self, error: DatabaseError) -> bool:
        return isinstance(error, TransientError) and self.is_atomic and not self.leaves_doubt(error)


def requests_of(text: str, source: str) -> list[Request]:
    """Each change of the schema is a request, and so is each run of statements between them.

    PRAGMAs and named expressions are repeated in the requests that follow them.
    """
    try:
        statements = split_statements(text, source)
    except UnreadableMigration as error:
        raise ConfigError(f"{error.position}: {error}") from None
    if not statements:
        raise ConfigError(f"{source} holds no statement")
    for each in statements:
        if shape_of(each.tokens[:3]).startswith(("CREATE MATERIALIZED ", "CREATE ASYNC HANDLER ")):
            raise ConfigError(f"{each.position}: this is a definition, and not YQL: use `materializer apply`")
    settings = _LEXER_SETTINGS.match(text)
    assert settings is not None
    return [_request(re.sub(r"\r\n?", "\n", settings[0]), group) for group in _groups(statements)]


def _is(kind: re.Pattern[str], statement: MigrationStatement) -> bool:
    return bool(kind.match(shape_of(statement.tokens[:8])))


def _groups(statements: Sequence[MigrationStatement]) -> Iterator[list[MigrationStatement]]:
    context: list[MigrationStatement] = []
    group: list[MigrationStatement] = []
    for each, following in zip(statements, [*statements[1:], None], strict=True):
        group.append(each)
        if following is None or following.query != each.query:
            yield context + group
            context, group = [], []
        elif _is(_STANDS_ALONE, each) or (_is(_STANDS_ALONE, following) and _actions(group)):
            yield context + group
            context, group = context + [one for one in group if _is(_SETS_CONTEXT, one)], []


def _actions(statements: Sequence[MigrationStatement]) -> list[MigrationStatement]:
    return [each for each in statements if not _is(_SETS_CONTEXT, each)]


def _request(header: str, statements: Sequence[MigrationStatement]) -> Request:
    pieces = [header]
    line, column = header.count("\n") + 1, 1
    for each in statements:
        if each.position.line > line:
            pieces.append("\n" * (each.position.line - line))
            line, column = each.position.line, 1
        piece = f"{' ' * (each.position.column - column)}{text_of(each.tokens)};"
        pieces.append(piece)
        line += piece.count("\n")
        column = len(piece) - piece.rindex("\n") if "\n" in piece else column + len(piece)
    actions = _actions(statements)
    return Request(
        "".join(pieces),
        (actions or statements)[0].position,
        only_reads=all(_is(_READS, each) for each in actions),
        is_atomic=all(_is(_READS, each) or _is(_WRITES, each) for each in actions),
    )
