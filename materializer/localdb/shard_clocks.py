"""The time as each table's shards know it, which a fault can hold behind the database's clock.

A write to one shard is not planned by the coordinator: the shard puts it at the end of the last step that it has
heard of (`GetMvccTxVersion` in YDB's `datashard.cpp`). Tables are known here by `Entry.id`.
"""

import asyncio
from collections.abc import Callable

import attrs

from materializer.localdb.clock import Clock, VirtualTimestamp

END_OF_STEP = 2**64 - 1  # the txid in the timestamp of a single-shard write


@attrs.frozen(eq=False)
class Lag:
    """A table, or with None every table, that hears of each step late."""

    table_id: int | None
    milliseconds: int
    on_hit: Callable[[], None]


@attrs.define(eq=False)
class VisibilityDelay:
    """A table whose single-shard writes wait for a step that does not come."""

    table_id: int
    on_hit: Callable[[], None]
    lifted: asyncio.Event = attrs.Factory(asyncio.Event)
    first_write: VirtualTimestamp | None = None  # with its version as the txid


class ShardClocks:
    """The step that each table has reached, and the faults that hold tables back."""

    def __init__(self, clock: Clock) -> None:
        self.lags: list[Lag] = []
        self.delays: list[VisibilityDelay] = []
        self._clock = clock
        self._step_at_start = clock.last.step
        self._reached: dict[int, int] = {}

    def advance(self, table_id: int, step: int) -> None:
        """Note that a table has seen a step. Its time never goes back."""
        self._reached[table_id] = max(step, self._reached.get(table_id, self._step_at_start))

    def stamp_single_shard(self, table_id: int, now: VirtualTimestamp, *, blind: bool) -> VirtualTimestamp:
        """The timestamp that a write, committed at `now`, has in the table's feeds."""
        step = now.step
        if blind:
            step = self._step(table_id, now.step)
            for lag in self._lags(table_id):
                lag.on_hit()
        for delay in self.delays_of(table_id):
            delay.first_write = delay.first_write or VirtualTimestamp(step, now.txid)
            delay.on_hit()
        return VirtualTimestamp(step, END_OF_STEP)

    def barrier_limit(self, table_id: int) -> int:
        """The latest step that a barrier of the table may name."""
        return min([self._step(table_id, self._clock.now()), *(write.step for write in self._invisible(table_id))])

    def visible_version(self, table_id: int) -> int | None:
        """The last version of a table that reads can see, if later ones are hidden from them."""
        return min((write.txid - 1 for write in self._invisible(table_id)), default=None)

    def delays_of(self, table_id: int) -> list[VisibilityDelay]:
        return [delay for delay in self.delays if delay.table_id == table_id]

    def _invisible(self, table_id: int) -> list[VirtualTimestamp]:
        return [delay.first_write for delay in self.delays_of(table_id) if delay.first_write]

    def _lags(self, table_id: int) -> list[Lag]:
        return [lag for lag in self.lags if lag.table_id in (None, table_id)]

    def _step(self, table_id: int, now: int) -> int:
        behind = max((lag.milliseconds for lag in self._lags(table_id)), default=0)
        return max(now - behind, self._reached.get(table_id, self._step_at_start))
