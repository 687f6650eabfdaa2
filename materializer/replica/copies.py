"""One entity's local copy, and the holes in what it has heard. It does no waiting."""

import functools
from types import MappingProxyType
from typing import Any

import attrs

from materializer.errors import ConfigError
from materializer.replica.storage import Storage
from materializer.replica.updates import Clock, Delta, Entity, NotLoadedError, Update, Value, same

_HELD_BACK = 1000
"""Updates beyond a hole that are kept. A sync brings the others."""


@attrs.frozen
class SyncRequest:
    """A request to the source for everything since `clock`. Its answer serves the first `syncs_required` syncs."""

    clock: Clock | None
    syncs_required: int


class CopyTracker:
    """The hub's side of a copy. An atomic value is stored as a collection whose one key is None."""

    def __init__(self, entity: Entity) -> None:
        self.entity = entity
        self.storage = Storage()
        self.atomic: bool | None = None
        self.source_is_solid = False  # False while it has no source.
        self._held: dict[Clock, Delta] = {}
        self._newest = 0  # The highest tick heard of on the copy's line.
        self._last_heartbeat: Clock | None = None
        self._syncs_required = 1  # Only the answer to a later request serves as one.
        self._syncs_done = 0
        self._source_went_back = False  # Behind our clock, so its changes may not fit our state.

    @property
    def clock(self) -> Clock | None:
        return self.storage.clock

    @property
    def awaits_sync(self) -> bool:
        return self._syncs_done < self._syncs_required

    @property
    def has_hole(self) -> bool:
        return self.clock is None or self.awaits_sync or self._source_went_back or self.clock.tick < self._newest

    def require_sync(self) -> None:
        self._syncs_required += 1

    def take_heartbeat(self, clock: Clock, solid: bool) -> None:
        # Either it was overtaken on its way, or the source has forgotten its ticks.
        if self._last_heartbeat and clock.precedes(self._last_heartbeat):
            self.require_sync()
        self._last_heartbeat = clock
        self.source_is_solid = solid
        self._note_clock(clock)

    def receive(self, update: Update) -> None:
        delta = self._as_delta(update)
        self._note_clock(delta.clock)
        if self.clock and self.clock.precedes(delta.clock) and not self._source_went_back:
            # One that overlaps is of no use: it need not mention an element that came and went within it.
            if delta.previous_clock in (None, self.clock):
                self._advance(delta)
            elif delta.previous_clock and self.clock.precedes(delta.previous_clock) and len(self._held) < _HELD_BACK:
                self._held[delta.previous_clock] = delta

    def sync_request(self) -> SyncRequest:
        return SyncRequest(None if self._source_went_back else self.clock, self._syncs_required)

    def take_answer(self, request: SyncRequest, update: Update) -> None:
        delta = self._as_delta(update)
        if request.clock is None or request.clock.line != delta.clock.line:
            self._start_over(delta)
        elif delta.clock.precedes(request.clock):
            raise self._note_went_back(delta.clock)
        else:
            self.receive(update)
        self._syncs_done = request.syncs_required

    def _start_over(self, whole: Delta) -> None:
        if whole.previous_clock is not None:
            raise ConfigError(f"The source of {self.entity} must answer None, or another line, with everything")
        if self.clock and whole.clock.precedes(self.clock):
            raise self._note_went_back(whole.clock)
        self._held.clear()
        if whole.clock != self.clock:
            self.storage.apply(whole)
        elif not same(dict(whole.changed), self.storage.items):
            raise self._note_went_back(whole.clock)
        self._newest = whole.clock.tick
        self._source_went_back = False

    def _note_went_back(self, clock: Clock) -> ConfigError:
        self._source_went_back = True
        return ConfigError(
            f"The source of {self.entity} went back from {self.clock} to {clock}: "
            "one that forgets its ticks must name a new line"
        )

    def _note_clock(self, clock: Clock) -> None:
        if self.clock is None or self.clock.line != clock.line or self._source_went_back:
            self.require_sync()  # Lines have no order, so only the source can say which one is current.
        else:
            self._newest = max(self._newest, clock.tick)

    def _as_delta(self, update: Update) -> Delta:
        if not isinstance(update, Value | Delta):
            raise ConfigError(f"An update of {self.entity} must be a Value or a Delta, not a {type(update).__name__}")
        atomic = isinstance(update, Value)
        if self.atomic is None:
            self.atomic = atomic
            if atomic:
                self.storage = Storage(history=1)
        if atomic != self.atomic:
            raise ConfigError(f"{self.entity} is {'atomic' if self.atomic else 'a collection'}, and must stay so")
        return Delta(None, update.clock, {None: update.value}) if isinstance(update, Value) else update

    def _advance(self, delta: Delta) -> None:
        """Applies an update, together with those held back that follow from it."""
        chain = [delta]
        while following := self._held.pop(chain[-1].clock, None):
            chain.append(following)
        self.storage.apply(functools.reduce(Delta.merge, chain))
        self._held = {start: held for start, held in self._held.items() if chain[-1].clock.precedes(start)}


class Copy:
    """An entity's local copy, as `hub[entity]` gives it.

    Reading it never waits. It always equals a state that the source really had.
    """

    def __init__(self, tracker: CopyTracker) -> None:
        self._tracker = tracker

    def __repr__(self) -> str:
        return f"<Copy of {self._tracker.entity} at {self.clock}>"

    @property
    def clock(self) -> Clock | None:
        """The source's clock at that state, or `None` until it is loaded."""
        return self._tracker.clock

    @property
    def loaded(self) -> bool:
        """Whether it has been loaded. Until then, reading `value` raises `NotLoadedError`."""
        return self.clock is not None

    @property
    def solid(self) -> bool:
        """Whether it has everything that its source is known to have."""
        return self._tracker.source_is_solid and not self._tracker.has_hole

    @property
    def value(self) -> Any:
        """The value of an atomic entity, or a read-only mapping of a collection's elements."""
        if not self.loaded:
            raise NotLoadedError(f"{self._tracker.entity} is not loaded yet")
        items = self._tracker.storage.items
        return items[None] if self._tracker.atomic else MappingProxyType(items)
