"""`LocalServer` as users get it: the local server, with the means to run statements and migrations on it."""

import functools
from collections.abc import Mapping
from typing import Any

from materializer import localdb
from materializer.database import BRIEFLY, TransientError, retry
from materializer.errors import DatabaseError
from materializer.localdb.namespace import DEFAULT_OWNER
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables.sessions import QueryTransaction
from materializer.localdb.yql.runner import Outcome
from materializer.testing.files import Paths
from materializer.testing.ledger import Ledger
from materializer.testing.loading import load_migrations
from materializer.testing.plain_values import rows_of, typed_parameters


class LocalServer(localdb.LocalServer):
    """A strict imitation of YDB on 127.0.0.1, with the database `/local`. Use it with `async with`.

    Args:
        port: The port to listen on; 0 takes a free one.
        data: A folder that keeps the database; without one it lives in memory.
        cdc_delay: A change reaches its feed after 1 to 1.5 times this many seconds, depending on the partition.
        barrier_interval: Seconds between barriers on feeds that have them, in place of the feed's own interval.
        partitions: How many partitions the feed of a one-shard table has unless its DDL says. `None` means one for
            each shard, as in YDB.
        require_declare: Refuse parameters without DECLARE, as YDB 24.4 does.
        seed: Seeds all that is random: delays, the order of rows, random faults.
        users: Passwords by user name. If given, every call needs a token from a login.
        token_seconds: How long such a token lasts.
        tls: Serve `grpcs://` with this certificate and key.
        join_limit_bytes: The most that the left side of a look-up join may hold, as before YDB 25.4. The default is
            48 MiB, and `None` is no limit.
        check_rights: Enforce owners and permissions. It needs `users`.
        admins: The users who then have every right.
        feed_quota: Let a feed's partition take 1 MiB/s, and refuse a table's writers while too many changes wait.
        expire_rows: Delete the rows that have outlived their table's TTL.
    """

    _ledger: Ledger | None = None

    async def execute(self, yql: str, parameters: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """Run YQL in a transaction of its own, and return the rows of its last result.

        It needs no login, has every right, and is not struck by the faults for queries and calls.

        Args:
            yql: Statements that read and write rows, or else statements that change the schema.
            parameters: Python values by name, with or without the `$`. Each is converted to the type that the text
                declares for it. With no `DECLARE`, its type follows from the value.

        Raises:
            DatabaseError: The server refuses the query, or a parameter does not fit.
        """
        return await retry(functools.partial(self._attempt, yql, parameters or {}), BRIEFLY)

    async def migrate(self, path: Paths) -> None:
        """Run the migrations that this database has not had yet, with the rows that they write.

        Args:
            path: A migration file, a folder of them, or several of either. They are read as by `check --schema`.

        Raises:
            DefinitionError: A statement cannot be run, or has changed since it was. Those before it stay applied.
            ConfigError: There are no migrations at the path.
        """
        await load_migrations(path, self.execute, ledger_of(self))

    async def _attempt(self, yql: str, parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
        outcome = Outcome()
        try:
            typed = typed_parameters(yql, parameters)
        except ValueError as error:
            raise DatabaseError(str(error), Status.BAD_REQUEST.name) from None
        except YdbError as error:
            raise _as_ours(error) from None
        try:
            alone = QueryTransaction(self.state.catalog.transactions.begin())
            await self.state.runner.run(yql, typed, alone, DEFAULT_OWNER, outcome)
        except YdbError as error:
            raise _as_ours(error) from None
        return rows_of(outcome.results[-1]) if outcome.results else []


def ledger_of(server: LocalServer) -> Ledger:
    """The record of a server's migrations. One that was closed and started again has a new one."""
    if server._ledger is None or server._ledger.disk is not server.state.disk:
        server._ledger = Ledger(server.state.disk)
    return server._ledger


def _as_ours(error: YdbError) -> DatabaseError:
    kind = TransientError if error.status is Status.ABORTED else DatabaseError
    return kind(str(error), error.status.name)
