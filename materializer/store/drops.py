"""The drops that have begun and not ended. Each holds what the deployment and the view's rows are about to forget."""

from collections.abc import Collection, Sequence
from typing import Any

import attrs

from materializer.planning.schema_objects import SchemaObject
from materializer.store.documents import Document
from materializer.store.store import Store
from materializer.store.stored_json import from_json, to_json

_DOCUMENT = "drops"


@attrs.frozen(order=True)
class FeedUse:
    """A handler's input. `table` is the absolute path, and `spelling` the name that a BATCH input's position has."""

    handler: str
    table: str
    spelling: str
    feed: str
    consumer: str
    batch: bool


@attrs.frozen(kw_only=True)
class Drop:
    """One view that is being dropped, with all that it has used. What nothing else needs is decided at each attempt.

    Attributes:
        handlers: Those that keep it, list it, or have done so.
        sources: The paths of the tables that it reads.
        old_tables: The paths of the tables that its rebuilds have put aside.
        keeps_table: Whether the last attempt was to keep the table, so that no prune may finish it.
        skips_deletes: Whether it has had SKIP_DELETES, so that its helper tables may hold history.
    """

    place: str
    name: str
    destination: str | None
    handlers: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    inputs: tuple[FeedUse, ...] = ()
    indexes: tuple[SchemaObject, ...] = ()
    old_tables: tuple[str, ...] = ()
    keeps_table: bool = False
    skips_deletes: bool = False

    def after(self, earlier: "Drop | None") -> "Drop":
        """With what an attempt that was cut short knew."""
        if earlier is None:
            return self
        fields = ("handlers", "sources", "inputs", "indexes", "old_tables")
        merged: dict[str, Any] = {
            name: tuple(dict.fromkeys([*getattr(earlier, name), *getattr(self, name)])) for name in fields
        }
        return attrs.evolve(self, skips_deletes=self.skips_deletes or earlier.skips_deletes, **merged)


class UnfinishedDrops:
    """The reader and writer of the document, which has the drops by their views' places."""

    def __init__(self, store: Store) -> None:
        self._document = Document(store.main, _DOCUMENT)

    async def read(self) -> dict[str, Drop]:
        return _decoded((await self._document.read()).text)

    async def change(self, *, begun: Sequence[Drop] = (), ended: Collection[str] = ()) -> None:
        while True:
            revision = await self._document.read()
            old = _decoded(revision.text)
            new = {place: each for place, each in old.items() if place not in ended}
            new |= {each.place: each for each in begun}
            if new == old or await self._document.replace(revision, to_json(new)):
                return


def _decoded(text: str | None) -> dict[str, Drop]:
    return from_json(text, dict[str, Drop]) if text else {}
