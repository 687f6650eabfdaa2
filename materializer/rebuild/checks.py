"""Reasons to refuse a new table. Most are looked for twice: before any work, and again before the swap."""

import functools
from collections.abc import Collection

import attrs

from materializer.database import BRIEFLY, Database, Layout, key_text, python_values, retry
from materializer.database.paging import WHOLE_QUERY_SECONDS
from materializer.definitions.deployed import stored_definitions
from materializer.definitions.inspection import Inspector
from materializer.errors import ConfigError, DatabaseError, Problem
from materializer.language.syntax import Definitions, View
from materializer.planning.conversion import JSONS
from materializer.planning.dependencies import tables_read
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.yql import Query, quote
from materializer.rebuild.collisions import colliding_keys
from materializer.store.store import Store
from materializer.view_kinds.protocol import ViewReader

EXAMPLES = 5


def check_renamable(name: str, live: Table, recreate_feeds: bool) -> None:
    if live.column_store:
        raise ConfigError(f"{name} is a column table, and only a row table can be rebuilt")
    if live.feeds and not recreate_feeds:
        feeds = ", ".join(feed.name for feed in live.feeds)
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
    store: Store, inspector: Inspector, definitions: Definitions, view: View, live: Table, new: Table
) -> list[str]:
    """Refuses a table that would block a view that reads it, or cost that view its deletes. It returns warnings."""
    indexes = [{(index.columns, index.unique) for index in table.indexes} for table in (live, new)]
    if view.destination or (live.key == new.key and set(live.columns) <= set(new.columns) and indexes[0] <= indexes[1]):
        return []
    warnings, path, assumed = [], store.db.path, attrs.evolve(new, path=live.path)
    for other in {**definitions.views, **(await stored_definitions(store)).views}.values():
        if other.name == view.name or path(view.name) not in tables_read(other, path):
            continue
        before = {each.code for each in await _problems(inspector, other, None)}
        if "missing-view-table" in before:
            continue
        for problem in [each for each in await _problems(inspector, other, assumed) if each.code not in before]:
            effect = f"view {other.name} reads {view.name}, and would get this: {problem.message}"
            if problem.severity == "error" or problem.code == "unknown-ownership":
                raise ConfigError(f"The {effect.rstrip('.')}. Change that view first")
            warnings += [f"the {effect}"] * (problem.severity == "warning")
    return warnings


async def _problems(inspector: Inspector, view: View, assumed: Table | None) -> list[Problem]:
    try:
        return [found.problem for found in await inspector.inspect_view(view, assumed)]
    except (ConfigError, DatabaseError) as error:
        if isinstance(error, DatabaseError) and error.status != "UNAUTHORIZED":
            raise
        return []  # Its sources come first and are in order. Its own table is out of our reach.


async def check_nothing_is_lost(db: Database, live: Table, layout: Layout, old: View, new: View) -> None:
    """A new table has only the rows that its query gives, and only defaults in columns that no definition names."""
    if old.skip_deletes:
        raise ConfigError(
            f"{old.name} has SKIP_DELETES, so it may hold rows that its sources no longer have, which a rebuild would"
            " lose. Change it in place with `materializer setup`; or first take the option off that way, which deletes"
            " those rows"
        )
    named = {output.name for view in (old, new) for part in view.parts for output in part.outputs}
    for column in live.columns:
        if column.name in named:
            continue
        name, default = quote(column.name), layout.defaults.get(column.name)
        if default is None or column.type.name == "Yson":
            differs = f"{name} IS NOT NULL"
        elif column.type.name in JSONS:
            differs = f"CAST({name} AS Utf8) IS DISTINCT FROM CAST({default} AS Utf8)"
        else:
            differs = f"{name} IS DISTINCT FROM {default}"
        query = Query(f"SELECT 1 AS found FROM {quote(db.path(old.name))} WHERE {differs} LIMIT 1;")
        [rows] = await retry(functools.partial(db.read, query, timeout=WHOLE_QUERY_SECONDS), BRIEFLY)
        if len(rows):
            raise ConfigError(
                f"The column {column.name} of {old.name} holds values that no definition gives, and a rebuild would "
                "lose them: make it an output of the view, or drop it first"
            )


async def check_collisions(name: str, reader: ViewReader) -> None:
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
