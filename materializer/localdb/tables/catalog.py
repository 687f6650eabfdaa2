"""All the tables of the database, and the schema operations on them. Each is refused whole or done whole."""

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from materializer.localdb.namespace import Entry, Kind, absolute, parent_of
from materializer.localdb.protos import scheme_pb, table_pb, topic_pb
from materializer.localdb.rights import Right
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables import definition
from materializer.localdb.tables.columns import Column
from materializer.localdb.tables.definition import Description
from materializer.localdb.tables.store import Store
from materializer.localdb.tables.table import Table
from materializer.localdb.tables.transaction import Transactions
from materializer.localdb.topics.broker import Broker
from materializer.localdb.topics.topic import check_retention
from materializer.localdb.values.keys import picker
from materializer.localdb.values.types import Row

_SPACE = "tables"
_FIXED_PARTITIONS = (
    topic_pb.AUTO_PARTITIONING_STRATEGY_UNSPECIFIED,
    topic_pb.AUTO_PARTITIONING_STRATEGY_DISABLED,
)


class Catalog:
    """The tables of the database, by path, with the operations that create, alter, move and drop them."""

    def __init__(self, transactions: Transactions, broker: Broker) -> None:
        self.namespace = transactions.namespace
        self.broker = broker
        self.transactions = transactions
        self.version = 0  # grows with every change, so that compiled queries can tell that they are stale
        self.index_holds: list[Callable[[], None]] = []  # each is told of the index builds that it keeps from ending
        self._disk = transactions.disk
        self._clock = transactions.clock
        self._tables: dict[int, Table] = {}
        stored = {int(key): Description.FromString(value) for key, value in self._disk.items(_SPACE)}
        for entry in self.namespace.entries(Kind.TABLE):
            self._register(Table(entry, stored[entry.id], self._disk, defined_at=0))
        self.finish_index_builds()

    @property
    def tables(self) -> list[Table]:
        return list(self._tables.values())

    def find(self, path: str) -> Table | None:
        """A table as a query sees it: one that the caller may not describe is not there."""
        entry = self.namespace.find(path)
        return self._tables.get(entry.id) if entry and Right.DESCRIBE_SCHEMA in self.namespace.rights(entry) else None

    def get(self, path: str) -> Table:
        return self._tables[self.namespace.get(path, Kind.TABLE).id]

    def describe(self, entry: Entry) -> scheme_pb.Entry:
        described = self.namespace.describe(entry)
        if entry.kind is Kind.TABLE and self._tables[entry.id].column_store:
            described.type = scheme_pb.Entry.COLUMN_TABLE
        return described

    def create(self, request: table_pb.CreateTableRequest, owner: str) -> None:
        self.namespace.require_to_create(request.path, Right.CREATE_TABLE)
        if request.attributes:
            self.namespace.require_to_create(request.path, Right.WRITE_USER_ATTRIBUTES)
        description = definition.define(request)
        self.namespace.check_free(request.path, Kind.TABLE)
        with self._disk.transaction():
            self._install(self.namespace.create(request.path, Kind.TABLE, owner), description, ())

    def drop(self, path: str) -> None:
        table = self.get(path)
        self.namespace.require(table.entry, Right.REMOVE_SCHEMA)
        _check_unlocked(table)
        with self._disk.transaction():
            for feed in table.description.changefeeds:
                self.broker.drop(f"{table.entry.path}/{feed.name}")
            self.namespace.remove(path)
            table.erase()
            self._disk.delete(_SPACE, str(table.entry.id).encode())
        self._tables.pop(table.entry.id).retired = True
        self.version += 1

    def alter(self, request: table_pb.AlterTableRequest, owner: str) -> None:
        old = self.get(request.path)
        self.namespace.require(old.entry, _rights_to_alter(request))
        description = definition.altered(old.description, request)
        if not request.alter_attributes:
            _check_unlocked(old)
        if request.add_indexes and self.index_holds:
            self._begin_held_build(old, description)
        for feed in request.add_changefeeds:
            self._check_feed(old, feed)
        reshaped = bool(request.add_columns or request.drop_columns)
        with self._disk.transaction():
            for name in request.drop_changefeeds:
                self.broker.drop(f"{old.entry.path}/{name}")
            topics = [(feed, self._create_topic(old, feed, owner)) for feed in request.add_changefeeds]
            rows: Store | Iterable[Row] = old.store
            if reshaped or description.indexes != old.description.indexes:
                rows = _reshaped_rows(old, description, request.drop_columns)
            table = self._install(old.entry, description, rows)
            if reshaped:
                table.save_all()
            for feed, path in topics:
                if feed.initial_scan:
                    table.publish_all_rows(self.broker.get(path), self._clock.last)

    def finish_index_builds(self) -> None:
        for table in self.tables:
            if any(map(definition.is_building, table.description.indexes)):
                description = Description()
                description.CopyFrom(table.description)
                for index in description.indexes:
                    index.status = index.STATUS_READY
                self._install(table.entry, description, table.store.rows.values())

    def rename(self, moves: Sequence[table_pb.RenameTableItem]) -> None:
        """Make the moves in order, as one step."""
        self._check_moves(moves)
        with self._disk.transaction():
            for move in moves:
                if move.replace_destination:
                    self.drop(move.destination_path)
                table = self.get(move.source_path)
                self.namespace.move(move.source_path, move.destination_path)
                self._install(table.entry, table.description, table.store)

    def copy(self, items: Sequence[table_pb.CopyTableItem], owner: str) -> None:
        if not items or len({absolute(item.destination_path) for item in items}) < len(items):
            raise YdbError(Status.BAD_REQUEST, "Copying needs at least one table, and distinct destinations")
        for item in items:
            self.namespace.require(self.get(item.source_path).entry, Right.SELECT_ROW)
            self.namespace.require_to_create(item.destination_path, Right.CREATE_TABLE)
            self._check_destination(item.destination_path)
        with self._disk.transaction():
            for item in items:
                source = self.get(item.source_path)
                description = Description()
                description.CopyFrom(source.description)
                description.ClearField("changefeeds")
                description.ClearField("indexes")
                if not item.omit_indexes:
                    description.indexes.extend(one for one in source.description.indexes if one.name in source.indexes)
                entry = self.namespace.create(item.destination_path, Kind.TABLE, owner)
                table = self._install(entry, description, source.store.rows.values())
                table.serials.update(source.serials)
                table.save_all()

    def _begin_held_build(self, table: Table, description: Description) -> NoReturn:
        """Start to build the last index of a description. The statement times out, and the build goes on."""
        description.indexes[-1].status = table_pb.TableIndexDescription.STATUS_BUILDING
        self._install(table.entry, description, table.store)
        for holder in self.index_holds:
            holder()
        raise YdbError(Status.TIMEOUT, "Query did not complete within specified timeout")

    def _install(self, entry: Entry, description: Description, rows: Store | Iterable[Row]) -> Table:
        table = Table(entry, description, self._disk, self._clock.tick().txid, rows)
        if previous := self._tables.get(entry.id):
            previous.retired = True
            table.serials = previous.serials
        self._disk.put(_SPACE, str(entry.id).encode(), description.SerializeToString())
        self._register(table)
        return table

    def _register(self, table: Table) -> None:
        names = [feed.name for feed in table.description.changefeeds]
        table.connect_feeds({name: self.broker.get(f"{table.entry.path}/{name}") for name in names})
        self._tables[table.entry.id] = table
        self.version += 1

    def _check_feed(self, table: Table, feed: table_pb.Changefeed) -> None:
        self.namespace.check_free(f"{table.entry.path}/{feed.name}", Kind.TOPIC)
        if feed.HasField("retention_period"):
            check_retention(feed.retention_period.seconds)
        settings = feed.topic_partitioning_settings
        automatic = settings.auto_partitioning_settings.strategy not in _FIXED_PARTITIONS
        if automatic and 0 < settings.max_active_partitions < settings.min_active_partitions:
            raise YdbError(Status.BAD_REQUEST, "The minimum count of a topic's partitions is above the maximum")
        # YDB divides the first key column's range evenly, even where auto-partitioning will not use the result.
        first_key = table.columns[table.key[0]].type.kind
        if settings.min_active_partitions > 1 and first_key not in ("Uint32", "Uint64"):
            message = f"Unsupported first key column type {first_key}, only Uint32 and Uint64 are supported"
            raise YdbError(Status.BAD_REQUEST, message)

    def _create_topic(self, table: Table, feed: table_pb.Changefeed, owner: str) -> str:
        settings = feed.topic_partitioning_settings
        topic = self.broker.create(
            f"{table.entry.path}/{feed.name}",
            shards=len(table.shard_bounds) + 1,
            partitions=settings.min_active_partitions or None,
            max_partitions=settings.max_active_partitions or None,
            retention=feed.retention_period.seconds or None,
            barrier_interval=feed.resolved_timestamps_interval.seconds or None,
            auto_partitioning=settings.auto_partitioning_settings.strategy not in _FIXED_PARTITIONS,
            owner=owner,
        )
        return topic.path

    def _check_destination(self, path: str) -> None:
        self.namespace.check_free(path, Kind.TABLE)
        self.namespace.get(parent_of(absolute(path)))

    def _check_moves(self, moves: Sequence[table_pb.RenameTableItem]) -> None:
        """Raise what any of the moves would, before the first is made."""
        if not moves:
            raise YdbError(Status.BAD_REQUEST, "No tables to rename")
        tables = {table.entry.path: table for table in self._tables.values()}
        for move in moves:
            source = absolute(move.source_path)
            destination = absolute(move.destination_path)
            if move.replace_destination:
                if destination not in tables:
                    message = f"Check failed: path: '{destination}', error: no table to replace"
                    raise YdbError(Status.SCHEME_ERROR, message)
                _check_unlocked(tables[destination])
                self.namespace.require(tables.pop(destination).entry, Right.REMOVE_SCHEMA)
            if source not in tables:
                raise YdbError(Status.SCHEME_ERROR, f"Check failed: path: '{source}', error: path hasn't been resolved")
            self.namespace.require(tables[source].entry, Right.SELECT_ROW | Right.REMOVE_SCHEMA)
            self.namespace.require_to_create(destination, Right.CREATE_TABLE)
            _check_unlocked(tables[source])
            if tables[source].description.changefeeds:
                raise YdbError(Status.PRECONDITION_FAILED, "Cannot move table with cdc streams")
            if destination in tables:
                raise YdbError(Status.SCHEME_ERROR, f"Check failed: path: '{destination}', error: path exist")
            existing = self.namespace.find(destination)
            if existing is None or existing.kind is not Kind.TABLE:
                self._check_destination(destination)
            tables[destination] = tables.pop(source)


def _check_unlocked(table: Table) -> None:
    if any(map(definition.is_building, table.description.indexes)):
        message = f"Check failed: path: '{table.entry.path}', error: path has been locked by tx: {table.defined_at}"
        raise YdbError(Status.OVERLOADED, message)


def _rights_to_alter(request: table_pb.AlterTableRequest) -> Right:
    if request.alter_attributes:
        return Right.WRITE_USER_ATTRIBUTES
    if request.add_indexes:
        return Right.ALTER_SCHEMA | Right.DESCRIBE_SCHEMA
    return Right.ALTER_SCHEMA


def _reshaped_rows(old: Table, description: Description, dropped: Sequence[str]) -> Iterable[Row]:
    kept = [at for at, column in enumerate(old.columns) if column.name not in dropped]
    added = tuple(Column.described_by(meta).default for meta in description.columns[len(kept) :])
    return (row + added for row in map(picker(kept), old.store.rows.values()))
