"""The commands that run until they are stopped: run and dev-server."""

import logging

import anyio
import click

from materializer import Config, MaterializerError
from materializer.cli.daemon import run_daemon
from materializer.cli.execution import execute, start_logging
from materializer.cli.health_server import HEALTH_VARIABLE
from materializer.cli.options import parse_seconds, with_config
from materializer.cli.schema_option import SchemaCommand


@click.command()
@click.argument("handlers", nargs=-1, metavar="[HANDLER]...")
@click.option("--cluster", is_flag=True, help="Share the jobs of `jobs start` with other such processes.")
@click.option("--allow-blocked", is_flag=True, help="Start even if a view does not fit, and run the others.")
@click.option("--health", metavar="[HOST:]PORT", envvar=HEALTH_VARIABLE, help="Serve /livez and /readyz there.")
@with_config(daemon=True)
async def run(
    config: Config, handlers: tuple[str, ...], cluster: bool, allow_blocked: bool, health: str | None
) -> None:
    """Keep the views up to date, until SIGTERM or Ctrl-C.

    It runs these handlers, or those of job.handlers, or else all.
    """
    if cluster and handlers:
        raise click.UsageError("With --cluster, choose the handlers with `materializer jobs start`.")
    await run_daemon(config, health, cluster=cluster, handlers=handlers, allow_blocked=allow_blocked)


@click.command("dev-server", cls=SchemaCommand)
@click.option("--port", type=click.IntRange(0, 65535), default=2136, show_default=True, help="0 takes a free one.")
@click.option("--data", metavar="DIR", help="Keep the database in this folder, not in memory.")
@click.option("--schema", multiple=True, metavar="PATH...", help="Run these migration files or folders first.")
@click.option(
    "--cdc-delay",
    type=parse_seconds,
    metavar="SECONDS",
    default=0.05,
    show_default=True,
    help="Seconds that feeds lag.",
)
@click.option("--feed-quota", is_flag=True, help="Limit a feed's partition to 1 MiB/s, as YDB does.")
@click.option("--expire-rows", is_flag=True, help="Delete the rows that have outlived their table's TTL.")
def dev_server(
    port: int, data: str | None, schema: tuple[str, ...], cdc_delay: float, feed_quota: bool, expire_rows: bool
) -> None:
    """Run the local server in place of YDB. Not for production.

    It listens on 127.0.0.1, has the database /local, and prints its URL once it is ready. With --data, --schema
    runs only the migrations that the folder has not had yet.
    """
    from materializer.localdb import StartError  # Other commands should not pay for loading it.
    from materializer.testing import LocalServer

    async def serve() -> None:
        try:
            async with LocalServer(port, data, cdc_delay, feed_quota=feed_quota, expire_rows=expire_rows) as server:
                if schema:
                    await server.migrate(schema)
                click.echo(server.url)
                await anyio.sleep_forever()
        except StartError as error:
            raise MaterializerError(str(error)) from None

    start_logging(logging.INFO)
    execute(serve, daemon=True)


COMMANDS = (run, dev_server)
