"""Decides which of a consumer's readers gets which partition."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import attrs


@attrs.frozen
class Claim:
    """The partitions of a topic that one reader wants and has."""

    wanted: Collection[int]  # the partitions that it named; none means any
    held: Collection[int]  # those that it has and was not asked to give up
    ended: Collection[int]  # those of them whose split it was told of


def balance(claims: Sequence[Claim], unfinished_parents: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """Map partition ids to indexes of claims, as evenly and with as few moves as possible.

    `unfinished_parents` has every partition, in order, with those of its parents that are not committed to the end.
    Such a partition goes only to a reader that has had all of those parents' records, which keeps a key's changes
    in order. A reader that names a partition comes before those that do not.
    """
    free = [partition for partition, parents in unfinished_parents.items() if not parents]
    owners = _spread_evenly(claims, {partition: _candidates(claims, partition) for partition in free})
    for partition, parents in unfinished_parents.items():
        for index, claim in enumerate(claims):
            has_parents = parents and all(owners.get(parent) == index and parent in claim.ended for parent in parents)
            if has_parents and (not claim.wanted or partition in claim.wanted):
                owners[partition] = index
    return owners


def _candidates(claims: Sequence[Claim], partition: int) -> list[int]:
    """The readers that name a partition, or else those that take any."""
    naming = [index for index, claim in enumerate(claims) if partition in claim.wanted]
    return naming or [index for index, claim in enumerate(claims) if not claim.wanted]


def _spread_evenly(claims: Sequence[Claim], candidates: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """Give each partition to one of its candidates. It stays where it is unless that leaves the loads uneven."""
    owners = {p: index for p, indexes in candidates.items() for index in indexes if p in claims[index].held}
    load = Counter(owners.values())
    for partition, indexes in candidates.items():
        if indexes and partition not in owners:
            owners[partition] = min(indexes, key=lambda index: load[index])
            load[owners[partition]] += 1
    moved = True
    while moved:
        moved = False
        for partition, owner in owners.items():
            idlest = min(candidates[partition], key=lambda index: load[index])
            if load[owner] - load[idlest] > 1:
                owners[partition] = idlest
                load.update({owner: -1, idlest: 1})
                moved = True
    return owners
