"""Finding view keys that a query gives more than once, with no query over a whole table."""

import collections
import functools
from collections.abc import Collection, Sequence

from materializer.batches import chunks
from materializer.database import BRIEFLY, Key, retry
from materializer.view_kinds.given_keys import GivenKey, GivenKeys
from materializer.view_kinds.protocol import ViewReader
from materializer.view_kinds.view_keys import keys_given_by
from materializer.views.extra_row_search import KeyBalance, bucket_of

_BUCKETS_AT_ONCE = 2000


async def colliding_keys(view: ViewReader, most: int) -> list[Key]:
    """Up to `most` view keys that the query gives more than once.

    The view's table must be filled. It holds such a key once, so the key's bucket does not balance.
    """
    balance = KeyBalance(view)
    while not balance.finished:
        await retry(balance.count_next_page, BRIEFLY)
    for buckets in chunks(balance.unequal_buckets(), _BUCKETS_AT_ONCE):
        if found := await _colliding_in(view, set(buckets), most):
            return found
    return []


async def _colliding_in(view: ViewReader, buckets: Collection[int], most: int) -> list[Key]:
    first_seen: dict[Key, GivenKey] = {}
    found: list[Key] = []
    given_keys = GivenKeys(view, view.routes)
    while not given_keys.finished:
        for given in await given_keys.next_page():
            if given.key in found or bucket_of(given.key) not in buckets:
                continue
            earlier = first_seen.get(given.key)
            first_seen[given.key] = given
            if earlier is None:
                continue
            if await retry(functools.partial(_is_given_twice, view, [earlier, given]), BRIEFLY):
                found.append(given.key)
                if len(found) == most:
                    return found
    return found


async def _is_given_twice(view: ViewReader, sightings: Sequence[GivenKey]) -> bool:
    """Whether the units that a key was seen at give it twice when they are read again.

    Pages come from different snapshots, so a key that has only passed to another unit is seen twice too.
    """
    units = collections.defaultdict(set)
    for each in sightings:
        units[each.route].add(each.unit)
    keys = [key for route, some in units.items() for key in await keys_given_by(view, route, list(some))]
    return keys.count(sightings[0].key) > 1
