"""All the topics of the database. This is where tables hand over their change records."""

import itertools

import msgspec

from materializer.localdb.namespace import DEFAULT_OWNER, Entry, Kind, parent_of
from materializer.localdb.rights import Right, restricted_user
from materializer.localdb.status import Status, YdbError
from materializer.localdb.topics.partition import HASH_SPACE, PartitionLayout
from materializer.localdb.topics.topic import (
    DEFAULT_MAX_PARTITIONS,
    DEFAULT_RETENTION,
    SPACE,
    Topic,
    TopicContext,
    TopicSettings,
    check_retention,
)


class Broker:
    """The topics of all feeds, by path. It keeps their entries in the namespace, and reloads them at start.

    On a `Topic`, tables use `publish`, `add_consumer`, `drop_consumer`, `set_retention` and `alter`. Delay, barriers
    and expiry are the topic's own business.
    """

    def __init__(self, context: TopicContext) -> None:
        self._context = context
        self._disk = context.disk
        self._namespace = context.namespace
        stored = {int(key): msgspec.json.decode(value, type=TopicSettings) for key, value in self._disk.items(SPACE)}
        self._topics = {entry.id: self._open(entry, stored[entry.id]) for entry in self._namespace.entries(Kind.TOPIC)}

    @property
    def topics(self) -> list[Topic]:
        return list(self._topics.values())

    def create(
        self,
        path: str,
        *,
        shards: int = 1,
        partitions: int | None = None,
        max_partitions: int | None = None,
        retention: float | None = None,
        barrier_interval: float | None = None,
        auto_partitioning: bool = False,
        owner: str = DEFAULT_OWNER,
    ) -> Topic:
        """Make the topic `<table>/<feed>`. Times are in seconds; None means the default, which is no barriers."""
        retention = DEFAULT_RETENTION if retention is None else retention
        check_retention(retention)
        if partitions:
            count = partitions
        elif shards > 1:
            count = shards
        else:
            count = self._context.options.partitions or 1
        bounds = [HASH_SPACE * index // count for index in range(count + 1)]
        layouts = [PartitionLayout(index, hashes) for index, hashes in enumerate(itertools.pairwise(bounds))]
        settings = TopicSettings(layouts, retention, barrier_interval, auto_partitioning, shards=shards)
        settings.min_partitions = partitions or 1
        settings.max_partitions = max_partitions or max(settings.min_partitions, DEFAULT_MAX_PARTITIONS)
        with self._disk.transaction():
            entry = self._namespace.create(path, Kind.TOPIC, owner)
            topic = self._topics[entry.id] = self._open(entry, settings)
            topic.save()
        return topic

    def get(self, path: str) -> Topic:
        """The topic at a path, or SCHEME_ERROR."""
        return self._topics[self._namespace.get(path, Kind.TOPIC).id]

    def get_to_describe(self, path: str) -> Topic:
        """As `get`. A topic that the caller may not describe is as good as missing."""
        topic = self.get(path)
        if Right.DESCRIBE_SCHEMA not in self._namespace.rights(topic.entry):
            message = f"path '{topic.path}' does not exist or you do not have access rights"
            raise YdbError(Status.SCHEME_ERROR, message)
        return topic

    def require_to_read(self, topic: Topic) -> None:
        """Refuse a caller who may not read a topic. Committing takes the same right (`read_init_auth_actor.cpp`)."""
        if Right.SELECT_ROW not in self._namespace.rights(topic.entry):
            message = f"No ReadTopic permissions for '{topic.path}' for subject '{restricted_user.get()}'"
            raise YdbError(Status.UNAUTHORIZED, message)

    def drop(self, path: str) -> None:
        """Drop a topic with its records and consumers, and end the streams that read it."""
        topic = self.get(path)
        with self._disk.transaction():
            self._namespace.remove(path)
            del self._topics[topic.entry.id]
            topic.erase()

    def suspend(self) -> None:
        """Stop delivering, so that no timer outlives the server."""
        for topic in self._topics.values():
            for partition in topic.partitions:
                partition.suspend()

    def resume(self) -> None:
        for topic in self._topics.values():
            for partition in topic.partitions:
                partition.resume()

    def _open(self, entry: Entry, settings: TopicSettings) -> Topic:
        return Topic(entry, self._namespace.get(parent_of(entry.path)), settings, self._context)
