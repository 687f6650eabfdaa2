"""Applying migration files to the stand-in, and keeping track of what that leaves unknown."""

import itertools
import os
import re
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

import anyio.to_thread

from materializer.errors import Position, Problem
from materializer.planning.findings import NOT_CHECKED, finding
from materializer.testing import clauses
from materializer.testing.changes import Change
from materializer.testing.clauses import Subject
from materializer.testing.doubts import Doubt, may_name
from materializer.testing.effects import Effect, Reading, flaw_of, possible_targets, reading_of
from materializer.testing.files import Migrations, read_migration
from materializer.testing.stand_in import StandIn
from materializer.testing.statements import Statement, Unreadable, split
from materializer.testing.tokens import Tokens, name_of, shape_of

_OTHER_SYNTAX = re.compile(r"--!(syntax_pg|ansi_lexer)")
_NAME_IN_OTHER_SYNTAX = re.compile(
    r"""\b(?:TABLE|VIEW|RENAME\s+TO|ON)\s+(?:IF\s+(?:NOT\s+)?EXISTS\s+)?(?:ONLY\s+)?(?:"?public"?\.)?["`]?([^\s"`(;]+)""",
    re.IGNORECASE,
)
_ANY = "${any}"


def _shown(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


class Migrator:
    """`set_up` makes what `setup` would for one table.

    `views` are the paths of the tables that `setup` creates, and `used` those of all that the definitions name.
    """

    def __init__(
        self, db: StandIn, set_up: Callable[[str], Awaitable[object]], views: Collection[str], used: Collection[str]
    ) -> None:
        self._db = db
        self._set_up = set_up
        self._views = views
        self._used = used
        self.problems: list[Problem] = []
        self._properties: dict[str, str] = {}
        self._vague: dict[str, Doubt] = {}  # The paths so far that may be those of several tables.
        self._prefix = ""
        self._bindings: list[Tokens] = []

    async def apply(self, migrations: Migrations) -> None:
        for file, why in migrations.left_out.items():
            message = f"not checked: this file, because {why}; the check goes on as if it changed no table"
            self.problems.append(finding(NOT_CHECKED, Position(_shown(file), 1, 1), message).problem)
            self._vague.setdefault(_ANY, Doubt(f"{_shown(file)} may have made the table"))
        for file in migrations.files:
            await self._file(file)

    async def _file(self, file: Path) -> None:
        shown = _shown(file)
        text = await anyio.to_thread.run_sync(read_migration, file)
        self._prefix = ""
        if syntax := _OTHER_SYNTAX.match(text):
            doubt = Doubt.of_skipped(Position(shown, 1, 1), "this file", f"the local server lacks {syntax[0]}")
            self._doubt_all(_NAME_IN_OTHER_SYNTAX.findall(text), doubt)
            return
        try:
            statements = split(text, shown, os.environ, self._properties)
        except Unreadable as error:
            self._doubt_all([_ANY], self._refused(error.position, str(error)))
            return
        for _, together in itertools.groupby(statements, lambda each: each.query):
            self._prefix = ""
            self._bindings = []
            for statement in together:
                await self._statement(statement)

    def _refused(self, position: Position, why: str) -> Doubt:
        self.problems.append(finding("bad-migration", position, why).problem)
        return Doubt(f"the statement at {position.file}:{position.line} was refused")

    def _path(self, token: str) -> str:
        """It may have placeholders, and then may be relative."""
        name = _ANY if re.fullmatch(r"\$\w+", token) else name_of(token)
        if self._prefix and not name.startswith("/"):
            name = f"{self._prefix}/{name}"
        return name if name.startswith("${") else self._db.path(name)

    def _why_vague(self, path: str) -> str | None:
        if _ANY in path:
            return "a table's name is computed"
        if "${" in path:
            return (
                f"the migration tool fills in {path.removeprefix(f'{self._db.name}/')}, and no variable gives the value"
            )
        return self._db.foreign(path)

    def _doubt_all(self, names: Tokens, doubt: Doubt) -> None:
        for path in map(self._path, names):
            if not self._why_vague(path):
                self._db.doubts.add(path, doubt)
            elif "${" in path or not self._db.real_name:
                self._vague.setdefault(path, doubt)
                for used in self._used:
                    if may_name(path, used, self._db.name):
                        self._db.doubts.add(used, doubt)

    async def _statement(self, statement: Statement) -> None:
        tokens = statement.tokens
        if flaw := flaw_of(tokens):
            self._doubt_all(possible_targets(tokens), self._refused(statement.position, flaw))
        elif re.match(r"PRAGMA TABLE_?PATH_?PREFIX ", shape_of(tokens[:2])):
            self._prefix = self._prefix_in(tokens[2:])
        elif tokens[0].startswith("$") and shape_of(tokens[1:2]) == "= ":
            self._bindings.append(tokens)
        elif (reading := reading_of(tokens)).effect is not Effect.NONE:
            await self._change(statement, reading)

    def _prefix_in(self, tokens: Tokens) -> str:
        value = next((token for token in reversed(tokens) if token not in ("=", "(", ")")), _ANY)
        if value[0] not in "'\"":
            return _ANY
        return value[1:-1].rstrip("/")

    async def _change(self, statement: Statement, reading: Reading) -> None:
        paths = [self._path(token) for token in reading.targets]
        why = next(filter(None, map(self._why_vague, paths)), None)
        if reading.effect is Effect.ALTER_TOPIC:
            if not why:
                await self._alter_topic(statement, reading, paths[0])
        elif reading.effect is Effect.FREE:
            if not why and not await self._db.local.describe_table(paths[0]):
                self._db.doubts.tables.pop(paths[0], None)
        elif reading.effect is Effect.UNKNOWN or (why and not self._is_inside_an_index(paths[0])):
            why = why or "the local server cannot tell what it does to a table"
            self._doubt_all(reading.targets, Doubt.of_skipped(statement.position, "this statement", why))
        elif not self._is_inside_an_index(paths[0]):
            await self._change_table(statement, reading, paths)

    def _is_inside_an_index(self, path: str) -> bool:
        return path.rpartition("/")[2].startswith("indexImpl")

    async def _change_table(self, statement: Statement, reading: Reading, paths: list[str]) -> None:
        path = paths[0]
        if reading.effect is not Effect.CREATE:
            actions = clauses.actions(reading.body) if reading.effect is Effect.ALTER else []
            parts = (Subject.INDEX, Subject.UNUSED_INDEX, Subject.FEED)
            named = [each.name for each in actions if each.subject in parts and each.tokens[0].upper() != "ADD"]
            await self._prepare(path, named)
        change = Change(self._db, statement, path, self._bindings_for(statement.tokens))
        if reading.effect is Effect.CREATE:
            await change.create(reading.head, reading.body)
        elif reading.effect is Effect.DROP:
            await change.drop(reading.head, reading.body)
        elif reading.effect is Effect.RENAME:
            await change.rename(reading.head, paths[1])
        elif len(paths) > 1:
            self._doubt_all(reading.targets, self._refused(statement.position, "RENAME TO must be the only action"))
        elif not self._db.doubts.tables[path].whole:
            await change.alter(reading.head, reading.body)
        self.problems += change.errors

    async def _alter_topic(self, statement: Statement, reading: Reading, path: str) -> None:
        table, _, feed = path.rpartition("/")
        await self._prepare(table, [feed])
        doubts = self._db.doubts.tables[table]
        if not doubts.whole and feed not in doubts.feeds and await self._db.local.describe_table(table):
            change = Change(self._db, statement, table, self._bindings_for(statement.tokens))
            await change.alter_feed(reading.head, feed, reading.body)
            self.problems += change.errors

    async def _prepare(self, path: str, parts: Collection[str]) -> None:
        """Accounts for a table, or for indexes and feeds of it, that a statement names and no migration has made."""
        doubts = self._db.doubts.tables[path]
        if doubts.whole:
            return
        table = await self._db.local.describe_table(path)
        if table is None and path in self._views:
            await self._set_up(path)
            if not await self._db.local.describe_table(path):
                doubts.whole = Doubt(f"a migration changes {path}, and the table that `setup` would make is unknown")
        elif table is None:
            candidates = (doubt for vague, doubt in self._vague.items() if may_name(vague, path, self._db.name))
            doubts.whole = next(candidates, None)
        else:
            made = {*(feed.name for feed in table.feeds), *(index.name for index in table.indexes)}
            if not made.union(doubts.lost, doubts.feeds).issuperset(parts):
                await self._set_up(path)

    def _bindings_for(self, tokens: Tokens) -> Tokens:
        """Only those that it uses, as the local server may be unable to parse the others."""
        wanted = set(tokens)
        needed: list[str] = []
        for binding in reversed(self._bindings):
            if binding[0] in wanted:
                wanted.update(binding)
                needed[:0] = [*binding, ";"]
        return needed
