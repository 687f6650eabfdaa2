"""`RequestListener`: how an owner learns of requests from other processes, of its pause flag, and of deploys."""

import contextlib
import math
from collections.abc import Awaitable, Callable

import anyio

from materializer.errors import MaterializerError
from materializer.health import Health
from materializer.jobs.supervisor import NotOwner
from materializer.store import channels
from materializer.store.requests import Reply, Request, RequestTable
from materializer.store.store import Store
from materializer.store.stored_json import from_json
from materializer.tasks import background

_QUICK_POLL_SECONDS = 0.5
_QUICK_POLLS_FOR_SECONDS = 10


class RequestListener:
    """The reader of one job's rows. It hands each request to `serve`, and the flag to `set_paused`.

    It reads them when it is notified, and for safety every `interval`.
    """

    def __init__(
        self,
        store: Store,
        health: Health,
        serve: Callable[[Request], Awaitable[Reply]],
        set_paused: Callable[[bool], None],
        interval: float,
    ) -> None:
        self._store = store
        self._table = RequestTable(store, health.name)
        self._health = health
        self._serve = serve
        self._set_paused = set_paused
        self._interval = interval
        self._flag_read_at = 0.0

    async def poll(self) -> dict[str, str]:
        """Applies the pause flag, and returns the unanswered requests by their identifiers."""
        asked_at = anyio.current_time()
        inbox = await self._health.retry(self._table.poll)
        if asked_at > self._flag_read_at:  # Polls may overlap, and an older answer must not undo a newer one.
            self._flag_read_at = asked_at
            self._set_paused(inbox.is_paused)
        await self._health.retry(lambda: self._store.deployment.note_version(inbox.deployment_version))
        return inbox.requests

    async def run(self) -> None:
        serving: dict[str, anyio.CancelScope] = {}
        was_notified = True
        quick_until = -math.inf
        with self._store.notifier.listening(channels.requests_to(self._health.name), channels.DEPLOYS) as bell:
            async with background() as group:
                while True:
                    waiting = await self.poll()
                    for withdrawn in serving.keys() - waiting.keys():
                        serving.pop(withdrawn).cancel()
                    for new in waiting.keys() - serving.keys():
                        serving[new] = anyio.CancelScope()
                        group.start_soon(self._answer, new, waiting[new], serving[new])
                        if not was_notified:  # Its sender is of the first release, or may not notify. More will come.
                            quick_until = anyio.current_time() + _QUICK_POLLS_FOR_SECONDS
                    interval = _QUICK_POLL_SECONDS if anyio.current_time() < quick_until else self._interval
                    was_notified = await bell.wait(self._store.merger.next_tick(interval))

    async def _answer(self, identifier: str, body: str, scope: anyio.CancelScope) -> None:
        with scope, contextlib.suppress(NotOwner):
            try:
                reply = await self._serve(from_json(body, Request))
            except MaterializerError as error:
                reply = Reply(error=str(error))
            await self._health.retry(lambda: self._table.answer(identifier, reply))
