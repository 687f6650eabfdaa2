"""A collection at a clock, with enough of its past to say what has changed.

All readers share the one bounded history, and each keeps only a clock. So a slow reader costs nothing.
"""

import collections
import math
from collections.abc import Collection, Mapping
from typing import Any

from materializer.replica.updates import Clock, Delta, same

ABSENT: Any = object()
HISTORY = 10_000
"""How many changed elements are remembered. The update that crosses this bound is kept whole."""


class Storage:
    """The elements of a collection, and a history of their earlier values. `clock` is None until the first load."""

    def __init__(self, history: int = HISTORY) -> None:
        self.clock: Clock | None = None
        self.items: dict[Any, Any] = {}
        self._limit = history
        self._past: collections.deque[tuple[Clock, dict[Any, Any]]] = collections.deque()
        self._size = 0

    def differing(self, items: Mapping[Any, Any]) -> dict[Any, Any]:
        get = self.items.get
        return {key: value for key, value in items.items() if not same(get(key, ABSENT), value)}

    def apply(self, delta: Delta) -> None:
        """Stores an update that is whole, or starts at this clock."""
        removed = delta.removed & self.items.keys() if delta.previous_clock else self.items.keys() - delta.changed
        self.store(delta.clock, self.differing(delta.changed), removed)

    def store(self, clock: Clock, changed: Mapping[Any, Any], removed: Collection[Any]) -> None:
        """Moves to `clock`. It takes real changes only."""
        if self.clock is not None:
            get = self.items.get
            self._remember(self.clock, {key: get(key, ABSENT) for key in (*changed, *removed)})
        self.items.update(changed)
        for key in removed:
            del self.items[key]
        self.clock = clock

    def _remember(self, clock: Clock, olds: dict[Any, Any]) -> None:
        # An update that changed nothing takes room too.
        self._past.append((clock, olds))
        self._size += len(olds) or 1
        while self._size - (oldest := len(self._past[0][1]) or 1) >= self._limit:
            self._past.popleft()
            self._size -= oldest

    def earlier(self, clock: Clock | None) -> dict[Any, Any] | None:
        """What the elements that were touched since `clock` were then, or None if that is not known.

        Only a clock at which this storage stood will do: between two of them an element may have come and gone.
        """
        olds: dict[Any, Any] = {}
        if clock == self.clock:
            return olds
        for start, touched in reversed(self._past):
            olds.update(touched)
            if start == clock:
                return olds
        return None

    def unchanged_since(self, clock: Clock | None) -> bool:
        olds = self.earlier(clock)
        return olds is not None and all(same(old, self.items.get(key, ABSENT)) for key, old in olds.items())

    def since(self, clock: Clock | None, most: float = math.inf) -> Delta:
        """The real changes since `clock` if they are known and at `most` so many need comparing, or else everything."""
        assert self.clock is not None
        olds = self.earlier(clock) if clock and clock.line == self.clock.line else None
        if olds is None or len(olds) > most:
            return Delta(None, self.clock, self.items.copy())
        items = self.items
        changed = {key: items[key] for key, old in olds.items() if key in items and not same(old, items[key])}
        removed = frozenset(key for key, old in olds.items() if key not in items and old is not ABSENT)
        return Delta(clock, self.clock, changed, removed)
