"""Applying one statement to a table: whole if the local server accepts it, or else clause by clause."""

import functools
import re
from collections.abc import Awaitable, Callable, Sequence

import attrs

from materializer.errors import Problem
from materializer.planning.findings import finding
from materializer.planning.yql import quote
from materializer.testing import clauses
from materializer.testing.clauses import Clause, Subject
from materializer.testing.columns import ColumnDefinition
from materializer.testing.offline_database import OfflineDatabase
from materializer.testing.refusals import Refusal, RefusalKind
from materializer.testing.statements import MigrationStatement
from materializer.testing.tokens import (
    Tokens,
    enclosed,
    excerpt,
    length_of,
    name_of,
    outermost,
    shape_of,
    space_before,
    spaced,
    with_commas,
)
from materializer.testing.unknowns import TableUnknowns, Unknown

Attempt = Callable[[Tokens], Awaitable[Refusal | None]]
"""A try of one form of a clause on the local server. It gives None if that is accepted."""

_SUBSTITUTE_TYPE = "String"  # For a column whose own type the local server refuses.
_PROBE_KEY = ("`sys probe`", "Int32", ",", "PRIMARY", "KEY", "(", "`sys probe`", ")")


class TableChange:
    """One statement on the table at `path`. `bindings` are the named expressions that it uses.

    What it leaves unknown is noted in the database's `Unknowns`, and its mistakes in `errors`.
    """

    def __init__(self, db: OfflineDatabase, statement: MigrationStatement, path: str, bindings: Tokens) -> None:
        self._db = db
        self._unknowns = db.unknowns
        self._statement = statement
        self._path = path
        self._bindings = bindings
        self.errors: list[Problem] = []

    @property
    def _table_unknowns(self) -> TableUnknowns:
        return self._unknowns.tables[self._path]

    async def create(self, head: Tokens, body: Tokens) -> None:
        """CREATE TABLE. `head` is the statement up to the table's name, and `body` is what follows the name."""
        refusal = await self._run([*head, self._quoted_path, *body])
        if refusal is None:
            if "EXISTS" not in shape_of(head):
                self._unknowns.tables.pop(self._path, None)
        elif refusal.kind is RefusalKind.BROKEN or _has_source(body):
            self._leave_table_unknown(refusal)
        elif not await self._db.local.describe_table(self._path):
            await self._create_by_clauses(body)
        elif "EXISTS" not in shape_of(head):
            self._note_refusal(Refusal(RefusalKind.MISTAKE, "the table already exists"))

    async def alter(self, head: Tokens, body: Tokens) -> None:
        """ALTER TABLE, but for RENAME TO."""
        actions = clauses.actions(body)
        refusal = await self._run([*head, self._quoted_path, *body])
        if refusal is None:
            for action in actions:
                self._note_applied(action)
        elif refusal.kind is RefusalKind.BROKEN or not actions or not await self._db.local.describe_table(self._path):
            self._leave_table_unknown(refusal)
        else:
            for action in actions:
                await self._apply_action(head, action)

    async def alter_feed(self, head: Tokens, feed: str, body: Tokens) -> None:
        """ALTER TOPIC on one of the table's feeds. `setup` adds any consumer that is left out."""
        start = [*head, quote(f"{self._path}/{feed}")]
        refusal = await self._run([*start, *body])
        if refusal is None:
            return
        if refusal.is_mistake:
            self._note_refusal(refusal)
            return
        for action in clauses.actions(body):
            if await self._run([*start, *action.tokens]) and shape_of(action.tokens).startswith("ADD CONSUMER "):
                await self._run([*start, *action.tokens[:3]])

    async def drop(self, head: Tokens, body: Tokens) -> None:
        refusal = await self._run([*head, self._quoted_path, *body])
        if refusal and await self._db.local.describe_table(self._path):
            self._leave_table_unknown(refusal)
            return
        if refusal and not self._table_unknowns.whole:
            self._note_refusal(refusal)
        self._unknowns.tables.pop(self._path, None)

    async def rename(self, head: Tokens, destination: str) -> None:
        refusal = await self._run([*head, self._quoted_path, "RENAME", "TO", quote(destination)])
        if refusal and not self._table_unknowns.whole:
            unknown = self._note_refusal(refusal)
            if not self._fails_harmlessly(refusal):
                self._unknowns.add(self._path, unknown)
                self._unknowns.add(destination, unknown)
        else:
            self._unknowns.tables[destination] = self._unknowns.tables.pop(self._path, TableUnknowns())

    @property
    def _quoted_path(self) -> str:
        return quote(self._path)

    async def _run(self, tokens: Tokens, *, compile_only: bool = False) -> Refusal | None:
        # The server's own line numbers are then those of the file.
        binding_lines = sum((space_before(token) + token).count("\n") for token in self._bindings)
        first = spaced(tokens[0], " " + "\n" * (self._statement.position.line - 1 - binding_lines))
        return await self._db.attempt([*self._bindings, first, *tokens[1:]], compile_only=compile_only)

    def _fails_harmlessly(self, refusal: Refusal) -> bool:
        """Whether the real server would refuse it too, and the migration would go on with the table as it was."""
        return self._statement.optional and refusal.kind is RefusalKind.MISTAKE

    def _leave_table_unknown(self, refusal: Refusal) -> None:
        self._unknowns.add(self._path, self._note_refusal(refusal))

    def _note_refusal(self, refusal: Refusal, clause: Tokens = ()) -> Unknown:
        """Reports the refusal if it is of a mistake, and returns what it leaves unknown."""
        position = self._statement.position
        what = f"`{excerpt(clause)}`" if clause else "this statement"
        if not refusal.is_mistake:
            return Unknown.of_skipped(position, what, refusal.reason)
        if self._statement.optional:
            return Unknown.of_skipped(position, what, f"it fails here, which its changeset allows ({refusal.detail})")
        self.errors.append(finding("bad-migration", position, f"the server refuses {what}: {refusal.detail}").problem)
        return Unknown.of_refused(position)

    async def _create_by_clauses(self, body: Tokens) -> None:
        """Makes the table with those of its clauses that the local server accepts."""
        inside, tail = enclosed(body)
        entries = clauses.entries(inside)

        async def compiles(entries: Sequence[Tokens], settings: Tokens = ()) -> Refusal | None:
            return await self._run(self._create_table(entries, settings), compile_only=True)

        kept: list[Tokens] = []
        for entry in entries:
            if entry.subject is Subject.NEW_COLUMN:
                kept.append(await self._accepted_column(entry.tokens, lambda column: compiles([column, _PROBE_KEY])))
        kept += [entry.tokens for entry in entries if entry.subject is Subject.KEY]
        if refusal := await compiles(kept):
            self._leave_table_unknown(refusal)
            return
        for entry in entries:
            if entry.subject is Subject.FAMILY:
                self._table_unknowns.left_out_names.add(entry.name)  # The columns are made without their families.
            elif entry.subject not in (Subject.NEW_COLUMN, Subject.KEY):
                kept.append(await self._accepted_clause(entry, lambda tokens: compiles([*kept, tokens])))
        settings = [
            await self._accepted_clause(each, functools.partial(compiles, kept)) for each in self._settings(tail)
        ]
        if refusal := await self._run(self._create_table(kept, with_commas(settings))):
            self._leave_table_unknown(refusal)

    def _create_table(self, entries: Sequence[Tokens], settings: Tokens) -> Tokens:
        tokens = ["CREATE", "TABLE", self._quoted_path, "(", *with_commas(entries), ")"]
        if settings:
            tokens += ["WITH", "(", *settings, ")"]
        return tokens

    def _settings(self, tail: Tokens) -> list[Clause]:
        """The settings in what follows the entries. Whatever else is there only says where rows are kept."""
        found: list[Clause] = []
        while tail:
            start = re.match(r"WITH (?=\( )|PARTITION BY HASH (?=\( )", shape_of(tail))
            if not start:
                refusal = Refusal(RefusalKind.UNFAMILIAR, f"Unexpected token '{tail[0]}'")
                self._table_unknowns.left_out_clauses.append(self._note_refusal(refusal, tail))
                after = [at for at in outermost(tail) if at and tail[at].upper() == "WITH"]
                tail = tail[after[0] :] if after else ()
                continue
            inside, tail = enclosed(tail[length_of(start[0]) :])
            if start[0] == "WITH ":
                found += clauses.settings(inside)
        return found

    async def _apply_action(self, head: Tokens, action: Clause) -> None:
        async def run(tokens: Tokens) -> Refusal | None:
            return await self._run([*head, self._quoted_path, *tokens])

        if action.subject is Subject.NEW_COLUMN:
            column = action.tokens[2:] if action.tokens[1].upper() == "COLUMN" else action.tokens[1:]
            await self._accepted_column(column, lambda tokens: run(["ADD", "COLUMN", *tokens]))
        elif self._depends_on_left_out(action):
            await run(action.tokens)
            self._note_applied(action)
        elif action.subject is Subject.COLUMN and not await self._may_have(action.name):
            self._note_refusal(Refusal(RefusalKind.MISTAKE, f"the table has no column {action.name}"), action.tokens)
        elif await self._accepted_clause(action, run):
            self._note_applied(action)

    async def _may_have(self, column: str) -> bool:
        table = await self._db.local.describe_table(self._path)
        return column in self._table_unknowns.columns or bool(table and table.column(column))

    def _depends_on_left_out(self, action: Clause) -> bool:
        """Whether the action may fail only because an earlier clause was left out."""
        if action.subject is Subject.COLUMN:
            return action.name in self._table_unknowns.columns and action.tokens[0].upper() == "DROP"
        left_out = {*self._table_unknowns.left_out_names, *self._table_unknowns.feeds}
        return action.name in left_out and action.tokens[0].upper() != "ADD"

    def _note_applied(self, action: Clause) -> None:
        """Brings what is unknown of the table up to date with an action that has taken effect."""
        verb = action.tokens[0].upper()
        if action.subject is Subject.TTL:
            self._table_unknowns.ttl = None
        elif verb == "DROP" and action.subject is Subject.COLUMN:
            self._table_unknowns.columns.pop(action.name, None)
        elif verb == "DROP" and action.subject is Subject.FEED:
            self._table_unknowns.feeds.pop(action.name, None)
        elif verb == "RENAME" and action.name in self._table_unknowns.left_out_names:
            self._table_unknowns.left_out_names.add(name_of(action.tokens[-1]))

    async def _accepted_column(self, tokens: Tokens, attempt: Attempt) -> Tokens:
        """Attempts ever plainer forms of a column's definition, and returns the last."""
        column = ColumnDefinition.of(tokens)
        name = name_of(column.name)
        refusal = await attempt(tokens)
        if refusal is None and "FAMILY" not in shape_of(tokens[2:]).split():
            return tokens
        if refusal is None or self._fails_harmlessly(refusal):
            return column.plain()
        if column.lacks_comma:
            refusal = Refusal(
                RefusalKind.MISTAKE, "a comma is missing, as each column, index and key is an entry of its own"
            )
        plain = column.plain()
        if type_refusal := await attempt(plain):
            plain = (column.name, _SUBSTITUTE_TYPE)
            await attempt(plain)
            self._table_unknowns.columns[name] = self._note_refusal(
                refusal if refusal.is_mistake else type_refusal, tokens
            )
        elif column.unknown_options or column.lacks_comma:
            self._table_unknowns.columns[name] = self._note_refusal(refusal, tokens)
        elif (
            refusal.is_mistake
            and not column.has_computed_default
            and self._table_unknowns.left_out_names.isdisjoint(tokens)
        ):
            self._note_refusal(refusal, tokens)
        return plain

    async def _accepted_clause(self, clause: Clause, attempt: Attempt) -> Tokens:
        """The form of the clause that the local server accepts; or no tokens, and then it notes what is unknown."""
        refusal = await attempt(clause.tokens)
        if refusal is None:
            return clause.tokens
        if not refusal.is_mistake and (plain := clauses.plainer(clause)):
            refusal = await attempt(plain)
            if refusal is None:
                return plain
        if column := next((name for name in map(name_of, clause.tokens) if name in self._table_unknowns.columns), None):
            refusal = attrs.evolve(refusal, kind=RefusalKind.LACKING, detail=f"the column {column} is unknown")
        self._note_left_out(clause, self._note_refusal(refusal, clause.tokens), refusal)
        return ()

    def _note_left_out(self, clause: Clause, unknown: Unknown, refusal: Refusal) -> None:
        unknowns = self._table_unknowns
        match clause.subject:
            case Subject.COLUMN if not self._fails_harmlessly(refusal):
                unknowns.columns.setdefault(clause.name, unknown)
            case Subject.FEED if not self._fails_harmlessly(refusal):
                unknowns.feeds.setdefault(clause.name, unknown)
            case Subject.TTL:
                unknowns.ttl = unknown
            case Subject.FAMILY | Subject.UNUSED_INDEX:
                unknowns.left_out_names.add(clause.name)
            case Subject.INDEX:
                unknowns.left_out_names.add(clause.name)
                if not refusal.is_mistake:
                    unknowns.left_out_clauses.append(unknown)
            case Subject.STORE | Subject.KEY:
                unknowns.left_out_clauses.append(unknown)
            case Subject.UNKNOWN:
                unknowns.left_out_clauses.append(unknown)
                if self._statement.tokens[0].upper() == "ALTER":
                    # Any of its words may name a column that it adds, changes or removes.
                    unknowns.columns |= dict.fromkeys(map(name_of, clause.tokens[1:]), unknown)


def _has_source(body: Tokens) -> bool:
    """Whether CREATE TABLE takes columns from a query, another table or a store."""
    return any(body[at].upper() in ("AS", "INHERITS", "TABLESTORE") for at in outermost(body))
