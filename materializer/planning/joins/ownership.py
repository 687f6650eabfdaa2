"""A part's *unit*, which is what is reconciled, and its *ownership*, which is how a unit's view rows are found.

Columns are matched by where they come from, never by name.
"""

import enum
from collections.abc import Iterable, Mapping, Sequence

import attrs

from materializer.language.syntax import ColumnRef, JoinKind, Opaque
from materializer.planning import opaque
from materializer.planning.access import index_orders, leading
from materializer.planning.conversion import INTEGERS, same_wire_value, widens
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import Cell
from materializer.planning.schema import Column, Table, Type


class Ownership(enum.Enum):
    """The way that a unit's view rows are found. The value is what `explain` says."""

    COMPUTED = "computed from the main key"
    """The view's key is a function of the unit and constants, so nothing is read."""
    PREFIX = "read by key prefix"
    """The view's key starts with the unit."""
    INDEX = "read through an index on the view"
    """The view's key holds the unit further back."""
    HELD = "read through an index on the view, on one lane"
    """The view's key is not known to tell units apart, but its columns hold the main key."""
    UNKNOWN = "unknown: only a scan removes extra rows"
    """No column holds the main key."""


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
    """One part's unit and ownership.

    Attributes:
        unit: The main key, or those of its columns that the view's key depends on.
        locator: The view's columns by which a unit's rows are found: it owns those that have its values there.
        index_wanted: The columns of the index that this takes, if the view's table lacks it.
        shares_computed_key: Whether the view's key is an expression that two main keys may give alike.
    """

    ownership: Ownership
    unit: tuple[str, ...]
    locator: Mapping[str, Origin]
    index_wanted: tuple[str, ...] = ()
    shares_computed_key: bool = False

    @property
    def locates_by_copies(self) -> bool:
        """Whether the locator holds only copies and constants, so that its values take no query to compute."""
        return all(origin.copy or not origin.reads for origin in self.locator.values())

    @property
    def assumed(self) -> list[str]:
        """The locator's columns that must be one-to-one for two units never to own each other's rows."""
        return _assumed(self.locator)


def equal_to_main_key(part: BoundPart) -> dict[Cell, str]:
    """The cells that equal a main key column in every row of the result."""
    equal = {(part.main.source.alias, name): name for name in part.main.table.key}
    for alias, join in part.joins.items():
        if join.source.kind is not JoinKind.INNER:
            continue
        for column, cell in join.links:
            if cell in equal and same_wire_value(part.cell_type(cell), part.cell_type((alias, column))):
                equal.setdefault((alias, column), equal[cell])
    return equal


def origins(part: BoundPart, columns: Iterable[Column]) -> dict[str, Origin]:
    """The origin of each of `columns` that depends on nothing but the main key."""
    equal = equal_to_main_key(part)
    return {column.name: origin for column in columns if (origin := _origin(part, column, equal))}


def _origin(part: BoundPart, column: Column, main_key_names: Mapping[Cell, str]) -> Origin | None:
    if column.name in part.answers.constants:
        return Origin(constant=part.answers.constants[column.name])
    if not part.is_stored_exactly(column):
        return None
    expression = part.outputs.get(column.name)
    if isinstance(expression, Opaque) and column.name in part.answers.key_functions:
        return _origin_of_key_function(part, expression, column)
    if isinstance(expression, ColumnRef) and (name := main_key_names.get((expression.alias, expression.column))):
        if same_wire_value(part.output_type(column.name), column.type):
            return Origin((name,), copy=True, offset=0)
        if (expression.alias, expression.column) == (part.main.source.alias, name):
            return Origin((name,))
    return None


def _origin_of_key_function(part: BoundPart, expression: Opaque, column: Column) -> Origin | None:
    reads = part.key_columns_read(expression)
    if not reads:
        return None
    if len(reads) == 1:
        [source] = part.main.table.select(reads)
        types = (source.type, part.output_type(column.name), column.type)
        offset = opaque.offset(expression) if all(each.name in INTEGERS for each in types) else None
        if _is_one_to_one(expression, offset, source.type, column.type):
            return Origin(reads, offset=offset)
    return Origin(reads, opaque=True)


def _is_one_to_one(expression: Opaque, offset: int | None, source: Type, stored: Type) -> bool:
    """Whether an expression over one column is proved so: it adds a number, or puts its text between constants."""
    if offset is None:
        return opaque.is_spelt_out(expression, source)
    # A cast that fails gives NULL for many keys, unless that fails the row.
    cast = opaque.cast_target(expression)
    return cast is None or widens(source, cast) or not stored.optional or opaque.is_unwrapped(expression)


def main_columns_read(columns: Iterable[Origin]) -> tuple[str, ...]:
    """The columns of the main key that these origins read, each once."""
    return tuple(dict.fromkeys(name for origin in columns for name in origin.reads))


def _assumed(locator: Mapping[str, Origin]) -> list[str]:
    certain = set(main_columns_read(origin for origin in locator.values() if not origin.opaque))
    return [name for name, origin in locator.items() if not certain.issuperset(origin.reads)]


def is_a_partition(unit: Iterable[str], table: Table) -> bool:
    """Whether it is no more than one partition of a table of windows. Its rows change together anyway."""
    in_own_key = (set(key).intersection(table.key) for key in table.settled_keys)
    return any(columns and columns.issubset(unit) for columns in in_own_key)


def claim(part: BoundPart, target: Table) -> Claim:
    """The unit and the ownership of a part that writes to `target`."""
    known = origins(part, [column for column in target.columns if column.name in part.outputs])
    in_key = {name: known[name] for name in target.key if name in known}
    unit = main_columns_read(in_key.values())
    main_key = part.main.table.key
    is_computed = len(in_key) == len(target.key)
    # A function of the main key is as often a bucket or a day as it is one-to-one.
    is_too_coarse = len(unit) < len(main_key) and not is_a_partition(unit, part.main.table)
    if _assumed(in_key) or (not is_computed and is_too_coarse):
        if by_copies := _claim_by_copies(main_key, target, known, in_key):
            return by_copies
        if not unit:
            return Claim(Ownership.UNKNOWN, main_key, {})
    if is_computed:
        return Claim(Ownership.COMPUTED, unit, in_key)
    by_prefix = len(main_columns_read(in_key[name] for name in leading(target.key, in_key))) == len(unit)
    return Claim(Ownership.PREFIX if by_prefix else Ownership.INDEX, unit, in_key, _index_wanted(target, in_key))


def _claim_by_copies(
    main_key: tuple[str, ...], target: Table, known: Mapping[str, Origin], in_key: Mapping[str, Origin]
) -> Claim | None:
    """The claim through the view's copies of the whole main key, if it has them. `in_key` is a part of `known`."""
    # Reversed, so that of two copies of one column the first is taken.
    copies = {origin.reads[0]: name for name, origin in reversed(list(known.items())) if origin.copy}
    if len(copies) != len(main_key):
        return None
    constants = {name: origin for name, origin in in_key.items() if not origin.reads}
    locator = {copies[name]: known[copies[name]] for name in main_key} | constants
    index_wanted = _index_wanted(target, locator)
    is_computed = len(in_key) == len(target.key)
    if index_wanted and (is_computed or len(main_columns_read(in_key.values())) == len(main_key)):
        locator |= in_key  # Until the index is there, the view's own key narrows the read.
    return Claim(Ownership.HELD, main_key, locator, index_wanted, shares_computed_key=is_computed)


def _index_wanted(target: Table, locator: Mapping[str, Origin]) -> tuple[str, ...]:
    """The columns of the index that reading by `locator` needs, unless the view has one."""
    needed = len(main_columns_read(locator.values()))
    for order in index_orders(target).values():
        if len(main_columns_read(locator[name] for name in leading(order, locator))) == needed:
            return ()
    return tuple(name for name, origin in locator.items() if origin.reads)


def overlapping_groups(parts: Sequence[BoundPart], key: Sequence[str]) -> list[list[BoundPart]]:
    """The parts, grouped so that parts of different groups can never give the same view key."""

    def apart(a: BoundPart, b: BoundPart) -> bool:
        ours = a.answers.constants
        theirs = b.answers.constants
        return any(name in ours and name in theirs and ours[name] != theirs[name] for name in key)

    groups: list[list[BoundPart]] = []
    for part in parts:
        touched = [group for group in groups if not all(apart(part, member) for member in group)]
        groups = [group for group in groups if group not in touched]
        groups.append([*(member for group in touched for member in group), part])
    return groups
