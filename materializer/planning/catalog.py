"""`Catalog`: all that the planner asks of a database."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs

from materializer.language.syntax import View
from materializer.planning.schema import Column, Key, Table
from materializer.planning.yql import Query


class NotChecked(Exception):
    """A question that the offline check cannot answer. The text says why. A real database never raises it."""


class QueryRefused(Exception):
    """The server's refusal to compile or run a query. The text is the server's."""


@attrs.frozen
class Evaluation:
    """The one result of a query."""

    columns: Sequence[Column]
    rows: Sequence[Key]


class Catalog(Protocol):
    """The main database and the destinations, as the planner sees them. Each call rides out passing faults."""

    @property
    def name(self) -> str:
        """The main database's path."""

    @property
    def helper_folder(self) -> str:
        """The absolute path of the folder in which helper tables are."""

    def path(self, name: str) -> str:
        """The absolute path of a table in the main database."""

    async def source_table(self, path: str) -> Table | None:
        """A table of the main database, with its statistics."""

    async def list_tables(self, folder: str) -> list[str]:
        """The names in a folder of the main database."""

    async def view_table(self, view: View) -> tuple[str, Table | None]:
        """The absolute path of a view's table in its own database, and the table if it exists."""

    async def holds_foreign_rows(self, view: View, table: Table) -> bool:
        """Whether a view's table has rows, though the engine knows nothing of it."""

    async def recorded_tables(self, view: View) -> Mapping[str, str]:
        """By path, a mark of each table that the view last ran on with SKIP_DELETES. A helper's is its identity."""

    async def evaluate(self, query: Query) -> Evaluation:
        """Runs a query on empty lists, in the main database. It may raise QueryRefused."""

    async def compile(self, query: Query, destination: str | None) -> str:
        """The server's plan for a query, which is not run. It may raise QueryRefused."""
