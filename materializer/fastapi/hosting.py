"""The lifespan that runs an engine and deliveries, and holds replicas for as long as the app serves."""

import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from materializer.delivery.block import Delivering
from materializer.engine import Handlers, Materializer, engine_of
from materializer.errors import ConfigError
from materializer.replica import Replica

Lifespan = Callable[[Any], AbstractAsyncContextManager[Any]]


def lifespan(
    *parts: Materializer | Replica[Any] | Delivering[Any] | Lifespan,
    handlers: Handlers = None,
    allow_blocked: bool = False,
    apply: bool = False,
) -> Lifespan:
    """Makes a lifespan for `FastAPI(lifespan=...)`. Its parts start in the order given, and stop in reverse.

    A part is one of these:

    - A `Materializer`. It runs as in `running()`, which does not wait for a view's first fill. Leave it out of a
    service that only reads replicas.
    - A `Replica`. It is loaded before the app serves.
    - `engine.delivering(...)`. The app serves once its changefeed exists, whatever the receiver does.
    - A lifespan of your own. The state that it yields reaches `request.state`.

    Args:
        *parts: The engines, replicas, deliveries and lifespans.
        handlers: The handlers that the engines run. By default those of `job.handlers`, or else all.
        allow_blocked: Start even if a view does not fit the database. That view is blocked until it does.
        apply: Deploy each engine's definitions with `apply(wait=False)` before it runs, and add the changefeeds that
            the replicas lack, as `setup_replica` does. That is safe in every worker.

    Returns:
        The lifespan.
    """
    for part in parts:
        if not isinstance(part, Materializer | Replica | Delivering) and not callable(part):
            raise ConfigError(
                f"lifespan takes engines, replicas, `engine.delivering(...)` and other lifespans, not {part!r}"
            )
    if handlers is not None and not any(isinstance(part, Materializer) for part in parts):
        raise ConfigError("lifespan was given handlers=, but no Materializer to run them")
    if apply and not any(isinstance(part, Materializer) for part in parts):
        raise ConfigError("lifespan was given apply=True, but no Materializer whose definitions it could deploy")
    names = handlers if handlers is None or isinstance(handlers, str) else list(handlers)
    replicas = [part for part in parts if isinstance(part, Replica)]

    @contextlib.asynccontextmanager
    async def run(app: Any) -> AsyncIterator[dict[str, Any] | None]:
        state: dict[str, Any] = {}
        async with contextlib.AsyncExitStack() as stack:
            for part in parts:
                if isinstance(part, Materializer):
                    if apply:
                        await _deploy(part, replicas)
                    await stack.enter_async_context(part.running(names, allow_blocked=allow_blocked))
                elif isinstance(part, Replica | Delivering):
                    # A table that is no view of ours may be made by any earlier part, so its feed waits until here.
                    if apply and isinstance(part, Replica) and (engine := engine_of(part)):
                        await engine.setup_replica(part.name)
                    await stack.enter_async_context(part)
                else:
                    state.update(await stack.enter_async_context(_own_lifespan(part, app)) or {})
            yield state or None

    return run


async def _deploy(engine: Materializer, replicas: list[Replica[Any]]) -> None:
    """Deploys the views with their replicas' feeds. A handler that was running would start again for a new feed."""
    replicated = {each.name for each in replicas if engine_of(each) is engine}
    for change in (await engine.apply(wait=False)).changes:
        if change.view in replicated:
            await engine.setup_replica(change.view)


def _own_lifespan(part: Lifespan, app: Any) -> AbstractAsyncContextManager[Any]:
    manager = part(app)
    if not hasattr(manager, "__aenter__"):
        raise ConfigError(f"{part!r} is not a lifespan: decorate it with contextlib.asynccontextmanager")
    return manager
