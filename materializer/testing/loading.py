"""Running migration files in full. Unlike the offline check, it writes their rows, and stops at what it cannot run."""

import itertools
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

import anyio.lowlevel
import anyio.to_thread
import attrs

from materializer.errors import DatabaseError, DefinitionError, Position
from materializer.planning.findings import finding
from materializer.testing import flyway
from materializer.testing.files import NOT_YQL, Paths, find_migrations, read_migration
from materializer.testing.ledger import Ledger, digest_of
from materializer.testing.migrations import OTHER_SYNTAX, short_path
from materializer.testing.statements import MigrationStatement, UnreadableMigration, split_statements
from materializer.testing.tokens import PLACEHOLDER, Tokens, shape_of, text_of

Execute = Callable[[str], Awaitable[object]]

_log = logging.getLogger("materializer")

_ENVSUB = re.compile(r"^\s*--\s*\+goose\s+envsub\s+on\b", re.IGNORECASE | re.MULTILINE)
_SETS_THE_SCENE = re.compile(r"PRAGMA |DECLARE |DEFINE |\$\S+ = ")
_DEFINITION = re.compile(r"CREATE (ASYNC )?(MATERIALIZED|HANDLER) ")
_PLACE = re.compile(r"<main>:(\d+):\d+: Error: ")
_START_AFRESH = "put the change in a new migration, or start with an empty data folder"


@attrs.frozen
class _Step:
    """A statement, with the PRAGMAs and named expressions that stand before it in its query."""

    statement: MigrationStatement
    preamble: str


async def load_migrations(schema: Paths, execute: Execute, ledger: Ledger, *definition_files: Path) -> None:
    """Runs the statements that the ledger lacks. No file is run unless all can be read."""
    files = await anyio.to_thread.run_sync(_read_all, schema, definition_files)
    pending = [(file, _pending(file, steps, ledger)) for file, steps in files.items()]
    for file, steps in pending:
        for step in steps:
            await anyio.lowlevel.checkpoint()
            await _run(step, execute, is_durable=ledger.disk.durable)
            ledger.add(file, digest_of(step.statement.tokens))


def _refused(position: Position, why: str, fix: str | None = None) -> DefinitionError:
    return DefinitionError([finding("bad-migration", position, why, fix).problem])


def _read_all(schema: Paths, definition_files: Sequence[Path]) -> dict[Path, list[_Step]]:
    migrations = find_migrations(schema, *definition_files, with_rows=True)
    for file, why in migrations.left_out.items():
        if why == NOT_YQL:
            fix = "name the SQL files alone, or run the migration tool itself against the server's URL"
            raise _refused(Position(short_path(file), 1, 1), f"this migration cannot be run, because {why}", fix)
        _log.warning("%s is not run, because its folder was not named", short_path(file))
    properties: dict[str, str] = {}
    return {file: list(_steps(_statements_of(file, properties))) for file in migrations.files}


def _statements_of(file: Path, properties: dict[str, str]) -> list[MigrationStatement]:
    shown = short_path(file)
    text = read_migration(file)
    if syntax := OTHER_SYNTAX.match(text):
        raise _refused(Position(shown, 1, 1), f"the local server lacks {syntax[0]}")
    try:
        statements = split_statements(text, shown, os.environ, properties)
    except UnreadableMigration as error:
        raise _refused(error.position, str(error)) from None
    fills_strings = flyway.owns(file) or bool(_ENVSUB.search(text))
    for statement in statements:
        if placeholder := _unfilled(statement.tokens, in_strings=fills_strings):
            raise _refused(statement.position, f"no environment variable gives the value of {placeholder}")
        if _DEFINITION.match(shape_of(statement.tokens[:3])):
            raise _refused(statement.position, "this is a definition, not a migration", "name only the migrations")
    return statements


def _unfilled(tokens: Tokens, *, in_strings: bool) -> str | None:
    """The first placeholder that has no value. For most tools, one in a string is only text."""
    found = (PLACEHOLDER.search(token) for token in tokens if in_strings or token[0] not in "'\"@")
    return next((match[0] for match in found if match), None)


def _steps(statements: list[MigrationStatement]) -> Iterator[_Step]:
    for _, together in itertools.groupby(statements, lambda each: each.query):
        preamble = ""
        for statement in together:
            yield _Step(statement, preamble)
            if _SETS_THE_SCENE.match(shape_of(statement.tokens[:2])):
                preamble += f"{text_of(statement.tokens)};\n"


def _pending(file: Path, steps: list[_Step], ledger: Ledger) -> list[_Step]:
    """The steps that have yet to run. A file may grow at its end, and Flyway repeats an `R__` file that has changed."""
    applied = ledger.applied(file)
    digests = [digest_of(step.statement.tokens) for step in steps]
    if file.name.startswith("R__") and applied != digests:
        ledger.forget(file)
        return steps
    for step, digest, earlier in zip(steps, digests, applied, strict=False):
        if digest != earlier:
            raise _refused(step.statement.position, "this statement has changed since it was applied", _START_AFRESH)
    if len(applied) > len(steps):
        why = "a statement was removed from this file after it was applied"
        raise _refused(Position(short_path(file), 1, 1), why, _START_AFRESH)
    return steps[len(applied) :]


async def _run(step: _Step, execute: Execute, *, is_durable: bool) -> None:
    statement = step.statement
    try:
        await execute(step.preamble + text_of(statement.tokens))
    except DatabaseError as error:
        # YDB may well run what the local server lacks, so that is not a failure which the migration allows for.
        if statement.optional and error.status != "UNSUPPORTED":
            return
        lines_before = statement.position.line - 1 - step.preamble.count("\n")
        why = _PLACE.sub(lambda place: f"line {int(place[1]) + lines_before}: ", str(error))
        fix = None
        if is_durable and re.search("already exists|path exist", why):
            fix = "if it was made without `--schema`, leave that option out, or start with an empty data folder"
        raise _refused(statement.position, f"the local server refuses this statement: {why}", fix) from None
