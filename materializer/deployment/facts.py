"""Reading what a view's own rows say about its definitions, for the machine to observe."""

from collections.abc import Mapping, Sequence
from typing import Self

import attrs

from materializer.database import Database, Key
from materializer.deployment.machine import Facts, RebuildFact, RebuildOutcome, RequestFact
from materializer.deployment.stored import ViewAddress
from materializer.store.rebuild_status import RebuildSubject
from materializer.store.store import Store
from materializer.store.stored_json import from_json
from materializer.store.views import ViewRow, decoded_row, stored_rows

_OUTCOMES = {"done": RebuildOutcome.SWAPPED, "failed": RebuildOutcome.FAILED, "cancelled": RebuildOutcome.CANCELLED}


@attrs.frozen
class Observation:
    """A view's row, and its latest rebuild."""

    row: ViewRow
    rebuild: RebuildSubject | None

    @staticmethod
    async def read(store: Store, address: ViewAddress) -> "Observation":
        return (await ObservedRows.read(store, address.destination, [address.name])).of(address.name)

    @property
    def facts(self) -> Facts:
        record = self.row.record
        wanted = self.row.wanted
        retired = [*(record.replaced if record else ()), *(wanted.displaced if wanted else ())]
        request = None
        if wanted and not wanted.is_copy:
            request = RequestFact(f"{wanted.fingerprint} at {wanted.at}", wanted.fingerprint)
        rebuild = None
        if latest := self.rebuild:
            rebuild = RebuildFact(
                latest.id, latest.definition.fingerprint, _OUTCOMES.get(latest.phase, RebuildOutcome.ACTIVE)
            )
        built = record.definition.fingerprint if record else None
        return Facts(built, tuple(each.fingerprint for each in retired), request, rebuild)

    @property
    def texts(self) -> dict[str, str]:
        """The texts of the definitions in the facts, by fingerprint."""
        record = self.row.record
        wanted = self.row.wanted
        definitions = [
            self.rebuild.definition if self.rebuild else None,
            wanted if wanted and not wanted.is_copy else None,
            record.definition if record else None,
        ]
        return {each.fingerprint: each.text for each in definitions if each}


@attrs.frozen
class ObservedRows:
    """The rows of some views of one database in the tables `views` and `rebuilds`, by path and still as text."""

    _db: Database
    _views: Mapping[str, Key]
    _rebuilds: Mapping[str, Key]

    @classmethod
    async def read(cls, store: Store, destination: str | None, views: Sequence[str]) -> Self:
        db = await store.databases.of(destination)
        paths = [db.path(view) for view in views]
        # In this order, a swap in between is seen as an adoption. In the other, the old definition would return.
        rebuilds = await store.rows_of_views(db, "rebuilds", ("state",), paths)
        return cls(db, await stored_rows(store, db, paths), rebuilds)

    def of(self, view: str) -> Observation:
        """It raises an error if that view's rows are damaged."""
        path = self._db.path(view)
        rebuild = from_json(self._rebuilds[path][0], RebuildSubject) if path in self._rebuilds else None
        return Observation(decoded_row(self._views.get(path, ())), rebuild)
