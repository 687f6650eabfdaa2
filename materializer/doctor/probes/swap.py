"""The probe of the swap that ends a rebuild."""

import attrs

from materializer.database import Layout, TransientError
from materializer.doctor.feed_tables import CONSUMER, FEED, ONE_PARTITION, new_feed_table
from materializer.doctor.probe import Failed, Probe, Warned, expect, expect_rows
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError
from materializer.planning.schema import REBUILD_ATTRIBUTE
from materializer.planning.yql import quote
from materializer.rebuild.saved_feeds import saved_feeds


async def _layout(scratch: Scratch, path: str) -> Layout:
    if (layout := await scratch.db.describe_layout(path)) is None:
        raise Failed(f"The table {path} is missing")
    return layout


async def _grant_something(scratch: Scratch, path: str) -> DatabaseError | None:
    """Gives a table a permission to carry over, and returns the refusal if there is one.

    A managed service may keep GRANT to itself, and its tables then have nothing to carry over.
    """
    owner = (await _layout(scratch, path)).owner  # Who is sure to exist, and gains nothing.
    try:
        await scratch.ddl(f"GRANT SELECT ROW ON {quote(path)} TO {quote(owner)};")
    except TransientError:
        raise
    except DatabaseError as error:
        return error
    return None


async def _swap(scratch: Scratch) -> str:
    db = scratch.db
    live = await new_feed_table(scratch, "live", ONE_PARTITION, consumer=True)
    shadow = await scratch.new_table("shadow", "id Uint64 NOT NULL, note Utf8, PRIMARY KEY (id)")
    old = scratch.new_path("old")
    await scratch.upsert(live.table, (1, "old"))
    await scratch.upsert(shadow, (1, "new"))
    refusal = await _grant_something(scratch, live.path)
    before = await _layout(scratch, live.path)
    await scratch.change(lambda: db.copy_access(live.path, shadow.path))
    await scratch.change(lambda: db.set_attributes(shadow.path, {REBUILD_ATTRIBUTE: "doctor"}))
    [feed] = await saved_feeds(db, live.path)
    await scratch.ddl(f"ALTER TABLE {quote(live.path)} DROP CHANGEFEED {quote(FEED)};")

    try:
        await scratch.change(lambda: db.rename_tables([(live.path, old), (scratch.new_path("absent"), live.path)]))
    except TransientError:
        raise
    except DatabaseError:
        expect(await db.describe_table(live.path), "Of two renames in one request, one was made and the other refused")
    else:
        raise Failed("A table that does not exist was renamed")

    await scratch.change(lambda: db.rename_tables([(live.path, old), (shadow.path, live.path)]))
    after = await _layout(scratch, live.path)
    expect(after.attributes.get(REBUILD_ATTRIBUTE) == "doctor", "The table's attribute did not survive the rename")
    expect((after.owner, after.permissions) == (before.owner, before.permissions), "The permissions were not kept")
    expect_rows("rows under the view's name", await scratch.rows(live.table), [(1, "new")])
    expect_rows("rows in the old table", await scratch.rows(attrs.evolve(live.table, path=old)), [(1, "old")])
    await scratch.ddl(feed.restore, *feed.consumers.values())
    expect(CONSUMER in (await live.topic()).consumers, "The feed's consumer was not restored")
    if refusal:
        raise Warned(f"The swap works, but it was tried without permissions, since none could be granted: {refusal}")
    return "Two renames are one step, and attributes, permissions and feeds carry over"


PROBES = (
    Probe(
        "swap",
        _swap,
        "A rebuild could fail at its end, or leave a view without its table or its permissions."
        " Do not use `rebuild`: change a view with `setup`, which scans it in place.",
    ),
)
