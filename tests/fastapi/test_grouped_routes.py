"""A replica of a view that groups, and the routes of an app that serves it."""

from fastapi import FastAPI

from materializer.fastapi import lifespan, router
from tests.fastapi.support import listening, serving
from tests.operations.grouped import BY_STATUS, plain
from tests.shop import set_status, stock


async def test_an_app_serves_the_groups_as_they_change(world):
    await stock(world)
    engine = world.engine(plain(v=BY_STATUS))
    await engine.apply()
    await engine.setup_replica("v")
    rows = engine.replica("v")
    app = FastAPI(lifespan=lifespan(engine, rows))
    app.include_router(router(engine, replicas={"v": rows}, views=["v"]))
    async with serving(app) as http, listening(http, "/replicas/v") as following:
        await following()
        await world.sql("UPDATE orders SET status = NULL WHERE id > 0")
        await set_status(world, 0, "paid")
        await engine.caught_up()
        await rows.caught_up()
        assert {key: row["n"] for key, row in rows.items()} == {(None,): 9, ("paid",): 1}
        assert await following()
        for route in ("/health", "/ready", "/status", "/metrics"):
            response = await http.get(route)
            assert response.status_code == 200 and "helpers" not in response.text
