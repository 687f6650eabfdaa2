"""Tables in the scratch folder that have a feed as `setup` would make it."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractAsyncContextManager

import attrs

from materializer.config import FeedSettings
from materializer.database import FeedSession, Topic, TransientError
from materializer.doctor.scratch import Scratch
from materializer.planning import ddl
from materializer.planning.feeds import FeedNeeds, design_feed
from materializer.planning.schema import Table

FEED = "feed"
CONSUMER = "doctor"
ONE_PARTITION = FeedSettings(partitions=1, barrier_seconds=0)
"""A feed for probes that count records: it has one partition, and no barriers."""


@attrs.frozen
class FeedTable:
    """A scratch table with a feed named `FEED`."""

    scratch: Scratch
    table: Table

    @property
    def path(self) -> str:
        return self.table.path

    async def topic(self, consumer: str | None = None) -> Topic:
        if (topic := await self.scratch.db.describe_topic(self.path, FEED, consumer)) is None:
            raise TransientError(f"SCHEME_ERROR: the new feed of {self.path} cannot be described", "SCHEME_ERROR")
        return topic

    def reading_from(self, offsets: Mapping[int, int]) -> AbstractAsyncContextManager[FeedSession]:
        return self.scratch.db.read_feed(self.path, FEED, None, offsets=offsets)

    async def reading(self) -> AbstractAsyncContextManager[FeedSession]:
        """A read session from the start of every partition, without a consumer."""
        return self.reading_from({partition.id: partition.start for partition in (await self.topic()).partitions})


async def messages_of(session: FeedSession) -> AsyncGenerator[bytes]:
    async for batch in session:
        for message in batch.messages:
            yield message


async def add_feed(scratch: Scratch, table: Table, settings: FeedSettings, *, consumer: bool = False) -> FeedTable:
    await scratch.ddl(ddl.add_feed(table.path, FEED, design_feed(table, FeedNeeds(settings))))
    if consumer:
        await scratch.ddl(ddl.add_consumer(table.path, FEED, CONSUMER))
    return FeedTable(scratch, await scratch.described(table.path))


async def new_feed_table(scratch: Scratch, stem: str, settings: FeedSettings, *, consumer: bool = False) -> FeedTable:
    """A new table with a feed, whose rows are a number and a text."""
    table = await scratch.new_table(stem, "id Uint64 NOT NULL, note Utf8, PRIMARY KEY (id)")
    return await add_feed(scratch, table, settings, consumer=consumer)
