"""The table that a rebuild makes: the new definition's, with whatever the user has not changed carried over."""

from collections.abc import Iterator, Mapping

import attrs

from materializer.config import ViewSettings
from materializer.database import Layout
from materializer.language.syntax import View
from materializer.planning import ddl
from materializer.planning.conversion import MOMENT_PRECISION, UNKEYABLE, holds
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column, Index, Table
from materializer.planning.yql import quote
from materializer.store.views import ViewRecord

MIN_PARTITIONS = "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT"
MAX_PARTITIONS = "AUTO_PARTITIONING_MAX_PARTITIONS_COUNT"
MADE_BY_REBUILD = ("missing-view-table", "missing-helper-table")
"""The codes of a shadow's problems whose DDL must not be run beforehand. Its owner makes those tables."""


def foreign_columns(old: ViewPlan, designed: Table) -> list[Column]:
    """The table's columns that neither definition names."""
    named = {column.name for column in (*old.natural_table.columns, *designed.columns)}
    return [column for column in old.target.columns if column.name not in named]


def new_table(designed: Table, view: View, old: ViewPlan, settings: ViewSettings, record: ViewRecord | None) -> Table:
    """The shadow's table: the `designed` one, with the live table's column types, key and indexes where they fit.

    The user's own choices are carried over, while a NOT NULL that was derived is derived again.
    A column keeps its type unless that of its output changes now, or has outgrown it since the table was made.
    """
    first_outputs = record.outputs if record else {}
    derived_not_null = (record.derived_not_null if record else None) or ()
    live = old.target
    outputs = {column.name: column.type for column in old.natural_table.columns}

    def carried(column: Column) -> Column:
        stored = live.column(column.name)
        before = outputs.get(column.name, column.type)
        if stored is None or before.name != column.type.name:
            return column
        if first_outputs.get(column.name, before.name) != before.name and not holds(column.type, stored.type):
            return column
        newly_nullable = column.type.optional and (not before.optional or column.name in derived_not_null)
        return Column(column.name, stored.type.nullable(stored.type.optional or newly_nullable))

    columns = (*map(carried, designed.columns), *foreign_columns(old, designed))
    names = {column.name for column in columns}
    keeps_key = names.issuperset(live.key) and not view.is_plain  # A plain view's key follows from its definition.
    key = settings.key or (live.key if keeps_key else designed.key)
    table = Table(designed.path, columns, key, awaits_setup=True)
    indexes = {index.name: kept for index in live.indexes if (kept := carried_index(index, table))}
    for index in designed.indexes:
        if index.name not in indexes or indexes[index.name].columns != index.columns:
            indexes[index.name] = index
    return attrs.evolve(table, indexes=tuple(indexes.values()))


def carried_index(index: Index, table: Table) -> Index | None:
    """The index as `table` can have it, if it can."""
    columns = [table.column(name) for name in index.columns]
    if index.columns == table.key or not all(column and column.type.name not in UNKEYABLE for column in columns):
        return None
    covers = tuple(name for name in index.covers if table.column(name) and name not in table.key)
    return attrs.evolve(index, covers=covers, ready=True)


def carried_ttl(live: Table, layout: Layout, table: Table) -> str | None:
    """The live table's TTL, if `table` has its column with a type that fits."""
    before = live.column(layout.ttl_column or "")
    after = table.column(layout.ttl_column or "")
    if before is None or after is None:
        return None
    types = {before.type.name, after.type.name}
    fits = len(types) == 1 or types <= MOMENT_PRECISION.keys() or types <= {"Uint32", "Uint64"}
    return layout.options["TTL"] if fits else None


def carried_layout(live: Table, layout: Layout, table: Table) -> Layout:
    """The families and defaults that `table` can keep. YDB keeps every key column in the family `default`."""
    types = {column.name: column.type.name for column in table.columns}
    same = {column.name for column in live.columns if types.get(column.name) == column.type.name}
    return attrs.evolve(
        layout,
        members={name: family for name, family in layout.members.items() if name in types and name not in table.key},
        defaults={name: value for name, value in layout.defaults.items() if name in same},
    )


def losses(live: Table, layout: Layout, table: Table, feeds: list[str]) -> Iterator[str]:
    """What the user has not asked to lose, and `table` will not have."""
    kept = carried_layout(live, layout, table)
    names = {index.name for index in table.indexes}
    lost = [f"the index {index.name}" for index in live.indexes if index.name not in names]
    lost += [f"the default of {name}" for name in layout.defaults if table.column(name) and name not in kept.defaults]
    if layout.ttl_column and not carried_ttl(live, layout, table):
        lost.append("the TTL")
    yield from (f"{each} does not fit the new table, and is not carried over" for each in lost)
    for name, family in layout.members.items():
        if name in table.key:
            yield f"the column {name} leaves the family {family}, since it is in the key now"
    yield from (f"{each} cannot be carried over" for each in layout.unknown)
    for feed in feeds:
        yield (
            f"the changefeed {feed} loses its unread records, its topic's partitioning and permissions, "
            "and its consumers' settings other than `important`"
        )


def column_yql(column: Column, layout: Layout) -> str:
    """A column as CREATE TABLE spells it."""
    words = [quote(column.name), column.type.name]
    if family := layout.members.get(column.name):
        words.append(f"FAMILY {quote(family)}")
    if not column.type.optional:
        words.append("NOT NULL")
    if default := layout.defaults.get(column.name):
        words.append(f"DEFAULT {default}")
    return " ".join(words)


def create_shadow(table: Table, layout: Layout, options: Mapping[str, str]) -> str:
    """The CREATE TABLE that `setup` would run, with the families and defaults of `layout`."""
    lines = ddl.create_table(table, options).split("\n")
    lines[1 : len(table.columns) + 1] = [f"    {column_yql(column, layout)}," for column in table.columns]
    lines[-2] += "".join(f",\n    FAMILY {quote(name)} ({settings})" for name, settings in layout.families.items())
    return "\n".join(lines)


def early_indexes(plan: ViewPlan) -> list[Index]:
    """The indexes that the shadow is created with. The rest are built after the fill.

    They are those that the lanes read, and unique ones, which YDB cannot add later.
    """
    return [index for index in plan.target.indexes if index.unique or index.name in plan.traits.needed_indexes]


def new_options(carried: Mapping[str, str], settings: ViewSettings) -> dict[str, str]:
    """The shadow's options, without the TTL, which would make rows vanish under the verification."""
    options = {name: value for name, value in carried.items() if name != "TTL"} | dict(settings.partitioning)
    if options.get("AUTO_PARTITIONING_BY_SIZE") == "DISABLED":
        if "AUTO_PARTITIONING_PARTITION_SIZE_MB" in settings.partitioning:
            options["AUTO_PARTITIONING_BY_SIZE"] = "ENABLED"  # A size that the user sets outranks what is carried.
        else:
            options.pop("AUTO_PARTITIONING_PARTITION_SIZE_MB", None)  # YDB refuses the pair.
    has_both = MIN_PARTITIONS in options and MAX_PARTITIONS in options
    if has_both and int(options[MIN_PARTITIONS]) > int(options[MAX_PARTITIONS]):
        if MIN_PARTITIONS in settings.partitioning:
            options[MAX_PARTITIONS] = options[MIN_PARTITIONS]
        else:
            options[MIN_PARTITIONS] = options[MAX_PARTITIONS]
    return options
