"""The swap, and the clearing up after a rebuild that ends without one. Both run while the handler is stopped.

A rename cannot check a fence, and may land after its time-out. So the phase is stored and every fence is
raised first, and from then on no owner writes until the table's attribute shows which one is live. Names are
never used twice, so of all the renames that are sent at most one can succeed.
"""

import time

import attrs

from materializer.database import TransientError
from materializer.errors import DatabaseError
from materializer.planning.schema import REBUILD_ATTRIBUTE
from materializer.planning.yql import quote
from materializer.rebuild import endings
from materializer.rebuild.live_table import set_ttl
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.saved_feeds import drop_feeds, late_replica_feeds, rename_without_feeds, restore_feeds
from materializer.rebuild.state import Rebuild
from materializer.store.fences import RECORDS, take_over
from materializer.store.parked import ParkedTable
from materializer.store.views import Verified, ViewStore, forgetting_view


async def swap(run: RebuildRun) -> None:
    """One attempt to swap the tables, which leaves the rebuild done or to be cleared up."""
    db = run.db
    name = run.view.name
    spec = run.rebuild.spec
    for table in (name, spec.shadow):
        await take_over(run.tables, db.path(table), [RECORDS])
    if not await _has_landed(run):
        if late := await late_replica_feeds(db, name, run.rebuild.feeds):
            await run.save(attrs.evolve(run.rebuild, feeds=(*run.rebuild.feeds, *late)))
        try:
            await drop_feeds(db, name, run.rebuild.feeds)
            await rename_without_feeds(db, name, [(name, spec.old), (spec.shadow, name)])
        except DatabaseError as error:
            if isinstance(error, TransientError):
                raise
            await _put_shadow_aside(run)
            # Only the swap makes a table of that name, whatever has become of the attribute.
            if not await _has_landed(run) and not await db.describe_table(spec.old):
                await run.give_up(f"the tables could not be swapped: {error}")
                return
    await restore_feeds(db, name, run.rebuild.feeds)
    await _record_swap(run)


async def _has_landed(run: RebuildRun) -> bool:
    """Whether the table that has the view's name is this rebuild's shadow."""
    layout = await run.db.describe_layout(run.view.name)
    return layout is not None and layout.attributes.get(REBUILD_ATTRIBUTE) == run.rebuild.id


def _unused_name(run: RebuildRun) -> str:
    """The name of a shadow that was put aside."""
    return f"{run.view.name}_unused_{run.rebuild.id}"


async def _put_shadow_aside(run: RebuildRun) -> None:
    """Takes the shadow's name away, so that no rename which is still on its way can succeed."""
    db = run.db
    shadow = run.rebuild.spec.shadow
    try:
        if await db.describe_table(shadow):
            await db.rename_tables([(shadow, _unused_name(run))])
    except DatabaseError as error:
        # If we may rename nothing at all, none of our earlier renames can land either.
        if error.status != "UNAUTHORIZED" and await db.describe_table(shadow):
            raise


async def _record_swap(run: RebuildRun) -> None:
    """Gives the view the shadow's record, waiting scans and parked units, in one transaction with the phase."""
    name = run.view.name
    rebuild = run.rebuild
    spec = rebuild.spec
    view_store = ViewStore(run.tables, name)
    live = await view_store.read()
    shadow = await ViewStore(run.tables, spec.shadow).read()
    table = await run.db.describe_table(name)
    if table is None or live.record is None or shadow.record is None:
        raise DatabaseError(
            f"The table {name}, or its rows in the control tables, went missing in a swap", "SCHEME_ERROR"
        )

    requested_at = run.options.requested_at
    ended = endings.request_ended_by_swap(live.wanted, live.record.definition, spec.definition)
    writes = [
        view_store.setting(
            record=endings.record_after_swap(live.record, shadow.record, spec, table.identity, requested_at, ended),
            scans=endings.scans_after_swap(live.scans, shadow.scans),
            verified=Verified(time.time(), spec.definition.fingerprint, table.identity),
            doubt=endings.scan_reason_after_swap(live, shadow),
        )
    ]
    if ended:
        writes.append(view_store.clearing("wanted", live))
    shadow_path = run.db.path(spec.shadow)
    writes.append(ParkedTable(run.tables, name).inheriting(shadow_path))
    writes.append(forgetting_view(run.tables, shadow_path))
    await run.save(endings.rebuild_after_swap(rebuild, live.record.definition), *writes)


async def clear_up(run: RebuildRun) -> None:
    """One attempt to undo a rebuild that was given up. A new table is dropped; the old one of a rollback is kept."""
    spec = run.rebuild.spec
    shadow_path = run.db.path(spec.shadow)
    await take_over(run.tables, shadow_path, [RECORDS])
    await restore_feeds(run.db, run.view.name, run.rebuild.feeds)
    rebuild = await _clear_up_shadow(run)

    view_store = ViewStore(run.tables, run.view.name)
    row = await view_store.read()
    proposal = endings.proposal_of(spec.definition, row)
    writes = []
    if row.record:
        record = endings.record_after_clearing_up(row.record, spec.definition, proposal)
        writes.append(view_store.setting(record=record))
    if proposal:
        writes.append(view_store.clearing("wanted", row))
    writes.append(forgetting_view(run.tables, shadow_path))
    await run.save(endings.rebuild_after_clearing_up(rebuild), *writes)


async def _clear_up_shadow(run: RebuildRun) -> Rebuild:
    """Drops the shadow or gives it its TTL back, under either name. It returns the rebuild with what came of that."""
    db = run.db
    rebuild = run.rebuild
    spec = rebuild.spec
    for name in (spec.shadow, _unused_name(run)):
        if not await db.describe_table(name):
            continue
        try:
            if spec.is_rollback:
                rebuild = endings.with_shadow_named(rebuild, name)
                await set_ttl(db, name, spec.ttl)
            else:
                await db.ddl(f"DROP TABLE {quote(db.path(name))};")
        except DatabaseError as error:
            if isinstance(error, TransientError):
                raise
            rebuild = endings.with_table_left(rebuild, name, str(error))
    return rebuild
