"""Applying migration files to the local server, and keeping track of what that leaves unknown."""

import itertools
import os
import re
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

import anyio.to_thread

from materializer.errors import Position, Problem
from materializer.planning.findings import NOT_CHECKED, finding
from materializer.testing import clauses
from materializer.testing.clauses import Clause, Subject
from materializer.testing.effects import Classified, Effect, classify, possible_targets
from materializer.testing.files import MigrationFiles, read_migration
from materializer.testing.flaws import statement_flaw
from materializer.testing.offline_database import OfflineDatabase
from materializer.testing.statements import MigrationStatement, UnreadableMigration, split_statements
from materializer.testing.table_change import TableChange
from materializer.testing.tokens import Tokens, name_of, shape_of
from materializer.testing.unknowns import Unknown, may_name

OTHER_SYNTAX = re.compile(r"--!(syntax_pg|ansi_lexer)")
_NAME_IN_OTHER_SYNTAX = re.compile(
    r"""\b(?:TABLE|VIEW|RENAME\s+TO|ON)\s+(?:IF\s+(?:NOT\s+)?EXISTS\s+)?(?:ONLY\s+)?(?:"?public"?\.)?["`]?([^\s"`(;]+)""",
    re.IGNORECASE,
)
_ANY = "${any}"


def short_path(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


class Migrator:
    """The runner of migration files on the local server. What it has to report gathers in `problems`.

    Args:
        set_up: Makes what `setup` would for one table.
        views: The paths of the tables that `setup` creates.
        used: The paths of all the tables that the definitions name.
    """

    def __init__(
        self,
        db: OfflineDatabase,
        set_up: Callable[[str], Awaitable[object]],
        views: Collection[str],
        used: Collection[str],
    ) -> None:
        self._db = db
        self._unknowns = db.unknowns
        self._set_up = set_up
        self._views = views
        self._used = used
        self.problems: list[Problem] = []
        self._properties: dict[str, str] = {}
        self._unresolved: dict[str, Unknown] = {}  # The paths so far that may be those of several tables.
        self._prefix = ""
        self._bindings: list[Tokens] = []

    async def apply(self, migrations: MigrationFiles) -> None:
        self.note_left_out(migrations)
        for file in migrations.files:
            await self.apply_file(file)

    def note_left_out(self, migrations: MigrationFiles) -> None:
        for file, why in migrations.left_out.items():
            message = f"not checked: this file, because {why}; the check goes on as if it changed no table"
            self.problems.append(finding(NOT_CHECKED, Position(short_path(file), 1, 1), message).problem)
            self._unresolved.setdefault(_ANY, Unknown(f"{short_path(file)} may have made the table"))

    async def apply_file(self, file: Path) -> None:
        shown = short_path(file)
        text = await anyio.to_thread.run_sync(read_migration, file)
        self._prefix = ""
        if syntax := OTHER_SYNTAX.match(text):
            unknown = Unknown.of_skipped(Position(shown, 1, 1), "this file", f"the local server lacks {syntax[0]}")
            self._mark_unknown(_NAME_IN_OTHER_SYNTAX.findall(text), unknown)
            return
        try:
            statements = split_statements(text, shown, os.environ, self._properties)
        except UnreadableMigration as error:
            self._mark_unknown([_ANY], self._report_mistake(error.position, str(error)))
            return
        for _, together in itertools.groupby(statements, lambda each: each.query):
            self._prefix = ""
            self._bindings = []
            for statement in together:
                await self._apply_statement(statement)

    def _report_mistake(self, position: Position, why: str) -> Unknown:
        self.problems.append(finding("bad-migration", position, why).problem)
        return Unknown.of_refused(position)

    def _path(self, token: str) -> str:
        """The path that a token names. It may have placeholders, and then may be relative."""
        name = _ANY if re.fullmatch(r"\$\w+", token) else name_of(token)
        if self._prefix and not name.startswith("/"):
            name = f"{self._prefix}/{name}"
        return name if name.startswith("${") else self._db.path(name)

    def _why_unresolved(self, path: str) -> str | None:
        """Why the path is not that of one table of the local server, if it is not."""
        if _ANY in path:
            return "a table's name is computed"
        if "${" in path:
            relative = path.removeprefix(f"{self._db.name}/")
            return f"the migration tool fills in {relative}, and no variable gives the value"
        return self._db.foreign(path)

    def _mark_unknown(self, names: Tokens, unknown: Unknown) -> None:
        """Marks as unknown every table that these names may stand for."""
        for path in map(self._path, names):
            if not self._why_unresolved(path):
                self._unknowns.add(path, unknown)
            elif "${" in path or not self._db.real_name:
                self._unresolved.setdefault(path, unknown)
                for used in self._used:
                    if may_name(path, used, self._db.name):
                        self._unknowns.add(used, unknown)

    async def _apply_statement(self, statement: MigrationStatement) -> None:
        tokens = statement.tokens
        if flaw := statement_flaw(tokens):
            self._mark_unknown(possible_targets(tokens), self._report_mistake(statement.position, flaw))
        elif re.match(r"PRAGMA TABLE_?PATH_?PREFIX ", shape_of(tokens[:2])):
            self._prefix = _prefix_in(tokens[2:])
        elif tokens[0].startswith("$") and shape_of(tokens[1:2]) == "= ":
            self._bindings.append(tokens)
        elif (classified := classify(tokens)).effect is not Effect.NONE:
            await self._apply_change(statement, classified)

    async def _apply_change(self, statement: MigrationStatement, classified: Classified) -> None:
        paths = [self._path(token) for token in classified.targets]
        why = next(filter(None, map(self._why_unresolved, paths)), None)
        if classified.effect is Effect.ALTER_TOPIC:
            if not why:
                await self._alter_topic(statement, classified, paths[0])
        elif classified.effect is Effect.DROP_NON_TABLE:
            if not why and not await self._db.local.describe_table(paths[0]):
                self._unknowns.tables.pop(paths[0], None)
        elif classified.effect is Effect.UNKNOWN or (why and not _is_inside_an_index(paths[0])):
            why = why or "the local server cannot tell what it does to a table"
            self._mark_unknown(classified.targets, Unknown.of_skipped(statement.position, "this statement", why))
        elif not _is_inside_an_index(paths[0]):
            await self._change_table(statement, classified, paths)

    async def _change_table(self, statement: MigrationStatement, classified: Classified, paths: list[str]) -> None:
        path = paths[0]
        if classified.effect is not Effect.CREATE:
            actions = clauses.actions(classified.body) if classified.effect is Effect.ALTER else []
            await self._supply_missing(path, _indexes_and_feeds_needed(actions))
        change = TableChange(self._db, statement, path, self._bindings_for(statement.tokens))
        if classified.effect is Effect.CREATE:
            await change.create(classified.head, classified.body)
        elif classified.effect is Effect.DROP:
            await change.drop(classified.head, classified.body)
        elif classified.effect is Effect.RENAME:
            await change.rename(classified.head, paths[1])
        elif len(paths) > 1:
            self._mark_unknown(
                classified.targets, self._report_mistake(statement.position, "RENAME TO must be the only action")
            )
        elif not self._unknowns.tables[path].whole:
            await change.alter(classified.head, classified.body)
        self.problems += change.errors

    async def _alter_topic(self, statement: MigrationStatement, classified: Classified, path: str) -> None:
        table, _, feed = path.rpartition("/")
        await self._supply_missing(table, [feed])
        unknowns = self._unknowns.tables[table]
        if not unknowns.whole and feed not in unknowns.feeds and await self._db.local.describe_table(table):
            change = TableChange(self._db, statement, table, self._bindings_for(statement.tokens))
            await change.alter_feed(classified.head, feed, classified.body)
            self.problems += change.errors

    async def _supply_missing(self, path: str, names: Collection[str]) -> None:
        """Accounts for a table, or for indexes and feeds of it, that a statement names and no migration has made."""
        unknowns = self._unknowns.tables[path]
        if unknowns.whole:
            return
        table = await self._db.local.describe_table(path)
        if table is None and path in self._views:
            await self._set_up(path)
            if not await self._db.local.describe_table(path):
                unknowns.whole = Unknown(
                    f"a migration changes {path}, and the table that `setup` would make is unknown"
                )
        elif table is None:
            candidates = (
                unknown for unresolved, unknown in self._unresolved.items() if may_name(unresolved, path, self._db.name)
            )
            unknowns.whole = next(candidates, None)
        else:
            made = {*(feed.name for feed in table.feeds), *(index.name for index in table.indexes)}
            if not made.union(unknowns.left_out_names, unknowns.feeds).issuperset(names):
                await self._set_up(path)

    def _bindings_for(self, tokens: Tokens) -> Tokens:
        """The named expressions that a statement uses. The local server may be unable to parse the others."""
        wanted = set(tokens)
        needed: list[str] = []
        for binding in reversed(self._bindings):
            if binding[0] in wanted:
                wanted.update(binding)
                needed[:0] = [*binding, ";"]
        return needed


def _prefix_in(tokens: Tokens) -> str:
    """The value of PRAGMA TablePathPrefix, from the tokens that follow its name."""
    value = next((token for token in reversed(tokens) if token not in ("=", "(", ")")), _ANY)
    if value[0] not in "'\"":
        return _ANY
    return value[1:-1].rstrip("/")


def _is_inside_an_index(path: str) -> bool:
    return path.rpartition("/")[2].startswith("indexImpl")


def _indexes_and_feeds_needed(actions: list[Clause]) -> list[str]:
    """The names of those that must exist before the actions run."""
    subjects = (Subject.INDEX, Subject.UNUSED_INDEX, Subject.FEED)
    return [each.name for each in actions if each.subject in subjects and each.tokens[0].upper() != "ADD"]
