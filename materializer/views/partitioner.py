"""Which lane a unit goes to: by its hash, or by the shard of its source that holds it."""

import bisect
from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key
from materializer.view_kinds.protocol import Route


def _ordered(key: Key) -> tuple[tuple[bool, object], ...]:
    """A key that Python sorts as YDB does, with NULL first."""
    return tuple((value is not None, value) for value in key)


@attrs.frozen
class Partitioner:
    """An assignment of units to lanes. `bounds` has the shard boundaries of the routes that go by range."""

    lanes: int
    bounds: Mapping[Route, Sequence[Key]] = attrs.field(factory=dict)

    def partition(self, route: Route, units: Sequence[Key]) -> Sequence[Sequence[Key]]:
        """The units of each lane, from the first."""
        count = self.lanes
        if route.one_lane or count == 1:
            return [units]
        by_lane: list[list[Key]] = [[] for _ in range(count)]
        if route in self.bounds:
            bounds = sorted(map(_ordered, self.bounds[route]))
            for unit in units:
                by_lane[bisect.bisect_right(bounds, _ordered(unit)) % count].append(unit)
        else:
            for unit in units:
                by_lane[hash(unit) % count].append(unit)
        return by_lane
