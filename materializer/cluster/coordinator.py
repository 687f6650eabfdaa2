"""Every runner stands by for the coordinator's lock. Its holder reads the tables, plans, and writes the plan."""

import contextlib

import anyio
import attrs

from materializer.cluster.journal import Journal
from materializer.cluster.placement import Plan, Rules, live_runners, plan
from materializer.cluster.state import COORDINATOR, Snapshot, is_dictionary, presence
from materializer.cluster.status import remarks
from materializer.cluster.tables import Outdated, Tables, prepare
from materializer.config import ClusterSettings
from materializer.database import Backoff, TransientError
from materializer.database.switchboard import Switchboard
from materializer.definitions.source import DefinitionSource
from materializer.errors import MaterializerError
from materializer.store.store import Store

_LEAST_COMMAND_SECONDS = 60


class Coordinator:
    def __init__(
        self,
        store: Store,
        source: DefinitionSource,
        settings: ClusterSettings,
        runner: str,
        board: Switchboard,
        journal: Journal,
    ) -> None:
        self._store = store
        self._source = source
        self._runner = runner
        self._board = board
        self._journal = journal
        self._tables = Tables(store, settings)
        self._timing = settings
        self._moves_from = anyio.current_time() + self._timing.coord_startup_ms / 1000
        self._remarks: list[str] = []

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            try:
                async with self._store.lock(COORDINATOR, f"coordinator://{self._runner}"):
                    self._journal.info("it is the coordinator")
                    await self._lead(backoff)
            except Exception as error:  # The lock goes to another runner, which may fare better.
                self._journal.failed("cannot coordinate", error)
                await backoff.wait(error)
                await self._mend_tables()

    async def _lead(self, backoff: Backoff) -> None:
        while True:
            news = self._board.news
            try:
                pause = await self._round()
                backoff.reset()
            except Outdated:
                pause = backoff.next_pause()
            except TransientError as error:
                self._journal.failed("cannot coordinate", error)
                pause = backoff.next_pause(error)
            with anyio.move_on_after(pause):
                await news.wait()

    async def _round(self) -> float:
        """It returns the time until the next one."""
        timing, snapshot = self._timing, await self._tables.snapshot()
        period, until_moves = timing.scan_period_ms / 1000, self._moves_from - anyio.current_time()
        if snapshot.coordinators != [self._runner]:
            await self._tables.claim(self._runner, snapshot.coordinators)
        # After the snapshot: a runner takes its lock before it registers, so none is taken for dead while it joins.
        held = await self._board.held(presence(each.id) for each in snapshot.runners if each.is_ours)
        present = {each.id for each in snapshot.runners if presence(each.id) in held}
        live = live_runners(snapshot, present, timing.runner_timeout_ms / 1000, judge=self._runner)
        patience = max(_LEAST_COMMAND_SECONDS, 3 * self._store.lock_seconds + 2 * period)
        rules = Rules(timing.coord_runners_count, until_moves <= 0, patience)
        decided = plan(snapshot, live, rules)
        if decided != plan(snapshot, live, attrs.evolve(rules, may_move=False)):
            decided = plan(snapshot, live, attrs.evolve(rules, defined=await self._defined(snapshot)))
        self._remark(remarks(snapshot, live, timing))
        if decided == Plan():
            return min(period, decided.retry_in, until_moves if until_moves > 0 else period)
        try:
            await self._tables.apply(self._runner, snapshot, decided)
        finally:
            self._board.ring()  # A write that failed may have landed.
        for runner in decided.gone:
            self._journal.info(f"the runner {runner} is gone")
        for command in decided.commands:
            self._journal.info(f"command {command.number}: {command.kind} {command.job} on {command.runner}")
        return 0

    async def _defined(self, snapshot: Snapshot) -> set[str]:
        """A job reads the definitions as it starts, so a broken edit would make each move the end of a sound job."""
        try:
            handlers = (await self._source.read()).handlers
        except MaterializerError as error:
            self._journal.failed("no job is moved while the definitions cannot be read", error)
            return set()
        return {*handlers, *filter(is_dictionary, snapshot.all_jobs())}

    async def _mend_tables(self) -> None:
        """The jobs' own table is not made anew: an empty one would stop them all."""
        with contextlib.suppress(MaterializerError):
            if await self._store.db.describe_table(self._timing.jobs_table):
                await prepare(self._store, self._timing, afresh=True)

    def _remark(self, current: list[str]) -> None:
        for text in current:
            if text not in self._remarks:
                self._journal.warn(text)
        self._remarks = current
