"""The commands that control a handler or a delivery: pause and resume."""

import click

from materializer import Config, Materializer
from materializer.cli.options import with_config


@click.command()
@click.argument("handler")
@with_config()
async def pause(config: Config, handler: str) -> None:
    """Stop a handler's work, wherever it runs and across restarts.

    For a delivery, give its name, or delivery:NAME if a handler has that name too.
    """
    await Materializer(config).pause(handler)
    click.echo(f"{handler} is paused")


@click.command()
@click.argument("handler")
@with_config()
async def resume(config: Config, handler: str) -> None:
    """Let a paused handler or delivery go on."""
    await Materializer(config).resume(handler)
    click.echo(f"{handler} is resumed")


COMMANDS = (pause, resume)
