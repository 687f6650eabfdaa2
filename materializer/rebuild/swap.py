"""The swap, and the clearing up after a rebuild that ends without one. Both run while the handler is stopped.

A rename cannot check a fence, and may land after its time-out. So the phase is stored and every fence is
raised first, and from then on no owner writes until the table's attribute shows which one is live. Names are
never used twice, so of all the renames that are sent at most one can succeed.
"""

import time

import attrs

from materializer.database import Database, TransientError
from materializer.definitions.adoption import refusing, succeeded
from materializer.errors import DatabaseError
from materializer.planning.yql import Query, quote
from materializer.rebuild.live_table import set_ttl
from materializer.rebuild.run import Journal
from materializer.rebuild.state import ATTRIBUTE, OldTable, Phase, SavedFeed
from materializer.rebuild.store import Write
from materializer.store.fences import RECORDS, take_over
from materializer.store.schema import TEXT
from materializer.store.views import Record, Verified, ViewStore, Wanted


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


async def _restore_feeds(journal: Journal) -> None:
    db, name = journal.db, journal.view.name
    for feed in journal.rebuild.feeds:
        if (topic := await db.describe_topic(name, feed.name)) is None:
            await db.ddl(feed.restore)
        for consumer, statement in feed.consumers.items():
            if topic is None or consumer not in topic.consumers:
                await db.ddl(statement)


async def _has_landed(journal: Journal) -> bool:
    layout = await journal.db.describe_layout(journal.view.name)
    return layout is not None and layout.attributes.get(ATTRIBUTE) == journal.rebuild.id


def _aside(journal: Journal) -> str:
    return f"{journal.view.name}_unused_{journal.rebuild.id}"


async def swap(journal: Journal) -> None:
    """One attempt, which leaves the rebuild done or to be cleared up."""
    db, name, order = journal.db, journal.view.name, journal.rebuild.order
    for table in (name, order.shadow):
        await take_over(journal.context, db, db.path(table), [RECORDS])
    if not await _has_landed(journal):
        try:
            live = await db.describe_table(name)
            for feed in journal.rebuild.feeds:
                if live and live.feed(feed.name):
                    await db.ddl(f"ALTER TABLE {quote(db.path(name))} DROP CHANGEFEED {quote(feed.name)};")
            await db.rename_tables([(name, order.old), (order.shadow, name)])
        except DatabaseError as error:
            if isinstance(error, TransientError):
                raise
            await _forestall(journal)
            # Only the swap makes a table of that name, whatever has become of the attribute.
            if not await _has_landed(journal) and not await db.describe_table(order.old):
                return await journal.give_up(f"the tables could not be swapped: {error}")
    await _restore_feeds(journal)
    return await _record_swap(journal)


async def _forestall(journal: Journal) -> None:
    """Takes the shadow's name away, so that no rename which is still on its way can succeed."""
    db, shadow = journal.db, journal.rebuild.order.shadow
    try:
        if await db.describe_table(shadow):
            await db.rename_tables([(shadow, _aside(journal))])
    except DatabaseError as error:
        # If we may rename nothing at all, none of our earlier renames can land either.
        if error.status != "UNAUTHORIZED" and await db.describe_table(shadow):
            raise


def _forgetting_shadow(journal: Journal) -> list[Write]:
    context, db = journal.context, journal.db
    columns = {"views": "view_path", "parked": "view_path", "fences": "subject"}
    statements = [f"DELETE FROM {context.control_table(db, t)} WHERE {c} = $shadow_path;" for t, c in columns.items()]
    return [
        (Query("\n".join(statements), {"shadow_path": TEXT}), {"shadow_path": db.path(journal.rebuild.order.shadow)})
    ]


def _follows_the_swap(wanted: Wanted, live: Record, journal: Journal) -> bool:
    """Whether `setup` has asked for a third definition. Only a later rebuild to a new one outranks it."""
    old, new = live.definition.fingerprint, journal.rebuild.order.definition.fingerprint
    return wanted.fingerprint not in (old, new) and (old == new or wanted.at > journal.control.requested_at)


async def _record_swap(journal: Journal) -> None:
    """The view takes over the shadow's record, waiting sweeps and parked keys, in one transaction with the phase."""
    context, db, name, rebuild = journal.context, journal.db, journal.view.name, journal.rebuild
    order, store = rebuild.order, ViewStore(context, db, name)
    live, shadow, table = (
        await store.read(),
        await ViewStore(context, db, order.shadow).read(),
        await db.describe_table(name),
    )
    if table is None or live.record is None or shadow.record is None:
        raise DatabaseError(
            f"The table {name}, or its rows in the control tables, went missing in a swap", "SCHEME_ERROR"
        )
    record = attrs.evolve(shadow.record, definition=order.definition, table=table.identity)
    record = succeeded(live.record, record, journal.control.requested_at)
    withdrawal = []
    if live.wanted and not _follows_the_swap(live.wanted, live.record, journal):
        record, withdrawal = refusing(record, *live.wanted.with_displaced), [store.clearing("wanted", live)]
    scans = attrs.evolve(live.scans, running=None, pending=None, stopped=False, filled=True, finished=live.scans.issued)
    for scan in shadow.scans.waiting:
        scans = scans.asking(scan.reason, lazy=scan.lazy and scan is shadow.scans.pending)
    doubt = shadow.doubt or live.doubt or next((asked.reason for asked in shadow.asked.values()), None)
    verified = Verified(time.time(), order.definition.fingerprint, table.identity)
    parked = context.control_table(db, "parked")
    inherit = Query(
        f"DELETE FROM {parked} WHERE view_path = $view_path;\n"
        f"UPSERT INTO {parked} SELECT $view_path AS view_path, id, route, main_key, key_types, error, parked_at"
        f" FROM {parked} WHERE view_path = $shadow_path;",
        {"view_path": TEXT, "shadow_path": TEXT},
    )
    olds = (*(old for old in rebuild.olds if old.name != order.shadow), OldTable(order.old, live.record.definition))
    await journal.save(
        attrs.evolve(rebuild.entering(Phase.DONE), olds=olds, feeds=()),
        store.setting(record=record, scans=scans, verified=verified, doubt=doubt),
        *withdrawal,
        (inherit, {}),
        *_forgetting_shadow(journal),
    )


async def clear_up(journal: Journal) -> None:
    """One attempt. A new table is dropped; the old one of a rollback is kept."""
    db, rebuild, order = journal.db, journal.rebuild, journal.rebuild.order
    await take_over(journal.context, db, db.path(order.shadow), [RECORDS])
    olds, error = rebuild.olds, rebuild.error
    await _restore_feeds(journal)
    for name in (order.shadow, _aside(journal)):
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
    store = ViewStore(journal.context, db, journal.view.name)
    row = await store.read()
    wanted = row.wanted if row.wanted and row.wanted.fingerprint == order.definition.fingerprint else None
    refused = wanted.with_displaced if wanted else (order.definition,)
    refusal = [store.setting(record=refusing(row.record, *refused))] if row.record else []
    refusal += [store.clearing("wanted", row)] if wanted else []
    await journal.save(attrs.evolve(ended, olds=olds, feeds=(), error=error), *refusal, *_forgetting_shadow(journal))
