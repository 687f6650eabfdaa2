"""`Coordinator`: the loop that reads the cluster's tables, plans, and writes the plan."""

import contextlib

import anyio
import attrs

from materializer.cluster.placement import Plan, Rules, live_runners, plan
from materializer.cluster.runner_log import RunnerLog
from materializer.cluster.state import COORDINATOR, Snapshot, presence_lock
from materializer.cluster.status import cluster_warnings
from materializer.cluster.tables import ClusterTables, OutdatedPlan, ensure_cluster_tables
from materializer.config import ClusterSettings
from materializer.database import Backoff, TransientError
from materializer.database.notifier import Bell
from materializer.definitions.lookup import is_dictionary_job
from materializer.definitions.source import DefinitionSource
from materializer.errors import MaterializerError
from materializer.store import channels
from materializer.store.store import Store

_LEAST_COMMAND_SECONDS = 60


class Coordinator:
    """One runner's coordinator. Every runner has one, and all but the holder of the lock stand by."""

    def __init__(
        self,
        store: Store,
        source: DefinitionSource,
        settings: ClusterSettings,
        runner: str,
        log: RunnerLog,
    ) -> None:
        self._store = store
        self._source = source
        self._runner = runner
        self._log = log
        self._tables = ClusterTables(store, settings)
        self._settings = settings
        self._moves_from = anyio.current_time() + self._settings.coord_startup_ms / 1000
        self._warnings: list[str] = []

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            try:
                async with self._store.lock(COORDINATOR, f"coordinator://{self._runner}"):
                    self._log.info("it is the coordinator")
                    with self._store.notifier.listening(channels.CLUSTER) as bell:
                        await self._lead(bell, backoff)
            except Exception as error:  # The lock goes to another runner, which may fare better.
                self._log.failed("cannot coordinate", error)
                await backoff.wait(error)
                await self._restore_tables()

    async def _lead(self, bell: Bell, backoff: Backoff) -> None:
        while True:
            try:
                pause = await self._round(bell)
                backoff.reset()
            except OutdatedPlan:
                pause = backoff.next_pause()
            except TransientError as error:
                self._log.failed("cannot coordinate", error)
                pause = backoff.next_pause(error)
            await bell.wait(anyio.current_time() + pause)

    async def _round(self, bell: Bell) -> float:
        """Makes one plan and writes it. Returns the seconds until the next round."""
        snapshot = await self._tables.snapshot()
        period = self._settings.scan_period_ms / 1000
        until_moves = self._moves_from - anyio.current_time()
        if snapshot.coordinators != [self._runner]:
            await self._tables.claim(self._runner, snapshot.coordinators)
        live = await self._live_runners(snapshot, bell)
        rules = Rules(
            least_runners=self._settings.coord_runners_count,
            may_move=until_moves <= 0,
            command_seconds=max(_LEAST_COMMAND_SECONDS, 3 * self._store.lock_seconds + 2 * period),
        )
        decided = await self._plan(snapshot, live, rules)
        self._log_new_warnings(cluster_warnings(snapshot, live, self._settings))
        if decided == Plan():
            return min(period, decided.retry_in, until_moves if until_moves > 0 else period)
        try:
            await self._tables.apply(self._runner, snapshot, decided)
        finally:
            self._store.notifier.notify(channels.CLUSTER)  # A write that failed may have landed.
        for runner in decided.gone:
            self._log.info(f"the runner {runner} is gone")
        for command in decided.commands:
            self._log.info(f"command {command.number}: {command.kind} {command.job} on {command.runner}")
        return 0

    async def _live_runners(self, snapshot: Snapshot, bell: Bell) -> set[str]:
        # After the snapshot: a runner takes its lock before it registers, so none is taken for dead while it joins.
        locks = [presence_lock(each.id) for each in snapshot.runners if each.is_ours]
        held = await self._store.notifier.holders(locks, bell)
        present = {each.id for each in snapshot.runners if presence_lock(each.id) in held}
        return live_runners(snapshot, present, self._settings.runner_timeout_ms / 1000, judge=self._runner)

    async def _plan(self, snapshot: Snapshot, live: set[str], rules: Rules) -> Plan:
        """The plan, for which the definitions are read only if it would move a job."""
        decided = plan(snapshot, live, rules)
        if decided == plan(snapshot, live, attrs.evolve(rules, may_move=False)):
            return decided
        return plan(snapshot, live, attrs.evolve(rules, defined=await self._defined_jobs(snapshot)))

    async def _defined_jobs(self, snapshot: Snapshot) -> set[str]:
        """The jobs that the definitions have, or none if they cannot be read.

        A job reads the definitions as it starts, so a broken edit would make each move the end of a sound job.
        """
        try:
            handlers = (await self._source.read()).handlers
        except MaterializerError as error:
            self._log.failed("no job is moved while the definitions cannot be read", error)
            return set()
        return {*handlers, *filter(is_dictionary_job, snapshot.all_jobs())}

    async def _restore_tables(self) -> None:
        """Creates the missing tables, unless that of the jobs is among them: an empty one would stop them all."""
        with contextlib.suppress(MaterializerError):
            if await self._store.db.describe_table(self._settings.jobs_table):
                await ensure_cluster_tables(self._store, self._settings, recheck=True)

    def _log_new_warnings(self, current: list[str]) -> None:
        for text in current:
            if text not in self._warnings:
                self._log.warn(text)
        self._warnings = current
