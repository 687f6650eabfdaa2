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
from materializer.replica.changes import Change, ChangeStream
from materializer.replica.follower import Follower, UnfitRowsError, log
from materializer.replica.hub import Hub
from materializer.replica.shapes import Stored
from materializer.replica.updates import Clock, Delta, Entity, NotLoadedError, ReplicaError
from materializer.replica.values import key_value
from materializer.tasks import hosted

Row = TypeVar("Row")
Default = TypeVar("Default")
Key = tuple[Any, ...]

_SLICE = 1000


def _check_timeout(seconds: object) -> None:
    if not isinstance(seconds, int | float | None):
        raise ConfigError(f"timeout must be a number of seconds or None, not {seconds!r}")


class _Rows(Mapping[Key, Row]):
    """Rows that stand still, for loops that await."""

    def __init__(self, stored: dict[Key, Stored], make_row: Callable[[Stored], Row]) -> None:
        self._stored = stored
        self._make_row = make_row

    def __getitem__(self, key: Key) -> Row:
        return self._make_row(self._stored[key])

    def __iter__(self) -> Iterator[Key]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class Replica(Mapping[Key, Row]):
    """A live copy of a view or a table: a read-only `Mapping` from primary key to row.

    `Materializer.replica` and `http_replica` make one. It loads when `async with` enters it, and follows its table
    until the block ends. After that, its last state stays readable.

    `rows[key]`, `get`, `in`, `len` and iteration never wait, and other threads may use them too. Each read makes a new
    row object, so changing one harms nothing. A loop sees the keys as they were when it began, so it may await.

    A key is a tuple. A key of one column may be given bare, and a value may be given as its text, such as `"a"` for
    `b"a"`. A time without a zone is in UTC.

    Raises:
        ReplicaError: On entering, the table has no changefeed or too many rows, or cannot be loaded. For a missing
            changefeed, the message has the DDL. A fault that may pass is first retried for 10 s.
        NotLoadedError: It is read before its first load.
        ConfigError: A key has the wrong length or type.
    """

    def __init__(
        self,
        name: str,
        make: Callable[[Stored], Row],
        keep: Callable[[], AbstractAsyncContextManager[Follower]],
        *,
        until_filled: bool = False,
    ) -> None:
        # `make` turns a stored row into the caller's. `keep` runs a follower for the length of its block.
        if not isinstance(until_filled, bool):
            raise ConfigError(f"until_filled must be True or False, not {until_filled!r}")
        self._name = name
        self._waits_for_fill = until_filled
        self._make_row = make
        self._run_follower = keep
        self._engine: object = None  # The Materializer that has made it, if one has.
        self._follower: Follower | None = None
        self._stored: dict[Key, Stored] = {}
        self._stack: contextlib.AsyncExitStack | None = None

    def __repr__(self) -> str:
        if not self.loaded:
            return f"<Replica of {self._name}: not loaded>"
        return f"<Replica of {self._name}: {len(self):,} rows, {'solid' if self.solid else 'not solid'}>"

    async def __aenter__(self) -> Self:
        if self._stack is not None:
            raise ConfigError(f"The replica of {self._name} is open already")
        self._stack = contextlib.AsyncExitStack()
        try:
            follower = await self._stack.enter_async_context(hosted(self._run_follower()))
            if self._waits_for_fill and not follower.filled:
                log.info("replica %s: waiting for its view to be filled", self._name)
                await self._wait_for_fill(follower, lambda: True, None)
        except BaseException:
            await self.__aexit__()
            raise
        self._stored = follower.storage.items
        self._follower = follower
        return self

    async def __aexit__(self, *_: object) -> None:
        stack = self._stack
        self._stack = None
        if stack:
            await stack.aclose()

    def _loaded(self) -> Follower:
        if self._follower is None:
            raise NotLoadedError(f"The replica of {self._name} is not loaded: enter it with `async with`")
        return self._follower

    def __getitem__(self, key: Any) -> Row:
        row = self._stored.get(key) or self._find(key)
        if row is None:
            raise KeyError(key)
        return self._make_row(row)

    @overload
    def get(self, key: Any, default: None = None) -> Row | None: ...

    @overload
    def get(self, key: Any, default: Default) -> Row | Default: ...

    def get(self, key: Any, default: object = None) -> object:
        # Mapping's own would take a KeyError from the row type's code for a row that is absent.
        """Gives the row with this key, if there is one.

        Args:
            key: The primary key.
            default: What to give if there is no such row.
        """
        row = self._stored.get(key) or self._find(key)
        return default if row is None else self._make_row(row)

    def __contains__(self, key: Any) -> bool:
        return key in self._stored or self._find(key) is not None

    def _find(self, key: Any) -> Stored | None:
        """Looks again after a miss: a key that is wrong, or only spelled otherwise, must not pass for an absent row."""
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
        """Gives the keys and rows as they are at this call, so a loop over them may await."""
        return _Rows(self._loaded().storage.items.copy(), self._make_row).items()

    def values(self) -> ValuesView[Row]:
        """Gives the rows as they are at this call, so a loop over them may await."""
        return _Rows(self._loaded().storage.items.copy(), self._make_row).values()

    @property
    def name(self) -> str:
        """The view, table or URL that it is a replica of, as it was given."""
        return self._name

    @property
    def loaded(self) -> bool:
        """Whether it has been loaded, so that it can be read."""
        return self._follower is not None

    @property
    def solid(self) -> bool:
        """Whether it is following its table, has missed no change, and has a `lag` of at most 5 s."""
        return self._follower is not None and self._follower.solid

    @property
    def filled(self) -> bool | None:
        """Whether its rows hold all of its view's first fill.

        It is always true for a table that is no view. It is `None` if this user may not read the view's state.
        """
        return self._follower.filled if self._follower else False

    @property
    def lag(self) -> float | None:
        """Seconds since it was last known to hold all that the changefeed had, or `None` until it is loaded.

        It checks once a second, so up to 1 is normal. The feed's own delay and the view's are not included.
        """
        return self._follower.lag if self._follower else None

    @property
    def error(self) -> str | None:
        """The fault that it is recovering from, or `None`."""
        return str(self._follower.error) if self._follower and self._follower.error else None

    def changes(self) -> AsyncIterator[Change[Row]]:
        """Follows the changes from this call on, until the replica closes.

        A change is reported after it is stored, and only if the row differs. A slow reader gets each row's net change,
        and holds up nobody. A time-out around one step of the iterator loses nothing.

        Returns:
            An async iterator of changes.

        Raises:
            FellBehindError: From the iterator, if more than 10,000 changes were left unread. Call `changes()` again,
                and then read the rows. With no `await` between those two steps, nothing is missed.
        """
        return ChangeStream(self._loaded(), self._make_row)

    async def sync_rows(self, keys: Iterable[object], *, timeout: float | None = 60) -> None:
        """Reads some rows afresh, so that they are as they were at this call, or newer.

        Args:
            keys: Primary keys of the replica's own table, as tuples.
            timeout: The longest wait in seconds, or `None` for no limit.

        Raises:
            WaitTimeoutError: The time ran out.
            ReplicaError: The replica is closed, or can no longer hold its table's rows.
        """
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            raise ConfigError(f"sync_rows takes a list of keys, such as [({keys!r},)]")
        await self._wait(list(keys), timeout)

    async def caught_up(self, *, timeout: float | None = 60) -> None:
        """Waits until it holds all that was committed to its table before this call.

        It does not wait for a view to catch up with its sources. `Materializer.caught_up` does that.

        Args:
            timeout: The longest wait in seconds, or `None` for no limit.

        Raises:
            WaitTimeoutError: The time ran out.
            ReplicaError: The replica is closed, or can no longer hold its table's rows.
        """
        await self._wait(None, timeout)

    async def until_filled(self, *, timeout: float | None = 60) -> None:
        """Reads the view's state afresh, and waits until the replica is `filled`.

        Args:
            timeout: The longest wait in seconds, or `None` for no limit.

        Raises:
            WaitTimeoutError: The time ran out.
            ReplicaError: The view's state cannot be read, or the replica is closed.
        """
        _check_timeout(timeout)
        follower = self._loaded()
        await self._wait_for_fill(follower, follower.request_look_at_fill(), timeout)

    async def _wait_for_fill(self, follower: Follower, has_looked: Callable[[], bool], seconds: float | None) -> None:
        def is_settled() -> bool:
            return has_looked() and bool(follower.filled or follower.fill_error)

        await self._until(follower, is_settled, seconds, "was not filled")
        if follower.fill_error:
            raise ReplicaError(f"Cannot tell whether {self._name} is filled: {follower.fill_error}")

    async def _wait(self, keys: list[object] | None, seconds: float | None) -> None:
        _check_timeout(seconds)
        follower = self._loaded()
        await self._until(follower, follower.request_catch_up(keys), seconds, "did not catch up")

    async def _until(self, follower: Follower, done: Callable[[], bool], seconds: float | None, failure: str) -> None:
        earlier = follower.error

        def unfit() -> bool:
            return isinstance(follower.error, UnfitRowsError) and follower.error is not earlier

        with anyio.move_on_after(seconds):
            await follower.changed.until(lambda: done() or follower.closed or unfit())
        if done():
            return
        if follower.closed or unfit():
            raise ReplicaError(f"The replica of {self._name} is closed" if follower.closed else str(follower.error))
        cause = f": {follower.error}" if follower.error else ""
        raise WaitTimeoutError(f"The replica of {self._name} {failure} within {seconds:g} s{cause}")

    async def publish_to(self, hub: Hub, entity: Entity) -> NoReturn:
        """Makes this replica the source of an entity, until it is cancelled.

        Args:
            hub: The hub, which holds a second copy of the rows.
            entity: The name for the collection of these rows.

        Raises:
            ReplicaError: The replica has closed.
        """
        follower = self._loaded()
        storage = follower.storage
        source = _AsSource(follower, self._make_row)
        clock = storage.clock
        assert clock is not None
        hub.register(entity, source)
        try:
            while not follower.closed:
                hub.heartbeat(entity, clock, solid=follower.solid)
                if storage.clock == clock:
                    with anyio.move_on_after(follower.tuning.heartbeat_seconds):
                        await follower.changed.wait()
                else:
                    delta = await source.since(entity, clock)
                    hub.publish(entity, delta)
                    clock = delta.clock
        finally:
            hub.unregister(entity)
        raise ReplicaError(f"The replica of {self._name} is closed")


def open_follower(replica: Replica[Any]) -> Follower | None:
    """A replica's follower, or None unless it is open. It is for our own packages, which serve the stored rows."""
    follower = replica._follower
    return None if follower is None or follower.closed else follower


@attrs.frozen
class _AsSource:
    """A replica as the source of a hub's entity."""

    follower: Follower
    make_row: Callable[[Stored], Any]

    async def since(self, entity: Entity, clock: Clock | None) -> Delta:
        delta = self.follower.storage.since(clock)
        rows = {}
        for some in chunks(list(delta.changed), _SLICE):
            rows.update({key: self.make_row(delta.changed[key]) for key in some})
            await anyio.lowlevel.checkpoint()
        return attrs.evolve(delta, changed=rows)
