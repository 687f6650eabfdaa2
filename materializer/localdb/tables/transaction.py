"""Transactions: snapshots for reading, and optimistic locks that are checked at commit."""

import asyncio
import enum
import operator
import weakref

from materializer.localdb.clock import Clock
from materializer.localdb.disk import Disk
from materializer.localdb.namespace import Namespace
from materializer.localdb.rights import NO_RIGHTS, Right
from materializer.localdb.shard_clocks import ShardClocks
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables.changes import Action, Batch
from materializer.localdb.tables.table import Table
from materializer.localdb.tables.view import TableView
from materializer.localdb.values import types
from materializer.localdb.values.keys import LEAST, Range

_MAX_KEY_BYTES = 2**20 + 2**10
_MAX_CELL_BYTES = 16 * 2**20
_LOCKS_INVALIDATED = 2001
_OVERLOADED = 2006
_CONSTRAINT_VIOLATION = 2012
_SCHEME_MISMATCH = 2028


class Mode(enum.Enum):
    """A transaction's isolation mode. The values are the fields of `TransactionSettings`."""

    SERIALIZABLE = "serializable_read_write"
    SNAPSHOT = "snapshot_read_only"
    ONLINE = "online_read_only"
    STALE = "stale_read_only"


def conflict(message: str = "Conflict with existing key.") -> YdbError:
    return YdbError(Status.PRECONDITION_FAILED, message, issue_code=_CONSTRAINT_VIOLATION)


class Transactions:
    """The open transactions. They are held only weakly: dropping the last reference to one rolls it back."""

    def __init__(self, disk: Disk, clock: Clock, shard_clocks: ShardClocks, namespace: Namespace) -> None:
        self.namespace = namespace
        self.disk = disk
        self.clock = clock
        self.shard_clocks = shard_clocks
        self.open: weakref.WeakSet[Transaction] = weakref.WeakSet()

    def begin(self, mode: Mode = Mode.SERIALIZABLE, *, interactive: bool = False) -> "Transaction":
        """A new transaction.

        One that is not interactive must not await before its commit: no old rows are kept for it until then.
        """
        transaction = Transaction(self, mode)
        if interactive:
            self.open.add(transaction)
        return transaction

    def oldest_version(self, table: Table) -> int | None:
        """The oldest version of a table that anybody may still read."""
        versions = [other.version_of(table) for other in self.open]
        versions.append(self.shard_clocks.visible_version(table.entry.id))
        return min((version for version in versions if version is not None), default=None)


class Transaction:
    """One transaction: its snapshot, and what it has read and written in each table."""

    def __init__(self, transactions: Transactions, mode: Mode) -> None:
        self.mode = mode
        self.snapshot: int | None = None  # taken by the first statement that touches a table
        self.texts: list[str] = []
        self._transactions = transactions
        self._shard_clocks = transactions.shard_clocks
        self._views: dict[Table, TableView] = {}
        self._rights_used = NO_RIGHTS
        self._column_stores: set[bool] = set()  # `column_store` of each table used

    @property
    def has_writes(self) -> bool:
        return any(view.batches for view in self._views.values())

    @property
    def has_reads(self) -> bool:
        return any(view.was_read for view in self._views.values())

    def version_of(self, table: Table) -> int | None:
        return self._views[table].snapshot if table in self._views else self.snapshot

    def view(self, table: Table) -> TableView:
        """The table, to read from."""
        self._admit(table, Right.SELECT_ROW)
        return self._view(table)

    def _admit(self, table: Table, right: Right) -> None:
        """Refuse a use of a table, whether or not it comes to any row. Compiling a query checks none of this."""
        if right not in self._transactions.namespace.rights(table.entry):
            message = f"Failed to resolve table `{table.entry.path}` status: AccessDenied."
            raise YdbError(Status.ABORTED, message, issue_code=_SCHEME_MISMATCH)
        self._rights_used |= right
        self._column_stores.add(table.column_store)
        if len(self._column_stores) > 1 and self._rights_used != Right.SELECT_ROW:
            message = "Write transactions between column and row tables are disabled at current time."
            raise YdbError(Status.PRECONDITION_FAILED, message)

    def _view(self, table: Table) -> TableView:
        if self.snapshot is None:
            self.snapshot = self._transactions.clock.last.txid
        if table.defined_at > self.snapshot:
            raise _scheme_changed(table)
        if table not in self._views:
            visible = self._shard_clocks.visible_version(table.entry.id)
            version = self.snapshot if visible is None else min(visible, self.snapshot)
            self._views[table] = TableView(table, version, locking=self.mode is Mode.SERIALIZABLE)
        return self._views[table]

    def write(self, table: Table, batch: Batch) -> None:
        self._admit(table, Right.ERASE_ROW if batch.action is Action.ERASE else Right.UPDATE_ROW)
        if not batch.rows:
            return
        _check_sizes(table, batch)
        view = self._view(table)
        view.batches.append(batch)
        if batch.action is not Action.ERASE:
            _check_unique_indexes(view, batch)

    def stay_open(self, text: str) -> None:
        """End a query without a commit. Its snapshot then comes from the coordinator, whose time its shards learn."""
        self.texts.append(text)
        if self.mode in (Mode.ONLINE, Mode.STALE):  # These have none: each query reads the latest rows.
            self.snapshot = None
            self._views.clear()
        for table, view in self._views.items():
            if view.was_read:
                self._shard_clocks.advance(table.entry.id, self._transactions.clock.now())

    async def commit(self, pause: float = 0) -> None:
        """Commit after so many seconds, in which others may break the locks, and return once the writes are visible."""
        single_shard = len(self._views) == 1 and all(view.is_on_one_shard() for view in self._views.values())
        self._transactions.open.add(self)
        try:
            if pause:
                await asyncio.sleep(pause)
            if not single_shard:
                await self._wait_for_invisible_writes()
        finally:
            self._transactions.open.discard(self)
        if self.has_writes:
            self._check_commit()
            self._apply(single_shard=single_shard)
            await self._wait_for_invisible_writes()

    async def _wait_for_invisible_writes(self) -> None:
        written = [table.entry.id for table, view in self._views.items() if view.batches]
        while delays := [
            one for table_id in written for one in self._shard_clocks.delays_of(table_id) if one.first_write
        ]:
            await delays[0].lifted.wait()

    def _check_commit(self) -> None:
        for table, view in self._views.items():
            if table.retired:
                raise _scheme_changed(table)
            if view.batches and table.is_overloaded():
                message = f"Kikimr cluster or one of its subsystems is overloaded. Table: `{table.entry.path}`"
                raise YdbError(Status.OVERLOADED, message, issue_code=_OVERLOADED)
            if view.locks_broken():
                message = f"Transaction locks invalidated. Table: `{table.entry.path}`"
                raise YdbError(Status.ABORTED, message, issue_code=_LOCKS_INVALIDATED)

    def _apply(self, *, single_shard: bool) -> None:
        with self._transactions.disk.transaction():
            now = self._transactions.clock.tick(single_shard=single_shard)
            for table, view in self._views.items():
                stamp = now
                if single_shard:
                    stamp = self._shard_clocks.stamp_single_shard(table.entry.id, now, blind=not view.was_read)
                self._shard_clocks.advance(table.entry.id, stamp.step)
                oldest_version = self._transactions.oldest_version(table)
                for batch in view.batches:
                    table.apply(batch, stamp, now.txid, oldest_version)


def _scheme_changed(table: Table) -> YdbError:
    return YdbError(Status.ABORTED, f"Table '{table.entry.path}' scheme changed.")


def _size(value: str | bytes | None) -> int:
    return len(value.encode() if isinstance(value, str) else value or b"")


def _check_sizes(table: Table, batch: Batch) -> None:
    """An index is a table too, whose key is its columns and then the primary key. Only strings count here."""
    longest = {
        at: _size(max(filter(None, map(operator.itemgetter(at), batch.rows)), key=len, default=b""))
        for at in batch.written
        if table.columns[at].type.kind in types.STRINGS | types.DOCUMENTS
    }
    if sum(longest.values()) <= _MAX_KEY_BYTES:
        return
    sizes = [("cell", max(longest.values()), _MAX_CELL_BYTES)]
    for ordering in (table.primary, *(index for index in table.indexes.values() if not index.asynchronous)):
        strings = longest.keys() & ordering.positions
        sizes.append(("key", max(sum(_size(row[at]) for at in strings) for row in batch.rows), _MAX_KEY_BYTES))
    for what, size, limit in sizes:
        if size > limit:
            message = f"Row {what} size of {size} bytes is larger than the allowed threshold {limit}"
            raise YdbError(Status.BAD_REQUEST, message)


def _check_unique_indexes(view: TableView, batch: Batch) -> None:
    primary = view.table.primary
    for index in view.table.indexes.values():
        if index.unique:
            for row in view.look_up(primary, set(map(primary.entry_of, batch.rows))):
                values = index.entry_of(row)[: len(index.columns)]
                if LEAST not in values and len(list(view.scan(index, Range.of_prefix(values)))) > 1:
                    raise conflict()
