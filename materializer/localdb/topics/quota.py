"""How fast a feed's partition takes records, and how many a table lets wait.

Sources: `schemeshard__operation_create_cdc_stream.cpp`, and YDB's documentation of OVERLOADED errors.
"""

import math

from materializer.localdb.options import Limits

BURST_BYTES = 2**20
MAX_WAITING_RECORDS = 10_000
MAX_WAITING_BYTES = 125 * 2**20


class WriteQuota:
    """A token bucket. A record is let in while any quota is left, and may overdraw it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._repaid_at = -math.inf

    def take(self, size: int, now: float) -> float:
        """Spend quota on a record of so many bytes, and return the seconds that it must wait."""
        rate = self._limits.feed_bytes_per_second
        turn = max(self._repaid_at, now - BURST_BYTES / rate)
        self._repaid_at = turn + size / rate
        return max(0.0, turn - now)
