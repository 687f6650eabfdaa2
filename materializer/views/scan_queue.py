"""`ScanQueue`: the scans that one view is owed. Each is stored before anything relies on it."""

import logging
import time
from collections.abc import Callable

import anyio

from materializer.store.control_tables import Write
from materializer.store.fences import Fence
from materializer.store.scans import Scans
from materializer.store.views import SCAN_LATER, ViewStore, read_rows_together
from materializer.tasks import Signal
from materializer.views.host import ViewHost
from materializer.views.parking import Parking


class ScanQueue:
    """The stored scans of one view, as its owner asks for them, steers them and waits for them.

    It writes behind the fence of the view's records, which takes one writer at a time, and so lends it to others.
    """

    def __init__(
        self, host: ViewHost, stored: ViewStore, fence: Fence, state: Scans, parking: Parking, view: str
    ) -> None:
        self.state = state
        self.changed = Signal()
        self._health = host.health
        self._settings = host.settings
        self._store = host.store
        self._stored = stored
        self._fence = fence
        self._parking = parking
        self._view = view
        self._writing = anyio.Lock()
        self._awaited = 0
        # `times_mended` at a failed search for extra rows, for as long as a scan is owed only for that.
        self._futile_until_mended: int | None = None

    async def request(self, reason: str, *, lazy: bool = False, stage: int = 0) -> None:
        """Returns once a scan from this stage on, which has read nothing yet, is stored."""
        await self.update(lambda state: state.asking(reason, lazy=lazy, stage=stage))
        self._futile_until_mended = None

    async def request_fill(self, reason: str) -> None:
        """The same for a whole scan. A first fill that has yet to begin stays as cheap as it is."""
        await self.update(lambda state: state.asking(reason, extra_rows=state.filled or state.running is not None))

    async def request_after_failed_search(self, times_mended: int) -> None:
        """Stores a lazy scan, which no wait hurries until a parked unit is mended: it would only fail again."""

        def asking(state: Scans) -> Scans:
            self._futile_until_mended = None if state.pending else times_mended
            return state.asking("the last scan could not look for extra rows", lazy=True)

        await self.update(asking)

    async def take_requests(self) -> None:
        """Stores the scans that other processes have asked for."""
        [row] = await self._health.retry(lambda: read_rows_together(self._store, [self._stored]), self._view)
        for column, request in row.scan_requests.items():
            await self.request(request.reason, lazy=column == SCAN_LATER)
            await self.write(self._stored.clearing(column, row))

    async def start(self, rate: int | None, *, join: bool) -> int:
        """Stores an operator's scan, and returns its number. With `join`, a whole one that is under way will do."""
        await self.update(lambda state: state.starting(rate, join=join))
        return self.state.issued

    async def stop(self) -> bool:
        """Stops the scans, and says whether there were any."""
        had_any = bool(self.state.waiting)
        await self.update(Scans.stopping)
        if had_any:
            self._health.log(logging.INFO, "the scan was stopped", self._view)
        return had_any

    async def set_rate(self, rate: int | None) -> bool:
        """Changes the rate of the scans, and says whether there are any."""
        await self.update(lambda state: state.at_rate(rate))
        return bool(self.state.waiting)

    async def finish_waiting(self) -> None:
        """Makes the stored scans due, and waits for them. One that would only fail again is left to its period."""
        state = self.state
        is_futile = self._futile_until_mended == self._parking.times_mended and not self._settings.shared
        if is_futile and not state.running and state.pending and state.pending.lazy:
            return
        number = self._awaited = state.issued
        self.changed.notify()
        await self.changed.until(lambda: all(scan.number > number for scan in self.state.waiting))

    async def until_due(self) -> None:
        period = self._settings.dict_scan_seconds
        while (seconds := self.state.seconds_until_due(period, self._awaited, time.time())) > 0:
            with anyio.move_on_after(seconds):
                await self.changed.wait()

    async def update(self, change: Callable[[Scans], Scans], **other_columns: object) -> None:
        async with self._writing:
            if (state := change(self.state)) != self.state:
                await self._write(self._stored.setting(scans=state, **other_columns))
                self.state = state
                self.changed.notify()

    async def write(self, write: Write) -> None:
        """Runs someone else's statement behind the fence."""
        async with self._writing:
            await self._write(write)

    async def _write(self, write: Write) -> None:
        await self._health.retry(lambda: self._fence.write_together([write]), self._view)
