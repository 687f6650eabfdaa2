"""Replicas over HTTP."""

import asyncio
import contextlib
import dataclasses
import json
import time

import httpx
import pytest
from fastapi import Depends

from materializer import ConfigError
from materializer.fastapi import http_replica
from materializer.replica import Change, ReplicaError
from materializer.tuning import ReplicaTuning
from tests.fastapi.support import client, serving
from tests.fastapi.test_routes import app_of, guard
from tests.replica.every_type import INSERT, ROW, ROW_KEY, create_every_type, spelled
from tests.replica.support import becomes_its_table, create, put
from tests.shop import ORDERS, stock
from tests.world import until


@dataclasses.dataclass
class Count:
    n: int


async def test_a_second_service_follows_with_no_database(world, monkeypatch):
    world.tune(replicas={"event_rows": 2})
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    await create(world, rows=5)
    app = app_of(world.engine().replica("t"), dependencies=[Depends(guard)], stream_seconds=0.2)
    async with serving(app) as http:
        url, headers = f"{http.base_url}/replicas/t", {"token": "right"}
        with pytest.raises(ReplicaError, match="401 Unauthorized") as raised:
            await http_replica(f"{url}?key=hush", client=http).__aenter__()
        assert "hush" not in str(raised.value)
        with pytest.raises(ReplicaError, match="more than 4 rows"):
            await http_replica(url, client=http, headers=headers, max_rows=4).__aenter__()
        with pytest.raises(ReplicaError, match="not an event stream"):
            await http_replica("/health", client=http).__aenter__()
        async with (
            http_replica(url, headers=headers) as rows,
            http_replica(url, headers=headers, client=http, row_type=Count) as counts,
        ):
            changes = counts.changes()
            await world.sql("DELETE FROM t WHERE id = 0")
            await becomes_its_table(world, rows)
            assert await anext(changes) == Change((0,), Count(0), None)
            with world.faults.hold_feed():
                for n in (7, 8):
                    await put(world, 1, n)
                    await asyncio.gather(rows.sync_rows([1]), counts.caught_up(), counts.caught_up())
                    assert (rows[1]["n"], counts[1]) == (n, Count(n))
            await world.sql("DROP TABLE t")
            await until(lambda: not rows.solid)
            await create(world, "n Int64, id Int64, more Utf8, PRIMARY KEY (n, id)", rows=2)
            await becomes_its_table(world, rows)


async def test_every_type_crosses_http_without_loss(world):
    await create_every_type(world)
    await world.sql(INSERT)
    async with serving(app_of(world.engine().replica("t"))) as http, http_replica("/replicas/t", client=http) as rows:
        assert spelled(rows[ROW_KEY]) == spelled(ROW)
        await world.sql("DELETE FROM t")
        await until(lambda: not len(rows))


async def test_moving_to_a_worker_that_is_behind_takes_no_row_back(world):
    await create(world, rows=1)
    ahead, behind = world.engine().replica("t"), world.engine().replica("t")
    async with serving(app_of(ahead, stream_seconds=0.1)) as first, serving(app_of(behind)) as second:
        port, asked = first.base_url.port, []

        async def balance(request):
            request.url = request.url.copy_with(port=port)
            asked.append(port)

        async with (
            client(first.base_url, event_hooks={"request": [balance]}) as http,
            http_replica("/replicas/t", client=http) as rows,
        ):
            with world.faults.hold_feed():
                await put(world, 0, 1)
                await ahead.sync_rows([0])
                await until(lambda: rows[0]["n"] == 1)
                assert behind[0]["n"] == 0
                changes, port = rows.changes(), second.base_url.port
                await until(
                    lambda: port in asked and rows._follower._clock.startswith(behind._follower.storage.clock.line)
                )
                assert rows[0]["n"] == 1
            await put(world, 0, 2)
            assert await anext(changes) == Change((0,), {"id": 0, "n": 1}, {"id": 0, "n": 2})


def update(previous, clock, n, more=False):
    changed = [{"key": [n], "row": {"n": n}}]
    data = {"previous_clock": previous, "clock": clock, "more": more, "changed": changed, "removed": []}
    return f"event: update\ndata: {json.dumps(data | {'key': {'n': 'Int64'}, 'columns': {'n': 'Int64'}})}\n\n"


def beat(clock, elapsed=0):
    return f"event: heartbeat\ndata: {json.dumps({'clock': clock, 'solid': True, 'lag': 0, 'elapsed': elapsed})}\n\n"


async def test_a_heartbeat_that_was_held_up_on_its_way_vouches_only_for_its_own_time():
    held_up, begun = asyncio.Event(), []

    async def body():
        begun.append(time.monotonic())
        yield (update(None, "a:1", 1) + beat("a:1")).encode()
        await held_up.wait()
        yield (beat("a:1", elapsed=0.001) + update("a:1", "a:2", 2)).encode()
        await asyncio.Event().wait()

    answer = httpx.Response(200, content=body(), headers={"content-type": "text/event-stream"})
    async with (
        client("http://127.0.0.1", transport=httpx.MockTransport(lambda request: answer)) as http,
        http_replica("/t", client=http) as rows,
    ):
        assert rows.filled is None  # These are the heartbeats of the first release.
        await until(lambda: rows.lag > 0.1)
        held_up.set()
        await until(lambda: 2 in rows)
        assert time.monotonic() - begun[0] - 0.01 < rows.lag


@pytest.mark.parametrize(
    "broken",
    [update("a:2", "a:3", 3), beat("a:2"), update("a:1", "a:2", 3, more=True), "event: update\ndata: {\n\n", 503],
    ids=["hole", "lost last update", "cut off", "garbage", "unavailable"],
)
async def test_a_broken_stream_is_resumed_from_the_last_whole_update(broken):
    answers, asked = [update(None, "a:1", 1) + beat("a:1"), broken, update("a:1", "a:4", 4) + beat("a:4")], []

    async def answer(request):
        asked.append((request.headers.get("last-event-id"), rows.solid if asked[1:] else None))
        body = answers.pop(0) if answers else await asyncio.Event().wait()
        if body == 503:
            return httpx.Response(503)
        return httpx.Response(200, text=body, headers={"content-type": "text/event-stream"})

    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(client("http://127.0.0.1", transport=httpx.MockTransport(answer)))
        await stack.enter_async_context(rows := http_replica("/t", client=http))
        await until(lambda: len(asked) == 4)
    assert asked[1:3] == [("a:1", None), ("a:1", False)]
    assert list(rows) == [(1,), (4,)]


async def test_a_server_that_stays_unreachable_is_named():
    def refuse(request):
        raise httpx.ConnectError("refused")

    tuning = ReplicaTuning(opening_seconds=0.05)
    async with client("http://127.0.0.1", transport=httpx.MockTransport(refuse)) as http:
        with pytest.raises(ReplicaError, match="Cannot follow /t: refused"):
            await http_replica("/t", client=http, _tuning=tuning).__aenter__()


async def test_bad_arguments_are_named_and_tokens_are_not():
    url = "http://127.0.0.1/replicas/t"
    for message, call in {
        "must start with http": lambda: http_replica("127.0.0.1/replicas/t"),
        "header token must be one line": lambda: http_replica(url, headers={"token": "hush\n"}),
        "header other must be": lambda: http_replica(url, headers={"other": None}),
        "takes a dict": lambda: http_replica(url, headers="hush"),
        "takes an httpx.AsyncClient": lambda: http_replica(url, client=object()),
    }.items():
        with pytest.raises(ConfigError, match=message) as raised:
            call()
        assert "hush" not in str(raised.value)
    async with client() as http:
        with pytest.raises(ReplicaError, match="check the URL and the headers"):
            await http_replica("/replicas/t", client=http).__aenter__()


async def test_a_second_service_can_wait_for_the_first_fill(world):
    await stock(world)
    engine = world.engine(ORDERS)
    await engine.setup()
    await engine.setup_replica("v")
    async with serving(app_of(world.engine().replica("v"))) as http, http_replica("/replicas/t", client=http) as rows:
        assert (rows.filled, (await http.get("/status")).json()["replicas"]["t"]["filled"]) == (False, False)
        async with engine.running(), http_replica("/replicas/t", client=http, until_filled=True) as whole:
            assert len(whole) == 10
            await rows.until_filled()
            assert (rows.filled, len(rows)) == (True, 10)
