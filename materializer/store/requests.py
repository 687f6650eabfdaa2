"""Requests to a job's owner, from any process, through the table `requests`. Each is safe to serve twice."""

import contextlib
import enum
import secrets
from typing import NamedTuple

import anyio
import attrs

from materializer.database import retry
from materializer.errors import DatabaseError
from materializer.planning.yql import Query
from materializer.store.control_tables import TEXT, ControlTables
from materializer.store.documents import DEPLOYMENT, version_row
from materializer.store.stored_json import from_json, to_json
from materializer.tasks import Polling

_RENEW_SECONDS = 10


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


@attrs.frozen
class Request:
    """A request to an owner. Without `views` it concerns all of the handler's.

    `keys` are in JSON, and of the table that the view's `step` writes. The last step writes the view.
    """

    action: Action
    views: tuple[str, ...] = ()
    rate: int | None = None
    join: bool = False
    keys: tuple[str, ...] = ()
    step: int = -1


@attrs.frozen
class Reply:
    """An owner's answer: a number whose meaning goes by the action, or an error."""

    value: int = 0
    error: str | None = None


class Inbox(NamedTuple):
    """All that an owner polls for, in one query. `requests` are the unanswered ones, by identifier."""

    requests: dict[str, str]
    is_paused: bool
    deployment_version: str | None


class RequestTable:
    """One job's rows in the table. A request lapses soon after its sender stops renewing it."""

    def __init__(self, tables: ControlTables, job: str) -> None:
        self._db = tables.db
        self._job = job
        table = tables.quoted("requests")
        handlers = tables.quoted("handlers")
        one = {"handler": TEXT, "id": TEXT}
        mine = "handler = $handler AND id = $id"
        self._post = Query(
            f"UPSERT INTO {table} (handler, id, body, expires_at)"
            " VALUES ($handler, $id, $text, CurrentUtcTimestamp() + Interval('PT30S'));",
            {**one, "text": TEXT},
        )
        self._reply = Query(f"SELECT reply FROM {table} WHERE {mine};", one)
        self._withdraw = Query(f"DELETE FROM {table} WHERE {mine};", one)
        self._answer = Query(f"UPDATE {table} SET reply = $text WHERE {mine};", {**one, "text": TEXT})
        self._poll = Query(
            f"SELECT id, body, reply, expires_at < CurrentUtcTimestamp() AS lapsed FROM {table}"
            f" WHERE handler = $handler;\nSELECT paused FROM {handlers} WHERE handler = $handler;"
            f"\nSELECT value FROM {tables.quoted('meta')} WHERE name = '{version_row(DEPLOYMENT)}'u;",
            {"handler": TEXT},
        )

    async def ask(self, request: Request) -> Reply:
        """Posts a request, and waits for its reply as long as it takes."""
        values = {"handler": self._job, "id": secrets.token_hex(12), "text": to_json(request)}
        renew_at = 0.0
        try:
            async for _ in Polling():
                if anyio.current_time() >= renew_at:
                    await retry(lambda: self._db.write(self._post, values))
                    renew_at = anyio.current_time() + _RENEW_SECONDS
                [rows] = await retry(lambda: self._db.read(self._reply, values))
                if replies := [text for (text,) in rows.tuples() if text]:
                    break
            return from_json(replies[0], Reply)
        finally:
            with anyio.move_on_after(1, shield=True), contextlib.suppress(DatabaseError):
                await self._db.write(self._withdraw, values)

    async def poll(self) -> Inbox:
        """One attempt."""
        requests, flags, versions = await self._db.read(self._poll, {"handler": self._job})
        waiting = {}
        for name, body, reply, lapsed in requests.tuples():
            if lapsed:
                await self._db.write(self._withdraw, {"handler": self._job, "id": name})
            elif body and not reply:
                waiting[name] = body
        is_paused = any(paused for (paused,) in flags.tuples())
        return Inbox(waiting, is_paused, next((version for (version,) in versions.tuples()), None))

    async def answer(self, name: str, reply: Reply) -> None:
        await self._db.write(self._answer, {"handler": self._job, "id": name, "text": to_json(reply)})
