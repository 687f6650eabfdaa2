"""The table that a rebuild makes: the new definition's, with whatever the user has not changed carried over."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from materializer.config import ViewSettings
from materializer.database import Key, Layout
from materializer.planning import ddl
from materializer.planning.conversion import INTEGERS, MOMENT_PRECISION, TEXTS, UNKEYABLE, holds
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column, Index, Table
from materializer.planning.yql import bytes_literal, quote
from materializer.store.views import ViewRecord

_LEAST, _MOST = "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT", "AUTO_PARTITIONING_MAX_PARTITIONS_COUNT"


def foreign_columns(old: ViewPlan, designed: Table) -> list[Column]:
    """The table's columns that neither definition names."""
    named = {column.name for column in (*old.natural_table.columns, *designed.columns)}
    return [column for column in old.target.columns if column.name not in named]


def new_table(designed: Table, old: ViewPlan, settings: ViewSettings, record: ViewRecord | None) -> Table:
    """The user's own choices are carried over, while a NOT NULL that was derived is derived again.

    A column keeps its type unless that of its output changes now, or has outgrown it since the table was made.
    """
    first_outputs = record.outputs if record else {}
    derived_not_null = (record.derived_not_null if record else None) or ()
    live = old.target
    outputs = {column.name: column.type for column in old.natural_table.columns}

    def carried(column: Column) -> Column:
        stored, before = live.column(column.name), outputs.get(column.name, column.type)
        if stored is None or before.name != column.type.name:
            return column
        if first_outputs.get(column.name, before.name) != before.name and not holds(column.type, stored.type):
            return column
        newly_nullable = column.type.optional and (not before.optional or column.name in derived_not_null)
        return Column(column.name, stored.type.nullable(stored.type.optional or newly_nullable))

    columns = (*map(carried, designed.columns), *foreign_columns(old, designed))
    names = {column.name for column in columns}
    key = settings.key or (live.key if names.issuperset(live.key) else designed.key)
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
    before, after = (each.column(layout.ttl_column or "") for each in (live, table))
    if before is None or after is None:
        return None
    types = {before.type.name, after.type.name}
    fits = len(types) == 1 or types <= MOMENT_PRECISION.keys() or types <= {"Uint32", "Uint64"}
    return layout.options["TTL"] if fits else None


def carried_layout(live: Table, layout: Layout, table: Table) -> Layout:
    """YDB keeps every key column in the family `default`."""
    types = {column.name: column.type.name for column in table.columns}
    same = {column.name for column in live.columns if types.get(column.name) == column.type.name}
    return attrs.evolve(
        layout,
        members={name: family for name, family in layout.members.items() if name in types and name not in table.key},
        defaults={name: value for name, value in layout.defaults.items() if name in same},
    )


def losses(live: Table, layout: Layout, table: Table) -> Iterator[str]:
    """What the user has not asked to lose, and `table` will not have."""
    kept, names = carried_layout(live, layout, table), {index.name for index in table.indexes}
    lost = [f"the index {index.name}" for index in live.indexes if index.name not in names]
    lost += [f"the default of {name}" for name in layout.defaults if table.column(name) and name not in kept.defaults]
    lost += ["the TTL"] * bool(layout.ttl_column and not carried_ttl(live, layout, table))
    yield from (f"{each} does not fit the new table, and is not carried over" for each in lost)
    for name, family in layout.members.items():
        if name in table.key:
            yield f"the column {name} leaves the family {family}, since it is in the key now"
    yield from (f"{each} cannot be carried over" for each in layout.unknown)
    for feed in live.feeds:
        yield (
            f"the changefeed {feed.name} loses its unread records, its topic's partitioning and permissions, "
            "and its consumers' settings other than `important`"
        )


def column_yql(column: Column, layout: Layout) -> str:
    family, default = layout.members.get(column.name), layout.defaults.get(column.name)
    words = [quote(column.name), column.type.name, family and f"FAMILY {quote(family)}"]
    words += [None if column.type.optional else "NOT NULL", default and f"DEFAULT {default}"]
    return " ".join(filter(None, words))


def create_table(table: Table, layout: Layout, options: Mapping[str, str]) -> str:
    """What `setup` would run, with the families and defaults of `layout`."""
    lines = ddl.create_table(table, options).split("\n")
    lines[1 : len(table.columns) + 1] = [f"    {column_yql(column, layout)}," for column in table.columns]
    lines[-2] += "".join(f",\n    FAMILY {quote(name)} ({settings})" for name, settings in layout.families.items())
    return "\n".join(lines)


def early_indexes(plan: ViewPlan) -> list[Index]:
    """Those that the lanes read, and unique ones, which YDB cannot add later. The rest are built after the fill."""
    return [index for index in plan.target.indexes if index.unique or index.name in plan.traits.needed_indexes]


def new_options(carried: Mapping[str, str], settings: ViewSettings) -> dict[str, str]:
    """All but the TTL, which would make rows vanish under the verification."""
    options = {name: value for name, value in carried.items() if name != "TTL"} | dict(settings.partitioning)
    if options.get("AUTO_PARTITIONING_BY_SIZE") == "DISABLED":
        if "AUTO_PARTITIONING_PARTITION_SIZE_MB" in settings.partitioning:
            options["AUTO_PARTITIONING_BY_SIZE"] = "ENABLED"  # A size that the user sets outranks what is carried.
        else:
            options.pop("AUTO_PARTITIONING_PARTITION_SIZE_MB", None)  # YDB refuses the pair.
    if _LEAST in options and _MOST in options and int(options[_LEAST]) > int(options[_MOST]):
        given, other = (_LEAST, _MOST) if _LEAST in settings.partitioning else (_MOST, _LEAST)
        options[other] = options[given]
    return options


def splittable(table: Table) -> tuple[Column, ...]:
    """The leading key columns whose values PARTITION_AT_KEYS can spell."""
    fit = [column.type.name in INTEGERS or column.type.name in TEXTS for column in table.key_columns]
    return table.key_columns[: fit.index(False) if False in fit else len(fit)]


def partition_count(bounds: Sequence[Key], settings: ViewSettings) -> int:
    """A table starts as one partition, whatever its minimum, so the live table's count is carried over too."""
    return settings.partitions or min(len(bounds) + 1, int(settings.partitioning.get(_MOST, len(bounds) + 1)))


def carried_bounds(live: Table, bounds: Sequence[Key], table: Table) -> list[Key]:
    """The live table's boundaries, if the new key starts with the columns that they are on."""
    width = min(len(splittable(table)), *map(len, bounds))
    old, new = ([(column.name, column.type.name) for column in each.key_columns[:width]] for each in (live, table))
    return [bound[:width] for bound in bounds] if width and old == new else []


def split_points(sample: Sequence[Key], count: int) -> str | None:
    """YQL for the boundaries that cut a sorted sample of keys into `count` equal parts."""

    def spelt(value: object) -> str:
        return (
            str(value)
            if isinstance(value, int)
            else bytes_literal(value if isinstance(value, bytes) else str(value).encode())
        )

    # The clause takes neither NULL nor a minus sign.
    usable = [key for key in sample if not any(v is None or (isinstance(v, int) and v < 0) for v in key)]
    points = dict.fromkeys(usable[len(usable) * number // count] for number in range(1, count)) if usable else {}
    tuples = [", ".join(map(spelt, point)) for point in points]
    return f"({', '.join(f'({each})' if len(usable[0]) > 1 else each for each in tuples)})" if tuples else None


def column_changes(live: Table, new: Table) -> Iterator[str]:
    old_columns, new_columns = ({c.name: c.type for c in table.columns} for table in (live, new))
    yield from (f"add the column {name} {kind}" for name, kind in new_columns.items() if name not in old_columns)
    yield from (f"drop the column {name}" for name in old_columns if name not in new_columns)
    for name, kind in new_columns.items():
        if old_columns.get(name, kind) != kind:
            yield f"change the column {name} from {old_columns[name]} to {kind}"
    if live.key != new.key:
        yield f"change the key from ({', '.join(live.key)}) to ({', '.join(new.key)})"


def other_changes(live: Table, new: Table, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    old_indexes, new_indexes = ({(i.name, i.columns) for i in table.indexes} for table in (live, new))
    yield from (f"drop the index {name}" for name, _ in sorted(old_indexes - new_indexes))
    yield from (f"add the index {name} on ({', '.join(on)})" for name, on in sorted(new_indexes - old_indexes))
    yield from (f"set {name} to {value}" for name, value in after.items() if before.get(name) != value)
    yield from (f"drop the setting {name}" for name in before if name not in after)
