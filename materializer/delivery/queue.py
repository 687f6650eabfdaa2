"""`ChangeQueue`: the keys that the feed has named, on their way to the receiver."""

import collections
from collections.abc import Awaitable, Callable, Sequence

from materializer.store.deliveries import TypedKey
from materializer.tasks import Completion, Signal


class ChangeQueue:
    """A bounded queue of feed batches. Its length is that of their keys."""

    def __init__(self, most_keys: int) -> None:
        self._most_keys = most_keys
        self._batches: collections.deque[tuple[Sequence[TypedKey], Completion]] = collections.deque()
        self._length = 0
        self._changed = Signal()

    def __len__(self) -> int:
        return self._length

    def waiting(self) -> list[TypedKey]:
        return [key for keys, _ in self._batches for key in keys]

    async def put(self, keys: Sequence[TypedKey], completion: Completion) -> None:
        if keys:
            await self._changed.until(lambda: self._length < self._most_keys)
            completion.hold()
            self._batches.append((keys, completion))
            self._length += len(keys)
            self._changed.notify()

    async def drain(self, deliver: Callable[[list[TypedKey]], Awaitable[object]], batch_keys: int) -> None:
        """Hands the keys on for ever. A feed batch is done once `deliver` has returned for all of its keys."""
        while True:
            await self._changed.until(lambda: self._batches)
            keys: dict[TypedKey, None] = {}
            completions = []
            taken = 0
            while self._batches and len(keys) < batch_keys:
                some, completion = self._batches.popleft()
                keys |= dict.fromkeys(some)
                completions.append(completion)
                taken += len(some)
            await deliver(list(keys))
            for completion in completions:
                completion.release()
            self._length -= taken
            self._changed.notify()
