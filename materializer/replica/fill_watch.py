"""`FillWatch`: keeping a follower's `filled` true to its view, with no query while a filled one is idle."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio

from materializer.database import TransientError
from materializer.errors import MaterializerError
from materializer.replica.fills import Fill
from materializer.replica.follower import Follower
from materializer.replica.updates import Clock

_BEATS_PER_LOOK = 5


class FillWatch:
    """The watch over one follower's table, whose stored fill `read` gives.

    The rows hold a fill only if they were loaded or caught up after that was seen to be done. A view cannot be filled
    anew without its rows changing, so a filled one is looked at again only then.
    """

    def __init__(self, follower: Follower, read: Callable[[], Awaitable[Fill]]) -> None:
        self._follower = follower
        self._read = read
        self._held: Fill | None = None  # The last that the rows are known to hold.
        self._looked_at: Clock | None = None
        self._is_in_doubt = False
        self._asked = 0  # Requests for a look are numbered.
        self._served = 0

    def request_look(self) -> Callable[[], bool]:
        self._asked += 1
        number = self._asked
        self._follower.changed.notify()
        return lambda: self._served >= number

    async def look(self) -> Fill | None:
        """The stored fill, or None if it cannot be read. A replica has no other need of the control tables."""
        follower = self._follower
        self._looked_at = follower.storage.clock
        try:
            fill = await self._read()
        except MaterializerError as error:
            self._is_in_doubt = isinstance(error, TransientError)
            if not self._is_in_doubt:
                self._held = None
                follower.note_filled(None, str(error))
            return None
        self._is_in_doubt = False
        if not fill.is_done:
            follower.note_filled(False)
        return fill

    def note_rows_hold(self, fill: Fill | None) -> None:
        """Notes that the rows have all that was committed when this fill was read."""
        if fill and fill.is_done:
            self._held = fill
            self._follower.note_filled(True)

    def note_loaded(self, fill: Fill | None) -> None:
        """The same after a load, which is no change that calls for another look."""
        self._looked_at = self._follower.storage.clock
        if fill is None and not self._follower.fill_error:
            self._follower.note_filled(None)
        self.note_rows_hold(fill)

    async def before_first_rows(self) -> None:
        """Looks before rows come to an empty replica. They may be the start of a fill, even of one that has ended."""
        held = self._held
        if self._follower.filled and held and held.is_view and await self.look() not in (held, None):
            self._follower.note_filled(False)

    def _is_due(self) -> bool:
        follower = self._follower
        has_changed = self._held is not None and self._held.is_view and follower.storage.clock != self._looked_at
        return follower.filled is False or self._is_in_doubt or has_changed

    async def run(self) -> NoReturn:
        follower = self._follower
        while True:
            await follower.changed.until(lambda: self._served < self._asked or self._is_due())
            await self._pause()
            asked = self._asked
            fill = await self.look()
            # Most scans are no fill, so only one who asks makes the rows catch up with a scan that has ended.
            if fill and fill.is_done and (not follower.filled or (self._served < asked and fill != self._held)):
                await follower.changed.until(follower.request_catch_up(None))
                if await self.look() == fill:  # Another may have begun meanwhile.
                    self.note_rows_hold(fill)
            if not self._is_in_doubt:
                self._served = asked
                follower.changed.notify()

    async def _pause(self) -> None:
        """A request cuts it short, unless the last look has failed."""
        follower = self._follower
        beat = follower.tuning.heartbeat_seconds
        with anyio.move_on_after(beat * _BEATS_PER_LOOK if follower.filled and not self._is_in_doubt else beat):
            await follower.changed.until(lambda: self._served < self._asked and not self._is_in_doubt)
