"""The engine as a process of its own, with its metrics and health checks served."""

import contextlib
import logging
from collections.abc import Iterator

import anyio
import prometheus_client

from materializer import Config, Materializer
from materializer.cli.health_server import serving_health, why_cannot_listen

log = logging.getLogger("materializer")


@contextlib.contextmanager
def daemon_engine(config: Config) -> Iterator[Materializer]:
    """An engine whose metrics are served, with those of the process, if the configuration asks for that."""
    registry = prometheus_client.CollectorRegistry()
    settings = config.metrics
    server = None
    if settings.enabled:
        prometheus_client.ProcessCollector(registry=registry)
        prometheus_client.PlatformCollector(registry=registry)
        prometheus_client.GCCollector(registry=registry)
        try:
            server, _ = prometheus_client.start_http_server(settings.port, settings.host, registry)
            log.info("serving metrics on http://%s:%d/metrics", settings.host, server.server_port)
        except (OSError, UnicodeError) as error:
            # A second process on one machine must still be able to stand by.
            log.error("cannot serve metrics on %s:%d: %s", settings.host, settings.port, why_cannot_listen(error))
    try:
        yield Materializer(config, registry=registry)
    finally:
        if server:
            server.shutdown()
            server.server_close()


async def run_daemon(
    config: Config, health: str | None, *, cluster: bool, handlers: tuple[str, ...] = (), allow_blocked: bool = False
) -> None:
    """Runs the handlers, or a runner of the cluster, until it is cancelled. `health` is the checks' address."""
    started = False

    def is_ready() -> bool:
        return started and (not cluster or engine.runner_id is not None)

    with daemon_engine(config) as engine:
        running = engine.running_cluster() if cluster else engine.running(handlers or None, allow_blocked=allow_blocked)
        async with serving_health(health, is_ready), running:
            started = True
            await anyio.sleep_forever()
