"""The commands that run until they are stopped: run and dev-server."""

import contextlib
import logging
from collections.abc import Iterator

import anyio
import click
import prometheus_client

from materializer import Config, Materializer, MaterializerError
from materializer.cli.health import HEALTH_VARIABLE, serving_health, why_unbound
from materializer.cli.shell import execute, seconds, start_logging, with_config

log = logging.getLogger("materializer")


@contextlib.contextmanager
def daemon_engine(config: Config) -> Iterator[Materializer]:
    """An engine whose metrics are served, with those of the process, if the configuration asks for that."""
    registry, settings, server = prometheus_client.CollectorRegistry(), config.metrics, None
    if settings.enabled:
        prometheus_client.ProcessCollector(registry=registry)
        prometheus_client.PlatformCollector(registry=registry)
        prometheus_client.GCCollector(registry=registry)
        try:
            server, _ = prometheus_client.start_http_server(settings.port, settings.host, registry)
            log.info("serving metrics on http://%s:%d/metrics", settings.host, server.server_port)
        except (OSError, UnicodeError) as error:
            # A second process on one machine must still be able to stand by.
            log.error("cannot serve metrics on %s:%d: %s", settings.host, settings.port, why_unbound(error))
    try:
        yield Materializer(config, registry=registry)
    finally:
        if server:
            server.shutdown()
            server.server_close()


async def run_daemon(config: Config, health: str | None, *, cluster: bool, handlers: tuple[str, ...] = ()) -> None:
    entered = False

    def is_ready() -> bool:
        return entered and (not cluster or engine.runner_id is not None)

    with daemon_engine(config) as engine:
        running = engine.running_cluster() if cluster else engine.running(handlers or None)
        async with serving_health(health, is_ready), running:
            entered = True
            await anyio.sleep_forever()


@click.command()
@click.argument("handlers", nargs=-1, metavar="[HANDLER]...")
@click.option("--cluster", is_flag=True, help="Share the jobs of `jobs start` with other such processes.")
@click.option("--health", metavar="[HOST:]PORT", envvar=HEALTH_VARIABLE, help="Serve /livez and /readyz there.")
@with_config(daemon=True)
async def run(config: Config, handlers: tuple[str, ...], cluster: bool, health: str | None) -> None:
    """Keep the views up to date, until SIGTERM or Ctrl-C.

    It runs these handlers, or those of job.handlers, or else all.
    """
    if cluster and handlers:
        raise click.UsageError("With --cluster, choose the handlers with `materializer jobs start`.")
    await run_daemon(config, health, cluster=cluster, handlers=handlers)


@click.command("dev-server")
@click.option("--port", type=click.IntRange(0, 65535), default=2136, show_default=True, help="0 takes a free one.")
@click.option("--data", metavar="DIR", help="Keep the database in this folder, not in memory.")
@click.option(
    "--cdc-delay", type=seconds, metavar="SECONDS", default=0.05, show_default=True, help="Seconds that feeds lag."
)
@click.option("--feed-quota", is_flag=True, help="Limit a feed's partition to 1 MiB/s, as YDB does.")
@click.option("--expire-rows", is_flag=True, help="Delete the rows that have outlived their table's TTL.")
def dev_server(port: int, data: str | None, cdc_delay: float, feed_quota: bool, expire_rows: bool) -> None:
    """Serve a local stand-in for YDB. Not for production.

    It listens on 127.0.0.1, has the database /local, and prints its URL once it is ready.
    """
    from materializer.localdb import LocalServer, StartError  # Other commands should not pay for loading it.

    async def serve() -> None:
        try:
            async with LocalServer(port, data, cdc_delay, feed_quota=feed_quota, expire_rows=expire_rows) as server:
                click.echo(server.url)
                await anyio.sleep_forever()
        except StartError as error:
            raise MaterializerError(str(error)) from None

    start_logging(logging.INFO)
    execute(serve, daemon=True)


COMMANDS = (run, dev_server)
