"""What the shadow takes over from the live table at the last moment, since either may be days old by then."""

import attrs

from materializer.database import BRIEFLY, Database, Layout, retry
from materializer.errors import ConfigError
from materializer.planning import ddl
from materializer.planning.schema import Table
from materializer.planning.yql import quote
from materializer.rebuild import checks, shadow_design
from materializer.rebuild.state import ATTRIBUTE, Basis, Rebuild, RebuildSpec


@attrs.frozen
class DescribedTable:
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
    def basis(self) -> Basis:
        table, layout = self.table, self.layout
        return Basis(
            {column.name: shadow_design.column_yql(column, layout) for column in table.columns},
            dict(layout.families),
            {index.name: ddl.add_index(table, index) for index in table.indexes},
            dict(layout.options),
        )

    @property
    def is_locked(self) -> bool:
        """YDB would put off its rename, and the handler would stand still until then."""
        table = self.table
        return not all(index.ready for index in table.indexes) or any(f.state == "INITIAL_SCAN" for f in table.feeds)


def wanted_indexes(order: RebuildSpec, name: str, live: DescribedTable, shadow: Table) -> dict[str, str]:
    """The order's, and those that the live table has gained. Any other alteration of its shape is refused."""
    if (basis := order.basis) is None:
        return {}
    now, present, indexes = live.basis, {index.name: index for index in shadow.indexes}, dict(order.indexes)
    # A new column that the shadow has too is the work of `setup` with the new file.
    altered = [
        f"the column {column}"
        for column, yql in now.columns.items()
        if yql != basis.columns.get(column, shadow.column(column) and yql)
    ]
    altered += [f"the family {family}" for family, _ in now.families.items() ^ basis.families.items()]
    for index in live.table.indexes:
        kept = shadow_design.carried_index(index, shadow)
        if kept and now.indexes[index.name] != basis.indexes.get(index.name):
            checks.check_index_kinds(name, live.layout, [index.name])
            if index.name not in present and not index.unique:
                indexes[index.name] = ddl.add_index(shadow, kept)
            elif index.name not in present or attrs.evolve(present[index.name], ready=True) != kept:
                altered.append(f"the index {index.name}")
    if altered:
        raise ConfigError(f"{altered[0]} of {name} was added or altered after the rebuild began: start it again")
    return indexes


async def set_ttl(db: Database, name: str, ttl: str | None) -> None:
    if (await DescribedTable.of(db, name)).layout.options.get("TTL") != ttl:
        await db.ddl(f"ALTER TABLE {quote(db.path(name))} {f'SET (TTL = {ttl})' if ttl else 'RESET (TTL)'};")


async def copy_settings(db: Database, rebuild: Rebuild, live: DescribedTable, shadow: DescribedTable) -> None:
    """An option that was altered meanwhile is copied, unless the order has set it."""
    order, now, ttl = rebuild.order, live.layout.options, rebuild.order.ttl
    if order.basis:
        before = order.basis.options
        if now.get("TTL") != before.get("TTL"):
            ttl = shadow_design.carried_ttl(live.table, live.layout, shadow.table)
        if altered := [
            f"{option} = {value}"
            for option, value in now.items()
            if option != "TTL" and value != before.get(option) == shadow.layout.options.get(option)
        ]:
            await db.ddl(f"ALTER TABLE {quote(shadow.table.path)} SET ({', '.join(altered)});")
    await set_ttl(db, order.shadow, ttl)
    attributes = {**dict.fromkeys(shadow.layout.attributes, ""), **live.layout.attributes, ATTRIBUTE: rebuild.id}
    await db.set_attributes(order.shadow, attributes)
    await db.copy_access(live.table.path, order.shadow)
