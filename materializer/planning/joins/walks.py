"""Planning the walks of a join: from each joined table, parent by parent, to the main table."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from materializer.language.syntax import Number
from materializer.planning.access import Filter, Pager, best_access, lookup
from materializer.planning.conversion import INTEGERS
from materializer.planning.joins.binding import BoundPart, Join
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.schema import Type
from materializer.planning.walks import Step, Walk


class _Way(NamedTuple):
    """The columns of a table that lead to the units, and the look-ups that follow."""

    columns: tuple[str, ...]
    steps: tuple[Step, ...]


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
    """The walk from each source of a part."""
    part = member.part
    main = part.main.source.alias
    ways = {main: _Way(member.claim.unit, ())}
    for alias, join in part.joins.items():
        if (parent := _best_parent(join, ways)) is not None:
            ways[alias] = _way_through(part, join, parent, ways[parent], fan_out)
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


def _best_parent(join: Join, ways: Mapping[str, _Way]) -> str | None:
    """The table to walk through, of those that the ON clause reads and that lead to the units.

    Any parent gives enough keys. The one with most links, then the nearest, tends to give fewest.
    """
    linked = [alias for _, (alias, _) in join.links]
    return max((alias for alias in reversed(list(ways)) if alias in linked), key=linked.count, default=None)


def _way_through(part: BoundPart, join: Join, parent: str, onward: _Way, fan_out: int) -> _Way:
    """The way from a joined table through its parent, from which `onward` leads to the units."""
    links = {theirs: ours for ours, (alias, theirs) in join.links if alias == parent}
    types = {theirs: part.cell_type((join.source.alias, ours)) for theirs, ours in links.items()}
    if all(name in links and types[name].name == part.cell_type((parent, name)).name for name in onward.columns):
        # The changed row has the values that a look-up of the parent would give.
        return _Way(tuple(links[name] for name in onward.columns), onward.steps)
    gives_units = parent == part.main.source.alias
    step = _step(part.joins[parent], tuple(links), [*types.values()], onward.columns, fan_out, keeps_nulls=gives_units)
    return _Way(tuple(links.values()), (step, *onward.steps))


def _key_constants(join: Join) -> Iterator[tuple[int, object]]:
    """The constants of ON that a record's key can be compared with in memory, each with its position there."""
    for name, literal in join.constants:
        if name in join.table.key:
            at = join.table.key.index(name)
            kind = join.table.key_columns[at].type.name
            if kind == "String" or (kind in INTEGERS and isinstance(literal, Number)):
                yield at, literal.value
            elif kind == "Utf8" and isinstance(literal.value, bytes):
                yield at, literal.value.decode(errors="surrogateescape")
