"""Planning the walks of a join: from each joined table, parent by parent, to the main table."""

from collections.abc import Iterator

from materializer.language.syntax import Number
from materializer.planning.access import Filter, Pager, best_access, lookup
from materializer.planning.conversion import INTEGERS
from materializer.planning.joins.binding import Join
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.schema import Type
from materializer.planning.walks import Step, Walk


def _step(
    join: Join, by: tuple[str, ...], types: list[Type], outputs: tuple[str, ...], fan_out: int, *, keeps_nulls: bool
) -> Step:
    table = join.table
    selected = tuple(dict.fromkeys(outputs))
    filters = [Filter(c.name, "=", f"value{at}", types[at], c.type) for at, c in enumerate(table.select(by))]
    query = lookup(table, by, selected, types=types, tail=f"LIMIT {fan_out + 1}")
    pager = Pager.of(table, selected, filters)
    return Step(join.source, best_access(table, by), by, outputs, keeps_nulls, query, pager, fan_out)


def plan_walks(route: RoutePlan, member: Member, fan_out: int) -> Iterator[Walk]:
    part = member.part
    main = part.main.source.alias
    ways: dict[str, tuple[tuple[str, ...], tuple[Step, ...]]] = {main: (member.claim.unit, ())}
    for alias, join in part.joins.items():
        # Any parent gives enough keys. The one with most links, then the nearest, tends to give fewest.
        parents = [parent for parent in reversed(ways) if any(cell[0] == parent for _, cell in join.links)]
        if parents:
            parent = max(parents, key=lambda name: sum(cell[0] == name for _, cell in join.links))
            needed, steps = ways[parent]
            links = {cell[1]: column for column, cell in join.links if cell[0] == parent}
            types = {theirs: part.cell_type((alias, ours)) for theirs, ours in links.items()}
            if all(name in links and types[name].name == part.cell_type((parent, name)).name for name in needed):
                ways[alias] = tuple(links[name] for name in needed), steps
            else:
                step = _step(
                    part.joins[parent], tuple(links), [*types.values()], needed, fan_out, keeps_nulls=parent == main
                )
                ways[alias] = tuple(links.values()), (step, *steps)
        columns, steps = ways.get(alias, (None, ()))
        current = None
        if columns and not set(columns) <= set(join.table.key):
            key_types = [column.type for column in join.table.key_columns]
            current = _step(join, join.table.key, key_types, columns, fan_out, keeps_nulls=False)
        yield Walk(
            route=route.name,
            part=part.part.alias,
            source=join.source,
            table=join.table,
            columns=columns,
            steps=steps,
            starts_at_units=alias == main,
            constants=tuple(_key_constants(join)),
            current=current,
            used_columns=frozenset(part.used_columns(alias)),
        )


def _key_constants(join: Join) -> Iterator[tuple[int, object]]:
    for name, literal in join.constants:
        if name in join.table.key:
            at = join.table.key.index(name)
            kind = join.table.key_columns[at].type.name
            if kind == "String" or (kind in INTEGERS and isinstance(literal, Number)):
                yield at, literal.value
            elif kind == "Utf8" and isinstance(literal.value, bytes):
                yield at, literal.value.decode(errors="surrogateescape")
