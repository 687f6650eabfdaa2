"""Probes that the server orders, rounds and stores values as the engine does when it folds them itself."""

import itertools
import math
from collections.abc import Mapping, Sequence

from materializer.database import from_python, to_python
from materializer.doctor.probe import Probe, Warned, expect, is_lacking
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError
from materializer.planning.groups.totals import Extreme, TotalsDesign, float_order
from materializer.planning.schema import Column, Table, Type
from materializer.planning.yql import Query, quote
from materializer.view_kinds.groups.summaries import Arithmetic
from materializer.view_kinds.groups.sums import average_value, summed

_NUMBER = Column("n", Type("Int64"))

_RISING_FLOATS = (
    (-math.inf,),
    (-(2.0**100),),
    (-1.5,),
    (-(2.0**-140),),
    (-0.0, 0.0),
    (2.0**-140,),
    (1.5,),
    (2.0**100,),
    (math.inf,),
    (math.nan, -math.nan),
)
"""Those in one tuple are one value. A Float holds each exactly."""

_UNSORTED: Mapping[str, Sequence[str]] = {
    "Decimal(22,9)": ("1", "-1", "0.000000256", "-0.000000001", "9999999999999", "-9999999999999", "0"),
    "Utf8": ("a", "Z", "", "ab", "я", "\U0001f600", "\uff21"),
    "DyNumber": ("10", "9", "-10", "-9", "0", "1.5e-20", "-1.5e-20"),
    # One for each byte, since YDB does not sort them as their text.
    "Uuid": (*(f"{1 << 8 * byte:032x}" for byte in range(16)), "f" * 32),
}

_AVERAGED = ((0, 1), (1, 2), (0, -1), (-1, -2), (0, 0, 1), (0, 1, 1), (0, -1, -1))
"""Groups of values, in the least units of their type. No average of theirs is whole."""


async def _float_keys(scratch: Scratch) -> str:
    places = [(place, value) for place, equal in enumerate(_RISING_FLOATS) for value in equal]
    for name in ("Double", "Float"):
        query = Query(
            f"SELECT t.n AS n, t.x AS x, {float_order('t.x')} AS form FROM AS_TABLE($rows) AS t;",
            {"rows": (_NUMBER, Column("x", Type(name, optional=True)))},
        )
        [result] = await scratch.db.read(query, {"rows": [*places, (-1, None)]})
        null, *others = sorted(result.tuples(), key=lambda row: row[0])
        expect(null[2] is None, f"A {name} that is NULL has the key {null[2]}")
        for (place, value, form), (next_place, next_value, next_form) in itertools.pairwise(others):
            is_right = None not in (form, next_form) and (
                form == next_form if place == next_place else form < next_form
            )
            expect(is_right, f"The {name}s {value} and {next_value} have the keys {form} and {next_form}")
    return "Their keys sort as the floats do, with one for both zeros and one for NaN"


async def _keyed_by(scratch: Scratch, types: Sequence[str]) -> Table:
    columns = {f"k{at}": name for at, name in enumerate(types)}
    body = ", ".join(f"{column} {name}" for column, name in columns.items())
    return await scratch.new_table("sorted", f"{body}, PRIMARY KEY ({', '.join(columns)})")


def _in_our_order(column: Column, values: Sequence[object]) -> list[object]:
    """The values as a fold would take them for the minimum, one after another."""
    lowest = Extreme(column, (column,), (column,))
    arithmetic = Arithmetic(TotalsDesign((), (), (), (lowest,), (), ()))
    left = [(value,) for value in values]
    ordered = []
    while left and (first := arithmetic.summary(left).extremes[0]):
        left.remove(first)
        ordered.append(first[0])
    return ordered


async def _sort_order(scratch: Scratch) -> str:
    try:
        table = await _keyed_by(scratch, list(_UNSORTED))
    except DatabaseError as error:
        if not is_lacking(error):
            raise
        table = await _keyed_by(scratch, [name for name in _UNSORTED if name != "Uuid"])
    # Each row has one value, so the order of the table's key is that of each type.
    rows = [
        tuple(from_python(column.type, text) if each is column else None for each in table.columns)
        for column in table.columns
        for text in _UNSORTED[column.type.name]
    ]
    await scratch.upsert(table, *rows)
    names = ", ".join(column.name for column in table.columns)
    [result] = await scratch.db.read(Query(f"SELECT {names} FROM {quote(table.path)} ORDER BY {names};"))
    for at, column in enumerate(table.columns):
        stored = [row[at] for row in result.tuples() if row[at] is not None]
        expect(len(stored) == len(_UNSORTED[column.type.name]), f"Some values of {column.type.name} were not stored")
        for theirs, ours in zip(stored, _in_our_order(column, stored), strict=True):
            first, second = (to_python(column.type, value) for value in (theirs, ours))
            expect(theirs == ours, f"The server sorts the {column.type.name} {first} before {second}")
    return ", ".join(column.type.name for column in table.columns)


async def _averages(scratch: Scratch) -> str:
    for kind in (Type("Decimal(22,9)"), Type("Interval")):
        query = Query(
            "SELECT n, AVG(x) AS mean FROM AS_TABLE($rows) GROUP BY n;", {"rows": (_NUMBER, Column("x", kind))}
        )
        rows = [(at, value) for at, values in enumerate(_AVERAGED) for value in values]
        [result] = await scratch.db.read(query, {"rows": rows})
        averages = {row[0]: row[1] for row in result.tuples()}
        for at, values in enumerate(_AVERAGED):
            ours = average_value(summed(kind, values), kind)
            seen = f"the average of {values} is {averages[at]}, and the engine's is {ours}"
            expect(averages[at] == ours, f"In the least units of {kind.name}, {seen}")
    return "An average of Decimals or intervals is rounded half to even"


async def _wide_sums(scratch: Scratch) -> str:
    try:
        table = await scratch.new_table("sums", "id Int64 NOT NULL, total Decimal(35,9), PRIMARY KEY (id)")
    except DatabaseError as error:
        if not is_lacking(error):
            raise
        raise Warned(
            "No column can be a Decimal(35,9), as before YDB 25.2, and that is the type of a SUM of Decimals."
            f" In a view, write CAST(SUM(x) AS Decimal(22,9)). The server says: {error}"
        ) from None
    largest = (1, 10**35 - 1)
    await scratch.upsert(table, largest)
    expect(await scratch.rows(table) == [largest], "A sum of 35 digits changed on its way through a table")
    return "A column can be a Decimal(35,9), the type of a SUM of Decimals"


_REPORT = "and report this output to the materializer's maintainers."

PROBES = (
    Probe(
        "groups: float keys",
        _float_keys,
        f"A view that groups by a float, or has its MIN or MAX, would be refused or wrong. Avoid those, {_REPORT}",
    ),
    Probe(
        "groups: sort order",
        _sort_order,
        f"A MIN or a MAX of that type would depend on the order of the changes. Avoid them, {_REPORT}",
    ),
    Probe(
        "groups: averages",
        _averages,
        f"A view's AVG could differ from the server's in the last digit. Divide a SUM by a COUNT yourself, {_REPORT}",
    ),
    Probe(
        "groups: sums of Decimals",
        _wide_sums,
        "A view with a SUM of Decimals would be refused or wrong. Write CAST(SUM(x) AS Decimal(22,9)).",
    ),
)
