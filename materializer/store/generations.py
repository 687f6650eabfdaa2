"""The generation: a fence that all of a handler's processes share, and the plan that goes with it.

Every start of an owner ends the last generation before it changes anything. An owner in shared mode
publishes the next once its views' records and scans are stored.
"""

import secrets

import attrs

from materializer.database import Transaction
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.fences import RECORDS, Fence, Fenced, take_over
from materializer.store.schema import TEXT, read_if_present
from materializer.store.views import from_json, to_json

_LANE = -3


@attrs.frozen
class Manifest:
    """`script` has the views and shadows that the owner keeps, as one handler's."""

    token: str
    script: str


async def take_handler(context: Context, name: str) -> Fence:
    """One attempt to end the generation and to fence out earlier owners of the handler's own records."""
    return (await take_over(context, context.db, f"handler {name}", [RECORDS]))[RECORDS]


async def end_generation(context: Context, name: str) -> None:
    """One attempt to stop the shared writers of another handler, which check no fence of a view."""
    table = context.control_table(context.db, "fences")
    query = Query(f"DELETE FROM {table} WHERE subject = $subject AND lane = {_LANE};", {"subject": TEXT})
    await context.db.write(query, {"subject": f"handler {name}"})


class Generation(Fence):
    def __init__(self, context: Context, name: str, token: str) -> None:
        self.token = token
        self._name = name
        self._fences = table = context.control_table(context.db, "fences")
        self._handlers = context.control_table(context.db, "handlers")
        self._key = {"subject": f"handler {name}", "token": token}
        super().__init__(context.db, table, self._key["subject"], _LANE, token, context.settings.query_seconds)

    @classmethod
    async def begin(cls, context: Context, name: str, owners_fence: Fence) -> "Generation":
        generation = cls(context, name, secrets.token_hex(12))
        query = Query(
            f"UPSERT INTO {generation._fences} (subject, lane, token, epoch) VALUES ($subject, {_LANE}, $token, 0ul);",
            dict.fromkeys(generation._key, TEXT),
        )
        await owners_fence.write([query], generation._key)
        return generation

    async def publish(self, script: str) -> None:
        query = Query(
            f"UPSERT INTO {self._handlers} (handler, manifest) VALUES ($handler, $manifest);",
            {"handler": TEXT, "manifest": TEXT},
        )
        await self.write([query], {"handler": self._name, "manifest": to_json(Manifest(self.token, script))})

    async def settle(self) -> None:
        """A transaction that lands late does no harm here: what it writes, it has read at that same moment."""

    async def commit(self, transaction: Transaction) -> None:
        """One attempt to commit what the transaction has written, with the check."""
        await self._run(self.guarded([]), {}, transaction.commit)

    def _fenced(self) -> Fenced:
        return Fenced(f"the generation of {self._name} has ended")


async def read_manifest(context: Context, name: str) -> Manifest | None:
    table = context.control_table(context.db, "handlers")
    query = Query(f"SELECT manifest FROM {table} WHERE handler = $handler;", {"handler": TEXT})
    texts = [text for (text,) in await read_if_present(context.db, query, {"handler": name}) if text]
    return from_json(texts[0], Manifest) if texts else None
