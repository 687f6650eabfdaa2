"""The probe of the sieves by which `verify` leaves right rows on the server."""

import math

from materializer.database import Key
from materializer.database.paging import Pages
from materializer.doctor.probe import Probe, Warned, expect, expect_rows, is_lacking
from materializer.doctor.probes.queries import misreading_of_plans
from materializer.doctor.scratch import Scratch
from materializer.doctor.views import open_view
from materializer.errors import DatabaseError
from materializer.planning.query_plans import scanned_tables
from materializer.planning.sieves import Sieve
from materializer.planning.yql import quote
from materializer.verify.sifting import Sifted, sift_page
from materializer.view_kinds.protocol import EVERY_KEY

_PAGE = 5
_SOURCE = "a Int64, b Int64 NOT NULL, x Utf8, y Utf8, n Int64 NOT NULL, f Double, PRIMARY KEY (a, b)"
_VIEW = "a Int64, b Int64, x Utf8, y Utf8, n Int64, f Double, PRIMARY KEY (a, b)"
_Rows = dict[Key, tuple[Key, Key | None]]
"""By key: the other values of the source's row, and of the view's."""
_RIGHT: _Rows = {
    (1, 1): (("x", "y", 1, 0.5), ("x", "y", 1, 0.5)),
    (1, 2): ((None, "", 0, None), (None, "", 0, None)),
    (1, 3): (("x", "y", 1, 0.0), ("x", "y", 1, -0.0)),
    (1, 4): (("x", "y", 1, math.nan), ("x", "y", 1, -math.nan)),
}
_WRONG: _Rows = {
    (2, 1): ((None, "y", 1, 0.5), ("", "y", 1, 0.5)),
    (2, 2): (("x", None, 1, 0.5), (None, "x", 1, 0.5)),
    (2, 3): (("xy", "", 1, 0.5), ("x", "y", 1, 0.5)),
    (2, 4): (("x", "y", 0, 0.5), ("x", "y", None, 0.5)),
    (2, 5): (("x", "y", 1, 0.0), ("x", "y", 1, 5e-324)),
    (2, 6): (("x", "y", 1, 0.5), None),
    (None, 1): (("x", "y", 1, 0.5), ("x", "y", 2, 0.5)),
}
_EXTRA = (3, 1)


async def _pages(scratch: Scratch, sieve: Sieve) -> list[Sifted]:
    async def next_page(cursor: Key | None) -> tuple[Sifted, Key | None]:
        page = await sift_page(scratch.db.read, sieve, {}, cursor, _PAGE)
        expect(page.following is None or page.following != cursor, "A page ends where it began")
        return page, page.following

    return [page async for page in Pages(next_page)]


async def _checksums(scratch: Scratch) -> str:
    source = await scratch.new_table("checked", _SOURCE)
    target = await scratch.new_table("view", _VIEW)
    rows = {**_RIGHT, **_WRONG}
    await scratch.upsert(source, *((*key, *given) for key, (given, _) in rows.items()))
    stored_rows = [(*key, *stored) for key, (_, stored) in rows.items() if stored]
    await scratch.upsert(target, *stored_rows, (*_EXTRA, None, None, None, None))
    outputs = ", ".join(f"s.{column.name} AS {column.name}" for column in source.columns)
    view = await open_view(scratch, target.path, f"SELECT {outputs} FROM {quote(source.path)} AS s")
    [(_, units)] = view.reader.unit_sources
    of_units, of_table = units.sieve(view.reader, EVERY_KEY), view.plan.table_sieve(())
    assert of_units and of_table
    try:
        unit_pages, table_pages = await _pages(scratch, of_units), await _pages(scratch, of_table)
    except DatabaseError as error:
        if is_lacking(error):
            raise Warned(f"The server refuses them, so `verify` fetches every row: {error}") from error
        raise

    suspects = {key for page in unit_pages for key in page.suspects}
    expect_rows("rows that differ", suspects - set(_RIGHT), list(_WRONG))
    expect_rows("rows with no source", {key for page in table_pages for key in page.suspects}, [_EXTRA, (None, 1)])
    expect_rows("count of keys", [(sum(page.rows_read for page in unit_pages),)], [(len(rows),)])
    if doubted := len(suspects.intersection(_RIGHT)):
        raise Warned(f"{doubted} of {len(_RIGHT)} right rows seem to differ, so `verify` fetches more than it needs")
    if await misreading_of_plans(scratch):
        return "Only rows that differ are given. Whether they were looked up is unknown, since the plans cannot be read"
    for sieve, looked_up in (of_units, target), (of_table, source):
        if looked_up.path in scanned_tables(await scratch.db.explain(sieve.variant((False, False)))):
            raise Warned("By the server's plan, each page of `verify` scans a table. Verify large views with --sample")
    return "Only rows that differ are given, by look-ups"


PROBES = (
    Probe(
        "checksums",
        _checksums,
        "`verify` could miss wrong rows. With --sample it compares row by row, and `scan` still mends every row."
        " Report this output to the materializer's maintainers.",
    ),
)
