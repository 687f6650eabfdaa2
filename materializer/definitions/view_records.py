"""The record that an owner stores about a view before its first write."""

import hashlib
import json
import time

import attrs

from materializer.config import JobSettings
from materializer.definitions import first_release
from materializer.definitions.choice import ViewChoice
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.lookup import consumed_inputs
from materializer.language.syntax import View
from materializer.planning.kept_values import redefined_outputs
from materializer.planning.plan import ViewPlan
from materializer.store.scripts import StoredDefinition, parse_stored_view, stored_form
from materializer.store.store import Store
from materializer.store.views import ViewRecord, ViewRow


async def ledgers(store: Store, handler: HandlerPlan, view: View) -> dict[str, str]:
    """By path, the identities of the control tables that may hold work which the view is still owed."""
    beside = await store.beside(view)
    tables = [(beside.db, beside.path("parked"))]
    if any(item.batch for item in handler.inputs_of(view)):
        tables.append((store.db, store.db.path(store.history_table)))
    identities = {}
    for db, path in tables:
        table = await store.describe_table(db, path)
        identities[path] = table.identity if table else ""
    return identities


def new_record(
    plan: ViewPlan, handler: HandlerPlan, choice: ViewChoice, ledgers: dict[str, str], settings: JobSettings
) -> ViewRecord:
    definition = stored_form(plan.view, handler.handler, handler.path)
    fresh = ViewRecord(
        definition=definition,
        replaced=(),
        handler=handler.handler.name,
        table=plan.target.identity,
        sources=_source_marks(plan, handler, settings),
        types=_types_mark(plan),
        ledgers=ledgers,
        outputs={column.name: column.type.name for column in plan.natural_table.columns},
        derived_not_null=_derived_not_null(plan, choice.row.record, definition),
    )
    row = choice.row
    record = succeeded(row.record, fresh, time.time()) if row.record else fresh
    return first_release.retiring(record, *row.wanted.with_displaced) if row.wanted and choice.ends_request else record


def succeeded(old: ViewRecord, new: ViewRecord, now: float) -> ViewRecord:
    """The new record, with what the old one knows of the same table and of earlier definitions."""
    if old.table == new.table:
        derived = new.derived_not_null if old.derived_not_null is None else old.derived_not_null
        new = attrs.evolve(new, outputs=new.outputs | old.outputs, derived_not_null=derived)
    return first_release.with_history(old, new, now)


def _derived_not_null(plan: ViewPlan, old: ViewRecord | None, definition: StoredDefinition) -> tuple[str, ...]:
    """The field's value for a table that is first seen. If its first definition is unknown, any column may count."""
    has_history = (
        old is not None
        and old.table == plan.target.identity
        and (old.replaced or old.definition.fingerprint != definition.fingerprint)
    )
    return tuple(column.name for column in plan.natural_table.columns if has_history or not column.type.optional)


def _types_mark(plan: ViewPlan) -> str:
    """A hash of the columns' types. One can change its type only by being dropped and added again, which empties it."""
    used = sorted((path, column.name, str(column.type)) for path, column in plan.dependencies.columns)
    written = sorted((column.name, str(column.type)) for column in plan.columns)
    return hashlib.sha256(json.dumps([used, written]).encode()).hexdigest()[:32]


def _source_marks(plan: ViewPlan, handler: HandlerPlan, settings: JobSettings) -> dict[str, str]:
    """By path, a text that changes whenever a source's changes begin to come by another way."""
    inputs = {handler.path(item.table): item for item in handler.handler.inputs}
    consumers = consumed_inputs(handler.handler, settings.dict_consumer)
    marks = {}
    for table in plan.dependencies.tables:
        mark = table.identity
        if item := inputs.get(table.path):
            mark += f" {item.feed} {handler.topics[item].identity} {consumers[item]}"
            if item.batch:  # Its history is filed under the name as it is spelt.
                mark += f" {item.table} {settings.dict_hist_table}"
        marks[table.path] = mark
    return marks


async def redefined_columns(row: ViewRow, record: ViewRecord, view: View) -> frozenset[str]:
    """The columns that may still hold what an earlier definition gave."""
    earlier = [row.record.definition] if row.record else []
    if not row.verified:
        earlier += record.replaced
    names: frozenset[str] = frozenset()
    for definition in earlier:
        if definition.fingerprint != record.definition.fingerprint:
            earlier_view, _ = await parse_stored_view(definition)
            names |= redefined_outputs(earlier_view, view)
    return names
