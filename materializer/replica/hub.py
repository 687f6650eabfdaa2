"""The hub: sources publish to it, it keeps a copy of each entity, and subscribers hear of the changes."""

import asyncio
import logging
import weakref
from collections.abc import Mapping
from typing import Any, Protocol, Self

import attrs

from materializer.errors import ConfigError
from materializer.replica.copies import Copy, CopyTracker
from materializer.replica.storage import ABSENT
from materializer.replica.updates import (
    Clock,
    Entity,
    NotLoadedError,
    ReplicaError,
    Update,
    Value,
    check_clock,
    check_seconds,
    same,
)

log = logging.getLogger("materializer.replica")

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 3.0


class Source(Protocol):
    """The origin of an entity, which the hub asks for what it has missed. Any object with `since` will do."""

    async def since(self, entity: Entity, clock: Clock | None) -> Update:
        """Gives everything that has changed since a clock. The whole entity is always a right answer.

        Args:
            entity: The entity that is asked for.
            clock: The clock of the hub's copy. For `None`, or a clock on another line, give the whole entity.

        Returns:
            A `Value` or a `Delta`.
        """


class Hub:
    """The copies of some entities, with their sources and subscribers. Enter it with `async with`.

    `hub[entity]` gives an entity's `Copy`. Call the hub from its own event loop only. It stores each update in one
    step.

    Args:
        sync_timeout: A source that fails, or takes more seconds than this to answer, is asked again with back-off.
    """

    def __init__(self, *, sync_timeout: float | None = 60) -> None:
        check_seconds("sync_timeout", sync_timeout)
        self._sync_timeout = sync_timeout
        self._open = False
        self._sources: dict[Entity, Source] = {}
        self._trackers: dict[Entity, CopyTracker] = {}
        self._syncs: dict[Entity, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Weakly, so that a subscriber whose task has failed is simply forgotten.
        self._subscribers: weakref.WeakSet[Subscriber] = weakref.WeakSet()

    async def __aenter__(self) -> Self:
        self._open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        for entity in list(self._sources):
            self.unregister(entity)
        for subscriber in list(self._subscribers):
            subscriber.close()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def __getitem__(self, entity: Entity) -> Copy:
        if entity not in self._trackers:
            raise NotLoadedError(f"{entity} has no source")
        return Copy(self._trackers[entity])

    def register(self, entity: Entity, source: Source) -> None:
        """Gives an entity its source, from which the hub loads it in the background.

        Args:
            entity: The entity.
            source: Its source.

        Raises:
            ConfigError: The entity has a source already, or the hub is not open.
        """
        if not self._open:
            raise ConfigError("The hub is not open: enter it with `async with`")
        if entity in self._sources:
            raise ConfigError(f"{entity} has a source already")
        if not callable(getattr(source, "since", None)):
            raise ConfigError(f"The source of {entity} has no method since(entity, clock)")
        self._sources[entity] = source
        self._trackers.setdefault(entity, CopyTracker(entity)).source_is_solid = True
        self._require_sync(entity)

    def unregister(self, entity: Entity, *, forget: bool = False) -> None:
        """Takes an entity's source away. The copy stays readable, but is not solid.

        Args:
            entity: The entity.
            forget: Remove the copy too.
        """
        self._sources.pop(entity, None)
        if sync := self._syncs.pop(entity, None):
            sync.cancel()
        if tracker := self._trackers.get(entity):
            tracker.source_is_solid = False
            if forget:
                del self._trackers[entity]

    def publish(self, entity: Entity, update: Update) -> None:
        """Stores an update from the source. Updates may be lost, repeated and reordered on their way here.

        An update that follows a lost one is held back, and the source is asked for what is missing.

        Args:
            entity: An entity that has a source.
            update: A `Value` or a `Delta`. Do not change its values afterwards.
        """
        self._registered(entity).receive(update)
        self._tell_subscribers(entity)
        self._sync_if_needed(entity)

    def heartbeat(self, entity: Entity, clock: Clock, *, solid: bool = True) -> None:
        """Takes the source's present clock, which shows whether the last update was lost.

        A source should send one regularly, because silence alone leaves the copy solid.

        Args:
            entity: An entity that has a source.
            clock: The source's clock.
            solid: `False` says that the source is behind itself.
        """
        check_clock(clock)
        self._registered(entity).take_heartbeat(clock, solid)
        self._sync_if_needed(entity)

    def subscriber(self) -> "Subscriber":
        """Makes a subscriber, which has no subscriptions yet."""
        subscriber = Subscriber(self)
        if self._open:
            self._subscribers.add(subscriber)
        else:
            subscriber.close()
        return subscriber

    def _registered(self, entity: Entity) -> CopyTracker:
        if entity not in self._sources:
            raise ConfigError(f"{entity} has no source: register one first")
        return self._trackers[entity]

    def _tell_subscribers(self, entity: Entity) -> None:
        for subscriber in self._subscribers:
            subscriber._mark_due(entity)

    def _require_sync(self, entity: Entity) -> None:
        self._trackers[entity].require_sync()
        self._sync_if_needed(entity)

    def _sync_if_needed(self, entity: Entity) -> None:
        if self._trackers[entity].has_hole and entity not in self._syncs:
            task = asyncio.create_task(self._sync(entity), name="materializer")
            self._syncs[entity] = task
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _sync(self, entity: Entity) -> None:
        """Asks the source until the copy has no hole: one request at a time, so no late answer follows a newer one."""
        task = asyncio.current_task()
        pause = 0.0
        has_warned = False
        while self._syncs.get(entity) is task:
            tracker = self._trackers[entity]
            if not tracker.has_hole:
                del self._syncs[entity]
                return
            clock = tracker.clock
            request = tracker.sync_request()
            try:
                answer = await self._ask(entity, request.clock)
                if self._syncs.get(entity) is not task:
                    return  # It was unregistered, and the source swallowed the cancellation.
                tracker.take_answer(request, answer)
                self._tell_subscribers(entity)
            except Exception as error:
                log.log(logging.DEBUG if has_warned else logging.WARNING, "%s: cannot sync: %r", entity, error)
                has_warned = True
            if tracker.has_hole:
                pause = 0 if tracker.clock != clock else min(_LONGEST_PAUSE, pause * 2 or _FIRST_PAUSE)
                await asyncio.sleep(pause)

    async def _ask(self, entity: Entity, clock: Clock | None) -> Update:
        try:
            async with asyncio.timeout(self._sync_timeout):
                return await self._sources[entity].since(entity, clock)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise ReplicaError("something that the source waited for was cancelled") from None


class Subscriber:
    """An async iterator of `(entity, update)`, from `hub.subscriber()`. It ends at `close()`, or with the hub.

    It hears of real changes only, after they are stored. It has no queue: what it has missed comes as one update. That
    update is the whole collection if more than 10,000 changes were missed, if the source has named a new line, or if
    the copy never stood at the subscriber's clock.
    """

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._clocks: dict[Entity, Clock | None] = {}
        self._told: dict[Entity, Clock | None] = {}  # Behind `_clocks` after updates that changed nothing.
        self._values: dict[Entity, Any] = {}
        self._due: dict[Entity, None] = {}
        self._wake = asyncio.Event()
        self._closed = False

    def subscribe(self, entity: Entity, clock: Clock | None = None) -> bool:
        """Starts to hear of an entity.

        Args:
            entity: The entity.
            clock: The last clock that you know. Without one, the first update is the whole entity.

        Returns:
            Whether the entity has a source. If not, it is heard once it has.
        """
        if clock is not None:
            check_clock(clock)
        self._clocks[entity] = clock
        self._told[entity] = clock
        self._values.pop(entity, None)
        self._mark_due(entity)
        if entity not in self._hub._sources:
            return False
        if clock and (own := self._hub[entity].clock) and (own.line != clock.line or own.precedes(clock)):
            self._hub._require_sync(entity)
        return True

    def resync(self, clocks: Mapping[Entity, Clock | None]) -> set[Entity]:
        """Subscribes to just these entities, and has their sources asked for news.

        Args:
            clocks: The last clock that you know of each entity, or `None`.

        Returns:
            The entities that have no source.
        """
        for entity in self._clocks.keys() - clocks.keys():
            self.unsubscribe(entity)
        sourceless = {entity for entity, clock in clocks.items() if not self.subscribe(entity, clock)}
        for entity in clocks.keys() - sourceless:
            self._hub._require_sync(entity)
        return sourceless

    def unsubscribe(self, entity: Entity) -> None:
        """Stops hearing of an entity.

        Args:
            entity: The entity.
        """
        for known in (self._clocks, self._told, self._values, self._due):
            known.pop(entity, None)

    def close(self) -> None:
        """Ends the iteration."""
        self._closed = True
        self._hub._subscribers.discard(self)
        self._wake.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Entity, Update]:
        await asyncio.sleep(0)
        while not self._closed:
            if not self._due:
                self._wake.clear()
                await self._wake.wait()
                continue
            entity = next(iter(self._due))
            del self._due[entity]
            if update := self._next_update(entity):
                self._told[entity] = update.clock
                return entity, update
        raise StopAsyncIteration

    def _mark_due(self, entity: Entity) -> None:
        if entity in self._clocks:
            self._due[entity] = None
            self._wake.set()

    def _next_update(self, entity: Entity) -> Update | None:
        tracker = self._hub._trackers.get(entity)
        known = self._clocks[entity]
        if tracker is None or (clock := tracker.clock) is None or (known and clock.precedes(known)):
            return None
        if known and known.line != clock.line and tracker.awaits_sync:
            return None  # The subscriber's line may be the newer one.
        self._clocks[entity] = clock
        storage = tracker.storage
        told = self._told[entity]
        if tracker.atomic:
            last = self._values.get(entity, ABSENT)
            value = storage.items[None]
            self._values[entity] = value
            return None if same(last, value) or storage.unchanged_since(known) else Value(clock, value)
        if storage.unchanged_since(known):
            return None
        delta = storage.since(known if told and told.line == clock.line else None)
        # The updates that a subscriber hears join up, though some between them were not worth telling.
        return attrs.evolve(delta, previous_clock=told) if delta.previous_clock else delta
