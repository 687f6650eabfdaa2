"""The probe that the server joins rows which are passed as parameters as it joins tables. A trace does only that."""

from materializer.doctor.probe import Probe, expect_rows
from materializer.doctor.scratch import Scratch
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query

_ROWS = (Column("id", Type("Int64")), Column("link", Type("Int64", optional=True)))
_JOINS = Query(
    "SELECT a.id AS one, b.id AS other, c.id AS third FROM AS_TABLE($rows0) AS a"
    " INNER JOIN AS_TABLE($rows1) AS b ON b.link = a.link LEFT JOIN AS_TABLE($rows2) AS c ON c.id = b.id;",
    dict.fromkeys(("rows0", "rows1", "rows2"), _ROWS),
)


async def _joined_parameters(scratch: Scratch) -> str:
    values = {"rows0": [(1, 7), (2, 8), (3, None)], "rows1": [(4, 7), (5, 7), (6, None)], "rows2": []}
    [result] = await scratch.db.read(_JOINS, values)
    expect_rows("joined rows", result.tuples(), [(1, 4, None), (1, 5, None)])
    return "They join as tables do, with NULL and with an empty list"


PROBES = (
    Probe(
        "joined parameters",
        _joined_parameters,
        "Views are not affected, but do not rely on `explain --key` or `verify --key`.",
    ),
)
