"""A partition's messages cut into batches, and the bookkeeping of which are done."""

import gzip
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from materializer.database.sdk import ydb_topic_pb2
from materializer.errors import DatabaseError

MAX_MESSAGES = 1000
MOST_UNCOMMITTED_BARRIERS = 8
"""A reader that has finished all it was sent has fewer than this uncommitted. Waits rely on it, so it must not grow."""

# The server leaves the codec unset for data that was stored without one.
_PLAIN = (ydb_topic_pb2.CODEC_UNSPECIFIED, ydb_topic_pb2.CODEC_RAW)


@attrs.frozen(eq=False)
class Batch:
    """A run of one partition's messages. The ranges `[start, end)` of batches join up, from the committed offset."""

    partition: int
    start: int
    end: int
    messages: list[bytes] = attrs.field(repr=False)
    written_at: float
    """The Unix time of the first message, or of one before it in the same response."""
    lost: bool
    """Whether records before these were dropped by retention, unread."""
    _cursor: "Cursor" = attrs.field(repr=False)

    def done(self) -> None:
        """Let the range be committed once those before it are done too."""
        self._cursor.mark_done(self.start, self.end)

    def pass_over(self) -> None:
        """The same for a batch of barriers alone. Its commit is in no hurry, and so an idle feed needs fewer."""
        self._cursor.mark_done(self.start, self.end, may_wait=True)


class Cursor:
    """The progress of one partition session: `committed <= requested <= done <= taken <= received`."""

    def __init__(self, session_id: int, partition: int, offset: int, on_progress: Callable[[], None]) -> None:
        self.session_id = session_id
        self.partition = partition
        self.committed = self.requested = self.done = self.taken = self.received = offset
        self.stop_by: float | None = None  # Set once the server has asked for the partition back.
        self.exhausted = False  # It has been read to the end at which it was split.
        self.probed = False  # A status request is waiting for its answer.
        self.received_at_last_probe = offset
        self.stalled_at: tuple[int, int] | None = None  # Where the last status found it, if records were waiting.
        self._on_progress = on_progress
        self._done_early: dict[int, int] = {}

    def mark_done(self, start: int, end: int, *, may_wait: bool = False) -> None:
        if start > self.done:
            # Barriers keep coming while one batch is held up, which may last for days, so runs are joined.
            latest = next(reversed(self._done_early), start)
            self._done_early[latest if self._done_early.get(latest) == start else start] = end
        elif start == self.done:
            may_wait &= end not in self._done_early and not self.exhausted and self.stop_by is None
            while end in self._done_early:
                end = self._done_early.pop(end)
            self.done = end
            if not may_wait or self.done - self.requested >= MOST_UNCOMMITTED_BARRIERS:
                self._on_progress()

    def skip_to(self, offset: int) -> Batch:
        """A batch that stands for dropped records, when none follow them."""
        return self._batch([], offset, time.time(), lost=True)

    def cut(self, chunks: Any) -> Iterator[Batch]:
        """Batches from a read response's data for this partition. A jump in offsets starts a new one."""
        messages: list[bytes] = []
        expected = self.received
        written_at = 0.0
        lost = False
        for chunk in chunks:
            for message in chunk.message_data:
                offset = message.offset
                if offset != expected or not 0 < len(messages) < MAX_MESSAGES:
                    if offset < expected:
                        continue
                    if messages:
                        yield self._batch(messages, expected, written_at, lost)
                    messages = []
                    written_at = _seconds(chunk.written_at)
                    lost = offset > expected
                messages.append(message.data)
                expected = offset + 1
        if messages:
            yield self._batch(messages, expected, written_at, lost)

    def cut_columns(self, columns: Any) -> list[Batch] | None:
        """Batches from `raw_messages.PartitionColumns`, with no step per message. None unless the data is plain."""
        offsets = columns.message_data.offset[:]
        messages = columns.message_data.data[:]
        if not set(columns.codec).issubset(_PLAIN) or not columns.written_at or not messages:
            return None
        # The lists are out of step if a message is empty, or has the offset 0.
        if offsets != list(range(self.received, self.received + len(messages))):
            return None
        written_at = _seconds(columns.written_at[0])
        pieces = (messages[start : start + MAX_MESSAGES] for start in range(0, len(messages), MAX_MESSAGES))
        return [self._batch(piece, self.received + len(piece), written_at, lost=False) for piece in pieces]

    def _batch(self, messages: list[bytes], end: int, written_at: float, lost: bool) -> Batch:
        start = self.received
        self.received = end
        return Batch(self.partition, start, end, messages, written_at, lost, self)


def _seconds(moment: Any) -> float:
    return float(moment.seconds + moment.nanos / 1e9)


def compressed_chunks(response: Any) -> list[Any]:
    return [chunk for data in response.partition_data for chunk in data.batches if chunk.codec not in _PLAIN]


def decompress(chunks: list[Any]) -> None:
    """Decompresses in place. A damaged message is left as it is, for the decoder to count as unreadable."""
    for chunk in chunks:
        if chunk.codec != ydb_topic_pb2.CODEC_GZIP:
            raise DatabaseError(f"The feed uses codec {chunk.codec}; only raw and gzip can be read", "UNSUPPORTED")
        for message in chunk.message_data:
            try:
                message.data = gzip.decompress(message.data)
            except (OSError, EOFError, zlib.error):
                continue
