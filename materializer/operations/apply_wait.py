"""Waiting for the rebuilds and fills of a deploy, and failing where they cannot go on."""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Collection

import anyio
import attrs

from materializer.database import retry
from materializer.deployment.stored import FileScripts, place_of
from materializer.deployment.table import Observed, no_event, preview, read_deployment
from materializer.errors import MaterializerError
from materializer.health import State
from materializer.jobs.kinds import Mode
from materializer.language.syntax import Definitions
from materializer.operations.connection import Connection
from materializer.operations.status_model import scan_status
from materializer.operations.wait import Waits
from materializer.planning.dependencies import view_levels
from materializer.rebuild import schedule
from materializer.rebuild.state import Phase
from materializer.rebuild.table import RebuildTable
from materializer.store.handlers import HandlerRow, HandlerTable
from materializer.store.rebuild_status import CHANGING_TABLES, read_rebuild
from materializer.tasks import Polling, gather, unless

_LOOKS_BEFORE_GIVING_UP = 5
"""An owner's report may be from before the deploy. So it is believed only after this many of its looks at a block."""
_STOPPED_REBUILDS = {schedule.PAUSED: "resume", schedule.OUT_OF_TIME: "resume", schedule.HELD: "swap"}


@attrs.frozen
class ApplyProgress:
    """How far one view has got. `phase` is `filling` or a rebuild's phase, and the rows are those of that phase."""

    view: str
    phase: str
    rows_done: int
    rows_total: int
    eta_seconds: float | None


ApplyProgressCallback = Callable[[ApplyProgress], object] | None


def obstacle(name: str, handler: HandlerRow, view: str, fingerprint: str | None) -> str | None:
    """What a handler's running owner reports against a view. `fingerprint` is the definition that it is to run."""
    report = handler.report
    if report is None:
        return None
    if report.state is State.BLOCKED:
        return f"the handler {name} is blocked: {report.last_error}"
    if fingerprint and view in report.blocked:
        return f"it is blocked by {report.blocked[view]}"
    if fingerprint in report.unfit:
        return f"its new definition does not fit: {report.unfit[fingerprint]}"
    return None


class DeployWait:
    """The waits of one `apply`. While it waits for a view, it runs the view's handler if nobody does."""

    def __init__(self, connection: Connection, file: Definitions, progress: ApplyProgressCallback) -> None:
        self._connection = connection
        self._store = connection.resources.store
        self._file = file
        self._scripts = FileScripts.of(file, self._store.db.path)
        self._progress = progress or (lambda _: None)
        self._patience = _LOOKS_BEFORE_GIVING_UP * connection.resources.tuning.jobs.check_blocked
        self._obstructed_since: dict[str, float] = {}

    def _place(self, view: str) -> str:
        return place_of(self._file.views[view], self._store.db.path)

    @contextlib.asynccontextmanager
    async def _with_owners(self, views: Collection[str]) -> AsyncIterator[None]:
        state = (await read_deployment(self._store)).state
        self._obstructed_since.clear()
        async with contextlib.AsyncExitStack() as stack:
            for name in dict.fromkeys(filter(None, (state.view(self._place(view)).keeper for view in views))):
                known = self._file if name in self._file.handlers else await self._connection.snapshots.definitions()
                await stack.enter_async_context(self._connection.owners.ensuring(known, name, Mode.COMMAND))
            yield

    async def _observe(self) -> Observed:
        return await retry(lambda: preview(self._store, no_event, self._scripts))

    async def for_rebuilds(self, views: Collection[str]) -> None:
        async with self._with_owners(views):
            async for _ in Polling(longest=0.5):
                observed = await self._observe()
                views = [view for view in views if not await self._is_swapped(view, observed)]
                if not views:
                    return

    async def _is_swapped(self, view: str, observed: Observed) -> bool:
        tables = await self._store.beside(self._file.views[view])
        row = (await retry(RebuildTable(tables).rows)).get(tables.db.path(view))
        wanted = self._scripts.fingerprints[self._place(view)]
        if row is None or row.rebuild.spec.definition.fingerprint != wanted or row.rebuild.phase is Phase.CANCELLED:
            raise MaterializerError(f"The rebuild of {view} was cancelled, by a command or by a later deploy")
        phase = row.rebuild.phase
        if phase is Phase.FAILED:
            raise MaterializerError(f"The rebuild of {view} has failed, and the view is as it was: {row.rebuild.error}")
        if status := await retry(lambda: read_rebuild(tables, view)):
            self._progress(ApplyProgress(view, status.phase, status.rows_done, status.rows_total, status.eta_seconds))
        if phase is Phase.DONE:
            return True
        if phase not in CHANGING_TABLES and not row.options.cancel:
            reason = schedule.reason_to_wait(row.options, phase, time.time())
            if reason in _STOPPED_REBUILDS:
                raise _cannot_go_on(view, f"its rebuild waits for `materializer rebuild {_STOPPED_REBUILDS[reason]}`")
        await self._check_handler(view, observed, None)
        return False

    async def for_fills(self, views: Collection[str]) -> None:
        """Waits until these views run the file's definitions, are filled, and have caught up with their sources."""

        async def watch() -> None:
            async for _ in Polling(longest=0.5):
                observed = await self._observe()
                for view in views:
                    await self._look_at_fill(view, observed)

        async def catch_up() -> None:
            async for _ in Polling(longest=0.5):
                observed = await self._observe()
                if all(self._is_filled(view, observed) for view in views):
                    break
            for level in view_levels(self._file, self._store.db.path):
                await gather(Waits(self._connection).for_view_alone(view) for view in level if view in views)

        if views:
            async with self._with_owners(views):
                await unless(watch, catch_up)

    def _is_filled(self, view: str, observed: Observed) -> bool:
        place = self._place(view)
        if error := observed.unreachable.get(place):
            raise error
        is_built = observed.state.view(place).built == self._scripts.fingerprints[place]
        return is_built and observed.observations[place].row.scans.filled

    async def _look_at_fill(self, view: str, observed: Observed) -> None:
        place = self._place(view)
        wanted = self._scripts.fingerprints[place]
        if error := observed.unreachable.get(place):
            raise error
        state = observed.state.view(place)
        if wanted not in state.live or state.keeper is None:
            raise MaterializerError(f"A later deploy has overtaken this one: it has changed or removed {view}")
        scans = observed.observations[place].row.scans
        if scans.stopped and scans.waiting and state.built == wanted:
            raise _cannot_go_on(view, f"its scan was stopped: start it again with `materializer scan {view}`")
        if scan := scan_status(scans, self._connection.resources.settings.scan_rate):
            self._progress(ApplyProgress(view, "filling", scan.done, scan.total, scan.eta_seconds))
        await self._check_handler(view, observed, wanted)

    async def _check_handler(self, view: str, observed: Observed, fingerprint: str | None) -> None:
        """Raises an error if the view's handler will not do the work until somebody acts."""
        name = observed.state.view(self._place(view)).keeper
        if name is None:
            raise MaterializerError(f"A later deploy has overtaken this one: it has removed {view}")
        table = HandlerTable(self._store)
        row = await retry(functools.partial(table.row, name))
        if row.paused:
            raise _cannot_go_on(view, f"the handler {name} is paused: resume it")
        why = obstacle(name, row, view, fingerprint)
        is_older = row.report is not None and not row.report.follows_deployment
        if not (why or is_older) or not await table.is_running(name, row):
            self._obstructed_since.pop(view, None)
        elif is_older:
            raise _cannot_go_on(
                view, f"the owner of {name} is of an older release, which runs its own file: replace it"
            )
        elif anyio.current_time() - self._obstructed_since.setdefault(view, anyio.current_time()) > self._patience:
            raise _cannot_go_on(view, str(why))


def _cannot_go_on(view: str, why: str) -> MaterializerError:
    return MaterializerError(f"The file is deployed, but the work on {view} cannot go on, since {why}")
