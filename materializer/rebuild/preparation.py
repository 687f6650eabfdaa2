"""From a user's request to the spec of a rebuild. It refuses here whatever can be known before any work."""

import functools
import hashlib
import secrets
import time
from collections.abc import Callable, Iterable, Sequence

import attrs

from materializer.config import Config, ViewSettings
from materializer.database import BRIEFLY, Database, Key, retry
from materializer.definitions.choice import Choice, choose_for_command, inspect_beside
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
from materializer.planning.outputs import settings_of
from materializer.planning.plan import ViewPlan
from materializer.planning.planner import TableDesign
from materializer.planning.schema import Table
from materializer.planning.yql import quote
from materializer.rebuild import checks, partitions, shadow_design, table_changes
from materializer.rebuild.live_table import DescribedTable
from materializer.rebuild.saved_feeds import feeds_at_stake
from materializer.rebuild.state import OldTable, RebuildSpec
from materializer.store.scripts import StoredDefinition, parse_stored, stored_form
from materializer.store.store import Store

_NOT_PRE_SPLIT = "the table is not pre-split: that takes rows, and a key that starts with an integer or a string"
_NO_GROUPS_TO_SAMPLE = "the table is not pre-split: its keys are not known until its groups have been counted"


@attrs.frozen
class RebuildPlan:
    """What a rebuild would do.

    Attributes:
        view: The view's name.
        changes: What would change, in words.
        statements: The DDL that it would run.
        warnings: What to know before you start, such as settings that are not carried over.
        estimated_rows: The rows of the present table, as the server estimates them.
        extra_bytes: The space that it needs. That is the size of the present table and its helper tables.
    """

    view: str
    changes: tuple[str, ...]
    statements: tuple[str, ...]
    warnings: tuple[str, ...]
    estimated_rows: int
    extra_bytes: int


@attrs.frozen
class PreparedRebuild:
    """A rebuild that has passed its checks, and can be queued.

    `prerequisites` is the DDL of the feeds, consumers and indexes that the new definition needs on its sources.
    It includes the tables of views that the same file adds to the handler.
    """

    id: str
    spec: RebuildSpec
    prerequisites: tuple[str, ...]
    plan: RebuildPlan


@attrs.frozen
class Replacement:
    """A view's live table, and the shadow that is planned in its place. It does no I/O.

    Attributes:
        view: The new definition, under the view's own name.
        old: The plan of the built definition.
        new: The plan of the new definition on the shadow, under any name.
        fitted: The views that read this one, and that the same deploy changes to fit the new table.
    """

    view: View
    settings: ViewSettings
    old: ViewPlan
    new: ViewPlan
    live: DescribedTable
    id: str = attrs.field(factory=lambda: _new_id())
    fitted: tuple[str, ...] = ()

    @property
    def shadow(self) -> Table:
        return attrs.evolve(self.new.target, path=_shadow_name(self.live.table.path, self.id))

    @property
    def ttl(self) -> str | None:
        return shadow_design.carried_ttl(self.live.table, self.live.layout, self.new.target)

    @property
    def options(self) -> dict[str, str]:
        return shadow_design.new_options(self.live.layout.options, self.settings)

    def check_indexes(self) -> None:
        name = self.view.name
        table = self.new.target
        for index in table.indexes:
            if not shadow_design.carried_index(index, table):
                raise ConfigError(f"{name} cannot have the index {index.name}: it repeats the key, or a type is unfit")
        checks.check_index_kinds(name, self.live.layout, [index.name for index in table.indexes])

    def changes(self) -> tuple[str, ...]:
        changes = []
        if fingerprint(self.view) != fingerprint(self.old.view):
            changes.append("use the new definition")
        final_options = self.options
        if self.ttl:
            final_options["TTL"] = self.ttl
        if self.new.helper_tables:
            changes.append(f"fill new helper tables: {', '.join(each.role for each in self.new.helper_tables)}")
        changes += table_changes.column_changes(self.live.table, self.new.target)
        changes += table_changes.index_changes(self.live.table, self.new.target)
        changes += table_changes.option_changes(self.live.layout.options, final_options)
        return tuple(changes)

    def create_statement(self, split_points: str | None) -> str:
        options = self.options
        if split_points:
            options["PARTITION_AT_KEYS"] = split_points
        table = self.shadow
        layout = shadow_design.carried_layout(self.live.table, self.live.layout, table)
        early_indexes = tuple(shadow_design.early_indexes(self.new))
        return shadow_design.create_shadow(attrs.evolve(table, indexes=early_indexes), layout, options)

    def spec(self, definition: StoredDefinition, create: str) -> RebuildSpec:
        table = self.shadow
        early_indexes = shadow_design.early_indexes(self.new)
        return RebuildSpec(
            definition=definition,
            shadow=_shadow_name(self.view.name, self.id),
            old=_old_name(self.view.name, self.id),
            shape=request_hash(self.view, self.settings),
            checks_collisions=_may_collide(self.old.view, self.live.table, self.view, table),
            ttl=self.ttl,
            create=create,
            basis=self.live.baseline,
            indexes={index.name: ddl.add_index(table, index) for index in table.indexes if index not in early_indexes},
            fitted=self.fitted,
        )

    def plan(self, statements: Iterable[str], warnings: Iterable[str], helper_bytes: int) -> RebuildPlan:
        """The plan to show. Setting the TTL is added to the `statements`, since it comes last."""
        all_statements = list(statements)
        if self.ttl:
            all_statements.append(f"ALTER TABLE {quote(self.shadow.path)} SET (TTL = {self.ttl});")
        return RebuildPlan(
            view=self.view.name,
            changes=self.changes(),
            statements=tuple(all_statements),
            warnings=tuple(warnings),
            estimated_rows=self.live.table.estimated_rows or 0,
            extra_bytes=self.live.layout.bytes + helper_bytes,
        )


async def prepare_rebuild(
    store: Store,
    inspector: Inspector,
    config: Config,
    definitions: Definitions,
    name: str,
    keeper: str,
    recreate_feeds: bool,
) -> PreparedRebuild:
    """Plans and checks the rebuild of a view, by the handler `keeper`, to what `definitions` say. It only reads."""
    choice, old = await _built_plan(store, inspector, definitions, name, keeper)
    if not config.has_definitions:  # A handler's stored ones are out of date from a swap until its next start.
        definitions = choice.plan.definitions
    view = definitions.views[name]
    handler = handler_of(definitions, name)
    settings = settings_of(view, config.view)
    checks.check_renamable(name, old.target)

    db = await store.databases.of(view.destination)
    await checks.check_feeds(db, name, old.target, recreate_feeds)
    rebuild_id = _new_id()
    shadow = attrs.evolve(view, name=_shadow_name(name, rebuild_id), shadow_of=name)
    record = choice.views[name].row.record
    design = TableDesign(settings, lambda designed: shadow_design.new_table(designed, view, old, settings, record))
    inspection = await inspect_beside(inspector, choice.plan, shadow, handler.inputs, design)
    # The shadow's own DDL is made below, with what is carried over.
    left_out = (*shadow_design.MADE_BY_REBUILD, "unused-input")
    findings = [each for each in inspection.findings if each.problem.code not in left_out]
    prerequisites = _prerequisites(choice, findings)

    new = inspection.plans[shadow.name]
    live = await DescribedTable.of(db, name)
    replacement = Replacement(view, settings, old, new, live, rebuild_id)
    await checks.check_nothing_is_lost(db, live.table, live.layout, old.view, view)

    # The shadow was inspected alone, which hides a circle of views, or a consumer that another handler has too.
    together = check_script(definitions, store.db.path, config.job.dict_consumer)
    findings += [each for concerned, each in together if handler.name in concerned]
    warnings = _warnings_among(findings, shadow.name, name)
    return await prepare_replacement(store, inspector, definitions, replacement, prerequisites, warnings)


async def prepare_replacement(
    store: Store,
    inspector: Inspector,
    definitions: Definitions,
    replacement: Replacement,
    prerequisites: tuple[str, ...] = (),
    known_warnings: Iterable[str] = (),
    *,
    pre_split: bool = True,
) -> PreparedRebuild:
    """Checks a planned shadow's indexes and dependent views, and makes its DDL. To `pre_split` it may sample rows."""
    view = replacement.view
    live = replacement.live
    table = replacement.new.target
    replacement.check_indexes()
    warnings = list(known_warnings)
    warnings += await checks.check_dependents(
        store, inspector, definitions, view, live.table, table, replacement.fitted
    )
    db = await store.databases.of(view.destination)
    warnings += shadow_design.losses(live.table, live.layout, table, await feeds_at_stake(db, live.table))

    bounds = await retry(lambda: db.shard_bounds(view.name), BRIEFLY)
    count = partitions.partition_count(bounds, replacement.settings)
    split_points = None
    if count > 1 and pre_split:
        split_points = await _split_points(store, db, replacement, bounds, count)
        if not split_points:
            lacks_groups = replacement.new.awaits_helpers or (view.sql and view.sql.recomputes)
            warnings.append(_NO_GROUPS_TO_SAMPLE if lacks_groups else _NOT_PRE_SPLIT)

    create = replacement.create_statement(split_points)
    spec = replacement.spec(stored_form(view, handler_of(definitions, view.name), store.db.path), create)
    helper_bytes = await _helper_bytes(store.db, replacement.old) if replacement.new.helper_tables else 0
    plan = replacement.plan([*prerequisites, create, *spec.indexes.values()], warnings, helper_bytes)
    return PreparedRebuild(replacement.id, spec, prerequisites, plan)


async def _helper_bytes(db: Database, plan: ViewPlan) -> int:
    paths = [each.table.path for each in plan.helper_tables]
    layouts = [await retry(functools.partial(db.describe_layout, path), BRIEFLY) for path in paths]
    return sum(layout.bytes for layout in layouts if layout)


async def prepare_rollback(
    store: Store, inspector: Inspector, definitions: Definitions, name: str, old: OldTable, recreate_feeds: bool
) -> PreparedRebuild:
    """Checks the return to an old table. It asks nothing of the present definitions, which may be what is wrong."""
    db = await store.databases.of(definitions.views[name].destination)
    rebuild_id = _new_id()
    live = await DescribedTable.of(db, name)
    earlier = await DescribedTable.of(db, old.name)
    checks.check_renamable(name, live.table)
    await checks.check_feeds(db, name, live.table, recreate_feeds)
    built = await checks.built_view(store.tables_in(db), name)
    [view] = (await parse_stored(old.definition.text)).views.values()
    await checks.check_nothing_is_lost(db, live.table, live.layout, built, view)
    await checks.check_dependents(store, inspector, definitions, view, live.table, earlier.table)
    spec = RebuildSpec(
        definition=old.definition,
        shadow=old.name,
        old=_old_name(name, rebuild_id),
        shape=old.name,
        checks_collisions=_may_collide(built, live.table, view, earlier.table),
        ttl=earlier.layout.options.get("TTL"),
    )
    return PreparedRebuild(rebuild_id, spec, prerequisites=(), plan=_rollback_plan(name, live, earlier))


def _rollback_plan(name: str, live: DescribedTable, earlier: DescribedTable) -> RebuildPlan:
    changes = (
        *table_changes.index_changes(live.table, earlier.table),
        *table_changes.option_changes(live.layout.options, earlier.layout.options),
    )
    warnings = (f"the old table comes back as it was, so this will {', '.join(changes)}",) if changes else ()
    return RebuildPlan(name, changes, statements=(), warnings=warnings, estimated_rows=0, extra_bytes=0)


async def _built_plan(
    store: Store, inspector: Inspector, definitions: Definitions, name: str, keeper: str
) -> tuple[Choice, ViewPlan]:
    """The plan that keeps the live table current during the rebuild, with the choice for its whole handler."""
    choice = await choose_for_command(store, inspector, definitions, keeper, pinned=[name])
    _check_no_new_view_reads(name, choice, store.db.path)
    error = choice.error([name])
    if error is None or _lacks_only_additions(name, choice, store.db.path):
        return choice, choice.plan.plans[name]
    db = await store.databases.of(definitions.views[name].destination)
    table = await retry(lambda: db.describe_table(name), BRIEFLY)
    if table and name in choice.views and choice.views[name].row.record is None:
        raise MaterializerError(
            f"{error}\nThe definition that {name} was built from is not known, so it could "
            "not be kept current during a rebuild: run its handler once with that definition first"
        )
    raise error


def _check_no_new_view_reads(name: str, choice: Choice, path: Callable[[str], str]) -> None:
    for found in choice.findings:
        if not found.is_error or not found.view or choice.views[found.view].row.record:
            continue
        new_view = choice.plan.definitions.views[found.view]
        if new_view.name != name and path(name) in tables_read(new_view, path):
            advice = f"rebuild {name} from a file without it, then add it with `materializer setup`"
            raise ConfigError(f"The new view {new_view.name} reads {name}: {advice}")


def _lacks_only_additions(name: str, choice: Choice, path: Callable[[str], str]) -> bool:
    """Whether all that stops this view is a missing feed or consumer that can be added without touching it."""
    error = choice.error([name])
    own_feeds = {item.position for item in choice.plan.handler.inputs if path(item.table) == path(name)}
    additions = [
        found.problem
        for found in choice.findings
        if _is_addition(found) and found.view != name and found.problem.position not in own_feeds
    ]
    return isinstance(error, DefinitionError) and set(error.problems) <= set(additions)


def _is_addition(found: Finding) -> bool:
    return found.problem.code in ("missing-view-table", "missing-feed", "missing-consumer") and not found.destination


def _prerequisites(choice: Choice, shadow_findings: list[Finding]) -> tuple[str, ...]:
    for_shadow = [statement for _, statement in setup_steps(shadow_findings)]
    return tuple(dict.fromkeys([*_missing_beside(choice), *for_shadow]))


def _missing_beside(choice: Choice) -> list[str]:
    """What the handler's new views and inputs need before it can start from this file. `setup` would adopt too much."""
    findings = choice.findings
    additions = [found for found in findings if _is_addition(found)]
    new = {found.view for found in additions if found.view}
    return [each for found in findings if found in additions or found.view in new for each in found.ddl]


def _warnings_among(findings: Iterable[Finding], shadow: str, name: str) -> list[str]:
    """The warnings that no DDL mends, with the view's name for the shadow's."""
    return [
        each.problem.message.replace(shadow, name)
        for each in findings
        if each.problem.severity == "warning" and not each.ddl
    ]


async def _split_points(
    store: Store, db: Database, replacement: Replacement, bounds: Sequence[Key], count: int
) -> str | None:
    """YQL for the shadow's boundaries: the live table's `bounds` where they fit, or else those of a sample."""
    live = replacement.live.table
    keys: list[Key] = []
    if not replacement.settings.partitions:
        keys = partitions.carried_bounds(live, bounds, replacement.new.target)
    if not keys:
        rows = live.estimated_rows or 0
        keys = await partitions.sampled_keys(store, db, replacement.old, replacement.new, count, rows)
    return partitions.split_points(keys, count)


def _may_collide(old: View, live: Table, new: View, table: Table) -> bool:
    """Whether rows may collide in the new table that do not in the live one.

    Rows that collide in the live view already are no reason to refuse it another partitioning.
    """
    return fingerprint(new) != fingerprint(old) or set(live.key) != set(table.key)


def request_hash(view: View, settings: ViewSettings) -> str:
    """The `shape` of a rebuild to this definition and these settings."""
    asked = [
        fingerprint(view),
        settings.key,
        sorted(settings.indexes.items()),
        sorted(settings.partitioning.items()),
        settings.partitions,
    ]
    return hashlib.sha256(repr(asked).encode()).hexdigest()


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d_%H%M%S', time.gmtime())}_{secrets.token_hex(3)}"


def _shadow_name(view: str, rebuild_id: str) -> str:
    return f"{view}_new_{rebuild_id}"


def _old_name(view: str, rebuild_id: str) -> str:
    return f"{view}_old_{rebuild_id}"
