"""Looking through a view for the rows that its query may not give."""

import array
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from materializer.database import Key
from materializer.database.paging import page
from materializer.planning.access import Filter, Pager
from materializer.tasks import Pace
from materializer.view_kinds.given_keys import PAGE, GivenKeys
from materializer.view_kinds.joined.diff import ViewReader
from materializer.view_kinds.view_keys import orphans

_BUCKETS = 1 << 20
_SUSPECTS_AT_ONCE = 20_000
"""Confirming them takes a pass over the main table, so many are gathered first."""


def _hash(key: Key) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())


def bucket_of(key: Key) -> int:
    return _hash(key) % _BUCKETS


class KeyBalance:
    """The keys that a query gives less those that its view holds, in 8 MB whatever their number.

    Each key's hash is added to its bucket or taken from it. A bucket that ends at zero has the same keys on both sides.
    """

    def __init__(self, view: ViewReader) -> None:
        self._view = view
        self._sums = array.array("Q", bytes(8 * _BUCKETS))
        self._given = GivenKeys(view, view.plan.routes)
        self._cursor: Key | None = None
        self.finished = False

    async def count_next_page(self, most: int = PAGE) -> int:
        """One attempt, at the query's keys first and then the view's. It returns how many keys it has read."""
        if not self._given.finished:
            before = self._given.main_keys_read
            self._add((each.key for each in await self._given.next_page(most)), 1)
            return self._given.main_keys_read - before
        keys, self._cursor = await page(self._view.table, Pager.of(self._view.plan.target), self._cursor, most)
        self._add(keys, -1)
        self.finished = self._cursor is None
        return len(keys)

    def _add(self, keys: Iterable[Key], sign: int) -> None:
        for value in map(_hash, keys):
            self._sums[value % _BUCKETS] = (self._sums[value % _BUCKETS] + sign * value) % 2**64

    def may_differ(self, key: Key) -> bool:
        return self._sums[bucket_of(key)] != 0

    def unequal_buckets(self) -> list[int]:
        return [bucket for bucket, total in enumerate(self._sums) if total]


@attrs.frozen
class SearchStep:
    """One step of a search. Once its `suspects` are dealt with, a new search may begin at `cursor`."""

    keys_read: int
    suspects: Sequence[Key]
    cursor: Key | None
    finished: bool


class ExtraRowSearch:
    """A search whose suspects include every row that the query did not give at the start, and still does not.

    Where a view key leads back to its unit, each page of keys is checked at once. Elsewhere a `KeyBalance` comes first.
    """

    def __init__(
        self,
        view: ViewReader,
        filters: Sequence[Filter] = (),
        values: Mapping[str, object] | None = None,
        sample: Callable[[Sequence[Key]], Sequence[Key]] = list,
    ) -> None:
        self._view = view
        self._pager = Pager.of(view.plan.target, filters=filters)
        self._values = values
        self._sample = sample
        self._balance = KeyBalance(view) if view.plan.needs_search else None
        self._gathered: list[Key] = []
        self._gathered_until: Key | None = None

    async def step(self, cursor: Key | None, pace: Pace) -> SearchStep:
        """One attempt, given the cursor of the last step."""
        if self._balance is None:
            keys, following = await page(self._view.table, self._pager, cursor, pace.page_size(1000), self._values)
            chosen = self._sample(keys)
            suspects = await orphans(self._view, chosen)
            await pace.spend(len(chosen))
            return SearchStep(len(keys), suspects, following, finished=following is None)
        if not self._balance.finished:
            await pace.spend(await self._balance.count_next_page(pace.page_size(PAGE)))
            return SearchStep(0, (), cursor, finished=False)
        start = self._gathered_until or cursor
        keys, following = await page(self._view.table, self._pager, start, pace.page_size(PAGE), self._values)
        self._gathered += self._sample(list(filter(self._balance.may_differ, keys)))
        self._gathered_until = following
        await pace.spend(len(keys))
        if following is not None and len(self._gathered) < _SUSPECTS_AT_ONCE:
            return SearchStep(0, (), cursor, finished=False)
        suspects, self._gathered = self._gathered, []
        return SearchStep(len(suspects), suspects, following, finished=following is None)
