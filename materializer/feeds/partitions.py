"""Decisions about a feed's partitions: where an offset may be set, and which ones nobody reads."""

from collections.abc import Collection, Sequence

import attrs

from materializer.database import Partition


def _is_finished(partition: Partition) -> bool:
    return not partition.active and partition.committed >= partition.end


def settable_partitions(partitions: Sequence[Partition]) -> list[Partition]:
    """The unfinished partitions whose ancestors are all finished. Only in these may an offset be set directly.

    YDB then moves every ancestor to its end, past records that nobody may have applied, and every descendant to 0.
    """
    by_id = {partition.id: partition for partition in partitions}

    def has_finished_ancestors(partition: Partition) -> bool:
        parents = [by_id[parent] for parent in partition.parents if parent in by_id]
        return all(_is_finished(parent) and has_finished_ancestors(parent) for parent in parents)

    return [partition for partition in partitions if not _is_finished(partition) and has_finished_ancestors(partition)]


@attrs.frozen
class _Standstill:
    """A committed offset, the reader that left it there, and since when records have waited beyond it."""

    committed: int
    read_session: str
    since: float


class StallWatch:
    """A watch for partitions whose records wait while their reader, in another process, commits nothing."""

    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._standstills: dict[int, _Standstill] = {}

    @property
    def is_watching(self) -> bool:
        return bool(self._standstills)

    def stalled(self, partitions: Sequence[Partition], held: Collection[int], now: float) -> list[Partition]:
        """Takes a new description. `held` are the partitions that this process's own session reads."""
        earlier = self._standstills
        self._standstills = {}
        found = []
        for partition in settable_partitions(partitions):
            if partition.id in held:
                continue
            has_unread = partition.committed < partition.end
            standstill = earlier.get(partition.id)
            if standstill and _goes_on(standstill, partition):
                self._standstills[partition.id] = standstill
                if has_unread and now - standstill.since >= self._patience_seconds:
                    found.append(partition)
            elif has_unread:
                # YDB gives a parent's children to the parent's reader.
                since = min((earlier[parent].since for parent in partition.parents if parent in earlier), default=now)
                self._standstills[partition.id] = _Standstill(partition.committed, partition.read_session, since)
        return found

    def moved_by_us(self, partition: int, committed: int) -> None:
        """Notes our own commit. It says nothing for the partition's reader, and so does not restart its time."""
        if standstill := self._standstills.get(partition):
            self._standstills[partition] = attrs.evolve(standstill, committed=committed)


def _goes_on(standstill: _Standstill, partition: Partition) -> bool:
    # Setting an offset clears the partition's session, though the reader keeps the partition.
    has_new_reader = partition.read_session not in ("", standstill.read_session)
    return partition.committed == standstill.committed and not has_new_reader
