"""What a job does while another process owns it: it says whom it waits for, and in shared mode it takes a share."""

import contextlib
import logging
from collections.abc import Awaitable, Callable

import anyio

from materializer.database import Backoff
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.logs import log_if_unexpected
from materializer.restarts import Replan
from materializer.store.store import Store

_FIRST_LOOK_SECONDS = 0.5
"""A free lock is taken sooner than this."""
_LOOK_SECONDS = 3
_LOOK_AGAIN_SECONDS = 60


async def log_owner_while_standing_by(store: Store, health: Health, own_name: str) -> None:
    """Logs the holder of the job's lock, and again whenever that is another."""
    logged = None
    while True:
        await health.changed.until(lambda: not health.state.owns)
        await anyio.sleep(_FIRST_LOOK_SECONDS)
        with contextlib.suppress(DatabaseError):
            holder = None if health.state.owns else await store.lock_holder(health.name)
            if holder not in (None, logged, own_name):
                health.log(logging.INFO, f"standing by, since {holder or 'another process'} holds its lock")
                logged = holder
        with anyio.move_on_after(_LOOK_SECONDS if logged is None else _LOOK_AGAIN_SECONDS):
            await health.changed.until(lambda: health.state.owns)
            logged = None


class Sharing:
    """The loop that runs `share` whenever this process is not the owner. It `is_active` once that has started."""

    def __init__(self, share: Callable[[Callable[[], None]], Awaitable[None]], health: Health) -> None:
        self.is_active = False
        self._share = share
        self._health = health
        self._backoff = Backoff()
        self._scope = anyio.CancelScope()

    async def run(self) -> None:
        health = self._health
        while True:
            await health.changed.until(lambda: not health.state.owns)
            with anyio.CancelScope() as self._scope:
                try:
                    await self._share(self._note_start)
                except Exception as error:
                    log_if_unexpected(error)
                    level = logging.INFO if isinstance(error, Replan) else logging.ERROR
                    health.log(level, f"no longer sharing the work: {error}", repeats=str(error))
                finally:
                    self.is_active = False
                await self._backoff.wait()

    def interrupt(self) -> None:
        """Ends the present share, as this process becomes the owner."""
        self._scope.cancel()

    def _note_start(self) -> None:
        self._backoff.reset()
        self.is_active = True
        self._health.log(logging.INFO, "sharing the work with its owner")
