"""A small marketplace. Try it with `python demo.py`, or serve it with `uvicorn --factory app:from_environment`."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import api
import store
from export import Export
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from live import Live

from materializer import Config, Materializer
from materializer.fastapi import lifespan, router

HERE = Path(__file__).parent
SMALL_VIEWS = ["product_cards", "sold_out", "seller_revenue", "latest_orders"]


def create_app(config: Config, exports: Path) -> FastAPI:
    engine = Materializer(config)
    # The replicas of the two views of orders only tell open pages when to read again. Each worker holds all their
    # rows, so leave them out of a shop that has millions.
    replicas = {view: engine.replica(view, until_filled=True) for view in SMALL_VIEWS + api.ORDER_VIEWS}
    live = Live(replicas, shown=SMALL_VIEWS)
    delivery = engine.delivering("order_documents", Export(exports).store, name="export")

    @contextlib.asynccontextmanager
    async def resources(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        """Opens a pool. The routes find what this yields in `request.state`."""
        async with store.open_pool(config.url) as pool:
            yield {"pool": pool, "engine": engine, "replicas": replicas}

    app = FastAPI(
        title="Marketplace",
        # apply=True deploys the views and the feeds of their replicas, which is safe in every worker.
        lifespan=lifespan(resources, engine, delivery, *replicas.values(), live.watching, apply=True),
        exception_handlers={store.NotFound: not_found, store.Conflict: conflict, RequestValidationError: invalid},
        docs_url=None,  # FastAPI's two pages of docs load their scripts from another host.
        redoc_url=None,
    )
    app.state.live = live
    app.include_router(api.routes)
    # Probes, status, metrics and the catalogue as a stream. A real shop guards them with dependencies=[...].
    streamed = {"products": replicas["product_cards"]}
    app.include_router(router(engine, replicas=streamed, views=list(replicas)), prefix="/views")
    app.mount("/static", StaticFiles(directory=HERE / "static"))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(HERE / "static/index.html", headers={"Content-Security-Policy": "default-src 'self'"})

    @app.get("/events")
    async def events() -> StreamingResponse:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(live.events(), media_type="text/event-stream", headers=unbuffered)

    return app


def from_environment() -> FastAPI:
    """The app on the database of materializer.toml, or on that of MATERIALIZER_URL, as for the commands."""
    config = Config.load(HERE / "materializer.toml")
    if "MATERIALIZER_URL" in os.environ:
        config = config.replace(url=os.environ["MATERIALIZER_URL"])
    return create_app(config, Path(os.environ.get("SHOP_EXPORTS", "exports")))


async def not_found(request: Request, error: store.NotFound) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404)


async def conflict(request: Request, error: store.Conflict) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409)


async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    """One sentence, as for the other errors. FastAPI's own answer repeats the input, which may not fit in JSON."""
    faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
    return JSONResponse({"detail": "; ".join(faults)}, 422)
