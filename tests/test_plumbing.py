"""The pieces that there is one of: the retry, the bisection, the limit on log lines, and the loop over pages."""

import pytest

from materializer.batches import Bisection
from materializer.database import RetryPolicy, TransientError, retry
from materializer.database.paging import Pages
from materializer.errors import DatabaseError
from materializer.logs import Throttle


def failing(*errors):
    """A call that raises these in turn, and then gives the number of its attempts."""
    attempts = []

    async def call():
        attempts.append(None)
        if len(attempts) <= len(errors):
            raise errors[len(attempts) - 1]
        return len(attempts)

    return call


async def test_retry_repeats_after_transient_errors_only():
    seen = []
    transient = TransientError("busy", "UNAVAILABLE")
    assert await retry(failing(transient, transient), on_error=seen.append) == 3
    assert seen == [transient, transient]
    with pytest.raises(DatabaseError, match="refused"):
        await retry(failing(transient, DatabaseError("refused")), on_error=seen.append)
    assert len(seen) == 3


async def test_a_policy_chooses_the_errors_and_the_time():
    assert await retry(failing(DatabaseError("refused")), RetryPolicy(repeats_after=lambda _: True)) == 2
    with pytest.raises(TransientError):
        await retry(failing(TransientError("busy")), RetryPolicy(seconds=0))


@pytest.mark.parametrize(
    ("last", "expected"),
    [(False, ["abcd", "ab", "a", "b", "cd", "ef"]), (True, ["abcd", "ef", "ab", "cd", "a", "b"])],
)
def test_a_bisection_narrows_down_a_batch_that_fails(last, expected):
    tried = []
    batches = Bisection(["abcd", "ef"])
    for batch in batches:
        tried.append(batch)
        if "b" in batch and len(batch) > 1:
            batches.split(batch, last=last)
    assert tried == expected


def test_a_throttle_lets_each_key_through_once_in_its_period():
    now = 0
    throttle = Throttle(60, clock=lambda: now)
    assert [throttle.lets_through(key) for key in "aba"] == [True, True, False]
    now = 59
    assert [throttle.lets_through(key) for key in "ac"] == [False, True]
    now = 60
    assert [throttle.lets_through(key) for key in "ac"] == [True, False]


async def test_pages_follow_the_cursor_to_the_end():
    async def read_page(cursor):
        start = cursor or 0
        return "abcde"[start : start + 2], start + 2 if start < 3 else None

    assert [each async for each in Pages(read_page)] == ["ab", "cd", "e"]
