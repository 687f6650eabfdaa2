"""The swap, and the clearing up after a rebuild that ends without one. Both run while the handler is stopped.

A rename cannot check a fence, and may land after its time-out. So the phase is stored and every fence is
raised first, and from then on no owner writes until the table's attribute shows which one is live. Names are
never used twice, so of all the renames that are sent at most one can succeed.
"""

import time

import attrs

from materializer.database import Database, TransientError
from materializer.definitions.succession import retiring, succeeded
from materializer.errors import DatabaseError
from materializer.planning.yql import quote
from materializer.rebuild.live_table import set_ttl
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.state import ATTRIBUTE, OldTable, Phase, SavedFeed
from materializer.store.fences import RECORDS, take_over
from materializer.store.parked import ParkedTable
from materializer.store.views import Proposal, Verified, ViewRecord, ViewStore, forgetting_view


async def saved_feeds(db: Database, name: str) -> tuple[SavedFeed, ...]:
    table, saved = await db.describe_table(name), []
    for feed in table.feeds if table else ():
        topic = await db.describe_topic(name, feed.name)
        options = [
            f"FORMAT = '{feed.format}'",
            f"MODE = '{feed.mode.name}'",
            *["VIRTUAL_TIMESTAMPS = TRUE"] * feed.timestamps,
        ]
        for option, seconds in (
            ("RESOLVED_TIMESTAMPS", feed.barrier_seconds),
            ("RETENTION_PERIOD", topic and topic.retention_seconds),
        ):
            options += [f"{option} = Interval('PT{seconds:.0f}S')"] if seconds else []
        restore = f"ALTER TABLE {quote(db.path(name))} ADD CHANGEFEED {quote(feed.name)} WITH ({', '.join(options)});"
        add = f"ALTER TOPIC {quote(db.path(f'{name}/{feed.name}'))} ADD CONSUMER"
        consumers = {
            each: f"{add} {quote(each)}{' WITH (important = true)' * (each in topic.important)};"
            for each in (topic.consumers if topic else ())
            if topic
        }
        saved.append(SavedFeed(feed.name, restore, consumers))
    return tuple(saved)


async def _restore_feeds(run: RebuildRun) -> None:
    db, name = run.db, run.view.name
    for feed in run.rebuild.feeds:
        if (topic := await db.describe_topic(name, feed.name)) is None:
            await db.ddl(feed.restore)
        for consumer, statement in feed.consumers.items():
            if topic is None or consumer not in topic.consumers:
                await db.ddl(statement)


async def _has_landed(run: RebuildRun) -> bool:
    layout = await run.db.describe_layout(run.view.name)
    return layout is not None and layout.attributes.get(ATTRIBUTE) == run.rebuild.id


def _aside(run: RebuildRun) -> str:
    return f"{run.view.name}_unused_{run.rebuild.id}"


async def swap(run: RebuildRun) -> None:
    """One attempt, which leaves the rebuild done or to be cleared up."""
    db, name, order = run.db, run.view.name, run.rebuild.order
    for table in (name, order.shadow):
        await take_over(run.tables, db.path(table), [RECORDS])
    if not await _has_landed(run):
        try:
            live = await db.describe_table(name)
            for feed in run.rebuild.feeds:
                if live and live.feed(feed.name):
                    await db.ddl(f"ALTER TABLE {quote(db.path(name))} DROP CHANGEFEED {quote(feed.name)};")
            await db.rename_tables([(name, order.old), (order.shadow, name)])
        except DatabaseError as error:
            if isinstance(error, TransientError):
                raise
            await _forestall(run)
            # Only the swap makes a table of that name, whatever has become of the attribute.
            if not await _has_landed(run) and not await db.describe_table(order.old):
                return await run.give_up(f"the tables could not be swapped: {error}")
    await _restore_feeds(run)
    return await _record_swap(run)


async def _forestall(run: RebuildRun) -> None:
    """Takes the shadow's name away, so that no rename which is still on its way can succeed."""
    db, shadow = run.db, run.rebuild.order.shadow
    try:
        if await db.describe_table(shadow):
            await db.rename_tables([(shadow, _aside(run))])
    except DatabaseError as error:
        # If we may rename nothing at all, none of our earlier renames can land either.
        if error.status != "UNAUTHORIZED" and await db.describe_table(shadow):
            raise


def _follows_the_swap(wanted: Proposal, live: ViewRecord, run: RebuildRun) -> bool:
    """Whether `setup` has asked for a third definition. Only a later rebuild to a new one outranks it."""
    old, new = live.definition.fingerprint, run.rebuild.order.definition.fingerprint
    return wanted.fingerprint not in (old, new) and (old == new or wanted.at > run.control.requested_at)


async def _record_swap(run: RebuildRun) -> None:
    """The view takes over the shadow's record, waiting sweeps and parked keys, in one transaction with the phase."""
    db, name, rebuild = run.db, run.view.name, run.rebuild
    order, store = rebuild.order, ViewStore(run.tables, name)
    live, shadow, table = (
        await store.read(),
        await ViewStore(run.tables, order.shadow).read(),
        await db.describe_table(name),
    )
    if table is None or live.record is None or shadow.record is None:
        raise DatabaseError(
            f"The table {name}, or its rows in the control tables, went missing in a swap", "SCHEME_ERROR"
        )
    record = attrs.evolve(shadow.record, definition=order.definition, table=table.identity)
    record = succeeded(live.record, record, run.control.requested_at)
    withdrawal = []
    if live.wanted and not _follows_the_swap(live.wanted, live.record, run):
        record, withdrawal = retiring(record, *live.wanted.with_displaced), [store.clearing("wanted", live)]
    scans = attrs.evolve(live.scans, running=None, pending=None, stopped=False, filled=True, finished=live.scans.issued)
    for scan in shadow.scans.waiting:
        scans = scans.asking(scan.reason, lazy=scan.lazy and scan is shadow.scans.pending)
    doubt = shadow.doubt or live.doubt or next((asked.reason for asked in shadow.scan_requests.values()), None)
    verified = Verified(time.time(), order.definition.fingerprint, table.identity)
    olds = (*(old for old in rebuild.olds if old.name != order.shadow), OldTable(order.old, live.record.definition))
    await run.save(
        attrs.evolve(rebuild.entering(Phase.DONE), olds=olds, feeds=()),
        store.setting(record=record, scans=scans, verified=verified, doubt=doubt),
        *withdrawal,
        ParkedTable(run.tables, name).inheriting(db.path(order.shadow)),
        forgetting_view(run.tables, db.path(order.shadow)),
    )


async def clear_up(run: RebuildRun) -> None:
    """One attempt. A new table is dropped; the old one of a rollback is kept."""
    db, rebuild, order = run.db, run.rebuild, run.rebuild.order
    await take_over(run.tables, db.path(order.shadow), [RECORDS])
    olds, error = rebuild.olds, rebuild.error
    await _restore_feeds(run)
    for name in (order.shadow, _aside(run)):
        if not await db.describe_table(name):
            continue
        try:
            if order.is_rollback:
                olds = tuple(attrs.evolve(old, name=name) if old.name == order.shadow else old for old in olds)
                await set_ttl(db, name, order.ttl)
            else:
                await db.ddl(f"DROP TABLE {quote(db.path(name))};")
        except DatabaseError as failure:
            if isinstance(failure, TransientError):
                raise
            undone = "given its TTL back" if order.is_rollback else "dropped"
            error = f"{error or 'cancelled'}\nThe table {name} could not be {undone}: {failure}"
    ended = rebuild.entering(Phase.FAILED if error else Phase.CANCELLED)
    # A process that has the refused definition in its file must not go on to adopt it in place.
    store = ViewStore(run.tables, run.view.name)
    row = await store.read()
    wanted = row.wanted if row.wanted and row.wanted.fingerprint == order.definition.fingerprint else None
    refused = wanted.with_displaced if wanted else (order.definition,)
    refusal = [store.setting(record=retiring(row.record, *refused))] if row.record else []
    refusal += [store.clearing("wanted", row)] if wanted else []
    await run.save(
        attrs.evolve(ended, olds=olds, feeds=(), error=error),
        *refusal,
        forgetting_view(run.tables, db.path(order.shadow)),
    )
