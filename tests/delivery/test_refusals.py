"""A receiver that refuses a row, and one that is down."""

import asyncio
import time

import pytest
from prometheus_client import CollectorRegistry

from materializer import ConfigError
from materializer.database import TransientError
from materializer.delivery.queue import ChangeQueue
from materializer.delivery.witnesses import Witnesses
from materializer.health import Health
from materializer.metrics import Metrics
from materializer.restarts import Fenced
from materializer.store.requests import Action, Request
from tests.delivery.support import JOB, Index, delete, is_bad, put, stock, total
from tests.world import until

NO_RETRIES = {"first_retry_seconds": 600, "longest_retry_seconds": 600}


def keys_parked(caplog):
    return "parked the key" in caplog.text


async def test_a_refused_row_is_parked_until_it_changes_and_the_rest_flow_on(world, stored):
    world.tune(deliveries=NO_RETRIES)
    await stock(world, 20)
    await put(world, 0, "bad")
    index = Index()
    index.refuses = is_bad
    registry = CollectorRegistry()
    async with world.engine(registry=registry).delivering("t", index, name="search"):
        await stored.settles()
        await index.comes_to_equal(world, but=[(0,)])
        assert "the receiver raised ValueError: no good: (0,) (at support.py:" in (await stored.parked())[(0,)]
        await put(world, 19, "bad")  # There is nothing else to send, and this key is the latest that it has taken.
        await stored.has_parked((0,), (19,))
        await stored.settles()
        await put(world, 0, "b")
        await delete(world, 19)
        await stored.has_parked()
        await index.comes_to_equal(world)
        assert total(registry, "handler_locked") == 0


async def test_parked_keys_are_retried_on_request_by_a_new_owner_and_from_time_to_time(world, stored):
    usual = world.tuning
    world.tune(deliveries=NO_RETRIES)
    await stock(world, 4)
    index = Index()
    refused = {(1,), (2,), (3,)}
    index.refuses = lambda change: change.key in refused
    async with world.engine().delivering("t", index, name="search"):
        await stored.settles()
        await stored.has_parked(*refused)
        refused.remove((1,))
        assert await stored.connection.owners.ask(JOB, Request(Action.RETRY_PARKED)) == 2
    refused.remove((2,))
    world.tuning = usual
    async with world.engine().delivering("t", index, name="search"):
        await stored.has_parked((3,))
        calls = len(index.calls)
        await until(lambda: sum(call[0].key == (3,) for call in index.calls[calls:]) >= 2)
        refused.clear()
        await stored.has_parked()
    await index.comes_to_equal(world)


async def test_a_first_row_that_fails_is_retried_until_a_later_one_shows_that_it_is_refused(world, stored):
    await stock(world, 0)
    await put(world, 1, "bad")
    index = Index()
    index.refuses = is_bad
    async with world.engine().delivering("t", index, name="search"):
        await until(lambda: len(index.calls) >= 4)
        assert not await stored.parked()
        await put(world, 2, "a")
        await stored.has_parked((1,))
        await index.comes_to_equal(world, but=[(1,)])


async def test_a_whole_first_batch_that_is_refused_does_not_hold_up_the_later_rows(world, stored):
    world.tune(deliveries={"batch_rows": 4, **NO_RETRIES})
    await stock(world, 8)
    index = Index()
    index.refuses = lambda change: change.key[0] < 4
    async with world.engine().delivering("t", index, name="search"):
        await stored.settles()
        await stored.has_parked((0,), (1,), (2,), (3,))
    assert len(index.rows) == 4


async def test_deletes_pass_even_if_every_row_is_refused(world, stored):
    await stock(world, 6)
    index = Index()
    refused = {(4,), (5,)}
    index.refuses = lambda change: is_bad(change) or change.key in refused
    async with world.engine().delivering("t", index, name="search"):
        await stored.settles()
        await put(world, 0, "bad")
        await world.sql("DELETE FROM t WHERE id >= 4")
        await stored.has_parked((0,), (4,), (5,))
        await world.sql("DELETE FROM t WHERE id IN (1, 2)")
        await index.comes_to_equal(world, but=[(0,)])
    await delete(world, 3)
    await world.sql("ALTER TABLE t DROP CHANGEFEED mv_deliveries")
    refused.clear()
    async with world.engine().delivering("t", index, name="search"):
        await index.comes_to_equal(world, but=[(0,)])
        await stored.has_parked((0,))


async def test_any_exception_is_an_outage_that_is_waited_out_with_no_bisection(world, stored, caplog):
    await stock(world, 16)
    index = Index()
    registry = CollectorRegistry()
    errors = [
        TimeoutError(),
        Fenced("ours"),
        asyncio.CancelledError(),
        TransientError("ours", "ABORTED"),
        ConfigError("\udc80"),
        ExceptionGroup("several", [KeyError(1)]),
    ] * 2
    sizes = []
    retrying = []

    async def receive(changes):
        sizes.append(len(changes))
        retrying.append(total(registry, "handler_locked"))
        if errors:
            raise errors.pop(0)
        await index(changes)

    async with world.engine(registry=registry).delivering("t", receive, name="search"):
        await stored.settles()
    await index.comes_to_equal(world)
    assert sizes == [16, 1] * 6 + [16]
    assert retrying == [0] + [1] * 12
    assert total(registry, "delivery_failures_total") == 12
    assert "retrying: the receiver raised TimeoutError" in caplog.text
    assert not keys_parked(caplog)
    assert "starting again" not in caplog.text


async def test_an_outage_that_begins_or_ends_at_any_call_of_a_bisection_parks_nothing_else(world, stored):
    world.tune(deliveries=NO_RETRIES)
    await stock(world, 4)
    index = Index()
    index.refuses = is_bad
    outage = range(0)

    async def receive(changes):
        index.down = len(index.calls) in outage
        await index(changes)

    async with world.engine().delivering("t", receive, name="search"):
        await stored.settles()
        outage = range(len(index.calls), len(index.calls) + 1)
        await put(world, 0, "alone")
        await index.comes_to_equal(world)
        assert [call[0].key for call in index.calls[outage.start :]] == [(0,), (3,), (0,)]
        for start in range(8):
            for length in 1, 2, 3:
                outage = range(len(index.calls) + start, len(index.calls) + start + length)
                name = f"{start} {length}"
                await world.sql(f"UPDATE t SET name = IF(id = 1, 'bad'u, '{name}'u)")
                await index.comes_to_equal(world, but=[(1,)])  # A key that is parked by mistake is never retried here.
                await stored.settles()
        await stored.has_parked((1,))


async def test_a_pass_over_parked_keys_rests_after_each_refusal(world, stored):
    async def slow_to_refuse(changes):
        if any(map(is_bad, changes)):
            refused_at.append(time.monotonic())
            await asyncio.sleep(0.2)
        await index(changes)

    world.tune(deliveries=NO_RETRIES)
    await stock(world, 3)
    index = Index()
    index.refuses = is_bad
    async with world.engine().delivering("t", index, name="search"):
        await stored.settles()
        await world.sql("UPDATE t SET name = 'bad'u WHERE id > 0")  # The first row is a new owner's first witness.
        await stored.has_parked((1,), (2,))
        await stored.settles()
    refused_at = []
    async with world.engine().delivering("t", slow_to_refuse, name="search"):
        await until(lambda: len(refused_at) >= 2)
    assert refused_at[1] - refused_at[0] > 0.95


@pytest.mark.parametrize("good", [range(1), range(200, 300), range(400, 450)])
async def test_a_few_witnesses_find_the_good_rows_wherever_they_lie(good):
    class Rows:
        async def keys_after(self, cursor, limit):
            return list(range(500)), None

    witnesses = Witnesses(Rows(), ChangeQueue(1), Health("h", Metrics(None)), 500)
    tried = [await witnesses.next_for(range(500), range(500)) for _ in range(16)]
    assert set(tried) & set(good)
