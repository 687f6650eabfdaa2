"""`Replica`: a live, read-only mapping from key to row."""

import contextlib
from collections.abc import AsyncIterator, Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from contextlib import AbstractAsyncContextManager
from typing import Any, NoReturn, Self, TypeVar, overload

import anyio
import anyio.lowlevel
import attrs

from materializer.batches import chunks
from materializer.errors import ConfigError, WaitTimeoutError
from materializer.replica import keeping
from materializer.replica.changes import Change, Changes
from materializer.replica.hub import Hub
from materializer.replica.keeping import Keeper, Unfit
from materializer.replica.shapes import Stored
from materializer.replica.updates import Clock, Delta, Entity, NotLoadedError, ReplicaError
from materializer.replica.values import key_value
from materializer.tasks import hosted

Row = TypeVar("Row")
Default = TypeVar("Default")
Key = tuple[Any, ...]

_SLICE = 1000


class _Rows(Mapping[Key, Row]):
    """Rows that stand still, for loops that await."""

    def __init__(self, stored: dict[Key, Stored], make: Callable[[Stored], Row]) -> None:
        self._stored = stored
        self._make = make

    def __getitem__(self, key: Key) -> Row:
        return self._make(self._stored[key])

    def __iter__(self) -> Iterator[Key]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class Replica(Mapping[Key, Row]):
    """Made by `Materializer.replica`. It loads when `async with` enters it, and follows until the block ends."""

    def __init__(
        self, name: str, make: Callable[[Stored], Row], keep: Callable[[], AbstractAsyncContextManager[Keeper]]
    ) -> None:
        self._name = name
        self._make = make
        self._keep = keep
        self._keeper: Keeper | None = None
        self._stored: dict[Key, Stored] = {}
        self._stack: contextlib.AsyncExitStack | None = None

    def __repr__(self) -> str:
        state = f"{len(self):,} rows, {'solid' if self.solid else 'not solid'}" if self.loaded else "not loaded"
        return f"<Replica of {self._name}: {state}>"

    async def __aenter__(self) -> Self:
        if self._stack is not None:
            raise ConfigError(f"The replica of {self._name} is open already")
        self._stack = contextlib.AsyncExitStack()
        try:
            keeper = await self._stack.enter_async_context(hosted(self._keep()))
        except BaseException:
            self._stack = None
            raise
        self._stored, self._keeper = keeper.storage.items, keeper
        return self

    async def __aexit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack:
            await stack.aclose()

    def _loaded(self) -> Keeper:
        if self._keeper is None:
            raise NotLoadedError(f"The replica of {self._name} is not loaded: enter it with `async with`")
        return self._keeper

    def __getitem__(self, key: Any) -> Row:
        row = self._stored.get(key) or self._find(key)
        if row is None:
            raise KeyError(key)
        return self._make(row)

    @overload
    def get(self, key: Any, default: None = None) -> Row | None: ...

    @overload
    def get(self, key: Any, default: Default) -> Row | Default: ...

    def get(self, key: Any, default: object = None) -> object:
        # Mapping's own would take a KeyError from the row type's code for a row that is absent.
        row = self._stored.get(key) or self._find(key)
        return default if row is None else self._make(row)

    def __contains__(self, key: Any) -> bool:
        return key in self._stored or self._find(key) is not None

    def _find(self, key: Any) -> Stored | None:
        """After a miss. A key that is wrong, or only spelled otherwise, must not pass for a row that is absent."""
        shape = self._loaded().shape
        assert shape is not None
        values = key if isinstance(key, tuple) else (key,)
        if len(values) != len(shape.key_names):
            raise ConfigError(f"{key!r} is not a key of {self._name}, whose key is ({', '.join(shape.key_names)})")
        try:
            return self._stored.get(values) or self._stored.get(tuple(map(key_value, shape.key_types, values)))
        except ValueError as error:
            raise ConfigError(f"{key!r} is not a key of {self._name}: {error}") from None

    def __len__(self) -> int:
        return len(self._loaded().storage.items)

    def __iter__(self) -> Iterator[Key]:
        return iter(list(self._loaded().storage.items))

    def items(self) -> ItemsView[Key, Row]:
        """As they are at this call."""
        return _Rows(self._loaded().storage.items.copy(), self._make).items()

    def values(self) -> ValuesView[Row]:
        """As they are at this call."""
        return _Rows(self._loaded().storage.items.copy(), self._make).values()

    @property
    def name(self) -> str:
        """The view or table, or the URL, that it is a replica of."""
        return self._name

    @property
    def loaded(self) -> bool:
        return self._keeper is not None

    @property
    def solid(self) -> bool:
        """Whether it is following its table, with no hole, and is at most a few seconds behind."""
        return self._keeper is not None and self._keeper.solid

    @property
    def lag(self) -> float | None:
        """Seconds since it was last known to hold all that the feed had. None until it is loaded."""
        return self._keeper.lag if self._keeper else None

    @property
    def error(self) -> str | None:
        """The fault that it is recovering from."""
        return str(self._keeper.error) if self._keeper and self._keeper.error else None

    def changes(self) -> AsyncIterator[Change[Row]]:
        """The changes from this call on, until the replica closes. A slow reader gets each row's net change."""
        return Changes(self._loaded(), self._make)

    async def sync_rows(self, keys: Iterable[object], *, timeout: float | None = 60) -> None:
        """Waits until the rows with these keys of the replica's own table are as they were at this call, or newer."""
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            raise ConfigError(f"sync_rows takes a list of keys, such as [({keys!r},)]")
        await self._wait(list(keys), timeout)

    async def caught_up(self, *, timeout: float | None = 60) -> None:
        """Waits until it holds all that was committed to its table before this call."""
        await self._wait(None, timeout)

    async def _wait(self, keys: list[object] | None, seconds: float | None) -> None:
        if not isinstance(seconds, int | float | None):
            raise ConfigError(f"timeout must be a number of seconds or None, not {seconds!r}")
        keeper = self._loaded()
        done, earlier = keeper.ask(keys), keeper.error

        def unfit() -> bool:
            return isinstance(keeper.error, Unfit) and keeper.error is not earlier

        with anyio.move_on_after(seconds):
            await keeper.changed.until(lambda: done() or keeper.closed or unfit())
        if done():
            return
        if keeper.closed or unfit():
            raise ReplicaError(f"The replica of {self._name} is closed" if keeper.closed else str(keeper.error))
        cause = f": {keeper.error}" if keeper.error else ""
        raise WaitTimeoutError(f"The replica of {self._name} did not catch up within {seconds:g} s{cause}")

    async def publish_to(self, hub: Hub, entity: Entity) -> NoReturn:
        """Is the source of `entity`, a collection of these rows, until it is cancelled or the replica closes."""
        keeper = self._loaded()
        storage, source = keeper.storage, _AsSource(keeper, self._make)
        clock = storage.clock
        assert clock is not None
        hub.register(entity, source)
        try:
            while not keeper.closed:
                hub.heartbeat(entity, clock, solid=keeper.solid)
                if storage.clock == clock:
                    with anyio.move_on_after(keeping.HEARTBEAT_SECONDS):
                        await keeper.changed.wait()
                else:
                    delta = await source.since(entity, clock)
                    hub.publish(entity, delta)
                    clock = delta.clock
        finally:
            hub.unregister(entity)
        raise ReplicaError(f"The replica of {self._name} is closed")


def open_keeper(replica: Replica[Any]) -> Keeper | None:
    """For our own packages, which serve a replica's stored rows. None unless the replica is open."""
    keeper = replica._keeper
    return None if keeper is None or keeper.closed else keeper


@attrs.frozen
class _AsSource:
    keeper: Keeper
    make: Callable[[Stored], Any]

    async def since(self, entity: Entity, clock: Clock | None) -> Delta:
        delta, rows = self.keeper.storage.since(clock), {}
        for some in chunks(list(delta.changed), _SLICE):
            rows.update({key: self.make(delta.changed[key]) for key in some})
            await anyio.lowlevel.checkpoint()
        return attrs.evolve(delta, changed=rows)
