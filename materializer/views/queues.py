"""Work that waits: keys for a lane, and long jobs for a background worker. Equal work is merged."""

import collections
import itertools
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence

from materializer.database import Key
from materializer.tasks import Signal, Ticket


class KeyQueue:
    """Distinct keys in order of arrival. A ticket is held until every key that waited at its arrival is done."""

    def __init__(self) -> None:
        self._keys: dict[Key, None] = {}
        self._tickets: collections.deque[tuple[int, Ticket]] = collections.deque()
        self._taken = 0

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def load(self) -> int:
        """Tickets count too, or one hot key behind a stuck lane would let them pile up without end."""
        return max(len(self._keys), len(self._tickets))

    @property
    def tickets(self) -> list[Ticket]:
        return [ticket for _, ticket in self._tickets]

    def put(self, keys: Iterable[Key], ticket: Ticket) -> None:
        self._keys.update(dict.fromkeys(keys))
        ticket.hold()
        self._tickets.append((self._taken + len(self._keys), ticket))

    def take(self, most: int) -> list[Key]:
        keys = list(itertools.islice(self._keys, most))
        for key in keys:
            del self._keys[key]
        if not self._keys:
            self._keys.clear()  # Until then a dictionary walks over the places of its deleted keys.
        self._taken += len(keys)
        return keys

    def finish_taken(self) -> None:
        while self._tickets and self._tickets[0][0] <= self._taken:
            self._tickets.popleft()[1].release()


class Errands:
    """Long jobs, done by `work` tasks out of the way of other changes. One that has begun is not merged into."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, tuple[str, Callable[[], Awaitable[None]], list[Ticket]]] = {}
        self._running: dict[Hashable, str] = {}
        self._tickets = 0
        self._changed = Signal()

    @property
    def subjects(self) -> set[str]:
        return {*self._running.values(), *(subject for subject, _, _ in self._waiting.values())}

    async def room(self, most: int) -> None:
        await self._changed.until(lambda: self._tickets < most)

    def add(self, key: Hashable, subject: str, job: Callable[[], Awaitable[None]], tickets: Sequence[Ticket]) -> None:
        for ticket in tickets:
            ticket.hold()
        self._waiting.setdefault(key, (subject, job, []))[2].extend(tickets)
        self._tickets += len(tickets)
        self._changed.notify()

    async def work(self) -> None:
        while True:
            while (key := next((key for key in self._waiting if key not in self._running), None)) is None:
                await self._changed.wait()
            self._running[key], job, tickets = self._waiting.pop(key)
            await job()
            del self._running[key]
            self._tickets -= len(tickets)
            for ticket in tickets:
                ticket.release()
            self._changed.notify()
