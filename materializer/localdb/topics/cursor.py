"""A partition session: how far one stream has read and committed one partition."""

import time

import attrs
from google.protobuf.timestamp_pb2 import Timestamp
from sortedcontainers import SortedDict

from materializer.localdb.protos import topic_pb
from materializer.localdb.status import Status, YdbError
from materializer.localdb.topics.partition import Partition
from materializer.localdb.topics.topic import Topic

_MAX_RECORDS = 1000  # from one partition in one response
_FRAMING_BYTES = 64  # at least what the protocol adds to a record


def timestamp(seconds: float) -> Timestamp:
    whole, milliseconds = divmod(int(seconds * 1000), 1000)
    return Timestamp(seconds=whole, nanos=milliseconds * 1_000_000)


@attrs.define(eq=False)
class Cursor:
    """One read stream's position in one partition, which YDB calls a partition session."""

    id: int
    topic: Topic
    partition: Partition
    committed: int
    read_from: float  # records written before this Unix time are skipped
    max_lag: float  # and, unless this is 0, records older than this many seconds
    position: int | None = None  # the next offset to send; None until the client has accepted the partition
    stopping: bool = False
    ended: bool = False
    evicted: bool = False  # the partition has forgotten this session, which the stream has yet to find out
    created_at: float = attrs.Factory(time.time)
    last_read_at: float = 0
    _ranges: "SortedDict[int, int]" = attrs.field(factory=SortedDict, init=False)  # commits beyond a hole

    def accept(self, read_offset: int | None, commit_offset: int | None) -> None:
        """Start where the client asks, by the rules of YDB's `partition_actor.cpp`."""
        position = max(self.committed, read_offset or 0)
        if read_offset is not None and read_offset < self.committed:
            raise _bad_request(
                f"trying to read from position that is less than committed: read {read_offset}"
                f" committed {self.committed}"
            )
        if commit_offset is not None:
            if read_offset is not None and commit_offset < self.committed:
                raise _bad_request(f"trying to commit to position that is less than committed: {commit_offset}")
            if commit_offset > position:
                raise _bad_request(f"trying to read from position that is less than provided to commit: {position}")
            if commit_offset > self.partition.end:
                raise _bad_request(f"trying to commit to future: commit {commit_offset} endOffset {self.partition.end}")
            if commit_offset > self.committed:
                self.add_range(self.committed, commit_offset)
        self.position = position

    def add_range(self, start: int, end: int) -> None:
        before = self._ranges.bisect_left(end)
        if start >= end or start < self.committed or (before and self._ranges.peekitem(before - 1)[1] > start):
            raise _bad_request(
                f"offsets range [{start}, {end}) has already committed offsets,"
                " double committing is forbiden or incorrect"
            )
        self._ranges[start] = end

    def join_ranges(self) -> bool:
        """Move the committed offset up to the first hole, and tell whether it moved."""
        before = self.committed
        while self.committed in self._ranges:
            self.committed = self._ranges.pop(self.committed)
        self.committed = min(self.committed, self.partition.end)
        return self.committed > before

    def skip_unavailable(self) -> int | None:
        """Pass over records that expired or are too old for the reader. Return the position if it may be read from."""
        if self.position is None or self.stopping:
            return None
        oldest = max(self.read_from, time.time() - self.max_lag if self.max_lag else 0)
        first = self.partition.first_offset_since(oldest) if oldest else self.partition.start
        self.position = max(self.position, first)
        return self.position

    def read_into(self, response: topic_pb.StreamReadMessage.ReadResponse, room: int) -> int:
        """Add the records that fit in so many bytes, or one that does not to an empty response. Return what is left."""
        partition = self.partition
        first = self.skip_unavailable()
        if first is None:
            return room
        data = None
        batch_time = 0.0
        for offset in range(first, min(partition.end, first + _MAX_RECORDS)):
            record = partition.record(offset)
            if len(record) + _FRAMING_BYTES > room and response.partition_data:
                break
            room -= len(record) + _FRAMING_BYTES
            if data is None:
                data = response.partition_data.add(partition_session_id=self.id)
                self.last_read_at = time.time()
            if abs(partition.write_time(offset) - batch_time) >= 0.001:
                batch_time = partition.write_time(offset)
                written_at = timestamp(batch_time)
                messages = data.batches.add(codec=topic_pb.CODEC_RAW, written_at=written_at).message_data
            messages.add(offset=offset, seq_no=offset + 1, data=record, created_at=written_at)
            self.position = offset + 1
        return room

    def has_unread(self) -> bool:
        position = self.skip_unavailable()
        return position is not None and position < self.partition.end

    def is_exhausted(self) -> bool:
        """Whether the partition was split and all of it has been sent."""
        position = None if self.partition.active else self.skip_unavailable()
        return position is not None and position >= self.partition.written_end


def _bad_request(message: str) -> YdbError:
    return YdbError(Status.BAD_REQUEST, message)
