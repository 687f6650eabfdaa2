"""Probes of what makes a write safe: the control tables, the fence, order, conflicts and unique indexes."""

from materializer.database import TransientError
from materializer.doctor.probe import DO_NOT_RELY, Failed, Probe, Skipped, expect, expect_rows, is_lacking
from materializer.doctor.scratch import Scratch, upsert_into
from materializer.doctor.views import new_fence, new_generation
from materializer.errors import DatabaseError
from materializer.planning.access import lookup
from materializer.planning.unique_indexes import plan_unique_indexes
from materializer.planning.yql import Query, quote
from materializer.restarts import Fenced
from materializer.store.schema import CONTROL_TABLES
from materializer.views.blocking import is_unique_conflict

_NOTES = "id Int64 NOT NULL, note Utf8, PRIMARY KEY (id)"


async def create_control_tables(scratch: Scratch) -> str:
    await scratch.control_tables(*CONTROL_TABLES, "scans_state", "dict_hist")
    missing = await scratch.store.missing_tables(scratch.db)
    expect(not missing, f"The server describes nothing of {' '.join(missing)}")
    return "They can be created"


async def _fence(scratch: Scratch) -> str:
    table = await scratch.new_table("fenced", _NOTES)
    upsert = upsert_into(table)
    old_owner = await new_fence(scratch, table.path)
    await old_owner.write([upsert], {"rows": [(1, "first")]})
    new_owner = await new_fence(scratch, table.path)
    await new_owner.write([upsert], {"rows": [(1, "second")]})
    try:
        await old_owner.write([upsert], {"rows": [(1, "stale"), (2, "stale")]})
    except Fenced:
        expect_rows("rows after a refused write", await scratch.rows(table), [(1, "second")])
        return "A former owner's write is refused, and leaves nothing"
    raise Failed("A former owner's write was accepted")


async def _write_order(scratch: Scratch) -> str:
    table = await scratch.new_table("ordered", _NOTES)
    await scratch.upsert(table, (1, "old"), (2, "old"))
    upsert = upsert_into(table)
    name = quote(table.path)
    for delete in (f"DELETE FROM {name} WHERE id > 0;", f"DELETE FROM {name} ON SELECT id FROM AS_TABLE($rows);"):
        await scratch.db.write(Query(f"{delete}\n{upsert.body}", upsert.parameters), {"rows": [(1, delete)]})
        expect_rows("rows after DELETE and UPSERT of one key", await scratch.rows(table), [(1, delete)])
    await new_fence(scratch, table.path)
    fence = await new_fence(scratch, table.path)
    await fence.confirm()
    return "DELETE and then UPSERT of one key, in one query, leaves the new row"


async def _conflict(scratch: Scratch) -> str:
    source = await scratch.new_table("contested", _NOTES)
    generation = await new_generation(scratch, source.path)
    await scratch.upsert(source, (1, "old"))
    async with scratch.db.transaction() as transaction:
        await transaction.read(lookup(source, source.key, ["note"]).plain, {"keys": [(1,)]})
        await scratch.upsert(source, (1, "new"))
        try:
            await transaction.read(upsert_into(source), {"rows": [(2, "made of the old row")]})
            await generation.commit(transaction)
        except TransientError as error:
            if error.status != "ABORTED":
                raise
        else:
            raise Failed("A transaction was committed though a row that it had read was changed")
    expect_rows("rows after an aborted transaction", await scratch.rows(source), [(1, "new")])
    return "A transaction is aborted if a row that it has read is changed"


async def _unique_index(scratch: Scratch) -> str:
    body = "id Int64 NOT NULL, note Utf8, INDEX ix_note GLOBAL UNIQUE SYNC ON (note), PRIMARY KEY (id)"
    try:
        table = await scratch.new_table("unique", body)
    except DatabaseError as error:
        if not is_lacking(error):
            raise
        raise Skipped(f"This server has no unique indexes: {error}") from None
    indexes = plan_unique_indexes(table, table.columns, may_delete=False)
    if not indexes or not indexes[0].vacate:
        raise Failed("The server does not describe the index as unique")
    await scratch.upsert(table, (1, "a"), (2, "b"))
    for duplicates in ([(3, "a")], [(3, "c"), (4, "c")]):
        try:
            await scratch.upsert(table, *duplicates)
        except TransientError:
            raise
        except DatabaseError as error:
            expect(is_unique_conflict(error), f"A duplicate is refused in words that the engine does not know: {error}")
        else:
            raise Failed("The index took a duplicate")
    await scratch.db.write(indexes[0].vacate, {indexes[0].parameter: [(1,), (2,)]})
    await scratch.upsert(table, (3, "a"))
    expect_rows("rows after values were freed", await scratch.rows(table), [(1, None), (2, None), (3, "a")])
    return "A duplicate is refused in known words, and setting NULL frees a value"


PROBES = (
    Probe(
        "control tables",
        create_control_tables,
        "`setup` and `run` cannot start without them. Mend what the server names, or use YDB 24.4 or later.",
    ),
    Probe("fence", _fence, f"After a takeover, a late write could replace a newer row for good. {DO_NOT_RELY}"),
    Probe("write order", _write_order, f"A handler would lose its own fence at every start. {DO_NOT_RELY}"),
    Probe(
        "shared mode: conflict",
        _conflict,
        "In shared mode an outdated row could replace a newer one. Leave job.shared off, and upgrade YDB.",
    ),
    Probe(
        "unique index",
        _unique_index,
        "Rows whose values shift under a unique index would stay parked. Put no unique index on a view's table.",
    ),
)
