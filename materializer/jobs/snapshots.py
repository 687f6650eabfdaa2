"""`Snapshots`: reading what is deployed and who runs it, for waits, `status` and commands."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping

import attrs

from materializer.definitions.lookup import DICTIONARY_JOB, handler_of
from materializer.definitions.source import DefinitionSource
from materializer.deployment.assembly import NO_DEFINITIONS
from materializer.deployment.sight import definitions_in_sight, handlers_in_sight, handlers_with_views
from materializer.deployment.snapshot import Owner, Snapshot
from materializer.deployment.stored import FileScripts, StoredDeployment
from materializer.deployment.table import NO_FILE, decoded, read_deployment
from materializer.errors import ConfigError, DefinitionError
from materializer.jobs.handler_kind import running_handler
from materializer.jobs.kinds import Mode
from materializer.jobs.local_jobs import LocalJobs
from materializer.language.syntax import Definitions
from materializer.store.handlers import HandlerRow, HandlerTable
from materializer.store.scripts import parse_if_known
from materializer.store.store import Store

ClusterJobs = Callable[[], Awaitable[list[str]]]
"""Gives the handlers that a cluster is to run."""


class Snapshots:
    """The reader of snapshots for one connection. `latest` is the last that it has given."""

    def __init__(self, store: Store, source: DefinitionSource, local: LocalJobs) -> None:
        self.latest: Snapshot | None = None
        self._store = store
        self._handlers = HandlerTable(store)
        self._source = source
        self._local = local
        self._cluster_jobs: ClusterJobs | None = None
        self._known_scripts = (NO_DEFINITIONS, NO_FILE)
        self._known_local: tuple[object, Snapshot] | None = None

    @contextlib.contextmanager
    def as_runner(self, cluster_jobs: ClusterJobs) -> Iterator[None]:
        """While the block runs, this process answers for all of a cluster's jobs, and not only for its own."""
        self._cluster_jobs = cluster_jobs
        try:
            yield
        finally:
            self._cluster_jobs = None

    async def cluster_jobs(self) -> list[str]:
        return await self._cluster_jobs() if self._cluster_jobs else []

    def own_handlers(self, snapshot: Snapshot) -> list[str] | None:
        """The handlers that this process answers for, or None if it does not run any by itself.

        A runner answers for all of its cluster's, since its share may change. So it may answer for none.
        """
        if self._cluster_jobs is None:
            return [job.name for job in self._local if job.mode is Mode.SERVICE and job.name != DICTIONARY_JOB] or None
        if not snapshot.jobs:
            return []
        return [name for name in snapshot.jobs if name in snapshot.definitions.handlers] or None

    async def read(self, *, trusts_local: bool = False) -> Snapshot:
        """With `trusts_local`, nothing more is read if this process keeps all the views of its file."""
        jobs = await self.cluster_jobs()
        file = await self._configured()
        if trusts_local and file and (snapshot := await self._of_local_jobs(file, jobs)):
            self.latest = snapshot
            return snapshot
        self.latest = await self._read_stored(file, jobs)
        return self.latest

    async def read_all(self) -> Snapshot:
        """The snapshot of a process that has no file, in which every handler that has run is in sight."""
        return await self._read_stored(None, (), may_be_empty=True)

    async def _read_stored(
        self, file: Definitions | None, jobs: Collection[str], *, may_be_empty: bool = False
    ) -> Snapshot:
        # The owners come first: one that is seen running has made its change to the deployment.
        local_owners, local_runs = self._local_owners()
        rows = await self._handlers.read()
        stored = await read_deployment(self._store, rows)
        if file:
            names = handlers_in_sight(stored, self._scripts(file), jobs)
        elif not (names := sorted(handlers_with_views(stored).intersection(rows))) and not may_be_empty:
            advice = "pass --definitions, or -c with a configuration"
            raise ConfigError(f"No handler has run in {self._store.db.name} yet, or none has a view left: {advice}")
        owners, runs = await self._reported_owners({name: rows[name] for name in names if name in rows}, local_owners)
        return await self._snapshot(stored, file, names, owners | local_owners, runs | local_runs, jobs)

    async def definitions(self) -> Definitions:
        return (await self.read()).definitions

    async def with_keeper(self, view: str) -> tuple[Snapshot, str]:
        """A snapshot, and the handler that keeps a view or would. It raises an error if there is none."""
        snapshot = await self.read()
        if view not in snapshot.definitions.views and view in snapshot.addresses:
            raise ConfigError(f"Nobody keeps the view {view}: {snapshot.locate(view).reason}")
        return snapshot, handler_of(snapshot.definitions, view).name

    async def _configured(self) -> Definitions | None:
        """This process's definitions. Its jobs keep those that they were started with, whatever becomes of the file.

        In a cluster each job reads the file as it starts, so those of other runners may be newer than any here.
        """
        if self._cluster_jobs:
            with contextlib.suppress(ConfigError, DefinitionError):
                return await self._source.read()
        if own := self._local.latest_definitions:
            return own
        return await self._source.read() if self._source.is_configured else None

    def _scripts(self, file: Definitions) -> FileScripts:
        if file is not self._known_scripts[0]:
            self._known_scripts = (file, FileScripts.of(file, self._store.db.path))
        return self._known_scripts[1]

    def _local_owners(self) -> tuple[dict[str, Owner], dict[str, Definitions]]:
        owners = {}
        runs = {}
        for job in (job for job in self._local if job.owns):
            owners[job.name] = Owner(job.health.state, True, job.health.blocked_views)
            if handler := running_handler(job):
                runs[job.name] = handler.script
        return owners, runs

    async def _reported_owners(
        self, rows: Mapping[str, HandlerRow], local: Collection[str]
    ) -> tuple[dict[str, Owner], dict[str, Definitions]]:
        owners = {}
        runs = {}
        for name, row in rows.items():
            if script := await parse_if_known(row.definitions):
                runs[name] = script
            if row.report and name not in local and await self._handlers.is_running(name, row):
                owners[name] = Owner(row.report.state, row.report.follows_deployment, row.report.blocked)
        return owners, runs

    async def _of_local_jobs(self, file: Definitions, jobs: Collection[str]) -> Snapshot | None:
        """The snapshot, if this process's jobs tell all of it. It is kept, since `sync_rows` is on a request's path."""
        owners, runs = self._local_owners()
        basis = (file, self._store.deployment.latest.version, owners, runs, jobs)
        if self._known_local is None or self._known_local[0] != basis:
            stored = decoded(self._store.deployment.latest)
            names = handlers_in_sight(stored, self._scripts(file), jobs)
            kept = {view for run in runs.values() for view in run.views}
            if not runs.keys() >= {*names, *jobs} or any(set(each.views) - kept for each in file.handlers.values()):
                return None
            self._known_local = (basis, await self._snapshot(stored, file, names, owners, runs, jobs))
        return self._known_local[1]

    async def _snapshot(
        self,
        stored: StoredDeployment,
        file: Definitions | None,
        names: Collection[str],
        owners: Mapping[str, Owner],
        runs: Mapping[str, Definitions],
        jobs: Collection[str],
    ) -> Snapshot:
        file = file or NO_DEFINITIONS
        scripts = NO_FILE if file is NO_DEFINITIONS else self._scripts(file)
        path = self._store.db.path
        bare = Snapshot(stored=stored, path=path, file=file, scripts=scripts, owners=owners, last_run=runs, jobs=jobs)
        return attrs.evolve(bare, definitions=await definitions_in_sight(bare, names))
