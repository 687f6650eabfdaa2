"""The probe of the statements that `drop` runs, and of how it tells the engine's objects from later ones."""

from materializer.doctor.feed_tables import CONSUMER, FEED, ONE_PARTITION, add_feed, new_feed_table
from materializer.doctor.probe import Probe, Warned, expect
from materializer.doctor.scratch import Scratch
from materializer.planning import ddl
from materializer.planning.schema import Index
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.planning.yql import Query
from materializer.store.made import look_up


async def _drop(scratch: Scratch, dropped: SchemaObject) -> None:
    await scratch.ddl(dropped.drop_statement)
    expect(await look_up(scratch.db, dropped) is None, f"The {dropped.kind} is still there after it was dropped")


async def _drops(scratch: Scratch) -> str:
    source = await new_feed_table(scratch, "dropped", ONE_PARTITION, consumer=True)
    path = source.path
    first = await source.topic()
    column = next(each.name for each in source.table.columns if each.name not in source.table.key)
    await scratch.ddl(ddl.add_index(source.table, Index("by_value", (column,))))
    await _drop(scratch, SchemaObject(Kind.INDEX, path, "by_value"))
    await _drop(scratch, SchemaObject(Kind.CONSUMER, path, FEED, CONSUMER))
    expect((await source.topic()).identity == first.identity, "A feed got a new identity when it lost a consumer")
    await _drop(scratch, SchemaObject(Kind.FEED, path, FEED))
    second = await (await add_feed(scratch, source.table, ONE_PARTITION, consumer=True)).topic()
    expect(second.identity != first.identity, "A feed that was added again has the identity of the first")
    [now] = await scratch.db.read(Query("SELECT CurrentUtcTimestamp() AS moment;"), {})
    await _drop(scratch, SchemaObject(Kind.TABLE, path))
    if not 0 < second.created_at <= now.tuples()[0][0] / 1e6:
        raise Warned(
            "A feed's time of creation is missing or ahead, so the engine may misjudge whose it is after a swap"
        )
    return "An index, a consumer, a feed, and a table that has a feed can be dropped"


PROBES = (Probe("drops", _drops, "`drop` could stop half-way, or take someone else's feed for the engine's."),)
