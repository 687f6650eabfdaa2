"""Work that waits: keys for a lane, and long tasks for a background worker. Equal work is merged."""

import collections
import itertools
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from materializer.database import Key
from materializer.tasks import Completion, Signal


class KeyQueue:
    """Distinct keys in order of arrival. A completion is held until all keys that waited at its arrival are done."""

    def __init__(self) -> None:
        self._keys: dict[Key, None] = {}
        self._completions: collections.deque[tuple[int, Completion]] = collections.deque()
        self._taken = 0

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def load(self) -> int:
        """How full it is. Completions count too, or one hot key behind a stuck lane would pile them up without end."""
        return max(len(self._keys), len(self._completions))

    @property
    def completions(self) -> list[Completion]:
        return [completion for _, completion in self._completions]

    def put(self, keys: Iterable[Key], completion: Completion) -> None:
        self._keys.update(dict.fromkeys(keys))
        completion.hold()
        self._completions.append((self._taken + len(self._keys), completion))

    def take(self, most: int) -> list[Key]:
        keys = list(itertools.islice(self._keys, most))
        if len(keys) == len(self._keys):
            self._keys.clear()  # Until then a dictionary walks over the places of its deleted keys.
        else:
            for key in keys:
                del self._keys[key]
        self._taken += len(keys)
        return keys

    def finish_taken(self) -> None:
        while self._completions and self._completions[0][0] <= self._taken:
            self._completions.popleft()[1].release()


class _LongTask(NamedTuple):
    """A task that waits for a worker. `subject` is what `status` names it by."""

    subject: str
    call: Callable[[], Awaitable[None]]
    completions: list[Completion]


class LongTasks:
    """A queue of long tasks, done by `work` out of the way of other changes.

    Tasks with equal keys never run together, and are merged while they wait. One that has begun is not merged into.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, _LongTask] = {}
        self._running: dict[Hashable, _LongTask] = {}
        self._completions_held = 0
        self._changed = Signal()

    @property
    def subjects(self) -> set[str]:
        return {task.subject for task in (*self._running.values(), *self._waiting.values())}

    async def room(self, most: int) -> None:
        """Waits until fewer than `most` completions are held."""
        await self._changed.until(lambda: self._completions_held < most)

    def add(
        self, key: Hashable, subject: str, call: Callable[[], Awaitable[None]], completions: Sequence[Completion]
    ) -> None:
        for completion in completions:
            completion.hold()
        self._waiting.setdefault(key, _LongTask(subject, call, [])).completions.extend(completions)
        self._completions_held += len(completions)
        self._changed.notify()

    async def work(self) -> None:
        while True:
            while (key := next((key for key in self._waiting if key not in self._running), None)) is None:
                await self._changed.wait()
            task = self._running[key] = self._waiting.pop(key)
            await task.call()
            del self._running[key]
            self._completions_held -= len(task.completions)
            for completion in task.completions:
                completion.release()
            self._changed.notify()
