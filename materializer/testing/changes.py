"""Applying one statement to a table: whole if the local server accepts it, or else clause by clause."""

import functools
import re
from collections.abc import Awaitable, Callable, Sequence

import attrs

from materializer.errors import Problem
from materializer.planning.findings import finding
from materializer.planning.yql import quote
from materializer.testing import clauses
from materializer.testing.clauses import Clause, ColumnDefinition, Subject, listed
from materializer.testing.doubts import Doubt, TableDoubts
from materializer.testing.refusals import Kind, Refusal
from materializer.testing.stand_in import StandIn
from materializer.testing.statements import Statement
from materializer.testing.tokens import Tokens, enclosed, excerpt, name_of, outermost, shape_of, space_before, spaced

Attempt = Callable[[Tokens], Awaitable[Refusal | None]]

_STAND_IN_TYPE = "String"
_PROBE_KEY = ("`sys probe`", "Int32", ",", "PRIMARY", "KEY", "(", "`sys probe`", ")")


class Change:
    """One statement on the table at `path`. `bindings` are the named expressions that it uses.

    What it leaves unknown goes to the stand-in's doubts, and its mistakes to `errors`.
    """

    def __init__(self, db: StandIn, statement: Statement, path: str, bindings: Tokens) -> None:
        self._db = db
        self._statement = statement
        self._path = path
        self._bindings = bindings
        self.errors: list[Problem] = []

    @property
    def _doubts(self) -> TableDoubts:
        return self._db.doubts.tables[self._path]

    async def create(self, head: Tokens, body: Tokens) -> None:
        """`head` is the statement up to the table's name, and `body` is what follows the name."""
        refusal = await self._run([*head, self._name, *body])
        if refusal is None:
            if "EXISTS" not in shape_of(head):
                self._db.doubts.tables.pop(self._path, None)
        elif refusal.kind is Kind.BROKEN or _has_source(body):
            self._db.doubts.add(self._path, self._doubt(refusal))
        elif not await self._db.local.describe_table(self._path):
            await self._create_by_clauses(body)
        elif "EXISTS" not in shape_of(head):
            self._doubt(Refusal(Kind.MISTAKE, "the table already exists"))

    async def alter(self, head: Tokens, body: Tokens) -> None:
        """ALTER TABLE, but for RENAME TO."""
        actions = clauses.actions(body)
        refusal = await self._run([*head, self._name, *body])
        if refusal is None:
            for action in actions:
                self._applied(action)
        elif refusal.kind is Kind.BROKEN or not actions or not await self._db.local.describe_table(self._path):
            self._db.doubts.add(self._path, self._doubt(refusal))
        else:
            for action in actions:
                await self._alter_by(head, action)

    async def alter_feed(self, head: Tokens, feed: str, body: Tokens) -> None:
        """ALTER TOPIC on one of the table's feeds. `setup` adds any consumer that is left out."""
        start = [*head, quote(f"{self._path}/{feed}")]
        refusal = await self._run([*start, *body])
        if refusal is None:
            return
        if refusal.is_mistake:
            self._doubt(refusal)
            return
        for action in clauses.actions(body):
            if await self._run([*start, *action.tokens]) and shape_of(action.tokens).startswith("ADD CONSUMER "):
                await self._run([*start, *action.tokens[:3]])

    async def drop(self, head: Tokens, body: Tokens) -> None:
        refusal = await self._run([*head, self._name, *body])
        if refusal and await self._db.local.describe_table(self._path):
            self._db.doubts.add(self._path, self._doubt(refusal))
            return
        if refusal and not self._doubts.whole:
            self._doubt(refusal)
        self._db.doubts.tables.pop(self._path, None)

    async def rename(self, head: Tokens, destination: str) -> None:
        refusal = await self._run([*head, self._name, "RENAME", "TO", quote(destination)])
        if refusal and not self._doubts.whole:
            doubt = self._doubt(refusal)
            for path in () if self._is_passed_over(refusal) else (self._path, destination):
                self._db.doubts.add(path, doubt)
        else:
            self._db.doubts.tables[destination] = self._db.doubts.tables.pop(self._path, TableDoubts())

    @property
    def _name(self) -> str:
        return quote(self._path)

    async def _run(self, tokens: Tokens, *, compile_only: bool = False) -> Refusal | None:
        # The server's own line numbers are then those of the file.
        taken = sum((space_before(token) + token).count("\n") for token in self._bindings)
        first = spaced(tokens[0], " " + "\n" * (self._statement.position.line - 1 - taken))
        return await self._db.attempt([*self._bindings, first, *tokens[1:]], compile_only=compile_only)

    def _is_passed_over(self, refusal: Refusal) -> bool:
        """Whether the real server would refuse it too, and the migration would go on with the table as it was."""
        return self._statement.optional and refusal.kind is Kind.MISTAKE

    def _doubt(self, refusal: Refusal, clause: Tokens = ()) -> Doubt:
        """The doubt that a refusal leaves. A mistake is reported too."""
        position = self._statement.position
        what = f"`{excerpt(clause)}`" if clause else "this statement"
        if not refusal.is_mistake:
            return Doubt.of_skipped(position, what, refusal.reason)
        if self._statement.optional:
            return Doubt.of_skipped(position, what, f"it fails here, which its changeset allows ({refusal.detail})")
        self.errors.append(finding("bad-migration", position, f"the server refuses {what}: {refusal.detail}").problem)
        return Doubt(f"the statement at {position.file}:{position.line} was refused")

    async def _create_by_clauses(self, body: Tokens) -> None:
        inside, tail = enclosed(body)
        entries = clauses.entries(inside)
        head = ("CREATE", "TABLE", self._name)

        async def compiles(entries: Sequence[Tokens], settings: Tokens = ()) -> Refusal | None:
            with_settings = ("WITH", "(", *settings, ")") if settings else ()
            return await self._run([*head, "(", *listed(entries), ")", *with_settings], compile_only=True)

        kept: list[Tokens] = []
        for entry in entries:
            if entry.subject is Subject.NEW_COLUMN:
                kept.append(await self._column(entry.tokens, lambda column: compiles([column, _PROBE_KEY])))
        kept += [entry.tokens for entry in entries if entry.subject is Subject.KEY]
        if refusal := await compiles(kept):
            self._db.doubts.add(self._path, self._doubt(refusal))
            return
        for entry in entries:
            if entry.subject is Subject.FAMILY:
                self._doubts.lost.add(entry.name)  # The columns are made without their families.
            elif entry.subject not in (Subject.NEW_COLUMN, Subject.KEY):
                kept.append(await self._accepted(entry, lambda tokens: compiles([*kept, tokens])))
        settings = [await self._accepted(each, functools.partial(compiles, kept)) for each in self._settings(tail)]
        listing = listed(settings)
        with_settings = ("WITH", "(", *listing, ")") if listing else ()
        if refusal := await self._run([*head, "(", *listed(kept), ")", *with_settings]):
            self._db.doubts.add(self._path, self._doubt(refusal))

    def _settings(self, tail: Tokens) -> list[Clause]:
        """The settings in what follows the entries. Whatever else is there only says where rows are kept."""
        found: list[Clause] = []
        while tail:
            start = re.match(r"WITH (?=\( )|PARTITION BY HASH (?=\( )", shape_of(tail))
            if not start:
                unknown = Refusal(Kind.UNFAMILIAR, f"Unexpected token '{tail[0]}'")
                self._doubts.remarks.append(self._doubt(unknown, tail))
                after = [at for at in outermost(tail) if at and tail[at].upper() == "WITH"]
                tail = tail[after[0] :] if after else ()
                continue
            inside, tail = enclosed(tail[start[0].count(" ") :])
            found += clauses.settings(inside) if start[0] == "WITH " else []
        return found

    async def _alter_by(self, head: Tokens, action: Clause) -> None:
        async def run(tokens: Tokens) -> Refusal | None:
            return await self._run([*head, self._name, *tokens])

        if action.subject is Subject.NEW_COLUMN:
            column = action.tokens[2:] if action.tokens[1].upper() == "COLUMN" else action.tokens[1:]
            await self._column(column, lambda tokens: run(["ADD", "COLUMN", *tokens]))
        elif self._is_about_the_unknown(action):
            await run(action.tokens)
            self._applied(action)
        elif action.subject is Subject.COLUMN and not await self._may_have(action.name):
            self._doubt(Refusal(Kind.MISTAKE, f"the table has no column {action.name}"), action.tokens)
        elif await self._accepted(action, run):
            self._applied(action)

    async def _may_have(self, column: str) -> bool:
        table = await self._db.local.describe_table(self._path)
        return column in self._doubts.columns or bool(table and table.column(column))

    def _is_about_the_unknown(self, action: Clause) -> bool:
        """Whether the action may fail only because an earlier clause was left out."""
        if action.subject is Subject.COLUMN:
            return action.name in self._doubts.columns and action.tokens[0].upper() == "DROP"
        unknown = {*self._doubts.lost, *self._doubts.feeds}
        return action.name in unknown and action.tokens[0].upper() != "ADD"

    def _applied(self, action: Clause) -> None:
        verb = action.tokens[0].upper()
        if action.subject is Subject.TTL:
            self._doubts.ttl = None
        elif verb == "DROP" and action.subject is Subject.COLUMN:
            self._doubts.columns.pop(action.name, None)
        elif verb == "DROP" and action.subject is Subject.FEED:
            self._doubts.feeds.pop(action.name, None)
        elif verb == "RENAME" and action.name in self._doubts.lost:
            self._doubts.lost.add(name_of(action.tokens[-1]))

    async def _column(self, tokens: Tokens, attempt: Attempt) -> Tokens:
        """Attempts ever plainer forms of a column's definition, and returns the last."""
        column = ColumnDefinition.of(tokens)
        name = name_of(column.name)
        refusal = await attempt(tokens)
        if refusal is None and "FAMILY" not in shape_of(tokens[2:]).split():
            return tokens
        if refusal is None or self._is_passed_over(refusal):
            return column.plain()
        if column.swallows_next:
            refusal = Refusal(Kind.MISTAKE, "a comma is missing, as each column, index and key is an entry of its own")
        plain = column.plain()
        if type_refusal := await attempt(plain):
            plain = (column.name, _STAND_IN_TYPE)
            await attempt(plain)
            self._doubts.columns[name] = self._doubt(refusal if refusal.is_mistake else type_refusal, tokens)
        elif column.unknown_options or column.swallows_next:
            self._doubts.columns[name] = self._doubt(refusal, tokens)
        elif refusal.is_mistake and not column.has_computed_default and self._doubts.lost.isdisjoint(tokens):
            self._doubt(refusal, tokens)
        return plain

    async def _accepted(self, clause: Clause, attempt: Attempt) -> Tokens:
        """The form of the clause that the local server accepts; or no tokens, and then it notes what is unknown."""
        refusal = await attempt(clause.tokens)
        if refusal is None:
            return clause.tokens
        if not refusal.is_mistake and (plain := clauses.plainer(clause)):
            refusal = await attempt(plain)
            if refusal is None:
                return plain
        if unknown := next((name for name in map(name_of, clause.tokens) if name in self._doubts.columns), None):
            refusal = attrs.evolve(refusal, kind=Kind.LACKING, detail=f"the column {unknown} is unknown")
        self._left_out(clause, self._doubt(refusal, clause.tokens), refusal)
        return ()

    def _left_out(self, clause: Clause, doubt: Doubt, refusal: Refusal) -> None:
        doubts = self._doubts
        match clause.subject:
            case Subject.COLUMN if not self._is_passed_over(refusal):
                doubts.columns.setdefault(clause.name, doubt)
            case Subject.FEED if not self._is_passed_over(refusal):
                doubts.feeds.setdefault(clause.name, doubt)
            case Subject.TTL:
                doubts.ttl = doubt
            case Subject.FAMILY | Subject.UNUSED_INDEX:
                doubts.lost.add(clause.name)
            case Subject.INDEX:
                doubts.lost.add(clause.name)
                doubts.remarks += [] if refusal.is_mistake else [doubt]
            case Subject.STORE | Subject.KEY:
                doubts.remarks.append(doubt)
            case Subject.UNKNOWN:
                doubts.remarks.append(doubt)
                if self._statement.tokens[0].upper() == "ALTER":
                    # Any of its words may name a column that it adds, changes or removes.
                    doubts.columns |= dict.fromkeys(map(name_of, clause.tokens[1:]), doubt)


def _has_source(body: Tokens) -> bool:
    """Whether CREATE TABLE takes columns from a query, another table or a store."""
    return any(body[at].upper() in ("AS", "INHERITS", "TABLESTORE") for at in outermost(body))
