"""Whether a view needs a scan as its handler starts, and why."""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from materializer.database import Database
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, View
from materializer.planning.access import Pager
from materializer.planning.findings import Finding
from materializer.planning.helper_tables import is_helper
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.store.scans import Scans
from materializer.store.store import Store
from materializer.store.views import ViewRecord, ViewRow, view_store

MISSING_COLUMN = "a column that it uses was missing"
"""A doubt. A column that is dropped and added again has lost its values, and no feed says so."""
_LEFT_OUT = "its changes have been read without it"


def lost_ledger(record: ViewRecord, now: Mapping[str, str]) -> str | None:
    """The path of a control table that has been created anew since the record was stored."""
    return next((path for path, identity in now.items() if record.ledgers.get(path, identity) != identity), None)


def reason_to_scan(row: ViewRow, record: ViewRecord, view: View, *, was_left_out: bool) -> str | None:
    """Why changes may have passed this view by. With no record, and no sign of that, it is taken as it is."""
    if (old := row.record) is None:
        if view.sql:  # That tool drops what it does not understand, and runs the rest.
            return "the Java tool cannot have built it from this definition"
        return row.doubt or (_LEFT_OUT if was_left_out else None)
    if old.definition.fingerprint != record.definition.fingerprint:
        return "its definition has changed"
    if old.table != record.table:
        return "its table was created anew"
    if changed := [path for path, mark in record.sources.items() if old.sources.get(path) != mark]:
        if is_helper(changed[0]):
            return f"the helper table {changed[0]} is new"
        return f"the table {changed[0]}, its feed or its consumer is new"
    if path := lost_ledger(old, record.ledgers):
        return f"the table {path} was created anew"
    if old.types != record.types:
        return "a column that it uses has changed"
    if old.handler != record.handler or was_left_out:
        return _LEFT_OUT
    return row.doubt


def first_scans(
    row: ViewRow, record: ViewRecord, plan: ViewPlan, reason: str | None, *, empty: Sequence[bool], last_stage: int = 0
) -> Scans:
    """The scans to start with. A new one covers whatever an interrupted one had left to do.

    `empty` says of each step whether its table is. A scan of the last step alone begins at `last_stage`.
    """
    scans = row.scans
    if all(empty):
        rate = next((scan.rate for scan in scans.waiting), None)
        fresh = attrs.evolve(scans, running=None, pending=None, filled=False)
        # All that the view holds when the scan ends will have come from the lanes.
        return fresh.asking("the view is empty", extra_rows=plan.traits.leaves_extra_rows, rate=rate)
    if reason:
        is_same = row.record is not None and not row.is_built_otherwise(record.definition.fingerprint)
        is_whole = is_same and not empty[-1] and not _has_new_helpers(row, record, plan)
        return attrs.evolve(scans, running=None, filled=scans.filled and is_whole).asking(reason)
    if empty[-1] and not scans.will_fill_from(last_stage):
        # One that is past the step's start would end by calling the view filled.
        running = scans.running if scans.running and scans.running.stage < last_stage else None
        return attrs.evolve(scans, running=running, filled=False).asking("the view is empty", stage=last_stage)
    return scans


def _has_new_helpers(row: ViewRow, record: ViewRecord, plan: ViewPlan) -> bool:
    before = row.record.sources if row.record else {}
    return any(before.get(each.table.path) != record.sources[each.table.path] for each in plan.helper_tables)


async def is_empty(db: Database, table: Table) -> bool:
    """One attempt."""
    [rows] = await db.read(Pager.of(table).variant(None), {"limit": 1})
    return not len(rows)


async def note_doubts(store: Store, definitions: Definitions, findings: Iterable[Finding]) -> None:
    """Stores a doubt about each built view that lacks a column just now."""
    codes = ("unknown-column", "missing-view-column", "bad-expression")
    for name in {found.view for found in findings if found.view and found.problem.code in codes}:
        view = definitions.views[name]
        stored = await view_store(store, view)
        row = await stored.read()
        if row.record and row.record.definition.fingerprint == fingerprint(view) and not row.doubt:
            await stored.set(doubt=MISSING_COLUMN)
