"""The generation: a fence that all of a handler's processes share, and the plan that goes with it.

Every start of an owner ends the last generation before it changes anything. An owner in shared mode
publishes the next once its views' records and scans are stored.
"""

import secrets

import attrs

from materializer.database import Transaction
from materializer.planning.yql import Query
from materializer.restarts import Fenced
from materializer.store.control_tables import TEXT, ControlTables, read_if_present
from materializer.store.fences import RECORDS, Fence, take_over
from materializer.store.stored_json import from_json, to_json

_LANE = -3


@attrs.frozen
class Manifest:
    """A generation as it is published. `script` has the views and shadows that the owner keeps, as one handler's."""

    token: str
    script: str


def _subject(handler: str) -> str:
    return f"handler {handler}"


async def take_over_handler(tables: ControlTables, handler: str) -> Fence:
    """One attempt to end the generation and to fence out earlier owners of the handler's own records."""
    fences = await take_over(tables, _subject(handler), [RECORDS])
    return fences[RECORDS]


class Generation(Fence):
    """The one fence that every writer of a handler checks in shared mode, in whichever process."""

    def __init__(self, tables: ControlTables, handler: str, token: str) -> None:
        super().__init__(tables, _subject(handler), _LANE, token)
        self._tables = tables
        self._handler = handler
        self._token = token

    @classmethod
    async def begin(cls, tables: ControlTables, handler: str, owners_fence: Fence) -> "Generation":
        token = secrets.token_hex(12)
        query = Query(
            f"UPSERT INTO {tables.quoted('fences')} (subject, lane, token, epoch)"
            f" VALUES ($subject, {_LANE}, $token, 0ul);",
            {"subject": TEXT, "token": TEXT},
        )
        await owners_fence.write([query], {"subject": _subject(handler), "token": token})
        return cls(tables, handler, token)

    async def publish(self, script: str) -> None:
        query = Query(
            f"UPSERT INTO {self._tables.quoted('handlers')} (handler, manifest) VALUES ($handler, $manifest);",
            {"handler": TEXT, "manifest": TEXT},
        )
        await self.write([query], {"handler": self._handler, "manifest": to_json(Manifest(self._token, script))})

    async def exclude_late_writes(self) -> None:
        """Does nothing. A late transaction does no harm here: what it writes, it has read at that same moment."""

    async def commit(self, transaction: Transaction) -> None:
        """One attempt to commit what the transaction has written, with the check."""
        await self._run(self.guarded([]), {}, transaction.commit)

    def _fenced(self) -> Fenced:
        return Fenced(f"the generation of {self._handler} has ended")


async def read_manifest(tables: ControlTables, handler: str) -> Manifest | None:
    query = Query(f"SELECT manifest FROM {tables.quoted('handlers')} WHERE handler = $handler;", {"handler": TEXT})
    texts = [text for (text,) in await read_if_present(tables.db, query, {"handler": handler}) if text]
    return from_json(texts[0], Manifest) if texts else None
