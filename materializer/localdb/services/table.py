"""The Table service. As in YDB, its schema calls do not look at the session."""

import itertools
from collections import Counter

from materializer.localdb.protos import table_pb
from materializer.localdb.rights import Right
from materializer.localdb.rpc import Caller
from materializer.localdb.status import invalid, unsupported
from materializer.localdb.tables import bulk
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.tables.sessions import Sessions
from materializer.localdb.tables.table import Table
from materializer.localdb.values import wire
from materializer.localdb.yql.runner import Outcome, Runner

_MAX_RESULT_ROWS = 1000
_DEFAULT_FAMILY = table_pb.ColumnFamily(name="default", compression=table_pb.ColumnFamily.COMPRESSION_NONE)


class TableService:
    """The methods of `Ydb.Table.V1.TableService`: schema calls, BulkUpsert and queries with whole results."""

    def __init__(self, catalog: Catalog, runner: Runner, sessions: Sessions) -> None:
        self._catalog = catalog
        self._namespace = catalog.namespace
        self._runner = runner
        self._sessions = sessions

    async def create_session(
        self, request: table_pb.CreateSessionRequest, caller: Caller
    ) -> table_pb.CreateSessionResult:
        return table_pb.CreateSessionResult(session_id=self._sessions.create().id)

    async def delete_session(self, request: table_pb.DeleteSessionRequest, caller: Caller) -> None:
        self._sessions.close(self._sessions.get(request.session_id))

    async def keep_alive(self, request: table_pb.KeepAliveRequest, caller: Caller) -> table_pb.KeepAliveResult:
        busy = self._sessions.get(request.session_id).busy
        return table_pb.KeepAliveResult(session_status="SESSION_STATUS_BUSY" if busy else "SESSION_STATUS_READY")

    async def create_table(self, request: table_pb.CreateTableRequest, caller: Caller) -> None:
        """Create a table. Unlike the statement in the Query service, this accepts one that exists."""
        self._namespace.require_to_create(request.path, Right.CREATE_TABLE)
        if self._catalog.find(request.path) is None:
            self._catalog.create(request, caller.user)

    async def alter_table(self, request: table_pb.AlterTableRequest, caller: Caller) -> None:
        self._catalog.alter(request, caller.user)

    async def drop_table(self, request: table_pb.DropTableRequest, caller: Caller) -> None:
        self._catalog.drop(request.path)

    async def rename_tables(self, request: table_pb.RenameTablesRequest, caller: Caller) -> None:
        self._catalog.rename(request.tables)

    async def copy_tables(self, request: table_pb.CopyTablesRequest, caller: Caller) -> None:
        self._catalog.copy(request.tables, caller.user)

    async def copy_table(self, request: table_pb.CopyTableRequest, caller: Caller) -> None:
        item = table_pb.CopyTableItem(source_path=request.source_path, destination_path=request.destination_path)
        self._catalog.copy([item], caller.user)

    async def describe_table(
        self, request: table_pb.DescribeTableRequest, caller: Caller
    ) -> table_pb.DescribeTableResult:
        table = self._catalog.get(self._namespace.get_to_describe(request.path).path)
        result = table_pb.DescribeTableResult()
        result.CopyFrom(table.description)
        result.self.CopyFrom(self._catalog.describe(table.entry))
        if not table.column_store and all(family.name != "default" for family in result.column_families):
            result.column_families.insert(0, _DEFAULT_FAMILY)
        if not request.include_shard_key_bounds or Right.SELECT_ROW not in self._namespace.rights(table.entry):
            result.ClearField("shard_key_bounds")
        if request.include_table_stats:
            result.table_stats.CopyFrom(_statistics(table, by_partition=request.include_partition_stats))
        return result

    async def bulk_upsert(self, request: table_pb.BulkUpsertRequest, caller: Caller) -> table_pb.BulkUpsertResult:
        if request.WhichOneof("data_format"):
            raise unsupported("BulkUpsert of Arrow or CSV data")
        table = self._catalog.get(request.table)
        self._namespace.require(table.entry, Right.UPDATE_ROW)
        transaction = self._catalog.transactions.begin()
        transaction.write(table, bulk.batch_of(table, request.rows))
        await transaction.commit()
        return table_pb.BulkUpsertResult()

    async def execute_scheme_query(self, request: table_pb.ExecuteSchemeQueryRequest, caller: Caller) -> None:
        with self._sessions.use(request.session_id) as session, session.transaction_of(None) as current:
            if self._runner.prepare(request.yql_text, {}).steps:
                raise invalid("Data operations can't be performed in scheme query")
            await self._runner.run(request.yql_text, {}, current, caller.user, Outcome())

    async def prepare_data_query(
        self, request: table_pb.PrepareDataQueryRequest, caller: Caller
    ) -> table_pb.PrepareQueryResult:
        """Check a query, and give its text as its id, so that there is nothing to keep or to evict."""
        with self._sessions.use(request.session_id):
            declared = self._runner.prepare(request.yql_text, {}, ansi_in=False).compilation.parameters
        parameter_types = {name: wire.write_type(of) for name, of in declared.items()}
        return table_pb.PrepareQueryResult(query_id=request.yql_text, parameters_types=parameter_types)

    async def execute_data_query(
        self, request: table_pb.ExecuteDataQueryRequest, caller: Caller
    ) -> table_pb.ExecuteQueryResult:
        text = request.query.yql_text or request.query.id
        outcome = Outcome()
        with self._sessions.use(request.session_id) as session, session.transaction_of(request.tx_control) as current:
            if self._runner.prepare(text, request.parameters, ansi_in=False).scheme_changes:
                raise invalid("Scheme operations can't be performed in data query")
            await self._runner.run(text, request.parameters, current, caller.user, outcome, ansi_in=False)
        reply = table_pb.ExecuteQueryResult(tx_meta=table_pb.TransactionMeta(id=current.id))
        for names, column_types, rows in outcome.results:
            result_set = reply.result_sets.add(truncated=len(rows) > _MAX_RESULT_ROWS)
            wire.write_rows(result_set, names, column_types, rows[:_MAX_RESULT_ROWS])
        if request.collect_stats > table_pb.QueryStatsCollection.STATS_COLLECTION_NONE:
            reply.query_stats.CopyFrom(outcome.statistics())
        return reply

    async def begin_transaction(
        self, request: table_pb.BeginTransactionRequest, caller: Caller
    ) -> table_pb.BeginTransactionResult:
        with self._sessions.use(request.session_id) as session:
            begun = session.begin(request.tx_settings)
            return table_pb.BeginTransactionResult(tx_meta=table_pb.TransactionMeta(id=begun.id))

    async def commit_transaction(
        self, request: table_pb.CommitTransactionRequest, caller: Caller
    ) -> table_pb.CommitTransactionResult:
        with self._sessions.use(request.session_id) as session:
            await session.take(request.tx_id).commit()
        return table_pb.CommitTransactionResult()

    async def rollback_transaction(self, request: table_pb.RollbackTransactionRequest, caller: Caller) -> None:
        with self._sessions.use(request.session_id) as session:
            session.take(request.tx_id)


def _statistics(table: Table, *, by_partition: bool) -> table_pb.TableStats:
    shards = len(table.shard_bounds) + 1
    stats = table_pb.TableStats(rows_estimate=len(table.store.rows), partitions=shards)
    if sample := list(itertools.islice(table.store.rows.values(), 100)):
        stats.store_size = len(repr(sample)) * stats.rows_estimate // len(sample)
    stats.creation_time.FromMilliseconds(table.entry.created_at.step)
    if by_partition:
        counts = Counter(map(table.shard_of, table.store.rows.values()))
        stats.partition_stats.extend(table_pb.PartitionStats(rows_estimate=counts[at]) for at in range(shards))
    return stats
