"""From a user's request to the order for a rebuild. It refuses here whatever can be known before any work."""

import functools
import hashlib
import secrets
import time
from collections.abc import Sequence

import attrs

from materializer.batches import chunks
from materializer.database import BRIEFLY, Database, Key, retry
from materializer.database.paging import WHOLE_QUERY_SECONDS, fetch, reader
from materializer.definitions.choice import Choice, choose, inspect_beside, stored_form
from materializer.errors import ConfigError, DefinitionError, MaterializerError
from materializer.jobs.local_jobs import handler_of
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, View
from materializer.operations.setup import planned_steps
from materializer.planning import ddl
from materializer.planning.findings import Finding
from materializer.planning.handler_checks import check_script, tables_read
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.yql import Query, quote
from materializer.rebuild import checks, shadow_design
from materializer.rebuild.live_table import Described
from materializer.rebuild.state import OldTable, Order
from materializer.store.context import Context
from materializer.store.scripts import parse_stored
from materializer.store.views import ViewStore

_SAMPLED_PER_PARTITION = 100


@attrs.frozen
class RebuildPlan:
    """What a rebuild would do. `extra_bytes` is the live table's size, by the server's estimate."""

    view: str
    changes: tuple[str, ...]
    statements: tuple[str, ...]
    warnings: tuple[str, ...]
    estimated_rows: int
    extra_bytes: int


@attrs.frozen
class Prepared:
    """`prerequisites` are the feeds, consumers and indexes that the new definition needs on its sources.

    They include the tables of views that the same file adds to the handler.
    """

    id: str
    order: Order
    prerequisites: tuple[str, ...]
    plan: RebuildPlan


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d_%H%M%S', time.gmtime())}_{secrets.token_hex(3)}"


def _is_addition(found: Finding) -> bool:
    return found.problem.code in ("missing-view-table", "missing-feed", "missing-consumer") and not found.destination


async def _live_plan(context: Context, definitions: Definitions, name: str) -> tuple[Choice, ViewPlan]:
    choice = await choose(context, definitions, handler_of(definitions, name).name, pinned=[name])
    errors = [found for found in choice.inspection.findings if found.is_error]
    path, views = context.db.path, choice.inspection.definitions.views
    for other in (views[found.view] for found in errors if found.view and not choice.rows[found.view].record):
        if other.name != name and path(name) in tables_read(other, path):
            advice = f"rebuild {name} from a file without it, then add it with `materializer setup`"
            raise ConfigError(f"The new view {other.name} reads {name}: {advice}")
    own_feeds = {item.position for item in choice.handler.inputs if path(item.table) == path(name)}
    if all(_is_addition(found) and found.view != name and found.problem.position not in own_feeds for found in errors):
        return choice, choice.inspection.plans[name]
    db = await context.database(definitions.views[name].destination)
    table = await retry(lambda: db.describe_table(name), BRIEFLY)
    if table and choice.rows[name].record is None:
        raise MaterializerError(
            f"{DefinitionError(choice.errors)}\nThe definition that {name} was built from is not known, so it could "
            "not be kept current during a rebuild: run its handler once with that definition first"
        )
    raise DefinitionError(choice.errors)


def _missing_beside(choice: Choice) -> list[str]:
    """What the handler's new views and inputs need before it can start from this file. `setup` would adopt too much."""
    findings = choice.inspection.findings
    new = {found.view for found in findings if found.is_error}
    return [each for found in findings if found.is_error or (found.view and found.view in new) for each in found.ddl]


async def prepare(context: Context, definitions: Definitions, name: str, recreate_feeds: bool) -> Prepared:
    choice, old = await _live_plan(context, definitions, name)
    if not context.config.has_definitions:  # A handler's stored ones are out of date from a swap until its next start.
        definitions = choice.inspection.definitions
    view, handler, settings = definitions.views[name], handler_of(definitions, name), context.config.view(name)
    checks.check_renamable(name, old.target, recreate_feeds)
    db, number = await context.database(view.destination), _new_id()
    shadow, record = attrs.evolve(view, name=f"{name}_new_{number}"), choice.rows[name].record
    inspection = await inspect_beside(
        context,
        choice,
        shadow,
        handler.inputs,
        lambda parts: shadow_design.new_table(db.path(shadow.name), parts, old, settings, record),
    )
    # The shadow's own DDL is made below, with what is carried over.
    others = [each for each in inspection.findings if each.problem.code not in ("missing-view-table", "unused-input")]
    steps = planned_steps(attrs.evolve(inspection, findings=tuple(others)))
    prerequisites = list(dict.fromkeys([*_missing_beside(choice), *(statement for _, statement in steps)]))
    plan, described = inspection.plans[shadow.name], await Described.of(db, name)
    table, live, layout = plan.target, described.table, described.layout
    for index in table.indexes:
        if not shadow_design.carried_index(index, table):
            raise ConfigError(f"{name} cannot have the index {index.name}: it repeats the key, or a type is unfit")
    checks.check_index_kinds(name, layout, [index.name for index in table.indexes])
    await checks.check_nothing_is_lost(db, live, layout, old.view, view)
    on_dependents = await checks.check_dependents(context, definitions, view, live, table)

    options, ttl = shadow_design.new_options(layout.options, settings), shadow_design.carried_ttl(live, layout, table)
    is_new, early = fingerprint(view) != fingerprint(old.view), shadow_design.early_indexes(plan)
    changes = ["use the new definition"] * is_new + [*shadow_design.column_changes(live, table)]
    changes += shadow_design.other_changes(live, table, layout.options, options | ({"TTL": ttl} if ttl else {}))
    # The shadow was inspected alone, which hides a circle of views, or a consumer that another handler has too.
    together = check_script(definitions, context.db.path, context.settings.dict_consumer)
    others += [each for concerned, each in together if handler.name in concerned]
    warnings = [
        each.problem.message.replace(shadow.name, name)
        for each in others
        if each.problem.severity == "warning" and not each.ddl
    ]
    warnings += [*on_dependents, *shadow_design.losses(live, layout, table)]
    bounds = await retry(lambda: db.shard_bounds(name), BRIEFLY)
    if (count := shadow_design.partition_count(bounds, settings)) > 1:
        keys = [] if settings.partitions else shadow_design.carried_bounds(live, bounds, table)
        keys = keys or await _sample(context, db, old, plan, count, live.estimated_rows or 0)
        if points := shadow_design.split_points(keys, count):
            options["PARTITION_AT_KEYS"] = points
        else:
            warnings.append(
                "the table is not pre-split: that takes rows, and a key that starts with an integer or a string"
            )
    create = shadow_design.create_table(
        attrs.evolve(table, indexes=tuple(early)), shadow_design.carried_layout(live, layout, table), options
    )
    asked = [fingerprint(view), settings.key, sorted(settings.indexes.items()), sorted(settings.partitioning.items())]
    order = Order(
        definition=stored_form(context, view, handler),
        shadow=shadow.name,
        old=f"{name}_old_{number}",
        shape=hashlib.sha256(repr([*asked, settings.partitions]).encode()).hexdigest(),
        checks_collisions=_may_collide(old.view, live, view, table),
        ttl=ttl,
        create=create,
        basis=described.basis,
        indexes={index.name: ddl.add_index(table, index) for index in table.indexes if index not in early},
    )
    statements = [*prerequisites, create, *order.indexes.values()]
    statements += [f"ALTER TABLE {quote(table.path)} SET (TTL = {ttl});"] * bool(ttl)
    rows = live.estimated_rows or 0
    shown = RebuildPlan(name, tuple(changes), tuple(statements), tuple(warnings), rows, layout.bytes)
    return Prepared(number, order, tuple(prerequisites), shown)


async def prepare_rollback(
    context: Context, definitions: Definitions, name: str, old: OldTable, recreate_feeds: bool
) -> Prepared:
    """It asks nothing of the present definitions, which may be just what is wrong."""
    db, number = await context.database(definitions.views[name].destination), _new_id()
    live, earlier = await Described.of(db, name), await Described.of(db, old.name)
    checks.check_renamable(name, live.table, recreate_feeds)
    running, [view] = await running_view(context, db, name), (await parse_stored(old.definition.text)).views.values()
    await checks.check_nothing_is_lost(db, live.table, live.layout, running, view)
    await checks.check_dependents(context, definitions, view, live.table, earlier.table)
    order = Order(
        definition=old.definition,
        shadow=old.name,
        old=f"{name}_old_{number}",
        shape=old.name,
        checks_collisions=_may_collide(running, live.table, view, earlier.table),
        ttl=earlier.layout.options.get("TTL"),
    )
    changes = tuple(shadow_design.other_changes(live.table, earlier.table, live.layout.options, earlier.layout.options))
    warnings = (f"the old table comes back as it was, so this will {', '.join(changes)}",) * bool(changes)
    return Prepared(number, order, (), RebuildPlan(name, changes, (), warnings, 0, 0))


async def running_view(context: Context, db: Database, name: str) -> View:
    if (record := (await ViewStore(context, db, name).read()).record) is None:
        raise ConfigError(f"The row of {name} in the control table `views` has been deleted")
    [view] = (await parse_stored(record.definition.text)).views.values()
    return view


def _may_collide(old: View, live: Table, new: View, table: Table) -> bool:
    """Rows that collide in the live view already are no reason to refuse it another partitioning."""
    return fingerprint(new) != fingerprint(old) or set(live.key) != set(table.key)


async def _sample(context: Context, db: Database, old: ViewPlan, new: ViewPlan, count: int, rows: int) -> list[Key]:
    """The live table is the cheaper one to sample, if it has the new key's columns."""
    if not (columns := shadow_design.splittable(new.target)):
        return []
    wanted = count * _SAMPLED_PER_PARTITION
    share = min(1.0, wanted / max(rows, 1))
    if all((stored := old.target.column(c.name)) and stored.type.name == c.type.name for c in columns):
        keys = await _random_rows(db, old.target, [column.name for column in columns], share, wanted)
    else:
        keys = []
        read = reader(context.db, context.settings.query_seconds)
        for query, table in ((q, m.part.main.table) for route in new.routes for m, q in route.keys_and_units.items()):
            for some in chunks(await _random_rows(context.db, table, table.key, share, wanted), _SAMPLED_PER_PARTITION):
                keys += (await retry(functools.partial(fetch, read, query, some), BRIEFLY)).tuples(range(len(columns)))
    # Python orders numbers and texts as YDB does. A boundary cannot hold NULL.
    return sorted(key for key in keys if None not in key)


async def _random_rows(db: Database, table: Table, columns: Sequence[str], share: float, wanted: int) -> list[Key]:
    names, varying = (", ".join(map(quote, each)) for each in (columns, table.key))
    # Random is evaluated once for each set of arguments. The limit matters only if the estimate is far too low.
    query = Query(
        f"SELECT {names} FROM {quote(table.path)} WHERE Random({varying}) < {share:.12f} LIMIT {wanted * 20};"
    )
    [result] = await retry(lambda: db.read(query, timeout=WHOLE_QUERY_SECONDS), BRIEFLY)
    return result.tuples()
