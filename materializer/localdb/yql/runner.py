"""Runs query texts in transactions, for the Query and Table services alike."""

import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from materializer.localdb.faults import CallFaults
from materializer.localdb.options import DATABASE, Options
from materializer.localdb.protos import query_stats_pb, value_pb
from materializer.localdb.rights import restricted_user
from materializer.localdb.status import Status, YdbError, invalid
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.tables.sessions import QueryTransaction
from materializer.localdb.tables.transaction import Mode, Transaction
from materializer.localdb.values import wire
from materializer.localdb.values.types import Row, Type
from materializer.localdb.yql import parser
from materializer.localdb.yql.execution import Execution, Usage
from materializer.localdb.yql.log import QueryLog
from materializer.localdb.yql.program import Program, compile_program

Parameters = Mapping[str, value_pb.TypedValue]

_CACHED_PROGRAMS = 1000
# A commit that does not pause cannot lose a race, so however many writers contend, a few retries get each one through.
_PAUSED_SHARE = 0.2
_PAUSE_SECONDS = 0.002
_MAX_PARAMETER_BYTES = 50 * 2**20


class Result(NamedTuple):
    """The columns and rows that one statement gives."""

    names: Sequence[str]
    types: Sequence[Type]
    rows: list[Row]


@attrs.frozen
class Outcome:
    """What a query has given and cost so far. It is filled in as the query runs."""

    results: list[Result] = attrs.Factory(list)
    usage: Usage = attrs.Factory(Usage)

    def statistics(self) -> query_stats_pb.QueryStats:
        stats = query_stats_pb.QueryStats()
        usage = self.usage
        phase = stats.query_phases.add()
        for name in sorted({*usage.rows_read, *usage.rows_updated, *usage.rows_deleted}):
            access = phase.table_access.add(name=f"{DATABASE}/{name}")
            access.reads.rows = usage.rows_read[name]
            access.updates.rows = usage.rows_updated[name]
            access.deletes.rows = usage.rows_deleted[name]
        return stats


class Runner:
    """The entry to YQL: it compiles query texts, caches the programs, runs them and logs them."""

    def __init__(self, options: Options, catalog: Catalog, faults: CallFaults) -> None:
        parser.warm_up()
        self.log = QueryLog()
        self._catalog = catalog
        self._require_declare = options.require_declare
        self._join_limit_bytes = options.join_limit_bytes
        self._rng = random.Random(options.seed)
        self._pause_rng = random.Random(options.seed)
        self._faults = faults
        self._programs: dict[tuple[str | None, str, bool], Program] = {}  # by user, who may not see every table
        self._schema_version = (catalog.version, catalog.namespace.version)

    def prepare(self, text: str, parameters: Parameters, *, ansi_in: bool = True) -> Program:
        """The Query service turns the standard's IN on for every query, and the Table service does not."""
        if not text:
            raise YdbError(Status.BAD_REQUEST, "Empty query text")
        schema_version = (self._catalog.version, self._catalog.namespace.version)
        if self._schema_version != schema_version:
            self._schema_version = schema_version
            # The change may have taken a restricted user's rights away, so none of their programs is kept.
            self._programs = {key: old for key, old in self._programs.items() if key[0] is None and old.is_current()}
        key = (restricted_user.get(), text, ansi_in)
        program = self._programs.pop(key, None)
        if program is None or any(
            name not in parameters or wire.read_type(parameters[name].type) != of
            for name, of in program.compilation.undeclared.items()
        ):
            program = compile_program(text, self._catalog, {} if self._require_declare else parameters, ansi_in=ansi_in)
        self._programs[key] = program
        if len(self._programs) > _CACHED_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        return program

    async def run(
        self,
        text: str,
        parameters: Parameters,
        current: QueryTransaction,
        user: str,
        outcome: Outcome,
        *,
        ansi_in: bool = True,
    ) -> None:
        """Run a query, and commit unless its transaction stays open. Only the commit awaits.

        After an error, `outcome` holds the results of the statements before it.
        """
        try:
            program = self.prepare(text, parameters, ansi_in=ansi_in)
            for change in program.scheme_changes:
                change(user)
            self._execute(program, parameters, current, outcome, self._faults.time_of(text))
            if current.id:
                current.transaction.stay_open(text)
            else:
                await current.transaction.commit(self._pause_before_commit(text, current.transaction))
        except YdbError as error:
            self.log.add(text, error.status, outcome.usage)
            raise
        self.log.add(text, Status.SUCCESS, outcome.usage)

    def _pause_before_commit(self, text: str, transaction: Transaction) -> float:
        """Seconds in which others can change what a query has read."""
        if not (transaction.has_reads and transaction.has_writes):
            return 0
        if forced := self._faults.commit_delay(text):
            return forced
        return _PAUSE_SECONDS if self._pause_rng.random() < _PAUSED_SHARE else 0

    def _execute(
        self, program: Program, parameters: Parameters, current: QueryTransaction, outcome: Outcome, now: int
    ) -> None:
        _check_mode(program, current.transaction.mode)
        values = _bind(program.compilation.parameters, parameters)
        x = Execution(current.transaction, values, self._rng, outcome.usage, now, self._join_limit_bytes)
        for step in program.steps:
            rows = step.rows(x)
            if step.names:
                if not step.ordered:
                    rows = list(rows)
                    self._rng.shuffle(rows)
                outcome.results.append(Result(step.names, step.types, rows))


def _check_mode(program: Program, mode: Mode) -> None:
    if program.write_verbs and mode is not Mode.SERIALIZABLE:
        raise invalid(f"Operation '{program.write_verbs[0].title()}' can't be performed in read only transaction")
    if program.compilation.reads_async_index and mode is not Mode.STALE:
        raise YdbError(
            Status.PRECONDITION_FAILED,
            "Read operation can be performed on async index table only with StaleRO isolation level",
        )
    if mode in (Mode.ONLINE, Mode.STALE) and any(table.column_store for table, _, _ in program.compilation.reads):
        message = (
            "Read from column-oriented tables is not supported in Online Read-Only or Stale Read-Only transaction modes"
        )
        raise YdbError(Status.PRECONDITION_FAILED, message)


def _bind(declared: Mapping[str, Type], given: Parameters) -> dict[str, Any]:
    if sum(given[name].ByteSize() for name in given) > _MAX_PARAMETER_BYTES:
        raise YdbError(Status.BAD_REQUEST, f"Query parameters size exceeds limit ({_MAX_PARAMETER_BYTES}b)")
    values: dict[str, Any] = {}
    for name, expected in declared.items():
        if name in given:
            actual, values[name] = wire.read_typed(given[name])
            if actual != expected:
                raise YdbError(
                    Status.BAD_REQUEST, f"Parameter {name} type mismatch, expected: {expected}, actual: {actual}"
                )
        elif expected.nullable:
            values[name] = None
        else:
            raise YdbError(Status.BAD_REQUEST, f"Missing value for parameter: {name}")
    return values
