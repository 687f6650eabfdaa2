"""What sources publish: entities, clocks, and the two kinds of update."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from typing import Any

import attrs

from materializer.errors import ConfigError, MaterializerError


class ReplicaError(MaterializerError):
    """A replica or a hub's copy cannot be made, or cannot be kept."""


class NotLoadedError(ReplicaError):
    """A replica or a hub's copy was read before its first load. That is not the same as being empty."""


class FellBehindError(ReplicaError):
    """`Replica.changes()` was read so slowly that its next changes are no longer kept."""


@attrs.frozen
class Entity:
    """The name of some data that has a single source: `Entity(kind, id)`.

    The data is either atomic, and changes by `Value`, or a collection, and changes by `Delta`.

    Attributes:
        kind: What sort of data it is, such as `"prices"`.
        id: Which one of that sort, such as `"eu"`.
    """

    kind: str
    id: Hashable


@attrs.frozen
class Clock:
    """A point in an entity's history: `Clock(tick, line="")`.

    A source that forgets its ticks, as in a restart, must name a new line. If the hub sees a tick go back, it logs
    that. It then keeps the copy as it was, not solid, until the source has passed it.

    Attributes:
        tick: A number that grows with each update along a line.
        line: The name of one unbroken history.
    """

    tick: int
    line: str = ""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.tick, int) or not isinstance(self.line, str):
            raise ConfigError(f"In a clock, the tick is a whole number and the line is text, unlike in {self}")

    def precedes(self, other: "Clock") -> bool:
        """Tells whether this clock is the earlier of two on one line.

        Args:
            other: The other clock.
        """
        return self.line == other.line and self.tick < other.tick


def check_clock(clock: object) -> None:
    if not isinstance(clock, Clock):
        raise ConfigError(f"{clock!r} is not a Clock, such as Clock(7)")


def check_seconds(option: str, seconds: object) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise ConfigError(f"{option} must be a positive number of seconds or None, not {seconds!r}")


def _keys(keys: Iterable[Any]) -> frozenset[Any]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise ConfigError(f"removed takes a collection of keys, such as [{keys!r}]")
    return frozenset(keys)


@attrs.frozen
class Value:
    """An update with the whole of an atomic entity: `Value(clock, value)`. The newest wins.

    Attributes:
        clock: The source's clock.
        value: The data at that clock.
    """

    clock: Clock
    value: Any

    def __attrs_post_init__(self) -> None:
        check_clock(self.clock)


@attrs.frozen
class Delta:
    """An update of a collection: `Delta(previous_clock, clock, changed={}, removed=())`.

    Attributes:
        previous_clock: The clock before the change. With `None`, `changed` is the whole collection.
        clock: The clock after the change.
        changed: The new and the changed elements, by key.
        removed: The keys of the removed elements.
    """

    previous_clock: Clock | None
    clock: Clock
    changed: Mapping[Any, Any] = attrs.field(factory=dict)
    removed: frozenset[Any] = attrs.field(factory=frozenset, converter=_keys)

    def __attrs_post_init__(self) -> None:
        check_clock(self.clock)
        if (previous := self.previous_clock) is not None:
            check_clock(previous)
        if not isinstance(self.changed, Mapping):
            raise ConfigError(f"changed takes a mapping from key to element, not a {type(self.changed).__name__}")
        if previous and not previous.precedes(self.clock) and (previous != self.clock or self.changed or self.removed):
            raise ConfigError(f"An update cannot lead from {previous} to {self.clock}: ticks grow along one line")
        if both := [key for key in self.removed if key in self.changed]:
            raise ConfigError(f"An update cannot both change and remove {both[0]!r}")

    def merge(self, later: "Delta") -> "Delta":
        """Makes one update that stands for this one and the next.

        Args:
            later: The update that starts at this one's `clock`.

        Raises:
            ConfigError: It starts at another clock.
        """
        if later.previous_clock != self.clock:
            raise ConfigError(f"An update from {later.previous_clock} does not follow one that ends at {self.clock}")
        changed = {key: value for key, value in self.changed.items() if key not in later.removed}
        removed: frozenset[Any] = frozenset()
        if self.previous_clock:
            removed = self.removed.difference(later.changed) | later.removed
        return Delta(self.previous_clock, later.clock, {**changed, **later.changed}, removed)


Update = Value | Delta

_PLAIN = frozenset({int, str, bytes, bool})


def same(old: Any, new: Any) -> bool:
    """Whether a reader could not tell them apart. `==` fails NaN, and passes 0.0 for -0.0 and 1 for True."""
    if old is new:
        return True
    kind = type(old)
    if kind is not type(new):
        return False
    if kind in _PLAIN:
        return bool(old == new)
    if isinstance(old, tuple | list):
        return len(old) == len(new) and all(map(same, old, new))
    if isinstance(old, float | Decimal):
        return str(old) == str(new)
    if isinstance(old, Mapping):
        return old.keys() == new.keys() and all(same(value, new[key]) for key, value in old.items())
    if attrs.has(kind) or dataclasses.is_dataclass(kind):
        fields = attrs.fields(kind) if attrs.has(kind) else dataclasses.fields(old)
        return all(same(getattr(old, field.name, None), getattr(new, field.name, None)) for field in fields)
    return bool(old == new)
