"""The record of the tables, indexes, feeds and consumers that the engine has made. It drops nothing else."""

from collections.abc import Callable, Collection, Iterable

import attrs

from materializer.database import BRIEFLY, Database, retry
from materializer.planning.schema import REBUILD_ATTRIBUTE
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.planning.yql import Query
from materializer.store.control_tables import TEXT, ControlTables, read_if_present
from materializer.store.documents import Document
from materializer.store.rebuild_status import CHANGING_TABLES
from materializer.store.store import Store
from materializer.store.stored_json import from_json, to_json

_DOCUMENT = "made"


@attrs.frozen
class Entry:
    """One object in the record.

    Attributes:
        identity: That of the table, or for a feed or a consumer that of the topic. It is None until the DDL has run.
        columns: An index's. They stand in for an identity of its own, which a table's description does not give.
        for_replicas: Whether `setup_replica` has made or chosen this feed. Replicas have no consumer that shows them.
    """

    object: SchemaObject
    identity: str | None = None
    columns: tuple[str, ...] = ()
    for_replicas: bool = False


@attrs.frozen
class Made:
    """The record. Tables go by their absolute paths."""

    entries: tuple[Entry, ...] = ()

    def entry(self, wanted: SchemaObject) -> Entry | None:
        return next((each for each in self.entries if each.object == wanted), None)

    def has(self, wanted: SchemaObject) -> bool:
        return self.entry(wanted) is not None

    def has_feed(self, table_path: str, feed_name: str, destination: str | None = None) -> bool:
        return self.has(SchemaObject(Kind.FEED, table_path, feed_name, destination=destination))

    def with_entry(self, entry: Entry) -> "Made":
        return Made((*(each for each in self.entries if each.object != entry.object), entry))

    def without(self, objects: Collection[SchemaObject]) -> "Made":
        """Without these objects, and those that are parts of them."""
        return Made(tuple(each for each in self.entries if not any(each.object.goes_with(gone) for gone in objects)))


class MadeRecord:
    """The reader and writer of the record as it is stored, in the main database's table `meta`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._document = Document(store.main, _DOCUMENT)

    async def read(self) -> Made:
        return _decoded((await self._document.read()).text)

    async def change(self, alter: Callable[[Made], Made]) -> Made:
        """Stores a change, and returns the record as it was before."""
        if (known := self._document.latest).version:  # That saves a read, and the write fails if it is out of date.
            old = _decoded(known.text)
            if (new := alter(old)) != old and await self._document.replace(known, to_json(new)):
                return old
        while True:
            revision = await self._document.read()
            old = _decoded(revision.text)
            if (new := alter(old)) == old or await self._document.replace(revision, to_json(new)):
                return old

    async def note_identities(self, destinations: Collection[str | None]) -> None:
        """Completes the entries, in these databases, of the objects that have come to exist."""
        completed = {}
        for entry in (await self.read()).entries:
            if entry.identity is None and entry.object.destination in destinations:
                db = await self._store.databases.of(entry.object.destination)
                if found := await look_up(db, entry.object):
                    completed[entry] = attrs.evolve(entry, identity=found.identity, columns=found.columns)
        if completed:
            await self.change(lambda old: Made(tuple(completed.get(each, each) for each in old.entries)))


def _decoded(text: str | None) -> Made:
    return from_json(text, Made) if text else Made()


@attrs.frozen
class Found:
    """What the database has under an object's name. `created_at` is the Unix time of a topic's creation."""

    identity: str
    columns: tuple[str, ...] = ()
    created_at: float = 0


async def look_up(db: Database, wanted: SchemaObject) -> Found | None:
    table = await retry(lambda: db.describe_table(wanted.table), BRIEFLY)
    if table is None:
        return None
    if wanted.kind is Kind.TABLE:
        return Found(table.identity)
    if wanted.kind is Kind.INDEX:
        return next((Found(table.identity, each.columns) for each in table.indexes if each.name == wanted.name), None)
    if table.feed(wanted.name) is None:
        return None
    topic = await retry(lambda: db.describe_topic(wanted.table, wanted.name), BRIEFLY)
    if topic is None or (wanted.kind is Kind.CONSUMER and wanted.consumer not in topic.consumers):
        return None
    return Found(topic.identity, created_at=topic.created_at)


async def read_made(store: Store, destinations: Iterable[str | None] = ()) -> Made:
    """What the engine has made in the main database and these destinations, and nobody has replaced since."""
    wanted = {None, *(name.strip().lower() for name in destinations if name)}
    entries = []
    for entry in (await MadeRecord(store).read()).entries:
        if entry.object.destination in wanted:
            tables = store.tables_in(await store.databases.of(entry.object.destination))
            if await _is_still_ours(tables, entry):
                entries.append(entry)
    return Made(tuple(entries))


async def _is_still_ours(tables: ControlTables, entry: Entry) -> bool:
    """A swap gives a table and its feeds new identities, and an owner of the first release would not record those."""
    path = entry.object.table
    found = await look_up(tables.db, entry.object)
    if found and entry.identity is None:
        return True
    if found and (found.identity, found.columns) == (entry.identity, entry.columns):
        return True
    if entry.object.kind in (Kind.FEED, Kind.CONSUMER):
        return await _is_restored_by_rebuild(tables, path, found)
    if found is None or found.columns != entry.columns:
        return False
    layout = await retry(lambda: tables.db.describe_layout(path), BRIEFLY)
    return layout is not None and REBUILD_ATTRIBUTE in layout.attributes


async def _is_restored_by_rebuild(tables: ControlTables, path: str, topic: Found | None) -> bool:
    """Whether a swap has added the feed again, or is about to. It writes the rebuild's row after that."""
    query = Query(f"SELECT phase, updated_at FROM {tables.quoted('rebuilds')} WHERE view_path = $path;", {"path": TEXT})
    return any(
        phase in CHANGING_TABLES or (topic is not None and topic.created_at <= updated_at / 1e6)
        for phase, updated_at in await read_if_present(tables.db, query, {"path": path})
    )
