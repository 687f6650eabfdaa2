"""The planner's `Catalog`, answered by real databases."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from materializer.config import JobSettings
from materializer.database import BRIEFLY, TransientError, retry
from materializer.definitions.scan_reasons import is_empty
from materializer.errors import DatabaseError
from materializer.language.syntax import View
from materializer.planning import helper_tables
from materializer.planning.catalog import Evaluation, QueryRefused
from materializer.planning.schema import Table
from materializer.planning.yql import Query
from materializer.store.control_tables import ControlTables
from materializer.store.databases import Databases
from materializer.store.scripts import parse_if_known
from materializer.store.views import ViewRow, ViewStore

T = TypeVar("T")

_ATTEMPTS_BEFORE_A_REFUSAL = 3


class DatabaseCatalog:
    """A catalog that asks the server each time."""

    def __init__(self, databases: Databases, settings: JobSettings) -> None:
        self._settings = settings
        self._databases = databases
        self._db = databases.main
        self.name = self._db.name
        self.helper_folder = self._db.path(f"{settings.control_dir}/{helper_tables.FOLDER}")

    def path(self, name: str) -> str:
        return self._db.path(name)

    async def source_table(self, path: str) -> Table | None:
        return await retry(lambda: self._db.describe_table(path, stats=True), BRIEFLY)

    async def list_tables(self, folder: str) -> list[str]:
        return await retry(lambda: self._db.list_tables(folder), BRIEFLY)

    async def view_table(self, view: View) -> tuple[str, Table | None]:
        db = await self._databases.of(view.destination)
        path = db.path(view.name)
        return path, await retry(lambda: db.describe_table(path), BRIEFLY)

    async def holds_foreign_rows(self, view: View, table: Table) -> bool:
        db = await self._databases.of(view.destination)
        # In this order, since an owner stores a view's record before its first row.
        return not await retry(lambda: is_empty(db, table), BRIEFLY) and not (await self._row_of(view)).texts

    async def recorded_tables(self, view: View) -> Mapping[str, str]:
        record = (await self._row_of(view)).record
        script = await parse_if_known(record.definition.text) if record else None
        if record is None or (script and not any(each.skip_deletes for each in script.views.values())):
            return {}
        return record.sources

    async def _row_of(self, view: View) -> ViewRow:
        db = await self._databases.of(view.destination)
        return await ViewStore(
            ControlTables(db, self._settings.control_dir, self._settings.query_seconds), view.name
        ).read()

    async def evaluate(self, query: Query) -> Evaluation:
        values: dict[str, object] = {name: [] for name in query.parameters}
        [result] = await _answer_or_refusal(lambda: self._db.read(query, values))
        return Evaluation(result.columns, result.tuples())

    async def compile(self, query: Query, destination: str | None) -> str:
        db = await self._databases.of(destination)
        return await _answer_or_refusal(lambda: db.explain(query))


async def _answer_or_refusal(call: Callable[[], Awaitable[T]]) -> T:
    """A refusal can change the plan, so one that may be the server's passing fault must come several times."""
    attempts = 0
    while True:
        attempts += 1
        try:
            return await retry(call, BRIEFLY)
        except DatabaseError as error:
            if isinstance(error, TransientError) or error.status in ("UNAUTHORIZED", "UNAUTHENTICATED"):
                raise
            may_pass = error.status in ("INTERNAL_ERROR", "PRECONDITION_FAILED")
            if not may_pass or attempts == _ATTEMPTS_BEFORE_A_REFUSAL:
                raise QueryRefused(str(error)) from error
