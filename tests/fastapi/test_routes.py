"""The lifespan and the router."""

import contextlib

import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Request

from materializer import ConfigError
from materializer.fastapi import lifespan, router
from tests.fastapi.support import listening, serving
from tests.replica.support import create, put
from tests.shop import JOINED, stock
from tests.world import script, until


def app_of(rows, **options):
    app = FastAPI(lifespan=lifespan(rows))
    app.include_router(router(replicas={"t": rows}, **options))
    return app


def guard(token: str = Header("")):
    if token != "right":
        raise HTTPException(401)


async def test_an_app_with_its_own_lifespan_and_auth_shows_only_the_views_it_was_given(world):
    await stock(world)
    engine, steps = world.engine(script(shown=JOINED, unlisted=JOINED)), []
    rows = engine.replica("shown")

    @contextlib.asynccontextmanager
    async def before(app):
        await engine.setup()
        await engine.setup_replica("shown")
        yield {"greeting": "hello"}
        steps.append(("before", rows.solid))

    @contextlib.asynccontextmanager
    async def after(app):
        steps.append(("after", rows.loaded))
        yield

    app = FastAPI(lifespan=lifespan(before, engine, rows, after))
    app.include_router(router(engine, replicas={"orders": rows}, dependencies=iter([Depends(guard)])), prefix="/mv")

    @app.get("/")
    async def home(request: Request):
        return request.state.greeting

    async with serving(app) as http:
        assert (await http.get("/")).json() == "hello"
        for path, code in {"health": 200, "ready": 200, "status": 401, "metrics": 401, "replicas/orders": 401}.items():
            assert (await http.get(f"/mv/{path}")).status_code == code
        http.headers["token"] = "right"
        for name in ("shown", "unlisted", "customers", "mv/views"):
            assert (await http.get(f"/mv/replicas/{name}")).status_code == 404
        await engine.caught_up()
        await rows.caught_up()

        async def answered():
            report = (await http.get("/mv/status")).json()
            return report if report["database_answers"] else None

        status, metrics = await until(answered), (await http.get("/mv/metrics")).text
        assert (list(status["views"]), status["views"]["shown"]["here"]) == (["shown"], "running")
        assert status["replicas"]["orders"]["rows"] == 10
        assert 'ydbmv_handler_active{handler="h"} 1.0' in metrics and 'target="shown"' in metrics
        assert 'ydbmv_replica_rows{replica="orders"} 10.0' in metrics
        assert "unlisted" not in metrics + str(status)
        assert (await http.get("/openapi.json")).status_code == 200
    assert steps == [("after", True), ("before", False)]
    assert (await engine.status()).handlers["h"].owner is None


async def test_an_outage_ends_readiness_but_not_health(world):
    await create(world, rows=1)
    rows = world.engine().replica("t")
    async with serving(app_of(rows, ready_lag=0.5)) as http, listening(http, "/replicas/t") as following:

        async def readiness_is(code):
            return (await http.get("/ready")).status_code == code

        await world.server.stop()
        await until(lambda: readiness_is(503))
        while (await following("heartbeat"))[1]["solid"]:
            pass
        assert (await http.get("/health")).status_code == 200
        await world.server.start()
        await until(lambda: readiness_is(200))


async def test_a_stream_resumes_from_its_last_event_id(world):
    world.tune(replicas={"event_rows": 2})
    await create(world, rows=3)
    rows = world.engine().replica("t")
    async with serving(app_of(rows)) as http:
        async with listening(http, "/replicas/t") as following:
            (half, first), (last, second) = await following(), await following()
            assert (first["previous_clock"], first["more"], second["more"], last) == (
                None,
                True,
                False,
                second["clock"],
            )
            assert first["changed"] + second["changed"] == [{"key": [n], "row": {"id": n, "n": n}} for n in range(3)]
            assert (first["key"], first["columns"]) == ({"id": "Int64"}, {"id": "Int64", "n": "Int64"})
        await world.sql("DELETE FROM t WHERE id = 0")
        await put(world, 1, 2**60)
        await rows.caught_up()
        async with listening(http, "/replicas/t", last) as following:
            _, missed = await following()
            assert (missed["previous_clock"], missed["removed"]) == (last, [[0]])
            assert missed["changed"] == [{"key": [1], "row": {"id": 1, "n": str(2**60)}}]
            await put(world, 5, 5)
            assert (await following())[1]["previous_clock"] == missed["clock"]
        for unknown in (half, "other:1", f"{last}99", ":", "x:-1", "x:" + "9" * 5000):
            async with listening(http, "/replicas/t", unknown) as following:
                assert (await following())[1]["previous_clock"] is None


async def test_a_replica_that_is_not_in_the_lifespan_is_not_ready(world):
    app = FastAPI()
    app.include_router(router(replicas={"t": world.engine().replica("t")}))
    async with serving(app) as http:
        answers = [await http.get(path) for path in ("/ready", "/replicas/t", "/status", "/metrics")]
        assert [each.status_code for each in answers] == [503, 503, 200, 200]
        assert "lifespan" in answers[1].text


async def test_bad_arguments_are_named(world):
    rows = world.engine().replica("t")
    for message, call in {
        "takes engines, replicas": lambda: lifespan("t"),
        "takes a Materializer": lambda: router(rows),
        "takes a dict": lambda: router(replicas=rows),
        "its entry 't'": lambda: router(replicas={"t": "t"}),
        "no Materializer to run them": lambda: lifespan(rows, handlers="h"),
        "dependencies= takes a list": lambda: router(dependencies=[guard]),
        "stream_seconds must be": lambda: router(stream_seconds=0),
    }.items():
        with pytest.raises(ConfigError, match=message):
            call()
    with pytest.raises(ConfigError, match="asynccontextmanager"):
        await lifespan(lambda app: None)(None).__aenter__()
