"""`drop`: removing views, with their state and what was made only for them.

The order matters. What the views use is stored before the deployment forgets it, their writers are fenced out before
any DDL runs, and a table has a doubt for as long as it outlives its view. So a kill at any point leaves no view that
is silently stale, and the same call finishes the work.
"""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence

import attrs

from materializer.database import BRIEFLY, DDL_SECONDS, Database, retry
from materializer.definitions.setup_steps import SetupStep
from materializer.deployment.assembly import NO_DEFINITIONS
from materializer.deployment.stored import FileScripts, ViewAddress
from materializer.deployment.table import change, read_deployment
from materializer.errors import ConfigError, DatabaseError, DefinitionError
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions
from materializer.operations import drop_state
from materializer.operations.connection import Connection
from materializer.operations.ddl_steps import setup_lock
from materializer.operations.drop_decision import Decision, Present, decide, table_of
from materializer.operations.drop_survey import DropSurvey, Surveyor, after_drops
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import read_if_present, table_exists
from materializer.store.drops import Drop, UnfinishedDrops
from materializer.store.made import MadeRecord, look_up, read_made
from materializer.store.store import Store
from materializer.views.helpers.tables import all_helpers


@attrs.frozen
class Removal:
    """What `drop` has done, or would do. `str()` gives the command's text.

    Attributes:
        views: The views, without those that were dropped before.
        statements: The DDL that was run, or would be.
        left: The DDL to drop each thing that no view needs any more, but that may be someone else's. It was not run.
        notes: What else you should know, in sentences.
        dry_run: Whether this only says what would be done.
    """

    views: tuple[str, ...] = ()
    statements: tuple[str, ...] = ()
    left: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    dry_run: bool = False

    def __str__(self) -> str:
        lines = []
        if self.views:
            lines += [f"{'Would drop' if self.dry_run else 'Dropped'} {', '.join(self.views)}."]
            lines += _indented(self.statements)
        if self.left:
            lines += ["No view needs these any more, but they may be someone else's. If they are not, run:"]
            lines += _indented(self.left)
        return "\n".join([*lines, *self.notes]) or "Nothing is left to drop."


def _indented(statements: Sequence[str]) -> list[str]:
    return [f"  {line}" for statement in statements for line in statement.splitlines()]


async def drop_views(
    connection: Connection,
    names: Sequence[str],
    *,
    keep_table: bool,
    dry_run: bool,
    confirm: Callable[[], Awaitable[None]] | None = None,
) -> Removal:
    """Drops views, given by their names or their places.

    It takes the setup lock, so its caller must not hold that. Under the lock, `confirm` may still raise an error.
    """
    for name in names:
        if not isinstance(name, str) or not name.strip("/ "):
            raise ConfigError(f"A drop needs the name of a view, not {name!r}")
    if not names:
        return Removal(dry_run=dry_run)
    resources = connection.resources
    store = resources.store
    surveyor = Surveyor(connection, await _file(resources))
    survey = await surveyor.survey(names)  # A refusal comes before even a control table is created.
    if dry_run or not survey.drops:
        return await _removal(resources, survey, await _decision(store, survey, keep_table), dry_run=dry_run)
    await store.ensure_tables(drop.destination for drop in survey.drops)
    async with setup_lock(store, resources.lock_holder):
        if confirm:
            await confirm()
        survey = await surveyor.survey(names)
        await _stop(connection, survey, keep_table)
        decision = await _decision(store, survey, keep_table)
        removal = await _removal(resources, survey, decision, dry_run=False)
        await _remove(store, survey, decision)
    return removal


async def _file(resources: Resources) -> Definitions:
    """This process's definitions, if it has any that can be read. They only add views that were never deployed."""
    with contextlib.suppress(ConfigError, DefinitionError):
        if resources.source.is_configured:
            return await resources.source.read()
    return NO_DEFINITIONS


async def _stop(connection: Connection, survey: DropSurvey, keep_table: bool) -> None:
    """Takes the views out of the deployment and the control tables. After this, nobody writes their tables."""
    store = connection.resources.store
    addresses = {drop.place: ViewAddress(drop.name, drop.destination) for drop in survey.drops}
    await UnfinishedDrops(store).change(begun=[attrs.evolve(each, keeps_table=keep_table) for each in survey.drops])
    await change(store, lambda old: after_drops(old, addresses, survey.undeployed), FileScripts({}, addresses, {}))
    for handler in survey.handlers:
        await drop_state.have_handler_let_go(connection, handler, addresses)
    for drop in survey.drops:
        await drop_state.forget_view(store, drop, table_stays=True)
        await drop_state.forget_helpers(store, drop)
    await drop_state.forget_positions(
        store, survey.drops, survey.needs, connection.resources.config.cluster.scans_table
    )
    for handler in survey.emptied_handlers:
        await drop_state.forget_handler(store, handler)


async def _remove(store: Store, survey: DropSurvey, decision: Decision) -> None:
    for each in decision.removed:
        db = await store.databases.of(each.destination)
        try:
            await retry(functools.partial(_drop_if_present, db, each), BRIEFLY)
        except DatabaseError as error:
            if await look_up(db, each):
                advice = "Nobody keeps the views any more, and the same command finishes the work"
                raise DatabaseError(f"{error}\nThe statement was:\n{_step(each)}\n{advice}", error.status) from None
    await MadeRecord(store).change(lambda old: old.without([*decision.removed, *decision.gone]))
    for drop in survey.drops:
        table_stays = await table_exists(await store.databases.of(drop.destination), drop.name)
        await drop_state.forget_view(store, drop, table_stays=table_stays)
    await UnfinishedDrops(store).change(ended=[drop.place for drop in survey.drops])


async def _drop_if_present(db: Database, dropped: SchemaObject) -> None:
    if await look_up(db, dropped):
        await db.ddl(dropped.drop_statement, timeout=DDL_SECONDS)


async def _own_table(store: Store, drop: Drop) -> SchemaObject:
    return table_of(drop, (await store.databases.of(drop.destination)).path(drop.name))


async def _decision(store: Store, survey: DropSurvey, keep_table: bool) -> Decision:
    drops = survey.drops
    made = await read_made(store, [drop.destination for drop in drops])
    tables = {drop.place: await _own_table(store, drop) for drop in drops}
    own = [tables[drop.place] for drop in drops if not keep_table and not await _is_anothers_too(store, drop, survey)]
    recorded = await MadeRecord(store).read()  # It still has a table that an attempt before a kill has dropped.
    made_views = [
        place
        for place, table in tables.items()
        if made.has(table) or (recorded.has(table) and not await _exists(store, table))
    ]
    helpers = [each for drop in drops for each in await _helpers(store, drop)]
    return decide(drops, own, survey.needs, await _present(store, drops, own), made, made_views, helpers)


async def _helpers(store: Store, drop: Drop) -> list[SchemaObject]:
    start = drop_state.start_of_helpers(store, drop)
    return [SchemaObject(Kind.TABLE, path) for path in await all_helpers(store) if path.startswith(start)]


async def _exists(store: Store, table: SchemaObject) -> bool:
    return await table_exists(await store.databases.of(table.destination), table.table)


async def _is_anothers_too(store: Store, drop: Drop, survey: DropSurvey) -> bool:
    """Whether a view that stays has the same table, since two destinations may be names for one database."""

    async def identity(destination: str | None) -> object:
        db = await store.databases.of(destination)
        table = await retry(lambda: db.describe_table(drop.name), BRIEFLY)
        return table and (table.path, table.identity)

    for place, address in (await read_deployment(store)).addresses.items():
        is_namesake = address.name == drop.name and not survey.after.view(place).is_dropped
        if is_namesake and await identity(address.destination) == await identity(drop.destination):
            return True
    return False


async def _present(store: Store, drops: Sequence[Drop], own: Sequence[SchemaObject]) -> Present:
    db = store.db
    sources = {}
    consumers = {}
    for path in {path for drop in drops for path in (*drop.sources, *(use.table for use in drop.inputs))}:
        if table := await retry(functools.partial(db.describe_table, path), BRIEFLY):
            sources[path] = table
            for feed in table.feeds:
                if topic := await retry(functools.partial(db.describe_topic, path, feed.name), BRIEFLY):
                    consumers[SchemaObject(Kind.FEED, path, feed.name)] = topic.consumers
    tables = [*own, *(table_of(drop, path) for drop in drops for path in drop.old_tables)]
    existing = [each for each in tables if await _exists(store, each)]
    return Present(sources, consumers, existing)


def _step(dropped: SchemaObject) -> str:
    return str(SetupStep(dropped.destination, dropped.drop_statement))


async def _removal(resources: Resources, survey: DropSurvey, decision: Decision, *, dry_run: bool) -> Removal:
    store = resources.store
    notes = [f"{name} has been dropped already." for name in survey.already_dropped]
    for drop in survey.drops:
        db = await store.databases.of(drop.destination)
        table = await retry(functools.partial(db.describe_table, drop.name), BRIEFLY)
        if table and await _own_table(store, drop) not in decision.removed:
            notes.append(f"The table {drop.name} stays, and nobody keeps it up to date.")
            if drop.skips_deletes and await _helpers(store, drop):
                notes.append(
                    f"The history of {drop.name} goes with its helper tables. The table keeps its last totals,"
                    " but a view that takes it over counts only the rows that its sources then have."
                )
        elif table and table.feeds:
            feeds = ", ".join(feed.name for feed in table.feeds)
            notes.append(f"The feeds of {drop.name} go with its table, whoever reads them: {feeds}.")
    query = Query(f"SELECT job_name FROM {quote(store.db.path(resources.config.cluster.jobs_table))};")
    jobs = {name for (name,) in await read_if_present(store.db, query)} if survey.emptied_handlers else set()
    for name in survey.emptied_handlers:
        advice = f"remove its job with `materializer jobs remove {name}`" if name in jobs else "it need not be run"
        notes.append(f"The handler {name} is left with no view: {advice}.")
    return Removal(
        views=tuple(drop.name for drop in survey.drops),
        statements=tuple(map(_step, decision.removed)),
        left=tuple(map(_step, decision.left)),
        notes=tuple(notes),
        dry_run=dry_run,
    )
