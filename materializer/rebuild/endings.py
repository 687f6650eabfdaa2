"""What is stored about a view and its rebuild when that ends, with a swap or without. Values in, values out."""

import attrs

from materializer.definitions.first_release import retiring
from materializer.definitions.view_records import succeeded
from materializer.rebuild.state import OldTable, Phase, Rebuild, RebuildSpec
from materializer.store.scans import Scans
from materializer.store.scripts import StoredDefinition
from materializer.store.views import ViewRecord, ViewRow, WantedDefinition


def request_ended_by_swap(
    request: WantedDefinition | None, built: StoredDefinition, new: StoredDefinition
) -> WantedDefinition | None:
    """The column `wanted`, unless it names a third definition. The deployment decides on that at the next start."""
    return request if request and request.fingerprint in (built.fingerprint, new.fingerprint) else None


def record_after_swap(
    live: ViewRecord,
    shadow: ViewRecord,
    spec: RebuildSpec,
    table: str,
    requested_at: float,
    ended: WantedDefinition | None,
) -> ViewRecord:
    """The shadow's record with the view's history. `table` is the identity of the table that has the view's name."""
    record = succeeded(live, attrs.evolve(shadow, definition=spec.definition, table=table), requested_at)
    return retiring(record, *ended.with_displaced) if ended else record


def scans_after_swap(live: Scans, shadow: Scans) -> Scans:
    """The view's scans: its own count as finished, and those that the shadow waits for are asked for again."""
    scans = attrs.evolve(live, running=None, pending=None, stopped=False, filled=True, finished=live.issued)
    for scan in shadow.waiting:
        scans = scans.asking(scan.reason, lazy=scan.lazy and scan is shadow.pending)
    return scans


def scan_reason_after_swap(live: ViewRow, shadow: ViewRow) -> str | None:
    """Why the view needs a scan at its next start, if it does."""
    requested = next((request.reason for request in shadow.scan_requests.values()), None)
    return shadow.doubt or live.doubt or requested


def rebuild_after_swap(rebuild: Rebuild, replaced: StoredDefinition) -> Rebuild:
    """The rebuild as done, with the table of the `replaced` definition as its latest old table."""
    spec = rebuild.spec
    others = [old for old in rebuild.olds if old.name != spec.shadow]
    return attrs.evolve(rebuild.entering(Phase.DONE), olds=(*others, OldTable(spec.old, replaced)), feeds=())


def with_shadow_named(rebuild: Rebuild, name: str) -> Rebuild:
    """A rollback whose old table, which was its shadow, is found under this name."""
    olds = tuple(attrs.evolve(old, name=name) if old.name == rebuild.spec.shadow else old for old in rebuild.olds)
    return attrs.evolve(rebuild, olds=olds)


def with_table_left(rebuild: Rebuild, name: str, cause: str) -> Rebuild:
    """The rebuild, with an error that also tells of a table which could not be cleared up."""
    undone = "given its TTL back" if rebuild.spec.is_rollback else "dropped"
    error = f"{rebuild.error or 'cancelled'}\nThe table {name} could not be {undone}: {cause}"
    return attrs.evolve(rebuild, error=error)


def rebuild_after_clearing_up(rebuild: Rebuild) -> Rebuild:
    return attrs.evolve(rebuild.entering(Phase.FAILED if rebuild.error else Phase.CANCELLED), feeds=())


def proposal_of(definition: StoredDefinition, row: ViewRow) -> WantedDefinition | None:
    """What `setup` has asked for, if that is this definition."""
    if row.wanted and row.wanted.fingerprint == definition.fingerprint:
        return row.wanted
    return None


def record_after_clearing_up(
    record: ViewRecord, given_up: StoredDefinition, proposal: WantedDefinition | None
) -> ViewRecord:
    """The view's record, with the definition that was given up retired, and all that its `proposal` displaced.

    A process that has that definition in its file must not go on to adopt it in place.
    """
    retired = proposal.with_displaced if proposal else (given_up,)
    return retiring(record, *retired)
