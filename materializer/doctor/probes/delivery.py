"""The probe of whether feeds deliver at all, which every other probe that reads a feed needs."""

from materializer.doctor.feed_tables import ONE_PARTITION, new_feed_table
from materializer.doctor.probe import Probe, waiting
from materializer.doctor.scratch import Scratch


async def _delivery(scratch: Scratch) -> str:
    source = await new_feed_table(scratch, "delivery", ONE_PARTITION)
    await scratch.upsert(source.table, (1, "one"))
    with waiting(scratch, "Feeds deliver nothing: a write's record did not arrive"):
        async with await source.reading() as session:
            async for batch in session:
                if batch.messages:
                    break
    return "A write's record arrives in a new feed"


DELIVERY = Probe(
    "feed delivery",
    _delivery,
    "No change would reach a view. Check that changefeeds and topics are enabled and healthy on this server, and that"
    " this client can read topics; then run doctor again.",
)
PROBES = (DELIVERY,)
