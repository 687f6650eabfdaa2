"""Planning the walks of a join: from each joined table, parent by parent, to the main table."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from materializer.language.syntax import Number, Opaque
from materializer.planning.access import Filter, Pager, best_access, lookup
from materializer.planning.conversion import INTEGERS, as_lookup_key
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.join import Join
from materializer.planning.joins.lowered import Rewrite
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.schema import Type
from materializer.planning.walks import Step, Walk

_LAST_MOMENT = "Timestamp('2105-12-31T23:59:59.999999Z')"


class _Way(NamedTuple):
    """The columns of a table that lead to the units, and the look-ups that follow."""

    columns: tuple[str, ...]
    steps: tuple[Step, ...]


class _Sought(NamedTuple):
    """A column that a step looks up by. Its value comes from the column `origin`, of the type `type`."""

    column: str
    origin: str
    type: Type
    rewrite: Rewrite = str
    span: int | None = None


def _step(join: Join, sought: Sequence[_Sought], outputs: tuple[str, ...], fan_out: int, *, keeps_nulls: bool) -> Step:
    table = join.table
    by = tuple(each.column for each in sought)
    selected = tuple(dict.fromkeys(outputs))
    access = best_access(table, by)
    filters = [found for at, each in enumerate(sought) for found in _filters(join, each, f"value{at}")]
    query = None
    if all(each.span is None for each in sought):
        types = [each.type for each in sought]
        rewrites = [each.rewrite for each in sought]
        query = lookup(table, by, selected, types=types, rewrites=rewrites, tail=f"LIMIT {fan_out + 1}")
    pager = Pager.of(table, selected, filters, access)
    return Step(join.source, access, by, outputs, keeps_nulls, query, pager, fan_out)


def _filters(join: Join, sought: _Sought, parameter: str) -> list[Filter]:
    if sought.span is None:
        return [Filter(sought.column, "=", parameter, sought.type, sought.rewrite)]
    [column] = join.table.select((sought.column,))
    span = f"DateTime::IntervalFromMicroseconds({sought.span - 1}l)"

    def last(value: str) -> str:
        moment = f"COALESCE(CAST({sought.rewrite(value)} AS Timestamp) + {span}, {_LAST_MOMENT})"
        return f"CAST({moment} AS {column.type.name})"

    first = Filter(column.name, ">=", parameter, sought.type, sought.rewrite)
    return [first, Filter(column.name, "<=", parameter, sought.type, last)]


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
            key = [_Sought(column.name, column.name, column.type) for column in join.table.key_columns]
            current = _step(join, key, columns, fan_out, keeps_nulls=alias == main)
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
    linked = [alias for _, (alias, _) in join.all_links]
    return max((alias for alias in reversed(list(ways)) if alias in linked), key=linked.count, default=None)


def _way_through(part: BoundPart, join: Join, parent: str, onward: _Way, fan_out: int) -> _Way:
    """The way from a joined table through its parent, from which `onward` leads to the units."""
    links = {theirs: ours for ours, (alias, theirs) in join.links if alias == parent}
    types = {theirs: part.cell_type((join.source.alias, ours)) for theirs, ours in links.items()}
    if all(name in links and types[name].name == part.cell_type((parent, name)).name for name in onward.columns):
        # The changed row has the values that a look-up of the parent would give.
        return _Way(tuple(links[name] for name in onward.columns), onward.steps)
    gives_units = parent == part.main.source.alias
    sought = _sought_in_parent(part, join, parent)
    step = _step(part.joins[parent], sought, onward.columns, fan_out, keeps_nulls=gives_units)
    return _Way(tuple(each.origin for each in sought), (step, *onward.steps))


def _sought_in_parent(part: BoundPart, join: Join, parent: str) -> list[_Sought]:
    """The parent's columns by which it is looked up. At most one is a range, and that comes last, as in its index."""
    own = join.source.alias
    sought = {}
    for ours, cell in join.links:
        if cell[0] == parent:
            kind = part.cell_type((own, ours))
            rewrite = functools.partial(as_lookup_key, source=kind, column=part.cell_type(cell))
            sought[cell[1]] = _Sought(cell[1], ours, kind, rewrite)
    for link in sorted(join.computed_links, key=lambda link: link.span is not None):
        alias, theirs = link.cell
        if alias == parent and all(each.span is None for each in sought.values()):
            kind = part.cell_type((own, link.column))
            sought.setdefault(theirs, _Sought(theirs, link.column, kind, link.backward, link.span))
    return list(sought.values())


def _key_constants(join: Join) -> Iterator[tuple[int, object]]:
    """The constants of ON that a record's key can be compared with in memory, each with its position there."""
    for name, literal in join.constants:
        if name in join.table.key and not isinstance(literal, Opaque):
            at = join.table.key.index(name)
            kind = join.table.key_columns[at].type.name
            if kind == "String" or (kind in INTEGERS and isinstance(literal, Number)):
                yield at, literal.value
            elif kind == "Utf8" and isinstance(literal.value, bytes):
                yield at, literal.value.decode(errors="surrogateescape")
