"""The design of a level's windows: its table, given the columns of its members."""

from fractions import Fraction

from materializer.language.sql.branches import Aggregate, Function, Order, Windowed, WindowFunction, Windowing
from materializer.language.tree import FrameUnit
from materializer.planning.conversion import FLOATS, INTEGERS, INTERVALS, MOMENT_PRECISION, digits, microseconds_in
from materializer.planning.groups.ordered_members import index_in_order, sort_columns
from materializer.planning.groups.totals import FAULT, order_column, result_type
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.lowering.faults import fault_column
from materializer.planning.schema import Column, Index, Table, Type

_SHARES = (Windowed.PERCENT_RANK, Windowed.CUME_DIST)
_VARIANCES = (Windowed.VAR_SAMP, Windowed.VAR_POP)


class WindowsDesign:
    """It raises CannotLower.

    Attributes:
        partition: The members' columns that hold a partition.
        copied: The columns that a row takes from its member as they are. Its key is the first of those.
        results: Each function's column. A sum has another after it, which says if it does not fit.
        scales: For each function with a RANGE that has a distance, how many of its units one step of the order is.
        read: All the columns of a member that it takes.
    """

    def __init__(self, windowing: Windowing, members: Table) -> None:
        floats = {column.name for column in members.columns if column.type.name in FLOATS}
        partition = tuple(order_column(name) if name in floats else name for name in windowing.partition)
        key = partition if windowing.takes_one_row else tuple(dict.fromkeys([*partition, *members.key]))
        copied = tuple(dict.fromkeys([*key, *windowing.partition, *windowing.carried]))
        arguments = (name for each in windowing.functions for name in (each.argument, each.by) if name)
        self.windowing = windowing
        self.sort = sort_columns([windowing.order]).get(windowing.order)
        self.partition = members.select(partition)
        self.copied = members.select(copied)
        self.results = {each: Column(each.name, _type_of(each, members)) for each in windowing.functions}
        self.scales = {each: scale for each in windowing.functions if (scale := _scale(each, windowing.order, members))}
        measured = [windowing.order[0].name] if self.scales else []
        self.read = tuple(dict.fromkeys([*copied, *arguments, *measured]))
        columns = list(self.copied)
        for function, column in self.results.items():
            columns += (
                [column, Column(fault_column(column.name), FAULT)] if function.function is Function.SUM else [column]
            )
        self.table = Table("", tuple(columns), key)

    def member_indexes(self, members: Table) -> tuple[Index, ...]:
        """Where a change reads only a few members, a second copy of them all would not pay."""
        columns = [*(column.name for column in self.partition), *filter(None, [self.sort])]
        return index_in_order(members, "in_order", columns, () if self.windowing.top else self.read)


def _scale(function: WindowFunction, order: Order, members: Table) -> Fraction | None:
    unit = function.frame.unit
    if unit in (FrameUnit.ROWS, FrameUnit.RUNS):
        return None
    kind = members.select((order[0].name,))[0].type if order else Type("a constant")
    if unit is FrameUnit.NUMBERS and kind.family in (*INTEGERS, "Decimal"):
        return Fraction(1, 10 ** digits(kind)[1])
    if unit is FrameUnit.MICROSECONDS and kind.name in (*MOMENT_PRECISION, *INTERVALS):
        return Fraction(1 if kind.name in INTERVALS else microseconds_in(kind))
    message = f"this RANGE cannot measure a distance in {kind.name}"
    fix = "sort by an integer or a Decimal for a number, and by a time for an interval"
    raise CannotLower("type-mismatch", function.position, message, fix)


def _type_of(function: WindowFunction, members: Table) -> Type:
    kind = function.function
    argument = members.select((function.argument,))[0].type if function.argument else Type("Int64")
    if isinstance(kind, Function):
        as_aggregate = Aggregate(
            function.name,
            kind,
            function.argument,
            cast=function.cast,
            written=function.written,
            position=function.position,
        )
        return result_type(as_aggregate, argument)
    if kind in (*_SHARES, *_VARIANCES):
        return Type("Double", optional=kind in _VARIANCES)
    return argument.nullable(function.argument is not None)


def settled_keys(design: WindowsDesign, members: Table) -> tuple[tuple[str, ...], ...]:
    """The members' key, and a partition with a row's number in it."""
    partition = tuple(column.name for column in design.partition)
    numbers = (each.name for each in design.results if each.function is Windowed.ROW_NUMBER)
    own_key = [members.key] if all(map(design.table.column, members.key)) else []
    return (*own_key, *((*partition, name) for name in numbers))
