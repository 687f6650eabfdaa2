"""Deliveries in the lifespan and on the routes."""

import contextlib

from fastapi import FastAPI

from materializer.fastapi import lifespan, router
from tests.delivery.support import Index, put, stock
from tests.fastapi.support import serving
from tests.world import until


async def test_one_worker_delivers_and_all_stay_ready_while_the_receiver_is_down(world):
    def app_of(index, views):
        engine = world.engine()
        app = FastAPI(lifespan=lifespan(engine.delivering("t", index, name="search")))
        app.include_router(router(engine, views=views))
        return app

    async def shows_the_outage():
        return (await standby.get("/status")).json()["deliveries"]["search"]["cause"] == "receiver down"

    world.tune(jobs={"report": 0.2})
    await stock(world, 3)
    first, second = Index(), Index()
    async with contextlib.AsyncExitStack() as first_worker:
        owner = await first_worker.enter_async_context(serving(app_of(first, [])))
        await first.comes_to_equal(world)
        async with serving(app_of(second, ["t"])) as standby:
            first.down = True
            await put(world, 1, "new")
            await until(shows_the_outage)
            for worker in (owner, standby):
                assert [(await worker.get(path)).status_code for path in ("/health", "/ready")] == [200, 200]
            assert "it is down" not in (await standby.get("/status")).text
            assert (await owner.get("/status")).json()["deliveries"] == {}
            assert 'ydbmv_delivery_changes_total{delivery="search"' in (await standby.get("/metrics")).text
            assert second.calls == []
            await first_worker.aclose()
            await until(lambda: second.rows.get((1,)) == {"id": 1, "name": "new"})
