"""Which view rows a main key owns. Columns are matched by where they come from, never by name."""

import enum
from collections.abc import Iterable, Mapping, Sequence

import attrs

from materializer.language.syntax import ColumnRef, JoinKind, Opaque
from materializer.planning import opaque
from materializer.planning.access import index_orders, leading
from materializer.planning.conversion import INTEGERS, conversion, same_wire_value, widens
from materializer.planning.joins.binding import BoundPart, Cell
from materializer.planning.joins.filters import proved_by, unmatched_aliases
from materializer.planning.schema import Column, Table, Type


class Ownership(enum.Enum):
    COMPUTED = "computed from the main key"
    PREFIX = "read by key prefix"
    INDEX = "read through an index on the view"
    HELD = "read through an index on the view, on one lane"
    UNKNOWN = "unknown: only a scan removes leftovers"


@attrs.frozen
class Origin:
    """A view column that is a function of the main key columns `reads`, or a constant if there are none.

    A `copy` has the same Python value as its one source column. `offset` is set when the source value is
    the view's minus that number. An `opaque` one may give one value for several main keys, for all we know.
    """

    reads: tuple[str, ...] = ()
    constant: object = None
    copy: bool = False
    offset: int | None = None
    opaque: bool = False


@attrs.frozen
class Claim:
    """One part's hold on the view. `unit` is the main key, or the part of it that is reconciled as one.

    The rows that a unit owns are those whose `locator` columns have the unit's values.
    """

    ownership: Ownership
    unit: tuple[str, ...]
    locator: Mapping[str, Origin]
    index_wanted: tuple[str, ...] = ()
    shares_computed_key: bool = False
    """The view's key is an expression over the main key, which two main keys may give alike."""

    @property
    def assumed(self) -> list[str]:
        """The locator's columns that must be one-to-one for two units never to own each other's rows."""
        return _assumed(self.locator)


def _equal_to_main_key(part: BoundPart) -> dict[Cell, str]:
    """The cells that equal a main key column in every row of the result."""
    equal = {(part.main.source.alias, name): name for name in part.main.table.key}
    for alias, join in part.joins.items():
        for column, cell in join.links if join.source.kind is JoinKind.INNER else ():
            if cell in equal and same_wire_value(part.cell_type(cell), part.cell_type((alias, column))):
                equal.setdefault((alias, column), equal[cell])
    return equal


def origins(part: BoundPart, columns: Iterable[Column]) -> dict[str, Origin]:
    """The origin of each of `columns` that depends on nothing but the main key."""
    equal, found = _equal_to_main_key(part), {}
    for column in columns:
        expression, kind = part.outputs.get(column.name), part.output_type(column.name)
        way = conversion(kind, column.type)
        if column.name in part.answers.constants:
            found[column.name] = Origin(constant=part.answers.constants[column.name])
        elif way is None or way.rounds:
            continue
        elif isinstance(expression, ColumnRef) and (name := equal.get((expression.alias, expression.column))):
            if same_wire_value(kind, column.type):
                found[column.name] = Origin((name,), copy=True, offset=0)
            elif (expression.alias, expression.column) == (part.main.source.alias, name):
                found[column.name] = Origin((name,))
        elif isinstance(expression, Opaque) and column.name in part.answers.key_functions:
            reads = part.key_columns_read(expression)
            types = [kind, column.type, *(source.type for source in part.main.table.select(reads))]
            integral = len(reads) == 1 and all(each.name in INTEGERS for each in types)
            if reads:
                offset = opaque.offset(expression) if integral else None
                sources = [source.type for source in part.main.table.select(reads)]
                is_proved = len(reads) == 1 and _is_one_to_one(expression, offset, sources[0], column.type)
                found[column.name] = Origin(reads, offset=offset if is_proved else None, opaque=not is_proved)
    return found


def _is_one_to_one(expression: Opaque, offset: int | None, source: Type, stored: Type) -> bool:
    """For an expression over one column: the column plus a number, or its text between constants."""
    if offset is None:
        return opaque.is_spelt_out(expression, source)
    # A cast that fails gives NULL for many keys, unless that fails the row.
    cast = opaque.cast_target(expression)
    return cast is None or widens(source, cast) or not stored.optional or opaque.is_unwrapped(expression)


def _reads(columns: Iterable[Origin]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for origin in columns for name in origin.reads))


def _assumed(locator: Mapping[str, Origin]) -> list[str]:
    certain = set(_reads(origin for origin in locator.values() if not origin.opaque))
    return [name for name, origin in locator.items() if not certain.issuperset(origin.reads)]


def claim(part: BoundPart, target: Table) -> Claim:
    known = origins(part, [column for column in target.columns if column.name in part.outputs])
    in_key = {name: known[name] for name in target.key if name in known}
    unit, main_key = _reads(in_key.values()), part.main.table.key
    is_computed = len(in_key) == len(target.key)
    # A function of the main key is as often a bucket or a day as it is one-to-one.
    if _assumed(in_key) or (not is_computed and len(unit) < len(main_key)):
        # Reversed, so that of two copies of one column the first is taken.
        copies = {origin.reads[0]: name for name, origin in reversed(known.items()) if origin.copy}
        if len(copies) == len(main_key):
            constants = {name: origin for name, origin in in_key.items() if not origin.reads}
            locator = {copies[name]: known[copies[name]] for name in main_key} | constants
            index_wanted = _index_wanted(target, locator)
            if index_wanted and (is_computed or len(unit) == len(main_key)):
                locator |= in_key  # Until the index is there, the view's own key narrows the read.
            return Claim(Ownership.HELD, main_key, locator, index_wanted, shares_computed_key=is_computed)
        if not unit:
            return Claim(Ownership.UNKNOWN, main_key, {})
    if is_computed:
        return Claim(Ownership.COMPUTED, unit, in_key)
    by_prefix = len(_reads(in_key[name] for name in leading(target.key, in_key))) == len(unit)
    return Claim(Ownership.PREFIX if by_prefix else Ownership.INDEX, unit, in_key, _index_wanted(target, in_key))


def _index_wanted(target: Table, locator: Mapping[str, Origin]) -> tuple[str, ...]:
    """The columns of the index that reading by `locator` needs, unless the view has one."""
    needed = len(_reads(locator.values()))
    for order in index_orders(target).values():
        if len(_reads(locator[name] for name in leading(order, locator))) == needed:
            return ()
    return tuple(name for name, origin in locator.items() if origin.reads)


def overlapping_groups(parts: Sequence[BoundPart], key: Sequence[str]) -> list[list[BoundPart]]:
    """The parts, grouped so that parts of different groups can never give the same view key."""

    def apart(a: BoundPart, b: BoundPart) -> bool:
        ours, theirs = a.answers.constants, b.answers.constants
        return any(name in ours and name in theirs and ours[name] != theirs[name] for name in key)

    groups: list[list[BoundPart]] = []
    for part in parts:
        touched = [group for group in groups if not all(apart(part, member) for member in group)]
        groups = [group for group in groups if group not in touched]
        groups.append([*(member for group in touched for member in group), part])
    return groups


def unpinned_aliases(part: BoundPart, key: Sequence[Column]) -> list[str]:
    """The tables of which several rows may give one view key. Empty if the key is provably unique."""
    main = part.main.source.alias
    known: set[Cell] = {(main, name) for name in _reads(origins(part, key).values())}
    exact = [c for c in key if (way := conversion(part.output_type(c.name), c.type)) and not way.rounds]
    known |= {(e.alias, e.column) for c in exact if isinstance(e := part.outputs.get(c.name), ColumnRef)}
    proved, unmatched = proved_by(part), unmatched_aliases(part)
    known |= proved.fixed | {(alias, column.name) for alias in unmatched for column in part.joins[alias].table.columns}
    loose = [alias for alias in part.joins if alias not in unmatched]
    size = None
    while size != len(known) - len(loose):
        size = len(known) - len(loose)
        for alias, join in part.joins.items():
            fixed = {column for column, _ in join.constants} | {column for column, cell in join.links if cell in known}
            if join.source.kind is JoinKind.INNER:
                known |= {(alias, column) for column in fixed}
                known |= {cell for column, cell in join.links if (alias, column) in known}
            own = fixed | {column for owner, column in known if owner == alias}
            # A unique index lets in any number of NULLs; the primary key and a join do not.
            never_null = {name for name in own if name in fixed or not part.cell_type((alias, name)).optional}
            never_null |= {name for name in own if (alias, name) in proved.not_null}
            if alias in loose and (own.issuperset(join.table.key) or join.is_unique_on(never_null)):
                loose.remove(alias)
                known |= {(alias, column.name) for column in join.table.columns}
    return loose
