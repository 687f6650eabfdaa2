"""One partition of a feed: an ordered log whose newest records are still on their way."""

import asyncio
import bisect
import struct
import time
from array import array
from collections import deque
from collections.abc import Callable

import attrs

from materializer.localdb.disk import Disk
from materializer.localdb.topics.quota import WriteQuota

HASH_SPACE = 2**32

_OFFSET = struct.Struct(">Q")
_TIME = struct.Struct(">d")
_DELIVERY_GRAIN = 0.002  # seconds; records written this close together arrive together


@attrs.define
class PartitionLayout:
    """What is stored about a partition besides its records."""

    id: int
    hashes: tuple[int, int]  # the half-open range of key hashes that it takes
    parents: list[int] = attrs.Factory(list)
    children: list[int] = attrs.Factory(list)
    start: int = 0


@attrs.define
class _Delivery:
    """The records up to the offset `end`, which arrive together at the monotonic time `due`."""

    due: float
    end: int


class Partition:
    """The records of one partition.

    A record gets its offset, and is stored, with its commit; readers see it only once `end` has passed it.

    So a barrier can never overtake a change, however late both are, and a crash loses nothing in transit.
    """

    def __init__(
        self,
        layout: PartitionLayout,
        disk: Disk,
        space: str,
        delay: float,
        quota: WriteQuota | None,
        on_delivery: Callable[[], None],
    ) -> None:
        self.layout = layout
        self.holds: list[Callable[[], None]] = []  # each is told of the changes that it keeps back
        self._running = True
        self._disk = disk
        self._space = space
        self._delay = delay
        self._quota = quota
        self._on_delivery = on_delivery
        self._records: list[bytes] = []
        self._write_times = array("d")
        self._running_sizes = array("Q", [0])  # the bytes up to each record, and then up to the end
        for _, value in disk.items(space):
            self._write_times.append(_TIME.unpack_from(value)[0])
            self._records.append(value[_TIME.size :])
            self._running_sizes.append(self._running_sizes[-1] + len(self._records[-1]))
        self.end = self.written_end
        self._in_transit: deque[_Delivery] = deque()
        self._undelivered_hashes: list[int | None] = []
        self._timer: asyncio.TimerHandle | None = None

    @property
    def id(self) -> int:
        return self.layout.id

    @property
    def active(self) -> bool:
        return not self.layout.children

    @property
    def start(self) -> int:
        return self.layout.start

    @property
    def written_end(self) -> int:
        """Where `end` will be once everything in transit has arrived."""
        return self.layout.start + len(self._records)

    def takes(self, key_hash: int) -> bool:
        low, high = self.layout.hashes
        return low <= key_hash < high and self.active

    def append(self, record: bytes, key_hash: int | None = None) -> None:
        """Add a record. One without a key, such as a barrier, has no hash."""
        wait = self._quota.take(len(record), time.monotonic()) if self._quota else 0
        written_at = time.time() + wait  # The queue is before the topic, so no lag that a reader measures shows it.
        if self._disk.durable:
            self._disk.put(self._space, _OFFSET.pack(self.written_end), _TIME.pack(written_at) + record)
        self._records.append(record)
        self._write_times.append(written_at)
        self._running_sizes.append(self._running_sizes[-1] + len(record))
        self._undelivered_hashes.append(key_hash)
        due = time.monotonic() + wait + self._delay
        if self._in_transit and due <= self._in_transit[-1].due:
            self._in_transit[-1].end += 1
        else:
            self._in_transit.append(_Delivery(due + _DELIVERY_GRAIN, self.written_end))
            self._schedule_delivery()

    def record(self, offset: int) -> bytes:
        return self._records[offset - self.layout.start]

    def write_time(self, offset: int) -> float:
        return self._write_times[offset - self.layout.start]

    def first_offset_since(self, moment: float) -> int:
        """The first delivered record written at this Unix time or later, or else `end`."""
        return self.start + bisect.bisect_left(self._write_times, moment, hi=self.end - self.start)

    def next_write_time(self, now: float) -> float:
        """A time that no record which has yet to arrive is older than."""
        return min(now, self.write_time(self.end)) if self._in_transit else now

    def size_bytes(self) -> int:
        return self._bytes_between(self.start, self.end)

    def bytes_since(self, moment: float) -> int:
        """The size of the retained records that were written at this Unix time or later."""
        return self._bytes_between(self.first_offset_since(moment), self.end)

    def undelivered_bytes(self) -> int:
        return self._bytes_between(self.end, self.written_end)

    def discard_below(self, offset: int) -> None:
        """Drop delivered records. The caller stores the layout in the same disk transaction."""
        count = offset - self.start
        del self._records[:count], self._write_times[:count], self._running_sizes[:count]
        self.layout.start = offset
        self._disk.delete_below(self._space, _OFFSET.pack(offset))

    def withdraw_undelivered(self) -> list[tuple[bytes, int | None]]:
        """Take back the records in transit, each with the hash of its key."""
        kept = self.end - self.start
        withdrawn = list(zip(self._records[kept:], self._undelivered_hashes, strict=True))
        for offset in range(self.end, self.written_end):
            self._disk.delete(self._space, _OFFSET.pack(offset))
        del self._records[kept:], self._write_times[kept:], self._running_sizes[kept + 1 :]
        self.deliver_all()
        return withdrawn

    def hold(self, holder: Callable[[], None]) -> None:
        self.holds.append(holder)
        self._cancel_timer()

    def release(self, holder: Callable[[], None]) -> None:
        self.holds = [other for other in self.holds if other != holder]
        self._schedule_delivery()

    def resume(self) -> None:
        self._running = True
        self._schedule_delivery()

    def deliver_all(self) -> None:
        """Let everything in transit arrive now."""
        self._cancel_timer()
        self._in_transit.clear()
        self._undelivered_hashes.clear()
        self.end = self.written_end

    def suspend(self) -> None:
        self._running = False
        self._cancel_timer()

    def erase(self) -> None:
        self.suspend()
        self._in_transit.clear()
        self._disk.clear(self._space)

    def _bytes_between(self, first: int, end: int) -> int:
        return self._running_sizes[end - self.start] - self._running_sizes[first - self.start]

    def _schedule_delivery(self) -> None:
        if self._timer is None and self._in_transit and self._running and not self.holds:
            wait = self._in_transit[0].due - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(wait, self._deliver_due)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _deliver_due(self) -> None:
        self._timer = None
        now = time.monotonic()
        old_end = self.end
        while self._in_transit and self._in_transit[0].due <= now:
            self.end = self._in_transit.popleft().end
        del self._undelivered_hashes[: self.end - old_end]
        self._schedule_delivery()
        self._on_delivery()
