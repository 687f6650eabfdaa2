"""Which tables, indexes, feeds and consumers go with some views. No I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from materializer.planning.schema import Table
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.store.drops import Drop, FeedUse
from materializer.store.made import Made


@attrs.frozen(kw_only=True)
class Needs:
    """What the views and handlers that stay have a use for.

    Attributes:
        unplanned: The tables of the views that cannot be planned, any of whose indexes may be needed.
        texts: The definitions. An opaque expression may name an index, which no plan then shows.
        unreadable: The definitions that only a newer release can parse. They may need any table that they mention.
    """

    inputs: frozenset[FeedUse] = frozenset()
    indexes: frozenset[SchemaObject] = frozenset()
    unplanned: frozenset[str] = frozenset()
    texts: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()

    def include(self, wanted: SchemaObject) -> bool:
        last_name = wanted.table.rpartition("/")[2]
        if any(last_name in text for text in self.unreadable):
            return True
        if wanted.kind is Kind.INDEX:
            is_named = any(wanted.name in text and last_name in text for text in self.texts)
            return is_named or wanted in self.indexes or wanted.table in self.unplanned
        return any(wanted in objects_of(each) for each in self.inputs)

    def reads_history(self, handler: str, spelling: str) -> bool:
        return any(each.batch and (each.handler, each.spelling) == (handler, spelling) for each in self.inputs)


@attrs.frozen
class Present:
    """What the database has: the sources by path, the consumers of their feeds, and the views' tables and old ones."""

    sources: Mapping[str, Table]
    consumers: Mapping[SchemaObject, Collection[str]]
    tables: Collection[SchemaObject]

    def has(self, wanted: SchemaObject) -> bool:
        if wanted.kind is Kind.TABLE:
            return wanted in self.tables
        if wanted.kind is Kind.INDEX:
            table = self.sources.get(wanted.table)
            return table is not None and any(index.name == wanted.name for index in table.indexes)
        consumers = self.consumers.get(SchemaObject(Kind.FEED, wanted.table, wanted.name))
        return consumers is not None and (wanted.kind is Kind.FEED or wanted.consumer in consumers)


@attrs.frozen
class Decision:
    """The objects that no view needs: those to remove, in order; those that are not ours; and those already gone."""

    removed: tuple[SchemaObject, ...]
    left: tuple[SchemaObject, ...]
    gone: tuple[SchemaObject, ...]


def objects_of(use: FeedUse) -> Iterator[SchemaObject]:
    """The consumers and feeds that an input may read, with the feed that `setup` adds for the sake of old images."""
    for feed in (use.feed, f"{use.feed}_images"):
        yield SchemaObject(Kind.CONSUMER, use.table, feed, use.consumer)
        yield SchemaObject(Kind.FEED, use.table, feed)


def table_of(drop: Drop, path: str) -> SchemaObject:
    return SchemaObject(Kind.TABLE, path, destination=drop.destination)


def decide(
    drops: Sequence[Drop],
    view_tables: Collection[SchemaObject],
    needs: Needs,
    present: Present,
    made: Made,
    made_views: Collection[str],
    helpers: Sequence[SchemaObject],
) -> Decision:
    """`view_tables` are the views' own tables, unless they are to be kept. `made_views` are the places of ours.

    The views' `helpers` always go: only the engine makes them, and nothing else reads them.
    """
    old_tables = {table_of(drop, path): drop for drop in drops for path in drop.old_tables}
    unneeded = [*view_tables, *old_tables, *(each for each in _used(drops, made) if not needs.include(each))]
    gone = [each for each in unneeded if not present.has(each)]
    free = [each for each in unneeded if present.has(each) and not _serves_others(each, unneeded, present, made)]

    def is_ours(each: SchemaObject) -> bool:
        # The first old table is the one that the view began with, which may have been the user's.
        return made.has(each) or (each in old_tables and old_tables[each].place in made_views)

    # A feed would take with it a consumer that is not ours.
    removed = [each for each in free if is_ours(each) and all(map(is_ours, _consumers(each, present)))]
    left = [each for each in free if not any(map(each.goes_with, removed))]
    return Decision((*_outermost(removed), *helpers), _outermost(left), tuple(gone))


def _used(drops: Sequence[Drop], made: Made) -> list[SchemaObject]:
    """The feeds, consumers and indexes that the views have used. An earlier definition may have had other indexes."""
    sources = {path for drop in drops for path in drop.sources}
    recorded = (each.object for each in made.entries if each.object.kind is Kind.INDEX)
    indexes = [*(each for drop in drops for each in drop.indexes), *recorded]
    feeds = [each for drop in drops for use in drop.inputs for each in objects_of(use)]
    return list(dict.fromkeys([*feeds, *(each for each in indexes if each.table in sources and not each.destination)]))


def _consumers(feed: SchemaObject, present: Present) -> list[SchemaObject]:
    return [SchemaObject(Kind.CONSUMER, feed.table, feed.name, name) for name in present.consumers.get(feed, ())]


def _serves_others(each: SchemaObject, unneeded: Collection[SchemaObject], present: Present, made: Made) -> bool:
    """Whether an object has a use that no plan shows. No plan reads an index that is still being built."""
    if each.kind is Kind.INDEX:
        indexes = present.sources[each.table].indexes
        return any(index.name == each.name and (index.unique or not index.ready) for index in indexes)
    entry = made.entry(each)
    return bool(entry and entry.for_replicas) or any(other not in unneeded for other in _consumers(each, present))


def _outermost(objects: Sequence[SchemaObject]) -> tuple[SchemaObject, ...]:
    """Without those that go with another of them."""
    distinct = list(dict.fromkeys(objects))
    return tuple(each for each in distinct if not any(each != other and each.goes_with(other) for other in distinct))
