"""The table that `setup` creates for a view that has none."""

from collections.abc import Iterator, Sequence

from materializer.config import ViewSettings
from materializer.language.syntax import ColumnRef
from materializer.planning.conversion import FLOATS, INTEGERS, NUMBERS, UNKEYABLE, conversion, digits, holds
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import LoweredPart
from materializer.planning.joins.ownership import origins
from materializer.planning.schema import Column, Index, Table, Type

_DECIMAL = Type("Decimal(22,9)")  # The only one that every YDB has.


def design_columns(parts: Sequence[BoundPart]) -> tuple[Column, ...]:
    columns = []
    for name in dict.fromkeys(name for part in parts for name in part.outputs):
        types = [part.output_type(name) for part in parts]
        real = [kind for kind in types if kind.name != "Null"] or [Type("Utf8")]
        optional = any(kind.optional or kind.name == "Null" for kind in types)
        columns.append(Column(name, common_type(real).nullable(optional)))
    return tuple(columns)


def common_type(types: Sequence[Type]) -> Type:
    """A type that holds every value. Failing that, one in which a value is parked or refused, not rounded."""
    for wide in (*types, *map(Type, (*INTEGERS, "Datetime64", "Timestamp64"))):
        if all(holds(kind, wide) for kind in types):
            return wide
    families = {kind.family for kind in types}
    if families & FLOATS and families <= NUMBERS:
        return Type("Double")  # As in YQL's own UNION ALL.

    def drawbacks(wide: Type) -> tuple[int, ...]:
        ways = [conversion(kind, wide) for kind in types]
        width = digits(wide)[0] if wide.family in NUMBERS - FLOATS else 0
        return any(way and way.rounds for way in ways), None in ways, wide.name != "String", wide.name != "Utf8", -width

    candidates = [*types, _DECIMAL] if "Decimal" in families else types
    return min(candidates, key=drawbacks)


def design_table(path: str, parts: Sequence[BoundPart], settings: ViewSettings) -> Table:
    """The table for a view. It has no key if none is configured and the outputs do not hold the main key."""
    columns = design_columns(parts)
    indexes = tuple(Index(name, on) for name, on in settings.indexes.items())
    return Table(path, columns, settings.key or _natural_key(parts, columns), indexes, awaits_setup=True)


def _natural_key(parts: Sequence[BoundPart], columns: Sequence[Column]) -> tuple[str, ...]:
    """The main key, then the constants that tell parts apart, then the keys of the tables that multiply rows."""
    if isinstance(first := parts[0].part, LoweredPart) and first.key:
        return first.key
    usable = [c for c in columns if c.type.name not in UNKEYABLE and all(c.name in part.outputs for part in parts)]
    key: list[str] = []
    for part in parts:
        # An expression may be a day or a bucket, and only a plain copy leads from a view row back to its source.
        found = origins(part, usable)
        known = sorted(found, key=lambda name: (found[name].opaque, name not in key, not found[name].copy))
        for source in part.main.table.key:
            name = next((name for name in known if source in found[name].reads), None)
            if name is None:
                return ()
            key.append(name)
    key += [column.name for column in usable if _tells_parts_apart(parts, column.name)]
    key += [name for part in parts for name in _telling_partners_apart(part, usable)]
    return tuple(dict.fromkeys(key))


def _tells_parts_apart(parts: Sequence[BoundPart], output: str) -> bool:
    differs = len({part.outputs[output] for part in parts}) > 1
    return differs and all(part.is_constant(output) for part in parts)


def _telling_partners_apart(part: BoundPart, columns: Sequence[Column]) -> Iterator[str]:
    """The outputs that hold the keys of tables of which one main row may join several rows.

    Where such a key is not among the outputs, as a link table's often is not, those of the tables behind it stand in.
    """
    outputs = {(e.alias, e.column): c.name for c in columns if isinstance(e := part.outputs[c.name], ColumnRef)}
    untold: set[str] = set()
    for alias, join in part.joins.items():
        varying = {column: cell for column, cell in join.links if cell[0] in untold}
        if not join.multiplies and not varying:
            continue
        needed = [name for name in join.table.key if name in varying or name not in join.columns]
        found = [outputs.get((alias, name)) or outputs.get(varying.get(name, ("", ""))) for name in needed]
        yield from filter(None, found)
        if None in found:
            untold.add(alias)
