"""What the shadow takes over from the live table at the last moment, since either may be days old by then."""

import attrs

from materializer.database import BRIEFLY, Database, Layout, retry
from materializer.errors import ConfigError
from materializer.planning import ddl
from materializer.planning.schema import REBUILD_ATTRIBUTE, Table
from materializer.planning.yql import quote
from materializer.rebuild import checks, shadow_design
from materializer.rebuild.state import Rebuild, RebuildSpec, TableBaseline


@attrs.frozen
class DescribedTable:
    """All that the server tells of a table."""

    table: Table
    layout: Layout

    @classmethod
    async def of(cls, db: Database, name: str) -> "DescribedTable":
        table = await retry(lambda: db.describe_table(db.path(name), stats=True), BRIEFLY)
        layout = await retry(lambda: db.describe_layout(name), BRIEFLY)
        if table is None or layout is None:
            raise ConfigError(f"The table {name} has been dropped")
        return cls(table, layout)

    @property
    def baseline(self) -> TableBaseline:
        table = self.table
        layout = self.layout
        return TableBaseline(
            {column.name: shadow_design.column_yql(column, layout) for column in table.columns},
            dict(layout.families),
            {index.name: ddl.add_index(table, index) for index in table.indexes},
            dict(layout.options),
        )

    @property
    def is_locked(self) -> bool:
        """Whether an index or a feed is being built. YDB would put a rename off, and the handler would stand still."""
        builds_index = not all(index.ready for index in self.table.indexes)
        return builds_index or any(feed.state == "INITIAL_SCAN" for feed in self.table.feeds)


def without_removed_outputs(spec: RebuildSpec, live: Table, shadow: Table) -> Table:
    """The live table without the columns that the rebuild was asked to remove.

    They were outputs then. An owner may just have been adopting a definition that lacks them, which changes nothing.
    """
    known = spec.baseline.columns if spec.baseline else {}
    columns = tuple(each for each in live.columns if each.name not in known or shadow.column(each.name))
    return attrs.evolve(live, columns=columns)


def indexes_to_build(spec: RebuildSpec, name: str, live: DescribedTable, shadow: Table) -> dict[str, str]:
    """By name, the DDL of the spec's indexes and of those that the live table has gained.

    Any other alteration of the live table's shape is refused.
    """
    before = spec.baseline
    if before is None:
        return {}
    now = live.baseline
    altered = _altered_columns_and_families(before, now, shadow)
    present = {index.name: index for index in shadow.indexes}
    indexes = dict(spec.indexes)
    for index in live.table.indexes:
        carried = shadow_design.carried_index(index, shadow)
        if not carried or now.indexes[index.name] == before.indexes.get(index.name):
            continue
        checks.check_index_kinds(name, live.layout, [index.name])
        if index.name not in present and not index.unique:
            indexes[index.name] = ddl.add_index(shadow, carried)
        elif index.name not in present or attrs.evolve(present[index.name], ready=True) != carried:
            altered.append(f"the index {index.name}")
    if altered:
        raise ConfigError(f"{altered[0]} of {name} was added or altered after the rebuild began: start it again")
    return indexes


def _altered_columns_and_families(before: TableBaseline, now: TableBaseline, shadow: Table) -> list[str]:
    altered = []
    for column, yql in now.columns.items():
        # A new column that the shadow has too is the work of `setup` with the new file.
        if column not in before.columns and shadow.column(column):
            continue
        if yql != before.columns.get(column):
            altered.append(f"the column {column}")
    return altered + [f"the family {family}" for family, _ in now.families.items() ^ before.families.items()]


async def set_ttl(db: Database, name: str, ttl: str | None) -> None:
    """Gives a table this TTL, or none, unless it has that already."""
    if (await DescribedTable.of(db, name)).layout.options.get("TTL") != ttl:
        action = f"SET (TTL = {ttl})" if ttl else "RESET (TTL)"
        await db.ddl(f"ALTER TABLE {quote(db.path(name))} {action};")


def _options_to_copy(before: TableBaseline, live: Layout, shadow: Layout) -> list[str]:
    """The options other than the TTL that were altered meanwhile, and that the spec has left as they were."""
    return [
        f"{option} = {value}"
        for option, value in live.options.items()
        if option != "TTL"
        and value != before.options.get(option)
        and shadow.options.get(option) == before.options.get(option)
    ]


def _final_ttl(spec: RebuildSpec, live: DescribedTable, shadow: Table) -> str | None:
    """The spec's TTL, unless the live table's was altered meanwhile."""
    if spec.baseline and live.layout.options.get("TTL") != spec.baseline.options.get("TTL"):
        return shadow_design.carried_ttl(live.table, live.layout, shadow)
    return spec.ttl


async def copy_settings(db: Database, rebuild: Rebuild, live: DescribedTable, shadow: DescribedTable) -> None:
    """Gives the shadow the live table's altered options, TTL, attributes and permissions."""
    spec = rebuild.spec
    ttl = _final_ttl(spec, live, shadow.table)
    if spec.baseline and (options := _options_to_copy(spec.baseline, live.layout, shadow.layout)):
        await db.ddl(f"ALTER TABLE {quote(shadow.table.path)} SET ({', '.join(options)});")
    await set_ttl(db, spec.shadow, ttl)
    attributes = {
        **dict.fromkeys(shadow.layout.attributes, ""),
        **live.layout.attributes,
        REBUILD_ATTRIBUTE: rebuild.id,
    }
    await db.set_attributes(spec.shadow, attributes)
    await db.copy_access(live.table.path, spec.shadow)
