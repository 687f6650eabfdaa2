"""Reasons to refuse a new table. Most are looked for twice: before any work, and again before the swap."""

import functools
from collections.abc import Collection, Iterable

import attrs

from materializer.database import BRIEFLY, Database, Layout, key_text, python_values, retry
from materializer.database.paging import WHOLE_QUERY_SECONDS
from materializer.definitions.inspection import Inspector
from materializer.deployment.table import kept_views, no_event, preview, read_deployment
from materializer.errors import ConfigError, DatabaseError, Problem
from materializer.language.syntax import Definitions, View
from materializer.planning.conversion import JSONS
from materializer.planning.dependencies import tables_read
from materializer.planning.outputs import output_names, written_names
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column, Table
from materializer.planning.yql import Query, quote
from materializer.rebuild.collisions import colliding_keys
from materializer.rebuild.saved_feeds import feeds_at_stake
from materializer.store.control_tables import ControlTables
from materializer.store.scripts import parse_stored
from materializer.store.store import Store
from materializer.store.views import ViewStore
from materializer.view_kinds.protocol import ViewReader

EXAMPLES = 5


def check_renamable(name: str, live: Table) -> None:
    if live.column_store:
        raise ConfigError(f"{name} is a column table, and only a row table can be rebuilt")


async def check_feeds(db: Database, name: str, live: Table, recreate_feeds: bool) -> None:
    if not recreate_feeds and (feeds := ", ".join(await feeds_at_stake(db, live))):
        raise ConfigError(
            f"YDB cannot rename a table that has a changefeed, and {name} has {feeds}. "
            "With --recreate-feeds they are dropped and added again around the swap, which loses their unread records"
        )


def check_index_kinds(name: str, layout: Layout, kept: Collection[str]) -> None:
    for index in layout.special_indexes:
        if index in kept:
            raise ConfigError(
                f"The index {index} of {name} is of a kind that cannot be carried over: "
                "drop it first, and add it again after the swap"
            )


async def check_dependents(
    store: Store,
    inspector: Inspector,
    definitions: Definitions,
    view: View,
    live: Table,
    new: Table,
    fitted: Collection[str] = (),
) -> list[str]:
    """Refuses a table that would block a view that reads it, or cost that view its deletes. It returns warnings.

    The `fitted` views are passed over: their next definitions have been checked against the new table.
    """
    if view.destination or _offers_as_much(new, live):
        return []
    path = store.db.path
    assumed = attrs.evolve(new, path=live.path)
    warnings = []
    for other in {**definitions.views, **await kept_views(store)}.values():
        if other.name in (view.name, *fitted) or path(view.name) not in tables_read(other, path):
            continue
        codes_before = {each.code for each in await _problems(inspector, other, None)}
        if "missing-view-table" in codes_before:
            continue
        new_problems = [each for each in await _problems(inspector, other, assumed) if each.code not in codes_before]
        warnings += _judge_problems(other.name, view.name, new_problems)
    return warnings


async def awaiting_adoption(store: Store) -> list[str]:
    """The views whose deployed definitions do not run yet, and have not been given up."""
    stored = await read_deployment(store)
    near = [place for place, address in stored.addresses.items() if address.destination is None]
    state = (await preview(store, no_event, places=near)).state
    return [
        stored.addresses[place].name
        for script in state.scripts.values()
        for place, deployed in script.views.items()
        if place in near and deployed not in (state.view(place).built, *state.view(place).retired)
    ]


def _offers_as_much(new: Table, live: Table) -> bool:
    """Whether the new table has the live one's key, and all of its columns and indexes."""

    def indexes(table: Table) -> set[tuple[tuple[str, ...], bool]]:
        return {(index.columns, index.unique) for index in table.indexes}

    return live.key == new.key and set(live.columns) <= set(new.columns) and indexes(live) <= indexes(new)


def _judge_problems(dependent: str, rebuilt: str, problems: Iterable[Problem]) -> list[str]:
    """The warnings about problems that a dependent view would get. It raises ConfigError for a grave one."""
    warnings = []
    for problem in problems:
        effect = f"view {dependent} reads {rebuilt}, and would get this: {problem.message}"
        if problem.severity == "error" or problem.code == "unknown-ownership":
            raise ConfigError(f"The {effect.rstrip('.')}. Change that view first")
        if problem.severity == "warning":
            warnings.append(f"the {effect}")
    return warnings


async def _problems(inspector: Inspector, view: View, assumed: Table | None) -> list[Problem]:
    try:
        return [found.problem for found in await inspector.inspect_view(view, assumed)]
    except (ConfigError, DatabaseError) as error:
        if isinstance(error, DatabaseError) and error.status != "UNAUTHORIZED":
            raise
        return []  # Its sources come first and are in order. Its own table is out of our reach.


async def built_view(tables: ControlTables, name: str) -> View:
    """The view as its live table was built, which is what a new table is checked against."""
    record = (await ViewStore(tables, name).read()).record
    if record is None:
        raise ConfigError(f"The row of {name} in the control table `views` has been deleted")
    [view] = (await parse_stored(record.definition.text)).views.values()
    return view


async def check_nothing_is_lost(db: Database, live: Table, layout: Layout, old: View, new: View) -> None:
    """Refuses to replace a table that holds what a new one would not.

    A new table has only the rows that its query gives, and only defaults in columns that no definition names.
    """
    if old.skip_deletes:
        raise ConfigError(
            f"{old.name} has SKIP_DELETES, so it may hold rows that its sources no longer have, which a rebuild would"
            " lose. Change it in place with `materializer setup`; or first take the option off that way, which deletes"
            " those rows"
        )
    named = {*written_names(old, live), *output_names(new)}
    for column in live.columns:
        if column.name in named:
            continue
        differs = _differs_from_default(column, layout.defaults.get(column.name))
        query = Query(f"SELECT 1 AS found FROM {quote(db.path(old.name))} WHERE {differs} LIMIT 1;")
        [rows] = await retry(functools.partial(db.read, query, timeout=WHOLE_QUERY_SECONDS), BRIEFLY)
        if len(rows):
            raise ConfigError(
                f"The column {column.name} of {old.name} holds values that no definition gives, and a rebuild would "
                "lose them: make it an output of the view, or drop it first"
            )


def _differs_from_default(column: Column, default: str | None) -> str:
    """The YQL condition that a column holds a value of its own."""
    name = quote(column.name)
    if default is None or column.type.name == "Yson":
        return f"{name} IS NOT NULL"
    if column.type.name in JSONS:
        return f"CAST({name} AS Utf8) IS DISTINCT FROM CAST({default} AS Utf8)"
    return f"{name} IS DISTINCT FROM {default}"


async def check_collisions(name: str, reader: ViewReader) -> None:
    """Refuses a filled shadow whose query gives several rows with one key."""
    plan = reader.plan
    if plan.traits.has_unique_keys:
        return
    if keys := await colliding_keys(reader, EXAMPLES):
        key = ", ".join(plan.target.key)
        examples = ", ".join(key_text(python_values(plan.target.key_columns, each)) for each in keys)
        raise ConfigError(
            f"several rows collide under the key ({key}), for example at {examples}{_advice_on_key(name, plan)}"
        )


def _advice_on_key(name: str, plan: ViewPlan) -> str:
    derived = plan.natural_table.key
    if set(derived) <= set(plan.target.key):
        return ""
    return f". Rebuild with the setting view.{name}.key = {', '.join(derived)}"
