"""The local server in the place of a database, with a record of where the two may differ."""

import itertools
from collections.abc import Awaitable
from typing import Any, TypeVar, cast

from materializer.database import Database, Rows, Topic, TransientError
from materializer.database.queries import NO_VALUES, Values
from materializer.errors import DatabaseError
from materializer.planning.catalog import NotChecked
from materializer.planning.schema import Table
from materializer.planning.yql import Query
from materializer.testing.refusals import Refusal, RefusalKind, refusal_of, respellings
from materializer.testing.tokens import Tokens, name_of, text_of, tokens_of
from materializer.testing.unknowns import Unknowns

T = TypeVar("T")


def tables_named(tokens: Tokens) -> list[str]:
    return [name_of(token) for before, token in itertools.pairwise(tokens) if before.upper() in ("FROM", "JOIN")]


class OfflineDatabase:
    """The local server as a `Database` that raises NotChecked where the real one may differ.

    `real_name` is the path of the real one, if that is known.
    """

    def __init__(self, local: Database, real_name: str | None) -> None:
        self.local = local
        self.real_name = real_name
        self.unknowns = Unknowns()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.local, name)

    def path(self, name: str) -> str:
        if self.real_name and f"{name}/".startswith(f"{self.real_name}/"):
            return self.local.name + name.removeprefix(self.real_name)
        return self.local.path(name)

    def foreign(self, path: str) -> str | None:
        """Why an absolute path has no place here, if it has none."""
        if f"{path}/".startswith(f"{self.local.name}/"):
            return None
        if self.real_name:
            return f"{path} is outside the database {self.real_name}"
        return f"{path} is absolute, and no URL says which part is the database (pass --url: it is not connected to)"

    async def describe_table(self, name: str, *, stats: bool = False, timeout: float = 30) -> Table | None:
        self._require_known(self.path(name))
        return await self.local.describe_table(name, stats=stats, timeout=timeout)

    async def describe_topic(
        self, table: str, feed: str, consumer: str | None = None, *, timeout: float = 30
    ) -> Topic | None:
        self._require_known(self.path(table))
        if unknown := self.unknowns.tables[self.path(table)].feeds.get(feed):
            raise NotChecked(self.unknowns.meet(unknown))
        return await self.local.describe_topic(table, feed, consumer, timeout=timeout)

    async def read(self, query: Query, values: Values = NO_VALUES, *, timeout: float = 30) -> list[Rows]:
        self._require_known_sources(query)
        return await self._answer(query, self.local.read(query, values, timeout=timeout))

    async def explain(self, query: Query, *, timeout: float = 30) -> str:
        self._require_known_sources(query)
        return await self._answer(query, self.local.explain(query, timeout=timeout))

    async def attempt(self, tokens: Tokens, *, compile_only: bool = False) -> Refusal | None:
        """Runs a schema statement, or only compiles it. Returns None if the local server accepts it."""
        text = f"{text_of(tokens)}\n;"
        try:
            await (self.local.explain(Query(text), timeout=600) if compile_only else self.local.ddl(text, timeout=600))
        except TransientError:
            raise
        except DatabaseError as error:
            return await self._judged(error, tokens)
        return None

    async def _judged(self, error: DatabaseError, tokens: Tokens) -> Refusal:
        """Text that cannot be parsed has a typo if it can once a keyword is spelt right."""
        refusal = refusal_of(error, tokens)
        if not refusal.is_of_syntax:
            return refusal
        for meant, respelt in respellings(tokens):
            try:
                await self.local.explain(Query(text_of(respelt)))
            except TransientError:
                raise
            except DatabaseError as other:
                if not refusal_of(other, respelt).is_mistake:
                    continue
            return Refusal(RefusalKind.BROKEN, f"{error}. Did you mean {meant}?")
        return refusal

    def _require_known(self, path: str) -> None:
        if why := self.foreign(path):
            raise NotChecked(why)
        if unknown := self.unknowns.tables[path].whole:
            raise NotChecked(self.unknowns.meet(unknown))

    def _require_known_sources(self, query: Query) -> None:
        # A subquery may read any table.
        for path in map(self.local.path, tables_named(tokens_of(query.text))):
            if self.foreign(path):
                raise NotChecked(f"an expression reads {path} by its absolute path")
            self._require_known(path)

    async def _answer(self, query: Query, answer: Awaitable[T]) -> T:
        try:
            return await answer
        except TransientError:
            raise
        except DatabaseError as error:
            tokens = tokens_of(query.text)
            refusal = await self._judged(error, tokens)
            if not refusal.is_mistake:
                raise NotChecked(refusal.reason) from error
            await self._require_known_columns(query, tokens)
            raise DatabaseError(refusal.detail, error.status) from error

    async def _require_known_columns(self, query: Query, tokens: Tokens) -> None:
        """The type that stands in for an unknown one may be the cause of a refusal."""
        names = set(map(name_of, tokens))
        read = set(map(self.local.path, tables_named(tokens)))
        for path, unknowns in list(self.unknowns.tables.items()):
            for column, unknown in unknowns.columns.items():
                if column in names and (path in read or await self._is_imitated(path, column, query)):
                    raise NotChecked(self.unknowns.meet(unknown))

    async def _is_imitated(self, path: str, column: str, query: Query) -> bool:
        """Whether a parameter takes the place of this table, as in the query that finds the types of outputs."""
        table = await self.local.describe_table(path)
        lists = (each for each in query.parameters.values() if isinstance(each, tuple))
        return table is not None and any(
            table.column(column) in columns and set(columns) <= set(table.columns) for columns in lists
        )


class OfflineDatabases:
    """The `Databases` of an offline check. It connects to no DESTINATION: `elsewhere` answers for them all."""

    def __init__(self, main: OfflineDatabase, elsewhere: OfflineDatabase) -> None:
        self.main = cast(Database, main)
        self._elsewhere = cast(Database, elsewhere)

    async def of(self, destination: str | None) -> Database:
        return self.main if destination is None else self._elsewhere
