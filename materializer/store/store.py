"""`Store`: where the engine keeps its own state."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

import anyio
import attrs

from materializer.batches import chunks
from materializer.config import JobSettings
from materializer.database import BRIEFLY, Database, Key, lock_name, retry
from materializer.errors import DatabaseError
from materializer.language.syntax import View
from materializer.merging import Merger
from materializer.planning import helper_tables
from materializer.planning.schema import Table
from materializer.store import schema
from materializer.store.control_tables import ControlTables, looking_up, read_if_present
from materializer.store.databases import Databases
from materializer.store.documents import DEPLOYMENT, Document

_VIEWS_IN_A_QUERY = 500


class Store:
    """The control tables of all of an engine's databases, and the coordination node that holds its locks.

    `db` is the main database, and `main` its control tables. The Java tool's two tables are named as configured.
    `deployment` is the document that `materializer.deployment` reads, and `deploying` is held while it is changed.
    `notifier` tells other processes of changes, and `merger` merges this one's calls.
    """

    def __init__(self, databases: Databases, settings: JobSettings) -> None:
        self.databases = databases
        self.db = databases.main
        self.main = ControlTables(self.db, settings.control_dir, settings.query_seconds)
        self.helper_folder = self.main.path(helper_tables.FOLDER)
        self.scan_table = settings.scan_table
        self.history_table = settings.dict_hist_table
        self.coordination_node = settings.coordination_path
        self.lock_seconds = settings.coordination_timeout
        self.notifier = self.db.notifier(self.coordination_node, timeout=self.lock_seconds)
        self.merger = Merger()
        self.deployment = Document(self.main, DEPLOYMENT, self.merger)
        self.deploying = anyio.Lock(fast_acquire=True)
        self._complete: set[Database] = set()  # The databases known to have all their tables.

    def with_settings(self, settings: JobSettings) -> "Store":
        """The same store, for a job that has time limits of its own."""
        store = Store(self.databases, settings)
        store.notifier = self.notifier
        store.merger = self.merger
        store.deployment = self.deployment
        store.deploying = self.deploying
        store._complete = self._complete
        return store

    def tables_in(self, db: Database) -> ControlTables:
        return attrs.evolve(self.main, db=db)

    async def beside(self, view: View) -> ControlTables:
        """The control tables in the database of a view's table."""
        return self.tables_in(await self.databases.of(view.destination))

    async def describe_table(self, db: Database, path: str) -> Table | None:
        """One call serves all who ask at this moment."""
        return await self.merger.result(("table", db, path), functools.partial(db.describe_table, path))

    async def rows_of_views(
        self, db: Database, table: str, columns: tuple[str, ...], paths: Sequence[str]
    ) -> Mapping[str, Key]:
        """Some columns of a control table whose key is a view's path. One query serves all who ask at this moment."""

        async def read(wanted: Sequence[Sequence[str]]) -> dict[str, Key]:
            query = looking_up(self.tables_in(db), table, ["view_path"], ["view_path", *columns])
            found: dict[str, Key] = {}
            for some in chunks(list(set().union(*wanted)), _VIEWS_IN_A_QUERY):
                found |= {row[0]: row[1:] for row in await read_if_present(db, query, {"wanted": [(p,) for p in some]})}
            return found

        return await self.merger.batch((db, table, columns), paths, read)

    async def missing_tables(self, db: Database) -> list[str]:
        """The DDL for what one of the databases lacks."""
        if db is self.db:
            return await schema.missing_in_main_database(self.main, self.scan_table, self.history_table)
        return await schema.missing_in_destination(self.tables_in(db))

    async def ensure_tables(self, destinations: Iterable[str | None] = ()) -> list[str]:
        """Creates what the main database and these destinations lack, and returns the DDL. Each is looked at once."""
        done = []
        for db in dict.fromkeys([await self.databases.of(name) for name in (None, *destinations)]):
            if db in self._complete:
                continue
            await schema.check_format(self.tables_in(db))
            done += await schema.create_missing(db, functools.partial(self.missing_tables, db))
            await schema.stamp_format(self.tables_in(db))
            if db is self.db:
                await retry(lambda: self.db.ensure_coordination_node(self.coordination_node), BRIEFLY)
            self._complete.add(db)
        return done

    def distrust_tables(self) -> None:
        """Has the next `ensure_tables` look again, since a table may have been dropped."""
        self._complete.clear()

    def lock(self, name: str, holder: str) -> AbstractAsyncContextManager[None]:
        """Holds the lock of a job, waiting for it as long as it takes. Others see `holder` as its owner."""
        return self.db.lock(self.coordination_node, lock_name(name), data=holder, timeout=self.lock_seconds)

    async def lock_holder(self, name: str) -> str | None:
        async def look() -> str | None:
            if self.notifier.has_stream:  # That spares opening a session.
                return (await self.notifier.holders([name])).get(name)
            return await self.db.lock_owner(self.coordination_node, lock_name(name))

        try:
            return await retry(look, BRIEFLY)
        except DatabaseError as error:
            # Until something has run there is no coordination node, which YDB before 25.3 calls an internal error.
            if error.status in ("SCHEME_ERROR", "NOT_FOUND", "INTERNAL_ERROR"):
                return None
            raise
