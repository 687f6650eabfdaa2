"""`Database`: everything that the layers above can ask of YDB."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

import attrs
from google.protobuf.empty_pb2 import Empty

from materializer.database import coordination, describe, feeds, layout, locks, queries, scheme, sdk, table_changes
from materializer.database.notifier import Notifier
from materializer.database.queries import NO_VALUES, BorrowedSession, Transaction, Values
from materializer.database.rows import Rows
from materializer.database.sessions import SessionPool
from materializer.database.transport import Transport
from materializer.planning.schema import Key, Table
from materializer.planning.yql import Query
from materializer.tuning import DatabaseTuning

DDL_SECONDS = 24 * 3600
"""The time-out for DDL that may build an index, which happens within its statement."""


class Database:
    """An open connection to one YDB database.

    Each call is one attempt that takes at most `timeout` seconds. Names are relative to the database.
    """

    def __init__(self, transport: Transport, pool: SessionPool, url: str, tuning: DatabaseTuning) -> None:
        self._transport = transport
        self._pool = pool
        self.name = transport.database
        self.url = url
        self.tuning = tuning

    def __repr__(self) -> str:
        return f"<Database {self.url}>"

    def path(self, name: str) -> str:
        return self._transport.path(name)

    async def read(self, query: Query, values: Values = NO_VALUES, *, timeout: float = 30) -> list[Rows]:
        """Run a query on one snapshot. There is a `Rows` for each SELECT."""
        return await queries.run_alone(self._borrow_session(), "snapshot_read_only", query, values, timeout)

    async def write(self, query: Query, values: Values = NO_VALUES, *, timeout: float = 30) -> list[Rows]:
        """Run a query in a serializable transaction of its own, in one round trip."""
        return await queries.run_alone(self._borrow_session(), "serializable_read_write", query, values, timeout)

    async def ddl(self, text: str, *, timeout: float = 30) -> None:
        await queries.run_ddl(self._borrow_session(), text, timeout)

    async def run(self, query: Query, values: Values = NO_VALUES, *, timeout: float = 30) -> list[Rows]:
        """Run a query of any kind. The server decides whether it gets a transaction."""
        return await queries.run_implicit(self._borrow_session(), query, values, timeout)

    async def explain(self, query: Query, *, timeout: float = 30) -> str:
        """Compile a query without running it, and give the server's plan."""
        return await queries.explain(self._borrow_session(), query, timeout)

    def snapshot(self) -> AbstractAsyncContextManager[Transaction]:
        return queries.open_transaction(self._borrow_session(), "snapshot_read_only")

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """A serializable transaction, rolled back unless committed."""
        return queries.open_transaction(self._borrow_session(), "serializable_read_write")

    def _borrow_session(self) -> BorrowedSession:
        return BorrowedSession(self._transport, self._pool, self.tuning.result_bytes)

    async def describe_table(self, name: str, *, stats: bool = False, timeout: float = 30) -> Table | None:
        """The table's schema, or None if there is no such table. The result's `path` is `name` as given."""
        return await describe.describe_table(self._transport, name, stats, timeout)

    async def estimate_rows(self, name: str, *, timeout: float = 30) -> int:
        """The server's count of rows, which lags behind writes. It is 0 if there is no such table."""
        table = await self.describe_table(name, stats=True, timeout=timeout)
        if table is None:
            return 0
        return table.estimated_rows or 0

    async def describe_layout(self, name: str, *, timeout: float = 30) -> layout.Layout | None:
        """The table's settings and permissions, or None if there is no such table."""
        return await layout.describe_layout(self._transport, name, timeout)

    async def list_tables(self, folder: str, *, timeout: float = 30) -> list[str]:
        """The names of the tables in a folder, without it, sorted. Empty if it is absent or may not be read."""
        return await scheme.list_tables(self._transport, folder, timeout)

    async def describe_path(self, name: str, *, timeout: float = 30) -> scheme.PathEntry | None:
        """A path's owner and permissions, or None if there is no such path."""
        return await scheme.describe_path(self._transport, name, timeout)

    async def list_folder(self, name: str, *, timeout: float = 30) -> dict[str, scheme.PathKind] | None:
        """What is directly in a folder, by absolute path. None if there is no such folder."""
        return await scheme.list_folder(self._transport, name, timeout)

    async def make_folder(self, name: str, *, timeout: float = 30) -> None:
        await scheme.make_folder(self._transport, name, timeout)

    async def remove_folder(self, name: str, *, timeout: float = 30) -> None:
        """Remove a folder, which must be empty."""
        await scheme.remove_folder(self._transport, name, timeout)

    async def current_user(self, *, timeout: float = 30) -> scheme.User | None:
        """Who the server takes us for. None if it has let us in without a token; it then checks no rights."""
        return await scheme.current_user(self._transport, timeout)

    async def shard_bounds(self, name: str, *, timeout: float = 30) -> list[Key]:
        """The key prefix at which each shard but the first begins, ascending. None of them ends in NULL."""
        return await layout.shard_bounds(self._transport, name, timeout)

    async def rename_tables(self, moves: Sequence[tuple[str, str]], *, timeout: float = 30) -> None:
        """Make all the moves, in order, or none. No table is replaced.

        After a `TransientError` with `outcome_unknown`, look at the tables before trying again.
        """
        await table_changes.rename_tables(self._transport, moves, timeout)

    async def set_attributes(self, name: str, attributes: Mapping[str, str], *, timeout: float = 30) -> None:
        """Set a table's attributes. Those that are not named stay; an empty value removes one."""
        await table_changes.set_attributes(self._transport, name, attributes, timeout)

    async def copy_access(self, source: str, target: str, *, timeout: float = 30) -> None:
        """Give `target` the owner, the inheritance and exactly the permissions of `source`, in one step."""
        await table_changes.copy_access(self._transport, source, target, timeout)

    async def describe_topic(
        self, table: str, feed: str, consumer: str | None = None, *, timeout: float = 30
    ) -> describe.Topic | None:
        """A feed's topic, or None if there is no such feed. A missing consumer is an error."""
        return await describe.describe_topic(self._transport, f"{table}/{feed}", consumer, timeout)

    async def commit_offset(
        self, table: str, feed: str, consumer: str, partition: int, offset: int, *, timeout: float = 30
    ) -> None:
        """Set a consumer's position. The partition's reader is thrown out at its next read or commit, if it makes one.

        In a split topic, this also moves the partition's ancestors to their ends, and its descendants to 0.
        """
        request = sdk.ydb_topic_pb2.CommitOffsetRequest(
            path=self.path(f"{table}/{feed}"), consumer=consumer, partition_id=partition, offset=offset
        )
        await self._transport.operation(sdk.TopicServiceStub, "CommitOffset", request, Empty(), timeout)

    def read_feed(
        self,
        table: str,
        feed: str,
        consumer: str | None,
        *,
        offsets: Mapping[int, int] | None = None,
        credit: int = feeds.DEFAULT_CREDIT,
        probe_seconds: float | None = None,
        timeout: float = 30,
    ) -> AbstractAsyncContextManager[feeds.FeedSession]:
        """One read session: any break raises, and the caller opens another.

        Without a consumer, `offsets` says where to start in each partition, and nothing is committed;
        a split into partitions that it does not name is a break too, after the parent's last batch.
        `credit` bounds the bytes read ahead; `timeout` bounds the handshake.
        `probe_seconds` overrides the tuning's `feed_probe_seconds`.
        """
        tuning = self.tuning
        if probe_seconds is not None:
            tuning = attrs.evolve(tuning, feed_probe_seconds=probe_seconds)
        return feeds.read_feed(self._transport, f"{table}/{feed}", consumer, offsets, credit, tuning, timeout)

    async def ensure_coordination_node(self, path: str, *, timeout: float = 30) -> None:
        await coordination.ensure_node(self._transport, self.path(path), timeout)

    async def drop_coordination_node(self, path: str, *, timeout: float = 30) -> None:
        await scheme.drop_coordination_node(self._transport, path, timeout)

    def lock(
        self, node_path: str, name: str, *, data: str, timeout: float, wait: bool = True
    ) -> AbstractAsyncContextManager[None]:
        """Hold an exclusive lock with a lease of `timeout` seconds, waiting as long as it takes to get it.

        Without `wait`, raises `LockBusy`. If the lock is lost, the body is cancelled and `LockLost` is raised.
        """
        return locks.hold_lock(self._transport, self.path(node_path), name, data, timeout, wait)

    def notifier(self, node_path: str, *, timeout: float) -> Notifier:
        return Notifier(self._transport, node_path, timeout)

    async def lock_owner(self, node_path: str, name: str, *, timeout: float = 30) -> str | None:
        """The `data` of the lock's holder, or None if it is free."""
        return await locks.lock_owner(self._transport, self.path(node_path), name, timeout)
