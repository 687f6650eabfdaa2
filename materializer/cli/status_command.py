"""The command that shows what is running: status."""

import contextlib
import time

import anyio
import attrs
import click
from rich.console import Console
from rich.live import Live

from materializer import Config, DatabaseError, Materializer, Status
from materializer.cli.formatting import print_json, wide_console
from materializer.cli.options import json_option, with_config
from materializer.cli.status_display import render_status

_WATCH_SECONDS = 1


@click.command()
@json_option
@click.option("--watch", is_flag=True, help="Keep the display up to date until Ctrl-C.")
@with_config()
async def status(config: Config, as_json: bool, watch: bool) -> None:
    """Show each handler's owner and lag, its views' state, and the deliveries."""
    engine = Materializer(config)
    console = wide_console()
    if watch:
        await _watch(engine, console, as_json)
    else:
        _print_status(await engine.status(), console, as_json)


async def _watch(engine: Materializer, console: Console, as_json: bool) -> None:
    """Shows the status again and again. Once it has been read, an error of the database is shown in its place."""
    found = await engine.status()
    on_screen = console.is_terminal and not as_json
    with Live(console=console, auto_refresh=False) if on_screen else contextlib.nullcontext() as live:
        while True:
            if live:
                live.update(render_status(found, time.time()), refresh=True)
            else:
                _print_status(found, console, as_json)
            await anyio.sleep(_WATCH_SECONDS)
            try:
                found = await engine.status()
            except DatabaseError as error:
                found = attrs.evolve(found, handlers={}, deliveries={}, error=str(error))


def _print_status(found: Status, console: Console, as_json: bool) -> None:
    if as_json:
        print_json(found)
    else:
        console.print(render_status(found, time.time()))


COMMANDS = (status,)
