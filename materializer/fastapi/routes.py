"""The router: health, readiness, status, metrics, and a stream of each replica."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import anyio.to_thread
from fastapi import APIRouter, Header, HTTPException, Response, params
from fastapi.responses import JSONResponse, StreamingResponse

from materializer.engine import Materializer, metrics_of
from materializer.errors import ConfigError, MaterializerError
from materializer.fastapi.reports import metrics_text, status_report
from materializer.fastapi.streams import stream
from materializer.replica import Replica
from materializer.replica.replica import open_follower
from materializer.replica.updates import check_seconds

log = logging.getLogger("materializer.fastapi")

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def router(
    engine: Materializer | None = None,
    *,
    replicas: Mapping[str, Replica[Any]] | None = None,
    views: Iterable[str] = (),
    dependencies: Sequence[params.Depends] = (),
    ready_lag: float | None = 30,
    stream_seconds: float | None = 60,
) -> APIRouter:
    """Makes the routes `/health`, `/ready`, `/status`, `/metrics` and `/replicas/{name}`.

    Its engine and replicas must be in the app's `lifespan`.

    Args:
        engine: The engine to report on.
        replicas: The replicas to stream, by the name that they get in the URL.
        views: Views to show in status and metrics, with their deliveries, besides those of the replicas.
        dependencies: Guards, such as `[Depends(auth)]`, for every route but `/health` and `/ready`. To guard those two
            as well, pass the guards to `include_router`.
        ready_lag: The app is not ready while a replica lags by more seconds than this. With `None`, an outage of the
            database never takes the app out of service.
        stream_seconds: A stream ends after so long and its client resumes, which runs the guards again. `None` never
            ends it.

    Returns:
        A router for `app.include_router`.
    """
    if not isinstance(engine, Materializer | None):
        raise ConfigError(f"router takes a Materializer, not {engine!r}")
    if not isinstance(replicas, Mapping | None) or isinstance(replicas, Replica):
        raise ConfigError("replicas= takes a dict, such as {'orders': engine.replica('order_list')}")
    given = dict(replicas or {})
    if wrong := [name for name, each in given.items() if not isinstance(name, str) or not isinstance(each, Replica)]:
        raise ConfigError(f"replicas= takes names and replicas, which its entry {wrong[0]!r} is not")
    check_seconds("ready_lag", ready_lag)
    check_seconds("stream_seconds", stream_seconds)
    # As a list: the first route would use up an iterator, and leave the others unguarded.
    guards = list(dependencies) if isinstance(dependencies, Iterable) else None
    if guards is None or not all(isinstance(each, params.Depends) for each in guards):
        raise ConfigError("dependencies= takes a list such as [Depends(auth)]")
    shown = {*([views] if isinstance(views, str) else views), *(each.name for each in given.values())}
    routes = APIRouter()

    @routes.get("/health")
    async def health() -> dict[str, bool]:
        """The process serves requests. A restart would mend no fault of the database, so none shows here."""
        return {"ok": True}

    @routes.get("/ready")
    async def ready() -> JSONResponse:
        """Every replica is loaded and fresh enough. A standby is as ready as the owner, and no receiver counts."""
        limit = float("inf") if ready_lag is None else ready_lag
        ok = all(open_follower(each) and (each.lag or 0) <= limit for each in given.values())
        return JSONResponse({"ok": ok}, 200 if ok else 503)

    @routes.get("/status", dependencies=guards)
    async def status() -> dict[str, Any]:
        try:
            return status_report(await engine.status() if engine else None, shown, given)
        except MaterializerError as error:
            log.warning("cannot report the status: %s", error)
            raise HTTPException(503, "The status cannot be read; the log says why") from None

    @routes.get("/metrics", dependencies=guards, response_class=Response)
    async def metrics() -> Response:
        own = metrics_of(engine) if engine else None
        return Response(await anyio.to_thread.run_sync(metrics_text, own, shown, given), media_type=_METRICS_TYPE)

    @routes.get("/replicas/{name:path}", dependencies=guards, response_class=StreamingResponse)
    async def replica(
        name: str, caught_up: bool = False, last_event_id: Annotated[str, Header()] = ""
    ) -> StreamingResponse:
        """Server-sent events: the rows, or what has changed since `Last-Event-ID`, and then each change."""
        if name not in given:
            raise HTTPException(404, "There is no such replica")
        if (follower := open_follower(given[name])) is None:
            raise HTTPException(503, "The replica is not open: it must be in the app's lifespan")
        content = stream(follower, last_event_id, caught_up, stream_seconds)
        return StreamingResponse(content, media_type="text/event-stream", headers=_UNBUFFERED)

    return routes
