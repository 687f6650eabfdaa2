"""At a start: what to store about a view before its first write, and whether it needs a scan."""

import hashlib
import json
from collections.abc import Iterable, Mapping

import attrs

from materializer.config import ViewSettings
from materializer.database import Database
from materializer.definitions.choice import Choice, outranks_wanted, stored_form
from materializer.planning.access import Pager
from materializer.planning.handler_checks import tables_read
from materializer.planning.ownership import Ownership
from materializer.planning.partners import redefined_outputs
from materializer.planning.plan import ViewPlan
from materializer.planning.table_design import propose_columns, propose_table
from materializer.store.context import Context
from materializer.store.scripts import parse_stored
from materializer.store.views import Record, Scans, StoredDefinition, ViewRow

_REPLACED_KEPT = 50


def _latest(definitions: Iterable[StoredDefinition], but: StoredDefinition) -> tuple[StoredDefinition, ...]:
    distinct = {each.fingerprint: each for each in definitions if each.fingerprint != but.fingerprint}
    return tuple(distinct.values())[-_REPLACED_KEPT:]


def succeeded(old: Record, new: Record, as_of: float) -> Record:
    """The new record with the old one's history. A file that did not fit before must not undo this adoption."""
    if old.table == new.table:
        derived = new.derived_not_null if old.derived_not_null is None else old.derived_not_null
        new = attrs.evolve(new, outputs=new.outputs | old.outputs, derived_not_null=derived)
    if old.definition.fingerprint == new.definition.fingerprint:
        misfits = _latest((*old.misfits, *new.misfits), new.definition)
        return attrs.evolve(new, replaced=old.replaced, as_of=old.as_of, misfits=misfits)
    replaced = _latest((*old.replaced, *old.misfits, *new.misfits, old.definition), new.definition)
    return attrs.evolve(new, replaced=replaced, as_of=as_of, misfits=())


def refusing(record: Record, *definitions: StoredDefinition) -> Record:
    """The record, with these definitions among those that no start may adopt."""
    return attrs.evolve(record, replaced=_latest((*record.replaced, *definitions), record.definition))


async def ledgers(context: Context, choice: Choice, plan: ViewPlan) -> dict[str, str]:
    """The identities of the control tables that hold work which the view is still owed."""
    db, read = await context.database(plan.view.destination), tables_read(plan.view, context.db.path)
    tables = [(db, context.control_path(db, "parked"))]
    if any(item.batch and context.db.path(item.table) in read for item in choice.handler.inputs):
        tables.append((context.db, context.db.path(context.settings.dict_hist_table)))
    return {path: table.identity if (table := await owner.describe_table(path)) else "" for owner, path in tables}


def lost_ledger(record: Record, now: Mapping[str, str]) -> str | None:
    return next((path for path, identity in now.items() if record.ledgers.get(path, identity) != identity), None)


async def new_record(context: Context, choice: Choice, plan: ViewPlan) -> Record:
    row, definition = choice.rows[plan.name], stored_form(context, plan.view, choice.handler)
    misfits = (choice.files[plan.name],) if plan.name in choice.misfits else ()
    sources, types, as_of = _sources(context, choice, plan), _types(plan), choice.file_time
    owed = await ledgers(context, choice, plan)
    outputs, table = {column.name: column.type.name for column in propose_columns(plan.parts)}, plan.target.identity
    record = Record(
        definition,
        (),
        choice.handler.name,
        table,
        sources,
        types,
        as_of,
        misfits,
        owed,
        outputs,
        _derived_not_null(plan, row.record, definition),
    )
    if row.record is None:
        return record
    wanted = row.wanted if settles_wanted(row, definition, as_of) else None
    record = succeeded(
        row.record, record, wanted.at if wanted and wanted.fingerprint == definition.fingerprint else as_of
    )
    if plan.name in choice.files and 0 < choice.file_time < record.as_of:
        record = refusing(record, choice.files[plan.name])  # After a restart, the file would pass for a newer one.
    return refusing(record, *wanted.with_displaced) if wanted else record


def _derived_not_null(plan: ViewPlan, old: Record | None, definition: StoredDefinition) -> tuple[str, ...]:
    """As it is judged when a table is first seen. If its first definition is unknown, any NOT NULL may be derived."""
    proposal = propose_table(plan.target.path, plan.parts, ViewSettings())
    has_history = (
        old is not None
        and old.table == plan.target.identity
        and (old.replaced or old.definition.fingerprint != definition.fingerprint)
    )
    return tuple(column.name for column in proposal.columns if has_history or not column.type.optional)


async def redefined(row: ViewRow, record: Record, plan: ViewPlan) -> frozenset[str]:
    """The columns that may still hold what an earlier definition gave."""
    earlier = [row.record.definition] if row.record else []
    if not row.verified:
        earlier += record.replaced
    names: frozenset[str] = frozenset()
    for definition in earlier:
        if definition.fingerprint != record.definition.fingerprint:
            [view] = (await parse_stored(definition.text)).views.values()
            names |= redefined_outputs(view, plan.view)
    return names


def settles_wanted(row: ViewRow, definition: StoredDefinition, file_time: float) -> bool:
    """Whether running this definition answers what `setup` asked for, or takes its place."""
    mark = definition.fingerprint
    return row.wanted is not None and (row.wanted.fingerprint == mark or outranks_wanted(mark, row, file_time))


def _types(plan: ViewPlan) -> str:
    """A column can change its type only by being dropped and added again, which empties it."""
    used = {
        (join.table.path, column.name, str(column.type))
        for part in plan.parts
        for alias, join in part.joins.items()
        for column in join.table.select(tuple(part.used_columns(alias)))
    }
    written = sorted((column.name, str(column.type)) for column in plan.columns)
    return hashlib.sha256(json.dumps([sorted(used), written]).encode()).hexdigest()[:32]


def _sources(context: Context, choice: Choice, plan: ViewPlan) -> dict[str, str]:
    inputs = {context.db.path(item.table): item for item in choice.handler.inputs}
    sources = {}
    for table in (join.table for part in plan.parts for join in part.joins.values()):
        sources[table.path] = table.identity
        if item := inputs.get(table.path):
            consumer = context.settings.dict_consumer if item.batch else choice.handler.consumer
            sources[table.path] += f" {item.feed} {choice.inspection.topics[item].identity} {consumer}"
            if item.batch:  # Its history is filed under the name as it is spelt.
                sources[table.path] += f" {item.table} {context.settings.dict_hist_table}"
    return sources


def reason_to_scan(row: ViewRow, record: Record, *, was_left_out: bool) -> str | None:
    """Why changes may have passed this view by. One that we have no record of is taken as it is, unless in doubt."""
    if (old := row.record) is None:
        return row.doubt
    if old.definition.fingerprint != record.definition.fingerprint:
        return "its definition has changed"
    if old.table != record.table:
        return "its table was created anew"
    if changed := [path for path, mark in record.sources.items() if old.sources.get(path) != mark]:
        return f"the table {changed[0]}, its feed or its consumer is new"
    if path := lost_ledger(old, record.ledgers):
        return f"the table {path} was created anew"
    if old.types != record.types:
        return "a column that it uses has changed"
    if old.handler != record.handler or was_left_out:
        return "its changes have been read without it"
    return row.doubt


async def is_empty(db: Database, plan: ViewPlan) -> bool:
    [rows] = await db.read(Pager.of(plan.target).variant(None), {"limit": 1})
    return not len(rows)


def first_scans(row: ViewRow, record: Record, plan: ViewPlan, reason: str | None, *, empty: bool) -> Scans:
    """A new pass covers whatever an interrupted one had left to do."""
    scans = row.scans
    if empty:
        # All that the view holds when the pass ends will have come from the lanes.
        leftovers = any(route.ownership is Ownership.UNKNOWN for route in plan.routes)
        rate = next((scan.rate for scan in scans.waiting), None)
        fresh = attrs.evolve(scans, running=None, pending=None, filled=False)
        return fresh.asking("the view is empty", leftovers=leftovers, rate=rate)
    if reason:
        same = row.record is not None and row.record.definition.fingerprint == record.definition.fingerprint
        return attrs.evolve(scans, running=None, filled=scans.filled and same).asking(reason)
    return scans
