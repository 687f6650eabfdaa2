"""Looking through a view for the rows that its query may not give."""

import array
import hashlib
from collections.abc import Callable, Iterable, Sequence

import attrs

from materializer.database import Key
from materializer.database.paging import page
from materializer.planning.access import Pager
from materializer.tasks import RateLimit
from materializer.view_kinds.given_keys import GIVEN_PAGE, GivenKeys
from materializer.view_kinds.protocol import EVERY_KEY, KeyRange, ViewReader
from materializer.view_kinds.view_keys import unreached_extra_keys

_BUCKETS = 1 << 20
_SUSPECTS_AT_ONCE = 20_000
"""Confirming them takes a pass over all units, so many are gathered first."""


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
        self._given = GivenKeys(view, view.routes)
        self._cursor: Key | None = None
        self.finished = False

    async def count_next_page(self, most: int = GIVEN_PAGE) -> int:
        """One attempt, at the query's keys first and then the view's. It returns how many keys it has read."""
        if not self._given.finished:
            before = self._given.rows_read
            self._add((each.key for each in await self._given.next_page(most)), 1)
            return self._given.rows_read - before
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
class PassStep:
    """One step of a stage of a scan or a `verify`.

    Its `suspects` may be extra rows. Once they are seen to, the stage can be resumed at `cursor`.
    """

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
        within: KeyRange = EVERY_KEY,
        sample: Callable[[Sequence[Key]], Sequence[Key]] = list,
    ) -> None:
        self._view = view
        self._pager = Pager.of(view.plan.target, filters=within.table_filters(view.plan))
        self._values = within.values
        self._sample = sample
        self._balance = KeyBalance(view) if view.plan.traits.needs_search else None
        self._gathered: list[Key] = []
        self._gathered_until: Key | None = None

    async def step(self, cursor: Key | None, rate_limit: RateLimit) -> PassStep:
        """One attempt at the next step, given the cursor of the last."""
        if self._balance is None:
            keys, following = await page(
                self._view.table, self._pager, cursor, rate_limit.page_size(1000), self._values
            )
            chosen = self._sample(keys)
            suspects = await unreached_extra_keys(self._view, chosen)
            await rate_limit.spend(len(chosen))
            return PassStep(len(keys), suspects, following, finished=following is None)
        if not self._balance.finished:
            await rate_limit.spend(await self._balance.count_next_page(rate_limit.page_size(GIVEN_PAGE)))
            return PassStep(0, (), cursor, finished=False)
        start = self._gathered_until or cursor
        keys, following = await page(
            self._view.table, self._pager, start, rate_limit.page_size(GIVEN_PAGE), self._values
        )
        self._gathered += self._sample(list(filter(self._balance.may_differ, keys)))
        self._gathered_until = following
        await rate_limit.spend(len(keys))
        if following is not None and len(self._gathered) < _SUSPECTS_AT_ONCE:
            return PassStep(0, (), cursor, finished=False)
        suspects = self._gathered
        self._gathered = []
        return PassStep(len(suspects), suspects, following, finished=following is None)
