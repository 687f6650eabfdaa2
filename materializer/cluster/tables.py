"""The queries on the tables of JOB mode. Each method is safe to repeat, and all times are the database's."""

import math
from collections.abc import Mapping, Sequence

import attrs

from materializer.cluster.placement import KEPT_COMMANDS, Plan
from materializer.cluster.state import (
    COORDINATOR,
    Command,
    CommandKind,
    CommandStatus,
    JobRow,
    PlacedJob,
    RunnerRow,
    ScanRow,
    Snapshot,
)
from materializer.config import ClusterSettings
from materializer.database import Key
from materializer.definitions.lookup import DICTIONARY_JOB
from materializer.errors import DatabaseError
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import BOOL, COUNT, TEXT
from materializer.store.schema import ensure_job_tables
from materializer.store.store import Store

_OPTIONAL_TEXT = Type("Utf8", optional=True)
_JSON = Type("JsonDocument", optional=True)
_NOW = "CurrentUtcTimestamp()"
_PENDING = "command_status IN ('CREATED'u, 'TAKEN'u)"
_COMMAND = "runner_id, command_no, command_type, job_name, target_name, job_settings, command_status, command_diag"
_READS_BATCH = "definitions LIKE '% AS BATCH,%' OR definitions LIKE '% AS BATCH;%'"
_OUTDATED = "ydbmv: the plan is outdated"
_TRIMMED_AT_ONCE = 1000
_SKEW_SECONDS = 30

_RUNNER = Column("runner_id", TEXT)
_NUMBER = Column("command_no", COUNT)
_JOB = Column("job_name", TEXT)
_VIEW = Column("target_name", TEXT)

_Write = tuple[Query, Mapping[str, object]]
"""A query and the values of its parameters."""


class OutdatedPlan(Exception):
    """The refusal of a plan: since it was made, the coordinator has changed, a command was added or a job stopped."""


@attrs.frozen
class Inbox:
    """What the tables hold for one runner: the jobs that it is said to run, and its pending commands."""

    is_registered: bool
    jobs: set[str]
    commands: list[Command]


async def ensure_cluster_tables(store: Store, cluster: ClusterSettings, *, recheck: bool = False) -> None:
    """Creates the missing tables. `recheck` also looks for those that were there before."""
    if recheck:
        store.distrust_tables()
    await store.ensure_tables()
    await ensure_job_tables(store.db, cluster)


def _command(row: Key, age: float | None = None) -> Command:
    runner, number, kind, job, view, settings, status, diagnosis = row
    command = Command(runner, number, kind or "", job or "", view, settings, status or "", diagnosis)
    if age is None or age < -_SKEW_SECONDS:
        # Operators write commands too. A failure that never aged would hold back its job's next start for ever.
        age = 0 if command.is_pending else math.inf
    return attrs.evolve(command, age=max(0, age))


def _write_of_lists(body: str, **lists: tuple[tuple[Column, ...], Sequence[Key]]) -> _Write:
    """A write whose parameters are lists, each given as its columns and its rows."""
    query = Query(body, {name: columns for name, (columns, _) in lists.items()})
    return query, {name: rows for name, (_, rows) in lists.items()}


class ClusterTables:
    """The five tables of JOB mode in one database."""

    def __init__(self, store: Store, names: ClusterSettings) -> None:
        db = store.db
        self._db = db
        self._jobs = quote(db.path(names.jobs_table))
        self._scans = quote(db.path(names.scans_table))
        self._runners = quote(db.path(names.runners_table))
        self._placed = quote(db.path(names.runner_jobs_table))
        self._commands = quote(db.path(names.commands_table))
        self._handlers = store.main.quoted("handlers")

    async def jobs_to_run(self) -> list[str]:
        [rows] = await self._db.read(Query(f"SELECT job_name, should_run FROM {self._jobs};"))
        return sorted(name for name, flag in rows.tuples() if flag is not False)

    async def snapshot(self, *, handlers: bool = True) -> Snapshot:
        """All the tables. Where only the Java tool has run, our own table of `handlers` is not there to be read."""
        commands = f"SELECT {_COMMAND}, created_at FROM {self._commands}"
        body = (
            f"SELECT {_NOW} AS moment;\n"
            f"SELECT job_name, job_settings, should_run FROM {self._jobs};\n"
            f"SELECT runner_id, runner_identity, updated_at FROM {self._runners};\n"
            f"SELECT runner_id, job_name, job_settings FROM {self._placed};\n"
            f"SELECT job_name, target_name, scan_settings, accepted_at, runner_id, command_no FROM {self._scans};\n"
            f"{commands} VIEW ix_command_status WHERE {_PENDING};\n"
            f"{commands} VIEW ix_command_no ORDER BY command_no DESC LIMIT {KEPT_COMMANDS + 1};"
        )
        if handlers:
            body += f"\nSELECT handler FROM {self._handlers} WHERE {_READS_BATCH};"
        results = [rows.tuples() for rows in await self._db.read(Query(body))]
        [(now,)], jobs, runners, placed, scans, pending, latest, *readers = results

        def age(moment: int) -> float:
            return float(now - moment) / 1e6

        found = {_command(row[:-1], None if row[-1] is None else age(row[-1])) for row in pending + latest}
        return Snapshot(
            jobs=tuple(JobRow(name, text, flag is not False) for name, text, flag in sorted(jobs)),
            runners=tuple(
                RunnerRow(name, who or "", math.inf if at is None else max(0, age(at)))
                for name, who, at in sorted(runners)
            ),
            placed=tuple(PlacedJob(*row) for row in sorted(placed)),
            commands=tuple(sorted(found, key=lambda each: (each.number, each.runner))),
            scans=tuple(
                ScanRow(job, view, text, at is not None, runner, number)
                for job, view, text, at, runner, number in sorted(scans)
            ),
            batch_readers=frozenset(name for rows in readers for (name,) in rows),
        )

    # The operator's.

    async def jobs(self) -> dict[str, str | None]:
        [rows] = await self._db.read(Query(f"SELECT job_name, job_settings FROM {self._jobs};"))
        return {name: text for name, text in rows.tuples()}  # noqa: C416

    async def set_job(self, job: str, settings: str | None, should_run: bool) -> None:
        query = Query(
            f"UPSERT INTO {self._jobs} (job_name, job_settings, should_run) VALUES ($job, $settings, $should_run);",
            {"job": TEXT, "settings": _JSON, "should_run": BOOL},
        )
        await self._db.write(query, {"job": job, "settings": settings, "should_run": should_run})

    async def remove_job(self, job: str) -> None:
        body = f"DELETE FROM {self._jobs} WHERE job_name = $job;\nDELETE FROM {self._scans} WHERE job_name = $job;"
        await self._db.write(Query(body, {"job": TEXT}), {"job": job})

    # A runner's.

    async def register(self, runner: str, identity: str) -> None:
        query = Query(
            f"DELETE FROM {self._placed} WHERE runner_id = $runner;\n"
            f"UPSERT INTO {self._runners} (runner_id, runner_identity, updated_at)"
            f" VALUES ($runner, $identity, {_NOW});",
            {"runner": TEXT, "identity": TEXT},
        )
        await self._db.write(query, {"runner": runner, "identity": identity})

    async def unregister(self, runner: str) -> None:
        body = "\n".join(f"DELETE FROM {table} WHERE runner_id = $runner;" for table in (self._placed, self._runners))
        await self._db.write(Query(body, {"runner": TEXT}), {"runner": runner})

    async def beat(self, runner: str, timeout: float) -> None:
        query = Query(f"UPDATE {self._runners} SET updated_at = {_NOW} WHERE runner_id = $runner;", {"runner": TEXT})
        await self._db.write(query, {"runner": runner}, timeout=timeout)

    async def inbox(self, runner: str) -> Inbox:
        query = Query(
            f"SELECT runner_id FROM {self._runners} WHERE runner_id = $runner;\n"
            f"SELECT job_name FROM {self._placed} WHERE runner_id = $runner;\n"
            f"SELECT {_COMMAND} FROM {self._commands} VIEW ix_command_status WHERE {_PENDING} AND runner_id = $runner;",
            {"runner": TEXT},
        )
        own, placed, commands = (rows.tuples() for rows in await self._db.read(query, {"runner": runner}))
        return Inbox(
            is_registered=bool(own),
            jobs={job for (job,) in placed} - {COORDINATOR},
            commands=[_command(row) for row in sorted(commands)],
        )

    async def take(self, command: Command) -> None:
        query = Query(
            f"UPDATE {self._commands} SET command_status = 'TAKEN'u, created_at = COALESCE(created_at, {_NOW})"
            " WHERE runner_id = $runner AND command_no = $number AND command_status = 'CREATED'u;",
            {"runner": TEXT, "number": COUNT},
        )
        await self._db.write(query, {"runner": command.runner, "number": command.number})

    def _placing(self, runs: bool) -> str:
        """The statement that adds or deletes the row which says that `$runner` runs `$job`."""
        if not runs:
            return f"DELETE FROM {self._placed} WHERE runner_id = $runner AND job_name = $job;"
        columns = "runner_id, job_name, job_settings, started_at"
        return f"UPSERT INTO {self._placed} ({columns}) VALUES ($runner, $job, $settings, {_NOW});"

    async def set_placed(self, row: PlacedJob, runs: bool) -> None:
        query = Query(self._placing(runs), {"runner": TEXT, "job": TEXT, "settings": _JSON})
        await self._db.write(query, {"runner": row.runner, "job": row.job, "settings": row.settings})

    async def finish(self, command: Command, error: str | None, settings: str | None) -> None:
        """Stores a command's outcome with the job's row, in one transaction, so that no plan sees only one."""
        body = (
            f"UPDATE {self._commands} SET command_status = $stage, command_diag = $error"
            " WHERE runner_id = $runner AND command_no = $number;\n"
        )
        if error is None and command.kind in (CommandKind.START, CommandKind.STOP):
            body += self._placing(runs=command.kind == CommandKind.START)
        query = Query(
            body,
            {"runner": TEXT, "number": COUNT, "stage": TEXT, "error": _OPTIONAL_TEXT, "job": TEXT, "settings": _JSON},
        )
        outcome = {
            "stage": str(CommandStatus.SUCCESS if error is None else CommandStatus.ERROR),
            "error": error,
            "settings": settings,
        }
        await self._db.write(query, {"runner": command.runner, "number": command.number, "job": command.job, **outcome})

    # The coordinator's.

    async def claim(self, runner: str, former: Sequence[str]) -> None:
        """Names `runner` as the coordinator, in place of the `former` ones."""
        for other in former:
            await self.set_placed(PlacedJob(other, COORDINATOR), runs=False)
        await self.set_placed(PlacedJob(runner, COORDINATOR), runs=True)

    async def apply(self, coordinator: str, snapshot: Snapshot, plan: Plan) -> None:
        """Writes a plan. Each step checks that it still stands, so a coordinator that was frozen changes nothing."""
        writes = []
        if plan.gone or plan.reopened:
            writes.append(self._dropping_runners(snapshot, plan))
        writes += map(self._failing_overdue, plan.overdue)
        if plan.trim_below is not None:
            writes.append(self._trimming_commands(plan.trim_below))
        if plan.commands:
            writes.append(self._issuing(plan.commands))
        for query, values in writes:
            await self._write_as(coordinator, snapshot.last_number, query, values)

    def _dropping_runners(self, snapshot: Snapshot, plan: Plan) -> _Write:
        """The write that deletes the rows of the runners that are gone, and reopens scans."""
        abandoned = [(c.runner, c.number) for c in snapshot.commands if c.is_pending and c.runner in plan.gone]
        return _write_of_lists(
            f"DELETE FROM {self._runners} ON SELECT * FROM AS_TABLE($runners);\n"
            f"DELETE FROM {self._placed} ON SELECT * FROM AS_TABLE($placed);\n"
            f"DELETE FROM {self._commands} ON SELECT * FROM AS_TABLE($commands);\n"
            f"UPDATE {self._scans} ON SELECT job_name, target_name, Nothing(Timestamp?) AS accepted_at"
            " FROM AS_TABLE($scans);",
            runners=((_RUNNER,), [(runner,) for runner in plan.gone]),
            placed=((_RUNNER, _JOB), [(row.runner, row.job) for row in snapshot.placed if row.runner in plan.gone]),
            commands=((_RUNNER, _NUMBER), abandoned),
            scans=((_JOB, _VIEW), [(scan.job, scan.view) for scan in plan.reopened]),
        )

    def _failing_overdue(self, command: Command) -> _Write:
        query = Query(
            f"UPDATE {self._commands} SET command_status = 'ERROR'u,"
            " command_diag = 'The runner did not finish the command in time'u"
            f" WHERE runner_id = $runner AND command_no = $number AND {_PENDING};",
            {"runner": TEXT, "number": COUNT},
        )
        return (query, {"runner": command.runner, "number": command.number})

    def _trimming_commands(self, below: int) -> _Write:
        query = Query(
            f"DELETE FROM {self._commands} ON SELECT runner_id, command_no FROM {self._commands} VIEW ix_command_no"
            " WHERE command_no < $number AND command_status IN ('SUCCESS'u, 'ERROR'u)"
            f" ORDER BY command_no LIMIT {_TRIMMED_AT_ONCE};",
            {"number": COUNT},
        )
        return (query, {"number": below})

    def _issuing(self, commands: Sequence[Command]) -> _Write:
        more = (
            Column("command_type", TEXT),
            _JOB,
            Column("target_name", _OPTIONAL_TEXT),
            Column("job_settings", _JSON),
        )
        return _write_of_lists(
            # Or a job could start after `stop_job` has found it stopped.
            f"SELECT Ensure(COUNT(*), COUNT(*) = 0ul, '{_OUTDATED}') AS unwanted FROM AS_TABLE($commands) AS c"
            f" LEFT JOIN {self._jobs} AS j ON j.job_name = c.job_name WHERE c.command_type = 'START'u"
            f" AND (j.should_run = false OR (j.job_name IS NULL AND c.job_name != '{DICTIONARY_JOB}'u));\n"
            # Not INSERT, whose own check would come before the guard that excludes a number in use.
            f"UPSERT INTO {self._commands} SELECT runner_id, command_no, command_type, job_name, target_name,"
            f" job_settings, {_NOW} AS created_at, 'CREATED'u AS command_status FROM AS_TABLE($commands);\n"
            f"UPDATE {self._scans} ON SELECT job_name, target_name, runner_id, command_no, {_NOW} AS accepted_at"
            " FROM AS_TABLE($scans);",
            commands=(
                (_RUNNER, _NUMBER, *more),
                [(c.runner, c.number, str(c.kind), c.job, c.target, c.settings) for c in commands],
            ),
            scans=(
                (_JOB, _VIEW, _RUNNER, _NUMBER),
                [(c.job, c.target, c.runner, c.number) for c in commands if c.kind == CommandKind.SCAN],
            ),
        )

    async def _write_as(self, coordinator: str, last: int, query: Query, values: Mapping[str, object]) -> None:
        """Writes, or raises OutdatedPlan if `coordinator` is replaced or a command is newer than number `last`."""
        guarded = Query(
            f"SELECT Ensure(COUNT(*), COUNT(*) = 1ul, '{_OUTDATED}') AS leads FROM {self._placed}"
            f" WHERE runner_id = $coordinator AND job_name = '{COORDINATOR}'u;\n"
            f"SELECT Ensure(COUNT(*), COUNT(*) = 0ul, '{_OUTDATED}') AS newer FROM {self._commands} VIEW ix_command_no"
            f" WHERE command_no > $last;\n{query.body}",
            {"coordinator": TEXT, "last": COUNT, **query.parameters},
        )
        try:
            await self._db.write(guarded, {"coordinator": coordinator, "last": last, **values})
        except DatabaseError as error:
            if _OUTDATED in str(error):
                raise OutdatedPlan from None
            raise
