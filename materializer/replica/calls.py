"""The methods of `Materializer` for replicas."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any, TypeVar, overload

from materializer.database import BRIEFLY, retry
from materializer.errors import ConfigError, DatabaseError
from materializer.operations.connection import Calls
from materializer.operations.setup import shown
from materializer.planning.schema import Table
from materializer.replica.following import TableKeeper
from materializer.replica.keeping import Keeper
from materializer.replica.replica import Replica
from materializer.replica.shapes import MAX_ROWS, Wanted
from materializer.replica.tables import describe, feed_ddl, locate, suitable_feeds

Row = TypeVar("Row")


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip("/"):
        raise ConfigError(f"A replica needs the name of a view or table, not {name!r}")


class ReplicaCalls(Calls):
    @overload
    def replica(
        self,
        name: str,
        *,
        prefix: object = (),
        columns: Iterable[str] | None = None,
        row_type: None = None,
        max_rows: int | None = MAX_ROWS,
    ) -> Replica[dict[str, Any]]: ...

    @overload
    def replica(
        self,
        name: str,
        *,
        prefix: object = (),
        columns: Iterable[str] | None = None,
        row_type: type[Row],
        max_rows: int | None = MAX_ROWS,
    ) -> Replica[Row]: ...

    def replica(
        self,
        name: str,
        *,
        prefix: object = (),
        columns: Iterable[str] | None = None,
        row_type: type | None = None,
        max_rows: int | None = MAX_ROWS,
    ) -> Replica[Any]:
        """A live copy of a view or table in this process's memory, to be entered with `async with`.

        Args:
            name: The view or table. It must have a JSON changefeed.
            prefix: Only the rows whose key starts with these values.
            columns: Only these columns.
            row_type: An attrs class or dataclass whose fields name the columns. Without one, rows are dicts.
            max_rows: Fail rather than hold more rows than this.
        """
        _check_name(name)
        wanted = Wanted.of(columns, row_type, max_rows)
        values = tuple(prefix) if isinstance(prefix, tuple | list) else (prefix,)
        if any(value is None for value in values):
            raise ConfigError(f"The prefix {prefix!r} holds None: give values, or leave it out to get every row")

        @contextlib.asynccontextmanager
        async def keep() -> AsyncIterator[Keeper]:
            async with self._connected() as crew:
                db, _ = await locate(crew.context, name)
                keeper = TableKeeper(crew.context, db, name, wanted, values)
                async with keeper.running():
                    yield keeper

        return Replica(name, wanted.make, keep)

    async def setup_replica(self, name: str, *, dry_run: bool = False) -> list[str]:
        """Adds a feed to a view or table, unless it has one that a replica can follow. Returns the statements."""
        _check_name(name)
        async with self._connected() as crew:
            db, view = await locate(crew.context, name)

            async def missing() -> list[str]:
                if dry_run and view and not await retry(lambda: db.describe_table(name), BRIEFLY):
                    return [feed_ddl(Table(db.path(name), (), (), proposed=True))]
                table = await retry(lambda: describe(db, name), BRIEFLY)
                return [] if suitable_feeds(table) else [feed_ddl(table)]

            statements = await missing()
            if statements and not dry_run:
                try:
                    await retry(lambda: db.ddl(statements[0]), BRIEFLY)
                except DatabaseError as error:
                    if await missing():
                        raise DatabaseError(f"{error}\nThe statement was:\n{statements[0]}", error.status) from None
                    return []  # Another process has added one meanwhile.
            return shown((view.destination if view else None, statement) for statement in statements)
