"""The bytes by which members are sorted."""

import itertools
import math
import uuid

import pytest

from materializer.database import from_python
from materializer.language.sql.branches import SortColumn
from materializer.planning.schema import Column, Type
from materializer.view_kinds.sort_keys import sort_key

ASCENDING = {
    "Bool": [False, True],
    "Int64": [-(2**63), -1, 0, 255, 256, 2**63 - 1],
    "Uint64": [0, 2**63, 2**64 - 1],
    "Double": [-math.inf, -1e300, -5e-324, 0.0, 5e-324, 1.5, math.inf, math.nan],
    "Decimal(35,2)": ["-Infinity", "-10.5", "0", "0.01", "9" * 33, "Infinity", "NaN"],
    "DyNumber": ["-1e100", "-15", "-1.5", "-1.45", "-1", "-1e-100", "0", "1e-100", "0.5", "1", "1.05", "10", "1e100"],
    "String": [b"", b"\0", b"\0\0", b"\0\xff", b"\1", b"a", b"a\0", b"ab", b"\xff", b"\xff\xff"],
    "Utf8": ["", "Z", "a", "é", "\uffff", "😀"],
    "Uuid": [uuid.UUID(bytes_le=bytes([first] + [0] * 14 + [last])) for first, last in ((0, 1), (0, 2), (1, 0))],
    "Timestamp64": ["1900-01-01", "2024-01-01"],
}


@pytest.mark.parametrize("name", ASCENDING)
def test_two_columns_sort_as_their_values_in_each_direction(name):
    kind = Type(name, optional=True)
    values = [from_python(kind, each) for each in ASCENDING[name]]
    for directions in itertools.product(itertools.product((False, True), repeat=2), repeat=2):
        orders = []
        for is_descending, nulls_first in directions:
            known = values[::-1] if is_descending else values
            orders.append([None, *known] if nulls_first else [*known, None])
        order = tuple(SortColumn(column, *direction) for column, direction in zip("ab", directions, strict=True))
        keys = list(map(sort_key(order, [Column("a", kind), Column("b", kind)]), itertools.product(*orders)))
        assert keys == sorted(set(keys))


def test_the_form_never_changes():
    columns = [Column("a", Type("Int32")), Column("b", Type("Utf8")), Column("c", Type("Double", optional=True))]
    key = sort_key((SortColumn("a", False, True), SortColumn("b", True, False), SortColumn("c", False, False)), columns)
    assert key((1, "a", None)).hex() == "01008000000000000001" + "019effff" + "02"
    assert key((1, "a", -0.0)) == key((1, "a", 0.0))
