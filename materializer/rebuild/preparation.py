"""From a user's request to the order for a rebuild. It refuses here whatever can be known before any work."""

import hashlib
import secrets
import time

import attrs

from materializer.config import Config
from materializer.database import BRIEFLY, Database, Key, retry
from materializer.database.paging import random_rows
from materializer.definitions.choice import Choice, choose, inspect_beside
from materializer.definitions.inspection import Inspector
from materializer.definitions.lookup import handler_of
from materializer.definitions.setup_steps import setup_steps
from materializer.errors import ConfigError, DefinitionError, MaterializerError
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, View
from materializer.planning import ddl
from materializer.planning.dependencies import tables_read
from materializer.planning.findings import Finding
from materializer.planning.handler_checks import check_script
from materializer.planning.plan import ViewPlan
from materializer.planning.planner import TableDesign
from materializer.planning.schema import Table
from materializer.planning.yql import quote
from materializer.rebuild import checks, shadow_design
from materializer.rebuild.live_table import DescribedTable
from materializer.rebuild.state import OldTable, RebuildSpec
from materializer.store.control_tables import ControlTables
from materializer.store.scripts import parse_stored, stored_form
from materializer.store.store import Store
from materializer.store.views import ViewStore
from materializer.views.host import open_reader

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
    order: RebuildSpec
    prerequisites: tuple[str, ...]
    plan: RebuildPlan


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d_%H%M%S', time.gmtime())}_{secrets.token_hex(3)}"


def _is_addition(found: Finding) -> bool:
    return found.problem.code in ("missing-view-table", "missing-feed", "missing-consumer") and not found.destination


async def _live_plan(
    store: Store, inspector: Inspector, definitions: Definitions, name: str
) -> tuple[Choice, ViewPlan]:
    choice = await choose(store, inspector, definitions, handler_of(definitions, name).name, pinned=[name])
    errors = [found for found in choice.findings if found.is_error]
    path, views = store.db.path, choice.plan.definitions.views
    for other in (views[found.view] for found in errors if found.view and not choice.views[found.view].row.record):
        if other.name != name and path(name) in tables_read(other, path):
            advice = f"rebuild {name} from a file without it, then add it with `materializer setup`"
            raise ConfigError(f"The new view {other.name} reads {name}: {advice}")
    own_feeds = {item.position for item in choice.plan.handler.inputs if path(item.table) == path(name)}
    if all(_is_addition(found) and found.view != name and found.problem.position not in own_feeds for found in errors):
        return choice, choice.plan.plans[name]
    db = await store.databases.of(definitions.views[name].destination)
    table = await retry(lambda: db.describe_table(name), BRIEFLY)
    if table and choice.views[name].row.record is None:
        raise MaterializerError(
            f"{DefinitionError(choice.errors)}\nThe definition that {name} was built from is not known, so it could "
            "not be kept current during a rebuild: run its handler once with that definition first"
        )
    raise DefinitionError(choice.errors)


def _missing_beside(choice: Choice) -> list[str]:
    """What the handler's new views and inputs need before it can start from this file. `setup` would adopt too much."""
    findings = choice.findings
    new = {found.view for found in findings if found.is_error}
    return [each for found in findings if found.is_error or (found.view and found.view in new) for each in found.ddl]


async def prepare(
    store: Store, inspector: Inspector, config: Config, definitions: Definitions, name: str, recreate_feeds: bool
) -> Prepared:
    choice, old = await _live_plan(store, inspector, definitions, name)
    if not config.has_definitions:  # A handler's stored ones are out of date from a swap until its next start.
        definitions = choice.plan.definitions
    view, handler, settings = definitions.views[name], handler_of(definitions, name), config.view(name)
    checks.check_renamable(name, old.target, recreate_feeds)
    db, number = await store.databases.of(view.destination), _new_id()
    shadow, record = attrs.evolve(view, name=f"{name}_new_{number}"), choice.views[name].row.record
    inspection = await inspect_beside(
        inspector,
        choice.plan,
        shadow,
        handler.inputs,
        TableDesign(settings, lambda designed: shadow_design.new_table(designed, old, settings, record)),
    )
    # The shadow's own DDL is made below, with what is carried over.
    others = [each for each in inspection.findings if each.problem.code not in ("missing-view-table", "unused-input")]
    steps = setup_steps(others)
    prerequisites = list(dict.fromkeys([*_missing_beside(choice), *(statement for _, statement in steps)]))
    plan, described = inspection.plans[shadow.name], await DescribedTable.of(db, name)
    table, live, layout = plan.target, described.table, described.layout
    for index in table.indexes:
        if not shadow_design.carried_index(index, table):
            raise ConfigError(f"{name} cannot have the index {index.name}: it repeats the key, or a type is unfit")
    checks.check_index_kinds(name, layout, [index.name for index in table.indexes])
    await checks.check_nothing_is_lost(db, live, layout, old.view, view)
    on_dependents = await checks.check_dependents(store, inspector, definitions, view, live, table)

    options, ttl = shadow_design.new_options(layout.options, settings), shadow_design.carried_ttl(live, layout, table)
    is_new, early = fingerprint(view) != fingerprint(old.view), shadow_design.early_indexes(plan)
    changes = ["use the new definition"] * is_new + [*shadow_design.column_changes(live, table)]
    changes += shadow_design.other_changes(live, table, layout.options, options | ({"TTL": ttl} if ttl else {}))
    # The shadow was inspected alone, which hides a circle of views, or a consumer that another handler has too.
    together = check_script(definitions, store.db.path, config.job.dict_consumer)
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
        keys = keys or await _sample(store, db, old, plan, count, live.estimated_rows or 0)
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
    order = RebuildSpec(
        definition=stored_form(view, handler, store.db.path),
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
    store: Store, inspector: Inspector, definitions: Definitions, name: str, old: OldTable, recreate_feeds: bool
) -> Prepared:
    """It asks nothing of the present definitions, which may be just what is wrong."""
    db, number = await store.databases.of(definitions.views[name].destination), _new_id()
    live, earlier = await DescribedTable.of(db, name), await DescribedTable.of(db, old.name)
    checks.check_renamable(name, live.table, recreate_feeds)
    running, [view] = (
        await running_view(store.tables_in(db), name),
        (await parse_stored(old.definition.text)).views.values(),
    )
    await checks.check_nothing_is_lost(db, live.table, live.layout, running, view)
    await checks.check_dependents(store, inspector, definitions, view, live.table, earlier.table)
    order = RebuildSpec(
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


async def running_view(tables: ControlTables, name: str) -> View:
    if (record := (await ViewStore(tables, name).read()).record) is None:
        raise ConfigError(f"The row of {name} in the control table `views` has been deleted")
    [view] = (await parse_stored(record.definition.text)).views.values()
    return view


def _may_collide(old: View, live: Table, new: View, table: Table) -> bool:
    """Rows that collide in the live view already are no reason to refuse it another partitioning."""
    return fingerprint(new) != fingerprint(old) or set(live.key) != set(table.key)


async def _sample(store: Store, db: Database, old: ViewPlan, new: ViewPlan, count: int, rows: int) -> list[Key]:
    """The live table is the cheaper one to sample, if it has the new key's columns."""
    if not (columns := shadow_design.splittable(new.target)):
        return []
    wanted = count * _SAMPLED_PER_PARTITION
    share = min(1.0, wanted / max(rows, 1))
    if all((stored := old.target.column(c.name)) and stored.type.name == c.type.name for c in columns):
        keys = await random_rows(db, old.target, [column.name for column in columns], share, wanted)
    else:
        view = await open_reader(store, new)
        samples = [await source.sample_keys(view, share, wanted) for _, source in view.unit_sources]
        keys = [key[: len(columns)] for sample in samples for key in sample]
    # Python orders numbers and texts as YDB does. A boundary cannot hold NULL.
    return sorted(key for key in keys if None not in key)
