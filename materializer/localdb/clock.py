"""Virtual timestamps, which order all commits."""

import struct
import time
from typing import NamedTuple

from materializer.localdb.disk import Disk

_STORED = struct.Struct(">QQ")


class VirtualTimestamp(NamedTuple):
    """A commit's place in the order of all commits."""

    step: int  # close to Unix milliseconds
    txid: int


class Clock:
    """The source of timestamps. They only grow, even over a restart or when the system clock is set back."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        stored = disk.get("clock", b"last")
        self.last = VirtualTimestamp(*_STORED.unpack(stored)) if stored else VirtualTimestamp(0, 0)
        self._closed_step = self.last.step  # a single-shard write has taken its end

    def now(self) -> int:
        """The present step."""
        return max(self.last.step, time.time_ns() // 1_000_000)

    def tick(self, *, single_shard: bool = False) -> VirtualTimestamp:
        """Take a new timestamp. Inside `disk.transaction()` this costs no extra disk commit.

        A commit must publish its feed records before it next awaits, or a barrier could overtake them.
        """
        step = self.now()
        if single_shard:
            self._closed_step = step
        else:
            step = max(step, self._closed_step + 1)
        self.last = VirtualTimestamp(step, self.last.txid + 1)
        self._disk.put("clock", b"last", _STORED.pack(*self.last))
        return self.last
