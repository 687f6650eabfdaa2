"""Which lane a unit goes to: by its hash, or by the shard of the main table that holds it."""

import bisect
from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key
from materializer.planning.routes import Route


def _ordered(key: Key) -> tuple[tuple[bool, object], ...]:
    return tuple((value is not None, value) for value in key)


@attrs.frozen
class Dealer:
    """`bounds` has the shard boundaries of the routes that are dealt by range."""

    lanes: int
    bounds: Mapping[Route, Sequence[Key]] = attrs.field(factory=dict)

    def deal(self, route: Route, units: Sequence[Key]) -> Sequence[Sequence[Key]]:
        """The units of each lane, from the first."""
        count = self.lanes
        if route.one_lane or count == 1:
            return [units]
        hands: list[list[Key]] = [[] for _ in range(count)]
        if route in self.bounds:
            bounds = sorted(map(_ordered, self.bounds[route]))
            for unit in units:
                hands[bisect.bisect_right(bounds, _ordered(unit)) % count].append(unit)
        else:
            for unit in units:
                hands[hash(unit) % count].append(unit)
        return hands
