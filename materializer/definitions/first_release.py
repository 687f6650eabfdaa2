"""What is still stored for the first release, so that one of its processes can own a handler during an upgrade.

It knows no deployment. It goes by a view's record and by the column `wanted`, whose times it compares with its own.
"""

from collections.abc import Iterable

import attrs

from materializer.store.scripts import StoredDefinition
from materializer.store.views import ViewRecord, ViewRow, WantedDefinition

_REPLACED_KEPT = 50


def _latest(definitions: Iterable[StoredDefinition], but: StoredDefinition) -> tuple[StoredDefinition, ...]:
    distinct = {each.fingerprint: each for each in definitions if each.fingerprint != but.fingerprint}
    return tuple(distinct.values())[-_REPLACED_KEPT:]


def with_history(old: ViewRecord, new: ViewRecord, now: float) -> ViewRecord:
    """The new record with the old one's earlier definitions, among which is the old one's own if that has changed."""
    if old.definition.fingerprint == new.definition.fingerprint:
        return attrs.evolve(new, replaced=old.replaced, as_of=old.as_of, misfits=old.misfits)
    replaced = _latest((*old.replaced, *old.misfits, old.definition), new.definition)
    return attrs.evolve(new, replaced=replaced, as_of=now, misfits=())


def retiring(record: ViewRecord, *definitions: StoredDefinition) -> ViewRecord:
    """The record, with these definitions among those that no file brings back."""
    return attrs.evolve(record, replaced=_latest((*record.replaced, *definitions), record.definition))


def request_for(definition: StoredDefinition, row: ViewRow, now: float) -> WantedDefinition | None:
    """The copy of a deploy's proposal for the column `wanted`, unless there is nothing to ask for."""
    if not row.is_built_otherwise(definition.fingerprint) and row.wanted is None:
        return None
    earlier = row.wanted.with_displaced if row.wanted else ()
    displaced = tuple(each for each in earlier if each.fingerprint != definition.fingerprint)
    return WantedDefinition(definition.text, definition.fingerprint, now, displaced, is_copy=True)
