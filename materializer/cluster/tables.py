"""The queries on the tables of JOB mode. Each method is safe to repeat, and all times are the database's."""

import functools
import math
from collections.abc import Mapping, Sequence

import attrs

from materializer.cluster.placement import KEPT_COMMANDS, Plan
from materializer.cluster.state import COORDINATOR, Command, JobRow, Kind, Placed, RunnerRow, ScanRow, Snapshot, Stage
from materializer.config import ClusterSettings
from materializer.database import Key
from materializer.definitions.lookup import DICTIONARY_JOB
from materializer.errors import DatabaseError
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import BOOL, COUNT, TEXT
from materializer.store.schema import ensure_job_tables
from materializer.store.store import Store

_NOTE, _JSON = Type("Utf8", optional=True), Type("JsonDocument", optional=True)
_NOW = "CurrentUtcTimestamp()"
_PENDING = "command_status IN ('CREATED'u, 'TAKEN'u)"
_COMMAND = "runner_id, command_no, command_type, job_name, target_name, job_settings, command_status, command_diag"
_READS_BATCH = "definitions LIKE '% AS BATCH,%' OR definitions LIKE '% AS BATCH;%'"
_OUTDATED = "ydbmv: the plan is outdated"
_TRIMMED_AT_ONCE = 1000
_SKEW_SECONDS = 30

_RUNNER, _NUMBER = Column("runner_id", TEXT), Column("command_no", COUNT)
_JOB, _VIEW = Column("job_name", TEXT), Column("target_name", TEXT)


class Outdated(Exception):
    """Another coordinator has taken over, or a command has been added or a job stopped since the plan was made."""


async def prepare(store: Store, cluster: ClusterSettings, *, afresh: bool = False) -> None:
    """Creates the missing tables. `afresh` also looks for those that were there before."""
    if afresh:
        store.distrust_tables()
    await store.ensure_tables()
    await ensure_job_tables(store.db, cluster)


def _command(row: Key, age: float | None = None) -> Command:
    runner, number, kind, job, view, settings, stage, diagnosis = row
    command = Command(runner, number, kind or "", job or "", view, settings, stage or "", diagnosis)
    if age is None or age < -_SKEW_SECONDS:
        # Operators write commands too. A failure that never aged would hold back its job's next start for ever.
        age = 0 if command.is_pending else math.inf
    return attrs.evolve(command, age=max(0, age))


class Tables:
    def __init__(self, store: Store, names: ClusterSettings) -> None:
        self._db = db = store.db
        self._jobs = quote(db.path(names.jobs_table))
        self._scans = quote(db.path(names.scans_table))
        self._runners = quote(db.path(names.runners_table))
        self._placed = quote(db.path(names.runner_jobs_table))
        self._commands = quote(db.path(names.commands_table))
        self._handlers = store.main.quoted("handlers")

    async def wanted(self) -> list[str]:
        """The jobs that should run."""
        [rows] = await self._db.read(Query(f"SELECT job_name, should_run FROM {self._jobs};"))
        return sorted(name for name, flag in rows.tuples() if flag is not False)

    async def snapshot(self, *, handlers: bool = True) -> Snapshot:
        """Where only the Java tool has run, our own table of `handlers` is not there to be read."""
        commands = f"SELECT {_COMMAND}, created_at FROM {self._commands}"
        query = Query(
            f"SELECT {_NOW} AS moment;\n"
            f"SELECT job_name, job_settings, should_run FROM {self._jobs};\n"
            f"SELECT runner_id, runner_identity, updated_at FROM {self._runners};\n"
            f"SELECT runner_id, job_name, job_settings FROM {self._placed};\n"
            f"SELECT job_name, target_name, scan_settings, accepted_at, runner_id, command_no FROM {self._scans};\n"
            f"{commands} VIEW ix_command_status WHERE {_PENDING};\n"
            f"{commands} VIEW ix_command_no ORDER BY command_no DESC LIMIT {KEPT_COMMANDS + 1};"
            + f"\nSELECT handler FROM {self._handlers} WHERE {_READS_BATCH};"
            * handlers
        )
        results = [rows.tuples() for rows in await self._db.read(query)]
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
            placed=tuple(Placed(*row) for row in sorted(placed)),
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

    async def inbox(self, runner: str) -> tuple[bool, set[str], list[Command]]:
        """Whether it is registered, the jobs that it is said to run, and its pending commands."""
        query = Query(
            f"SELECT runner_id FROM {self._runners} WHERE runner_id = $runner;\n"
            f"SELECT job_name FROM {self._placed} WHERE runner_id = $runner;\n"
            f"SELECT {_COMMAND} FROM {self._commands} VIEW ix_command_status WHERE {_PENDING} AND runner_id = $runner;",
            {"runner": TEXT},
        )
        own, placed, commands = (rows.tuples() for rows in await self._db.read(query, {"runner": runner}))
        return bool(own), {job for (job,) in placed} - {COORDINATOR}, [_command(row) for row in sorted(commands)]

    async def take(self, command: Command) -> None:
        query = Query(
            f"UPDATE {self._commands} SET command_status = 'TAKEN'u, created_at = COALESCE(created_at, {_NOW})"
            " WHERE runner_id = $runner AND command_no = $number AND command_status = 'CREATED'u;",
            {"runner": TEXT, "number": COUNT},
        )
        await self._db.write(query, {"runner": command.runner, "number": command.number})

    def _listing(self, runs: bool) -> str:
        if not runs:
            return f"DELETE FROM {self._placed} WHERE runner_id = $runner AND job_name = $job;"
        columns = "runner_id, job_name, job_settings, started_at"
        return f"UPSERT INTO {self._placed} ({columns}) VALUES ($runner, $job, $settings, {_NOW});"

    async def list_job(self, row: Placed, runs: bool) -> None:
        query = Query(self._listing(runs), {"runner": TEXT, "job": TEXT, "settings": _JSON})
        await self._db.write(query, {"runner": row.runner, "job": row.job, "settings": row.settings})

    async def finish(self, command: Command, error: str | None, settings: str | None) -> None:
        """One transaction has the outcome and the job's row, so that no plan sees one without the other."""
        changes_row = error is None and command.kind in (Kind.START, Kind.STOP)
        query = Query(
            f"UPDATE {self._commands} SET command_status = $stage, command_diag = $error"
            " WHERE runner_id = $runner AND command_no = $number;\n"
            + self._listing(command.kind == Kind.START)
            * changes_row,
            {"runner": TEXT, "number": COUNT, "stage": TEXT, "error": _NOTE, "job": TEXT, "settings": _JSON},
        )
        outcome = {"stage": str(Stage.SUCCESS if error is None else Stage.ERROR), "error": error, "settings": settings}
        await self._db.write(query, {"runner": command.runner, "number": command.number, "job": command.job, **outcome})

    # The coordinator's.

    async def claim(self, runner: str, former: Sequence[str]) -> None:
        for other in former:
            await self.list_job(Placed(other, COORDINATOR), runs=False)
        await self.list_job(Placed(runner, COORDINATOR), runs=True)

    async def apply(self, coordinator: str, snapshot: Snapshot, plan: Plan) -> None:
        """Each step checks that the plan still stands, so a coordinator that wakes from a freeze changes nothing."""
        guarded = functools.partial(self._write_as, coordinator, snapshot.last_number)

        async def write(body: str, **lists: tuple[tuple[Column, ...], Sequence[Key]]) -> None:
            query = Query(body, {name: columns for name, (columns, _) in lists.items()})
            await guarded(query, {name: rows for name, (_, rows) in lists.items()})

        if plan.gone or plan.reopened:
            orphaned = [(c.runner, c.number) for c in snapshot.commands if c.is_pending and c.runner in plan.gone]
            await write(
                f"DELETE FROM {self._runners} ON SELECT * FROM AS_TABLE($runners);\n"
                f"DELETE FROM {self._placed} ON SELECT * FROM AS_TABLE($placed);\n"
                f"DELETE FROM {self._commands} ON SELECT * FROM AS_TABLE($commands);\n"
                f"UPDATE {self._scans} ON SELECT job_name, target_name, Nothing(Timestamp?) AS accepted_at"
                " FROM AS_TABLE($scans);",
                runners=((_RUNNER,), [(runner,) for runner in plan.gone]),
                placed=((_RUNNER, _JOB), [(row.runner, row.job) for row in snapshot.placed if row.runner in plan.gone]),
                commands=((_RUNNER, _NUMBER), orphaned),
                scans=((_JOB, _VIEW), [(scan.job, scan.view) for scan in plan.reopened]),
            )
        for command in plan.overdue:
            query = Query(
                f"UPDATE {self._commands} SET command_status = 'ERROR'u,"
                " command_diag = 'The runner did not finish the command in time'u"
                f" WHERE runner_id = $runner AND command_no = $number AND {_PENDING};",
                {"runner": TEXT, "number": COUNT},
            )
            await guarded(query, {"runner": command.runner, "number": command.number})
        if plan.trim_below is not None:
            query = Query(
                f"DELETE FROM {self._commands} ON SELECT runner_id, command_no FROM {self._commands} VIEW ix_command_no"
                " WHERE command_no < $number AND command_status IN ('SUCCESS'u, 'ERROR'u)"
                f" ORDER BY command_no LIMIT {_TRIMMED_AT_ONCE};",
                {"number": COUNT},
            )
            await guarded(query, {"number": plan.trim_below})
        if plan.commands:
            more = (Column("command_type", TEXT), _JOB, Column("target_name", _NOTE), Column("job_settings", _JSON))
            await write(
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
                    [(c.runner, c.number, str(c.kind), c.job, c.target, c.settings) for c in plan.commands],
                ),
                scans=(
                    (_JOB, _VIEW, _RUNNER, _NUMBER),
                    [(c.job, c.target, c.runner, c.number) for c in plan.commands if c.kind == Kind.SCAN],
                ),
            )

    async def _write_as(self, coordinator: str, last: int, query: Query, values: Mapping[str, object]) -> None:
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
                raise Outdated from None
            raise
