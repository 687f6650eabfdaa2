"""Joining a STREAM input's feed to its resolver."""

from materializer.database import Records, Topic
from materializer.feeds.reader import FeedReader, Sink
from materializer.health import Health
from materializer.language.syntax import Input
from materializer.store.context import Context
from materializer.store.fences import Fence
from materializer.store.generations import Generation
from materializer.tasks import Ticket
from materializer.views.resolver import Resolver

FAN_OUTS_AT_ONCE = 4


def stream_reader(
    context: Context,
    health: Health,
    item: Input,
    consumer: str,
    topic: Topic,
    resolver: Resolver,
    fence: Fence,
    *,
    is_owner: bool,
) -> FeedReader:
    """`fence` is the handler's. If it is a generation, other processes read the same feed."""
    mode = resolver.table.feed_mode(item.feed)
    shared = isinstance(fence, Generation)

    async def take(records: Records, ticket: Ticket) -> None:
        if shared:
            # A batch that needs no write under this plan may need one under the next, whose scans begin after this.
            await health.retry(fence.confirm)
        await resolver.resolve(records, mode, ticket)

    sink = Sink(take, resolver.sweep, fence.confirm)
    decoder = resolver.decoder(mode)
    return FeedReader(context, health, item, consumer, topic, decoder, sink, shared=shared, is_owner=is_owner)
