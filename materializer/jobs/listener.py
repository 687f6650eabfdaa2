"""`RequestListener`: an owner's poll for requests from other processes, for its pause flag, and for deploys."""

import contextlib
from collections.abc import Awaitable, Callable

import anyio

from materializer.errors import MaterializerError
from materializer.health import Health
from materializer.jobs.supervisor import NotOwner
from materializer.store.documents import Document
from materializer.store.requests import Reply, Request, RequestTable
from materializer.store.stored_json import from_json
from materializer.tasks import background

_POLL_SECONDS = 0.5
_IDLE_POLL_SECONDS = 2
_IDLE_AFTER_SECONDS = 10


class RequestListener:
    """The poller of one job's rows. It hands each request to `serve`, and the flag to `set_paused`."""

    def __init__(
        self,
        table: RequestTable,
        deployment: Document,
        health: Health,
        serve: Callable[[Request], Awaitable[int]],
        set_paused: Callable[[bool], None],
    ) -> None:
        self._table = table
        self._deployment = deployment
        self._health = health
        self._serve = serve
        self._set_paused = set_paused
        self._flag_read_at = 0.0

    async def poll(self) -> dict[str, str]:
        """Applies the pause flag, and returns the unanswered requests by their identifiers."""
        asked_at = anyio.current_time()
        inbox = await self._health.retry(self._table.poll)
        if asked_at > self._flag_read_at:  # Polls may overlap, and an older answer must not undo a newer one.
            self._flag_read_at = asked_at
            self._set_paused(inbox.is_paused)
        await self._health.retry(lambda: self._deployment.note_version(inbox.deployment_version))
        return inbox.requests

    async def run(self) -> None:
        serving: dict[str, anyio.CancelScope] = {}
        last_request_at = anyio.current_time()
        async with background() as group:
            while True:
                if waiting := await self.poll():
                    last_request_at = anyio.current_time()
                for withdrawn in serving.keys() - waiting.keys():
                    serving.pop(withdrawn).cancel()
                for new in waiting.keys() - serving.keys():
                    serving[new] = anyio.CancelScope()
                    group.start_soon(self._answer, new, waiting[new], serving[new])
                is_idle = anyio.current_time() - last_request_at >= _IDLE_AFTER_SECONDS
                await anyio.sleep(_IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS)

    async def _answer(self, identifier: str, body: str, scope: anyio.CancelScope) -> None:
        with scope, contextlib.suppress(NotOwner):
            try:
                reply = Reply(int(await self._serve(from_json(body, Request))))
            except MaterializerError as error:
                reply = Reply(error=str(error))
            await self._health.retry(lambda: self._table.answer(identifier, reply))
