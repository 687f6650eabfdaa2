"""Taking several subjects over in one transaction."""

import pytest

from materializer.restarts import Fenced
from materializer.store.fences import Claim, take_over, take_over_all


async def test_each_subject_has_one_writer_afterwards_and_others_are_left_alone(world):
    async with world.engine("")._connected() as connection:
        store = connection.resources.store
        await store.ensure_tables()
        earlier = await take_over(store.main, "a", [0, 7])
        other = await take_over(store.main, "c", [0])
        loser, winner, second = claims = [Claim("a", (0, 1, 2)), Claim("a", (0, 1)), Claim("b", (0,))]
        fences = await take_over_all(store.main, claims)
        for fence in (*earlier.values(), *fences[loser].values()):
            with pytest.raises(Fenced):
                await fence.write([], {})
        for fence in (*fences[winner].values(), *fences[second].values(), *other.values()):
            await fence.write([], {})
    assert await world.rows("mv/fences", "subject, lane") == [("a", 0), ("a", 1), ("b", 0), ("c", 0)]
