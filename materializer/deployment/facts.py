"""Reading what a view's own rows say about its definitions, for the machine to observe."""

from typing import Self

import attrs

from materializer.deployment.machine import Facts, RebuildFact, RebuildOutcome, RequestFact
from materializer.deployment.stored import ViewAddress
from materializer.store.rebuild_status import RebuildSubject, read_rebuild_subject
from materializer.store.store import Store
from materializer.store.views import ViewRow, ViewStore

_OUTCOMES = {"done": RebuildOutcome.SWAPPED, "failed": RebuildOutcome.FAILED, "cancelled": RebuildOutcome.CANCELLED}


@attrs.frozen
class Observation:
    """A view's row, and its latest rebuild."""

    row: ViewRow
    rebuild: RebuildSubject | None

    @classmethod
    async def read(cls, store: Store, address: ViewAddress) -> Self:
        tables = store.tables_in(await store.databases.of(address.destination))
        # In this order, a swap in between is seen as an adoption. In the other, the old definition would return.
        rebuild = await read_rebuild_subject(tables, address.name)
        return cls(await ViewStore(tables, address.name).read(), rebuild)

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
