"""Requests to a job's owner, from any process, through the table `requests`. Each is safe to serve twice."""

import contextlib
import enum
import secrets
from collections.abc import Sequence
from typing import NamedTuple

import anyio
import attrs

from materializer.database import Key, retry
from materializer.errors import DatabaseError
from materializer.planning.yql import Query
from materializer.store import channels
from materializer.store.control_tables import looking_up, text_columns
from materializer.store.documents import DEPLOYMENT, version_row
from materializer.store.store import Store
from materializer.store.stored_json import from_json, to_json

_RENEW_SECONDS = 10
_POLL_SECONDS = 0.25
"""An owner of the first release does not notify of its replies."""


class Action(enum.StrEnum):
    """What an owner can be asked to do. The values are stored."""

    FINISH_DEFERRED_WORK = "settle"
    START_SCAN = "start_scan"
    STOP_SCAN = "stop_scan"
    SET_SCAN_RATE = "set_scan_rate"
    RETRY_PARKED = "retry_parked"
    REPAIR = "repair"
    LOOK_AT_REBUILDS = "refresh"
    LOOK_AT_DELIVERY = "look_at_delivery"
    PAUSE = "pause"
    RESUME = "resume"
    SYNC_ROWS = "sync_rows"


@attrs.frozen
class StoredKeys:
    """Keys in JSON of the table at `path`, with the names and the types of their columns."""

    path: str
    columns: str
    keys: tuple[str, ...]


@attrs.frozen
class Request:
    """A request to an owner. Without `views` it concerns all of the handler's.

    `keys` are in JSON, and of the table that the view's `step` writes. The last step writes the view.
    `rows` are those to sync, and the reply is then to name the changed keys of the views in `to_name`.
    """

    action: Action
    views: tuple[str, ...] = ()
    rate: int | None = None
    join: bool = False
    keys: tuple[str, ...] = ()
    step: int = -1
    rows: StoredKeys | None = None
    to_name: tuple[str, ...] = ()


@attrs.frozen
class Reply:
    """An owner's answer: a number whose meaning goes by the action, or an error.

    `synced` has the views that now reflect some rows, each with its keys that they can have changed, if named.
    """

    value: int = 0
    error: str | None = None
    synced: dict[str, StoredKeys | None] = attrs.field(factory=dict)


class Inbox(NamedTuple):
    """All that an owner polls for, in one query. `requests` are the unanswered ones, by identifier."""

    requests: dict[str, str]
    is_paused: bool
    deployment_version: str | None


class RequestTable:
    """One job's rows in the table. A request lapses soon after its sender stops renewing it.

    Each query serves all the process's tasks that need it at that moment, whichever their jobs.
    """

    def __init__(self, store: Store, job: str) -> None:
        self._db = store.db
        self._merger = store.merger
        self._notifier = store.notifier
        self._job = job
        tables = store.main
        table = tables.quoted("requests")
        self._post = Query(
            f"UPSERT INTO {table} SELECT handler, id, body, CurrentUtcTimestamp() + Interval('PT30S') AS expires_at"
            " FROM AS_TABLE($rows);",
            {"rows": text_columns("handler", "id", "body")},
        )
        self._withdraw = Query(
            f"DELETE FROM {table} ON SELECT * FROM AS_TABLE($rows);", {"rows": text_columns("handler", "id")}
        )
        self._answer = Query(
            f"UPDATE {table} ON SELECT * FROM AS_TABLE($rows);", {"rows": text_columns("handler", "id", "reply")}
        )
        self._replies = looking_up(tables, "requests", ["handler", "id"], ["id", "reply"])
        requests = looking_up(tables, "requests", ["handler"], ["handler", "id", "body", "reply", "expires_at"])
        flags = looking_up(tables, "handlers", ["handler"], ["handler", "paused"])
        version = f"SELECT value FROM {tables.quoted('meta')} WHERE name = '{version_row(DEPLOYMENT)}'u;"
        moment = "SELECT CurrentUtcTimestamp() AS moment;"
        self._poll = Query("\n".join([requests.body, flags.body, version, moment]), requests.parameters)

    async def ask(self, request: Request) -> Reply:
        """Posts a request, and waits for its reply as long as it takes."""
        name = secrets.token_hex(12)
        row = (self._job, name, to_json(request))
        reply = None
        renew_at = 0.0
        try:
            with self._notifier.listening(channels.replies_of(self._job)) as bell:
                while not reply:
                    if anyio.current_time() >= renew_at:
                        await retry(lambda: self._write(self._post, row))
                        self._notifier.notify(channels.requests_to(self._job))
                        renew_at = anyio.current_time() + _RENEW_SECONDS
                    await bell.wait(self._merger.next_tick(_POLL_SECONDS))
                    replies = await retry(lambda: self._merger.batch("replies", row[:2], self._read_replies))
                    reply = replies.get(name)
            return from_json(reply, Reply)
        finally:
            with anyio.move_on_after(1, shield=True), contextlib.suppress(DatabaseError):
                await self._write(self._withdraw, row[:2])
                if not reply:
                    self._notifier.notify(channels.requests_to(self._job))

    async def poll(self) -> Inbox:
        """One attempt."""
        return (await self._merger.batch("inboxes", self._job, self._read_inboxes))[self._job]

    async def answer(self, name: str, reply: Reply) -> None:
        await self._write(self._answer, (self._job, name, to_json(reply)))
        self._notifier.notify(channels.replies_of(self._job))

    async def _write(self, query: Query, row: Key) -> None:
        await self._merger.batch(query.body, row, lambda rows: self._db.write(query, {"rows": rows}))

    async def _read_replies(self, keys: Sequence[Key]) -> dict[str, str | None]:
        [rows] = await self._db.read(self._replies, {"wanted": keys})
        return {name: reply for name, reply in rows.tuples()}  # noqa: C416

    async def _read_inboxes(self, jobs: Sequence[str]) -> dict[str, Inbox]:
        requests, flags, versions, moment = await self._db.read(self._poll, {"wanted": [(job,) for job in set(jobs)]})
        [(now,)] = moment.tuples()
        version = next((version for (version,) in versions.tuples()), None)
        paused = {job for job, is_paused in flags.tuples() if is_paused}
        inboxes = {job: Inbox({}, job in paused, version) for job in jobs}
        lapsed = []
        for job, name, body, reply, expires_at in requests.tuples():
            if expires_at is not None and expires_at < now:
                lapsed.append((job, name))
            elif body and not reply:
                inboxes[job].requests[name] = body
        if lapsed:
            await self._db.write(self._withdraw, {"rows": lapsed})
        return inboxes
