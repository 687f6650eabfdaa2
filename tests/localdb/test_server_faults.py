"""Faults in calls. YDB's page on status codes: after UNDETERMINED or TIMEOUT a write may or may not have landed."""

import asyncio
import time
from collections import Counter

import grpc
import pytest

from materializer.localdb import Status
from materializer.localdb.faults import CallFaults, Request
from materializer.localdb.status import YdbError
from tests.localdb.wire import NODE, Reader, call, make_feed


class Queries:
    """A double of the Query service, which notes the texts that ran."""

    def __init__(self, seed=0):
        self.faults = CallFaults(seed)
        self.ran = []

    async def run(self, text, method="ExecuteQuery", commits=True):
        async def work():
            self.ran.append(text)

        try:
            await self.faults.apply(Request(method, text, commits), work)
        except YdbError as error:
            return error.status.name
        return "SUCCESS"


async def test_the_next_matching_queries_fail_without_running():
    queries = Queries()
    fault = queries.faults.fail_queries("UP", "ABORTED", times=2)
    answers = [await queries.run(text) for text in ("UP 1", "SELECT", "UP 2", "UP 3")]
    assert answers == ["ABORTED", "SUCCESS", "ABORTED", "SUCCESS"]
    assert (queries.ran, fault.hits) == (["SELECT", "UP 3"], 2)


async def test_a_failure_after_the_commit_waits_for_the_request_that_commits():
    queries = Queries()
    with queries.faults.fail_queries(str.isupper, Status.UNDETERMINED, times=None, after_commit=True):
        assert await queries.run("UP", commits=False) == "SUCCESS"
        assert await queries.run("UP", "CommitTransaction") == "UNDETERMINED"
    assert (await queries.run("UP"), len(queries.ran)) == ("SUCCESS", 3)


async def test_a_held_write_lands_on_release_after_its_client_gave_up():
    queries = Queries()
    hold = queries.faults.hold_writes("old")
    client = asyncio.create_task(queries.run("old"))
    await hold.wait()
    client.cancel()
    await queries.run("new")
    assert await hold.release() == [Status.SUCCESS]
    assert queries.ran == ["new", "old"]


async def test_a_held_write_is_lost_when_the_server_stops():
    queries = Queries()
    hold = queries.faults.hold_writes("", status="TIMEOUT")
    assert await queries.run("old") == "TIMEOUT"
    await queries.faults.drop_late_calls()
    assert (await hold.release(), queries.ran) == ([Status.CANCELLED], [])


async def test_random_faults_follow_their_seed_and_rates():
    async def play(seed):
        queries = Queries(seed)
        fault = queries.faults.randomize(aborted=0.2, undetermined=0.2, late=0.2, late_seconds=60)
        answers = [await queries.run(str(number)) for number in range(500)]
        in_time = Counter(answers[int(text)] for text in queries.ran)
        assert in_time.keys() == {"SUCCESS", "UNDETERMINED"} and 25 < in_time["UNDETERMINED"] < 75
        assert len(await fault.release()) == answers.count("TIMEOUT") == len(queries.ran) - in_time.total()
        assert fault.hits == 500 - answers.count("SUCCESS") and 250 < fault.hits < 350
        return answers

    assert await play(1) == await play(1) != await play(2)
    with pytest.raises(ValueError, match="rates"):
        Queries().faults.randomize(aborted=0.6, late=0.6)


async def test_any_call_can_fail_before_or_after_its_work(server, channel):
    server.faults.fail_calls("CreateNode", "OVERLOADED")
    server.faults.fail_calls("CreateNode", "UNDETERMINED", after_commit=True)
    for answer, then in (Status.OVERLOADED, Status.SCHEME_ERROR), (Status.UNDETERMINED, Status.SUCCESS):
        assert await call(channel, "CreateNode", path=NODE) == answer
        assert await call(channel, "DescribeNode", path=NODE) == then


async def test_a_call_can_be_slow_or_lose_its_connection(server, channel):
    server.faults.delay_calls("WhoAmI", 0.05)
    server.faults.fail_calls("WhoAmI", "CONNECTION_LOST", times=None)
    began = time.monotonic()
    await call(channel, "WhoAmI")
    assert time.monotonic() - began >= 0.05
    with pytest.raises(grpc.aio.AioRpcError, match="UNAVAILABLE"):
        await call(channel, "WhoAmI")
    server.faults.lift_all()
    assert await call(channel, "WhoAmI") == Status.SUCCESS


async def test_a_stream_can_fail_as_it_opens(server, channel):
    make_feed(server)
    server.faults.fail_calls("StreamRead", "UNAVAILABLE")
    assert await Reader(channel, "StreamRead").failure() == Status.UNAVAILABLE


async def test_a_misspelt_fault_is_refused_and_not_left_to_wait_for_ever(server):
    with pytest.raises(ValueError, match="DescribeTabel"):
        server.faults.fail_calls("DescribeTabel", "UNAVAILABLE")
    with pytest.raises(ValueError, match="ABORT"):
        server.faults.fail_queries("", "ABORT")
