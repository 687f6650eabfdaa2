"""One StreamRead call. The rules are those of `ydb/services/persqueue_v1/actors/read_session_actor.cpp`."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from materializer.localdb.duplex import Duplex
from materializer.localdb.protos import topic_pb
from materializer.localdb.status import Status, YdbError, unsupported
from materializer.localdb.topics.balance import Claim, balance
from materializer.localdb.topics.broker import Broker
from materializer.localdb.topics.cursor import Cursor, timestamp
from materializer.localdb.topics.partition import Partition
from materializer.localdb.topics.topic import Topic

StreamRead: TypeAlias = topic_pb.StreamReadMessage
FromClient: TypeAlias = topic_pb.StreamReadMessage.FromClient
FromServer: TypeAlias = topic_pb.StreamReadMessage.FromServer

_MAX_RESPONSE_BYTES = 1 << 20


class ReadSession(Duplex[FromClient, FromServer]):
    """The server's end of a read stream: its topics, its cursors, and the bytes that it may still send."""

    def __init__(self, broker: Broker, check_token: Callable[[str], object], token: str) -> None:
        super().__init__()
        self.id = uuid.uuid4().hex
        self.consumer = ""
        self.reader_name = ""
        self.cursors: dict[int, Cursor] = {}
        self._broker = broker
        self._check_token = check_token
        self._token = token
        self._topics: dict[Topic, StreamRead.InitRequest.TopicReadSettings] = {}
        self._understands_splits = False
        self._credit = 0
        self._cursor_ids = itertools.count(1)
        self._turn = 0

    def handle(self, request: FromClient) -> None:
        kind = request.WhichOneof("client_message")
        if kind == "init_request":
            self._init(request.init_request)
        elif not self._topics:
            raise YdbError(Status.BAD_REQUEST, "the first message must be an init request")
        elif kind == "read_request":
            self._credit += request.read_request.bytes_size
            self.wake()
        elif kind == "commit_offset_request":
            self._commit(request.commit_offset_request)
        elif kind == "start_partition_session_response":
            self._accept(request.start_partition_session_response)
        elif kind == "stop_partition_session_response":
            self._confirm_stop(request.stop_partition_session_response.partition_session_id)
        elif kind == "partition_session_status_request":
            self._report_status(request.partition_session_status_request.partition_session_id)
        elif kind == "update_token_request":
            self._update_token(request.update_token_request.token)
        else:
            raise YdbError(Status.BAD_REQUEST, "unsupported request")

    def wake(self) -> None:
        """Look for something to send, or end the stream if it was evicted.

        An evicted stream ends at its next read, which takes both credit and a record. Until then nothing shows.
        """
        if self._credit > 0 and any(cursor.evicted and cursor.has_unread() for cursor in self.cursors.values()):
            self.close(YdbError(Status.SESSION_EXPIRED, f"status is not ok: no such session '{self.id}'"))
        super().wake()

    def produce(self) -> FromServer | None:
        cursors = list(self.cursors.values())
        if self._understands_splits and (done := next((c for c in cursors if not c.ended and c.is_exhausted()), None)):
            done.ended = True
            self._rebalance(done.topic)  # The children's offers are queued, so they follow this message.
            ending = StreamRead.EndPartitionSession(
                partition_session_id=done.id, child_partition_ids=done.partition.layout.children
            )
            return FromServer(end_partition_session=ending)
        if self._credit <= 0 or not cursors:
            return None
        reply = FromServer()
        room = min(self._credit, _MAX_RESPONSE_BYTES)
        self._turn = (self._turn + 1) % len(cursors)  # so that a busy partition cannot starve the others
        for cursor in cursors[self._turn :] + cursors[: self._turn]:
            room = cursor.read_into(reply.read_response, room)
        if not reply.read_response.partition_data:
            return None
        reply.read_response.bytes_size = reply.read_response.ByteSize()
        self._credit -= reply.read_response.bytes_size
        return reply

    def on_close(self) -> None:
        self.cursors.clear()
        for topic in self._topics:
            topic.detach(self)
            self._rebalance(topic)

    def topic_changed(self, topic: Topic) -> None:
        if topic.dropped:
            self.close(YdbError(Status.BAD_REQUEST, f"one of topics is deleted: '{topic.path}'"))
        elif self.consumer and self.consumer not in topic.consumers:
            self.close(unknown_consumer(topic, self.consumer))
        elif not self.closed:
            self._advance_commits(topic)
            self._rebalance(topic)
            self.wake()

    def revoke(self, cursor: Cursor, *, graceful: bool) -> None:
        """Take a partition away: once the client agrees, or at once. `topic.announce_change()` then reassigns it."""
        if graceful and cursor.stopping:
            return
        cursor.stopping = True
        if not graceful:
            del self.cursors[cursor.id]
        stop = StreamRead.StopPartitionSessionRequest(
            partition_session_id=cursor.id, graceful=graceful, committed_offset=cursor.committed
        )
        self.send(FromServer(stop_partition_session_request=stop))

    def _init(self, request: StreamRead.InitRequest) -> None:
        if self._topics:
            raise YdbError(Status.BAD_REQUEST, "got second init request")
        if request.direct_read:
            raise unsupported("direct_read")
        if request.partition_max_in_flight_bytes:
            raise unsupported("partition_max_in_flight_bytes")
        topics = self._find_topics(request)
        self.consumer = request.consumer
        self.reader_name = request.reader_name
        self._understands_splits = request.auto_partitioning_support
        self._topics = topics
        self.send(FromServer(init_response=StreamRead.InitResponse(session_id=self.id)))
        for topic in topics:
            topic.attach(self)
        for topic, settings in topics.items():
            if not self.consumer and not settings.partition_ids:
                raise YdbError(Status.BAD_REQUEST, "explicitly specify the partitions when reading without a consumer")
            for partition_id in dict.fromkeys(settings.partition_ids):
                if not 0 <= partition_id < len(topic.partitions):
                    raise YdbError(Status.BAD_REQUEST, f"no partition {partition_id} in topic {topic.path}")
                if not self.consumer:
                    self._offer(topic, topic.partitions[partition_id])
            self._rebalance(topic)

    def _find_topics(self, request: StreamRead.InitRequest) -> dict[Topic, StreamRead.InitRequest.TopicReadSettings]:
        if not request.topics_read_settings:
            raise YdbError(Status.BAD_REQUEST, "no topics in init request")
        topics = {}
        for settings in request.topics_read_settings:
            if not settings.path:
                raise YdbError(Status.BAD_REQUEST, "empty topic in init request")
            # YDB passes over a missing topic in silence if another one exists (`read_init_auth_actor.cpp`).
            with contextlib.suppress(YdbError):
                topics[self._broker.get(settings.path)] = settings
        if not topics:
            path = request.topics_read_settings[-1].path
            raise YdbError(
                Status.SCHEME_ERROR, f"Discovery for all topics failed. The last error was: no path '{path}'"
            )
        for topic in topics:
            self._broker.require_to_read(topic)
            if request.consumer and request.consumer not in topic.consumers:
                raise unknown_consumer(topic, request.consumer)
        return topics

    def _offer(self, topic: Topic, partition: Partition) -> None:
        settings = self._topics[topic]
        committed = 0
        read_from = settings.read_from.ToMilliseconds() / 1000
        if self.consumer:
            committed = topic.committed(self.consumer, partition)
            read_from = max(read_from, topic.consumers[self.consumer].read_from)
        max_lag = settings.max_lag.ToMilliseconds() / 1000
        cursor = Cursor(next(self._cursor_ids), topic, partition, committed, read_from, max_lag)
        self.cursors[cursor.id] = cursor
        offer = StreamRead.StartPartitionSessionRequest(
            partition_session=StreamRead.PartitionSession(
                partition_session_id=cursor.id, path=settings.path, partition_id=partition.id
            ),
            committed_offset=committed,
            partition_offsets=_offsets(cursor),
        )
        self.send(FromServer(start_partition_session_request=offer))

    def _accept(self, answer: StreamRead.StartPartitionSessionResponse) -> None:
        commit_offset = answer.commit_offset if answer.HasField("commit_offset") else None
        if commit_offset is not None:
            self._need_consumer("can't commit")
        cursor = self.cursors.get(answer.partition_session_id)
        if cursor is None or cursor.stopping:
            return
        if cursor.position is not None:
            raise YdbError(Status.BAD_REQUEST, "double partition locking")
        cursor.accept(answer.read_offset if answer.HasField("read_offset") else None, commit_offset)
        if commit_offset is not None:
            self._advance_commits(cursor.topic, acknowledge=False)
        self.wake()

    def _commit(self, request: StreamRead.CommitOffsetRequest) -> None:
        self._need_consumer("can't commit")
        if not request.commit_offsets:
            raise YdbError(Status.BAD_REQUEST, "can't commit without offsets")
        topics = {}
        for commit in request.commit_offsets:
            if cursor := self.cursors.get(commit.partition_session_id):
                topics[cursor.topic] = True
                for offsets in commit.offsets:
                    cursor.add_range(offsets.start, offsets.end)
        for topic in topics:
            self._advance_commits(topic)

    def _advance_commits(self, topic: Topic, *, acknowledge: bool = True) -> None:
        if not self.consumer:
            return
        parent_finished = False
        for cursor in self._cursors_of(topic).values():
            if topic.unfinished_parents(self.consumer, cursor.partition) or not cursor.join_ranges():
                continue
            if cursor.evicted:
                self.close(dead_session(self.id))
                return
            if cursor.committed > topic.committed(self.consumer, cursor.partition):
                topic.commit(self.consumer, cursor.partition, cursor.committed)
            parent_finished |= not cursor.partition.active and cursor.committed == cursor.partition.written_end
            if acknowledge:
                reply = FromServer()
                reply.commit_offset_response.partitions_committed_offsets.add(
                    partition_session_id=cursor.id, committed_offset=cursor.committed
                )
                self.send(reply)
        if parent_finished:
            topic.announce_change()

    def _confirm_stop(self, cursor_id: int) -> None:
        self._need_consumer("it is forbidden to send StopPartitionSessionResponse")
        if cursor := self.cursors.get(cursor_id):
            if not cursor.stopping:
                raise YdbError(Status.BAD_REQUEST, "release of partition that is not requested is forbiden")
            del self.cursors[cursor_id]
            self._rebalance(cursor.topic)

    def _report_status(self, cursor_id: int) -> None:
        cursor = self.cursors.get(cursor_id)
        if cursor is not None and not cursor.stopping:
            status = StreamRead.PartitionSessionStatusResponse(
                partition_session_id=cursor.id,
                partition_offsets=_offsets(cursor),
                committed_offset=cursor.committed,
                write_time_high_watermark=timestamp(cursor.partition.next_write_time(time.time())),
            )
            self.send(FromServer(partition_session_status_response=status))

    def _update_token(self, token: str) -> None:
        if token and token != self._token:  # YDB does not answer an empty or unchanged token.
            self._check_token(token)
            self._token = token
            self.send(FromServer(update_token_response=topic_pb.UpdateTokenResponse()))

    def _need_consumer(self, refusal: str) -> None:
        if not self.consumer:
            raise YdbError(Status.BAD_REQUEST, f"{refusal} when reading without a consumer")

    def _cursors_of(self, topic: Topic) -> dict[int, Cursor]:
        """This stream's cursors in a topic, by partition id, parents first."""
        cursors = sorted(self.cursors.values(), key=lambda cursor: cursor.partition.id)
        return {cursor.partition.id: cursor for cursor in cursors if cursor.topic is topic}

    def _claim(self, topic: Topic) -> Claim:
        held = {id_: cursor for id_, cursor in self._cursors_of(topic).items() if not cursor.stopping}
        return Claim(self._topics[topic].partition_ids, held, {id_ for id_, cursor in held.items() if cursor.ended})

    def _rebalance(self, topic: Topic) -> None:
        """Move the topic's partitions among all readers of this consumer, this one included if it is still there."""
        if topic.dropped or self.consumer not in topic.consumers:
            return
        group = [session for session in read_sessions(topic) if session.consumer == self.consumer]
        parents = {partition.id: topic.unfinished_parents(self.consumer, partition) for partition in topic.partitions}
        owners = balance([session._claim(topic) for session in group], parents)
        taken = set()
        for index, session in enumerate(group):
            for partition_id, cursor in session._cursors_of(topic).items():
                taken.add(partition_id)
                if owners.get(partition_id) != index:
                    session.revoke(cursor, graceful=True)
        for partition_id in sorted(owners.keys() - taken):
            group[owners[partition_id]]._offer(topic, topic.partitions[partition_id])


class PartitionReader(NamedTuple):
    """The stream that has a partition, and its cursor there."""

    session: ReadSession
    cursor: Cursor


def read_sessions(topic: Topic) -> list[ReadSession]:
    return [reader for reader in topic.readers if isinstance(reader, ReadSession) and not reader.closed]


def find_reader(topic: Topic, consumer: str, partition: Partition) -> PartitionReader | None:
    """Who has a partition on behalf of a consumer."""
    for session in read_sessions(topic):
        for cursor in session.cursors.values():
            if session.consumer == consumer and cursor.partition is partition:
                return PartitionReader(session, cursor)
    return None


def unknown_consumer(topic: Topic, name: str) -> YdbError:
    return YdbError(Status.BAD_REQUEST, f"no read rule provided for consumer '{name}' in topic '{topic.path}'")


def dead_session(session_id: str) -> YdbError:
    return YdbError(Status.SESSION_EXPIRED, f"set offset in already dead session {session_id}")


def _offsets(cursor: Cursor) -> topic_pb.OffsetsRange:
    # Whatever the .proto says, on a stream YDB puts the committed offset in `start`, not the oldest retained one.
    # So records lost to retention show only as a jump in offsets, or in DescribeConsumer and DescribeTopic.
    return topic_pb.OffsetsRange(start=cursor.committed, end=cursor.partition.end)
