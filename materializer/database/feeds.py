"""One read session on a change feed, over the raw StreamRead call.

The SDK's reader hides records lost to retention and partitions taken away, never notices a silent stream,
and breaks when a commit is cancelled.
"""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any, Self

import anyio.to_thread

from materializer.database import raw_messages, sdk
from materializer.database.batches import Batch, Cursor, compressed_chunks, decompress
from materializer.database.describe import describe_topic
from materializer.database.failures import TransientError, check, connection_lost, reworded, timed_out
from materializer.database.rights import needing
from materializer.database.tasks import attempt, finish
from materializer.database.transport import Stream, Transport
from materializer.errors import DatabaseError
from materializer.tasks import Signal
from materializer.tuning import DatabaseTuning

_FromClient = sdk.ydb_topic_pb2.StreamReadMessage.FromClient

DEFAULT_CREDIT = 2 << 20
_MESSAGES_IN_TURN = 100


class FeedSession:
    """An async iterator of batches that ends only by raising. A task serves the stream however slowly it is read."""

    def __init__(
        self,
        transport: Transport,
        stream: Stream,
        topic: str,
        offsets: Mapping[int, int] | None,
        credit: int,
        tuning: DatabaseTuning,
    ) -> None:
        self.partitions_changed = Signal()  # It has lost one, or has read one to its end.
        self._transport = transport
        self._stream = stream
        self._topic = topic
        self._offsets = offsets
        self._full_credit = credit
        self._probe_seconds = tuning.feed_probe_seconds
        self._stop_seconds = tuning.partition_stop_seconds
        self._loop = asyncio.get_running_loop()
        self._cursors: dict[int, Cursor] = {}
        self._ready: collections.deque[tuple[Batch, Cursor, int]] = collections.deque()  # With their shares of credit.
        self._arrival = asyncio.Event()
        self._credit = 0  # The bytes that the server may still send.
        self._credit_to_return = 0
        self._times_short_of_credit = 0
        self._taken_in_turn = 0
        self._commit_due = False
        self._closing = False
        self._split_parent: Cursor | None = None  # Split into partitions that this session will never read.
        self._end: Exception | None = None

    @property
    def partitions(self) -> set[int]:
        return {cursor.partition for cursor in self._cursors.values()}

    @property
    def open_partitions(self) -> set[int]:
        """Those of `partitions` that have not been read to an end at which they were split."""
        return {cursor.partition for cursor in self._cursors.values() if not cursor.exhausted}

    def offsets_if_done(self) -> dict[int, int] | None:
        """The offsets of the `open_partitions`, if every batch that has arrived is done."""
        cursors = self._cursors.values()
        if any(cursor.done < cursor.received for cursor in cursors):
            return None
        return {cursor.partition: cursor.done for cursor in cursors if not cursor.exhausted}

    def done_offset(self, partition: int) -> int | None:
        """The offset below which every batch is done, or None if the partition is not held."""
        return next((cursor.done for cursor in self._cursors.values() if cursor.partition == partition), None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        if self._taken_in_turn >= _MESSAGES_IN_TURN:
            self._taken_in_turn = 0
            await asyncio.sleep(0)  # A backlog must not keep other tasks from running.
        while True:
            if self._end is not None:
                raise self._end
            if (parent := self._split_parent) and parent.taken == parent.received:
                message = f"Reading `{self._topic}` stopped: partition {parent.partition} was split; read its children"
                raise TransientError(message, "SESSION_EXPIRED")
            if self._ready:
                break
            self._arrival.clear()
            await self._arrival.wait()
        batch, cursor, size = self._ready.popleft()
        cursor.taken = batch.end
        self._taken_in_turn += len(batch.messages) + 1
        self._return_credit(size)
        return batch

    def _send(self, **message: Any) -> None:
        self._stream.send(_FromClient(**message))

    def _return_credit(self, size: int) -> None:
        """Lets the server send `size` bytes more.

        It is told in large lumps only: it answers each with a response of that size, and each costs us the same.
        """
        self._credit_to_return += size
        if self._credit_to_return >= self._full_credit / 2 and not self._closing:
            self._credit += self._credit_to_return
            self._send(read_request={"bytes_size": self._credit_to_return})
            self._credit_to_return = 0

    def _close(self) -> None:
        self._closing = True
        self._commit()
        self._stream.wake()

    async def _serve(self) -> None:
        end: Exception = connection_lost(f"the read session on `{self._topic}` was closed")
        try:
            self._return_credit(self._full_credit)
            probe_at = self._loop.time() + self._probe_seconds
            while not self._closing or any(cursor.committed < cursor.requested for cursor in self._cursors.values()):
                stops = (cursor.stop_by for cursor in self._cursors.values() if cursor.stop_by is not None)
                if (message := await self._stream.receive(until=min((probe_at, *stops)))) is not None:
                    await self._handle(message)
                self._answer_stops()
                if (lateness := self._loop.time() - probe_at) >= 0:
                    # If this process was held up, answers may be waiting unread.
                    self._probe(strict=lateness < self._probe_seconds / 2)
                    self._commit()  # The barriers that were passed over.
                    await self._update_token()
                    probe_at = self._loop.time() + self._probe_seconds
        except DatabaseError as error:
            end = reworded(error, f"Reading `{self._topic}` failed: {error}")
        except Exception as error:
            end = error
        finally:
            self._end = end
            self._cursors.clear()
            self._ready.clear()
            self._arrival.set()
            self.partitions_changed.notify()

    async def _handle(self, message: Any) -> None:
        check(message)
        match message.WhichOneof("server_message"):
            case "read_response":
                await self._accept(message.read_response)
            case "commit_offset_response":
                for answer in message.commit_offset_response.partitions_committed_offsets:
                    if cursor := self._cursors.get(answer.partition_session_id):
                        cursor.committed = max(cursor.committed, answer.committed_offset)
            case "start_partition_session_request":
                self._start_partition(message.start_partition_session_request)
            case "stop_partition_session_request":
                self._stop_partition(message.stop_partition_session_request)
            case "partition_session_status_response":
                await self._check_status(message.partition_session_status_response)
            case "end_partition_session":
                await self._end_partition(message.end_partition_session)

    async def _end_partition(self, ending: Any) -> None:
        """Notes that a partition was split.

        The server offers the children to a consumer once it sees fit, but never to a reader without one.
        """
        if (cursor := self._cursors.get(ending.partition_session_id)) is None:
            return
        cursor.exhausted = True
        self._commit()  # Its children are offered only once it is committed to the end.
        self.partitions_changed.notify()
        # No later record or probe would show that its last records were dropped unread.
        if cursor.stop_by is None:
            await self._all_dropped(cursor)
        if self._offsets is not None and not self._offsets.keys() >= set(ending.child_partition_ids):
            self._split_parent = self._split_parent or cursor
            self._arrival.set()

    def _start_partition(self, request: Any) -> None:
        session_id = request.partition_session.partition_session_id
        partition = request.partition_session.partition_id
        answer = {"partition_session_id": session_id}
        offset = request.committed_offset
        if self._offsets is not None:
            offset = answer["read_offset"] = self._offsets.get(partition, 0)
        cursor = self._cursors[session_id] = Cursor(session_id, partition, offset, self._commit_soon)
        self._send(start_partition_session_response=answer)
        self._notice_loss(cursor, request.partition_offsets.start, request.partition_offsets.end)

    def _notice_loss(self, cursor: Cursor, start: int, end: int) -> bool:
        """Whether unread records were dropped and none is left; a batch then tells the reader.

        While the partition stores a record, the jump to its offset will show the loss.
        """
        if lost := cursor.received < start == end:
            self._enqueue([(cursor.skip_to(start), cursor)], 0)
        return lost

    async def _accept(self, response: Any) -> None:
        self._credit -= response.bytes_size
        if self._credit < self._full_credit / 2:
            self._times_short_of_credit += 1
        batches = []
        for data in response.partition_data:
            columns = raw_messages.PartitionColumns.FromString(data)
            if (cursor := self._cursors.get(columns.partition_session_id)) and cursor.stop_by is None:
                cut = cursor.cut_columns(columns.batches) or await self._cut_one_by_one(cursor, data)
                batches += [(batch, cursor) for batch in cut]
        self._enqueue(batches, response.bytes_size)

    @staticmethod
    async def _cut_one_by_one(cursor: Cursor, data: bytes) -> list[Batch]:
        response = sdk.ydb_topic_pb2.StreamReadMessage.ReadResponse()
        response.partition_data.add().MergeFromString(data)
        if chunks := compressed_chunks(response):
            await anyio.to_thread.run_sync(decompress, chunks)
        return list(cursor.cut(response.partition_data[0].batches))

    def _enqueue(self, batches: list[tuple[Batch, Cursor]], size: int) -> None:
        """Queues batches, each with a share of the credit, which goes back to the server when it is taken."""
        for left, (batch, cursor) in zip(range(len(batches), 0, -1), batches, strict=True):
            share = size // left
            size -= share
            self._ready.append((batch, cursor, share))
        self._return_credit(size)
        self._arrival.set()

    def _commit_soon(self) -> None:
        if not self._commit_due and self._end is None:
            self._commit_due = True
            self._loop.call_soon(self._commit)

    def _commit(self) -> None:
        self._commit_due = False
        if self._offsets is not None:
            return
        ranges = []
        for cursor in self._cursors.values():
            if cursor.done > cursor.requested:
                offsets = [{"start": cursor.requested, "end": cursor.done}]
                ranges.append({"partition_session_id": cursor.session_id, "offsets": offsets})
                cursor.requested = cursor.done
        if ranges:
            self._send(commit_offset_request={"commit_offsets": ranges})

    def _stop_partition(self, request: Any) -> None:
        if (cursor := self._cursors.get(request.partition_session_id)) is None:
            return
        # The next reader reads again what we have not handed out.
        self._return_credit(sum(size for _, its_cursor, size in self._ready if its_cursor is cursor))
        self._ready = collections.deque(entry for entry in self._ready if entry[1] is not cursor)
        if not request.graceful:
            del self._cursors[cursor.session_id]
            self.partitions_changed.notify()
        elif cursor.stop_by is None:
            cursor.stop_by = self._loop.time() + self._stop_seconds
            self._commit()

    def _answer_stops(self) -> None:
        for cursor in list(self._cursors.values()):
            if cursor.stop_by is None:
                continue
            if cursor.committed >= cursor.taken or self._offsets is not None or self._loop.time() >= cursor.stop_by:
                del self._cursors[cursor.session_id]
                self.partitions_changed.notify()
                self._send(stop_partition_session_response={"partition_session_id": cursor.session_id})

    def _probe(self, *, strict: bool) -> None:
        """Asks for the status of each quiet partition. If `strict`, raises for one that left the last unanswered."""
        for cursor in self._cursors.values():
            is_quiet = cursor.received == cursor.received_at_last_probe
            cursor.received_at_last_probe = cursor.received
            # The server ignores probes of a partition that it is taking away.
            if is_quiet and cursor.stop_by is None and not cursor.exhausted:
                if cursor.probed and strict:
                    raise timed_out(f"partition {cursor.partition} did not answer for {self._probe_seconds:g} s")
                if not cursor.probed:
                    cursor.probed = True
                    self._send(partition_session_status_request={"partition_session_id": cursor.session_id})

    async def _check_status(self, status: Any) -> None:
        """Raise if records have waited from one probe to the next though the server had credit to send them."""
        cursor = self._cursors.get(status.partition_session_id)
        if cursor is None or cursor.stop_by is not None:
            return
        cursor.probed = False
        self._notice_loss(cursor, status.partition_offsets.start, status.partition_offsets.end)
        waiting = status.partition_offsets.end > cursor.received and self._credit > 0
        state = (cursor.received, self._times_short_of_credit) if waiting else None
        if state is not None and state == cursor.stalled_at and not await self._all_dropped(cursor):
            raise timed_out(f"partition {cursor.partition} has records that the server does not send")
        cursor.stalled_at = state

    async def _all_dropped(self, cursor: Cursor) -> bool:
        """Does `_notice_loss` by the topic's description.

        In a read session YDB reports the committed offset as the first stored one, so only a description tells.
        """
        topic = await describe_topic(self._transport, self._topic, None, self._probe_seconds)
        partitions = topic.partitions if topic else ()
        return any(
            self._notice_loss(cursor, item.start, item.end) for item in partitions if item.id == cursor.partition
        )

    async def _update_token(self) -> None:
        with contextlib.suppress(TransientError):
            token = (await attempt(self._transport.link(), self._probe_seconds / 2)).token
            if token != self._stream.token:
                self._stream.token = token
                self._send(update_token_request={"token": token})


@contextlib.asynccontextmanager
async def read_feed(
    transport: Transport,
    topic: str,
    consumer: str | None,
    offsets: Mapping[int, int] | None,
    credit: int,
    tuning: DatabaseTuning,
    timeout: float,
) -> AsyncIterator[FeedSession]:
    if bool(consumer) == bool(offsets):
        raise DatabaseError("A feed is read either through a consumer or from given offsets", "BAD_REQUEST")
    offsets = dict(offsets) if offsets else None
    deadline = asyncio.get_running_loop().time() + timeout
    async with transport.stream(raw_messages.TopicStub, "StreamRead", timeout) as stream:
        request = _FromClient()
        request.init_request.topics_read_settings.add(path=transport.path(topic), partition_ids=list(offsets or ()))
        request.init_request.consumer = consumer or ""
        request.init_request.auto_partitioning_support = True
        stream.send(request)
        try:
            if (answer := await stream.receive(until=deadline)) is None:
                raise timed_out(f"YDB did not answer within {timeout:.3g} s")
            with needing("select_row"):
                check(answer)
        except DatabaseError as error:
            reader = f" as consumer `{consumer}`" if consumer else ""
            raise reworded(error, f"Cannot read `{topic}`{reader}: {error}") from None
        session = FeedSession(transport, stream, topic, offsets, credit, tuning)
        task = asyncio.create_task(session._serve())
        try:
            yield session
        finally:
            session._close()
            await finish(task, grace=tuning.feed_flush_seconds)
