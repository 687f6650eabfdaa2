"""The commands for a delivery alone: delivery restart and delivery remove."""

import click

from materializer import Config, Materializer
from materializer.cli.options import with_config
from materializer.cli.questions import agrees, can_ask
from materializer.store.deliveries import NAME_PREFIX


def _check_can_ask(_context: click.Context, _: click.Parameter, yes: bool) -> bool:
    if not (yes or can_ask()):
        raise click.UsageError("There is no terminal to ask on: pass --yes.")
    return yes


_name_argument = click.argument("name", callback=lambda _context, _, name: name.removeprefix(NAME_PREFIX))
_yes_option = click.option("--yes", is_flag=True, callback=_check_can_ask, help="Do not ask.")


@click.group()
def delivery() -> None:
    """Start a delivery again, or remove it.

    `status` lists deliveries. `pause`, `resume` and `parked` take one as delivery:NAME.
    """


@delivery.command()
@_name_argument
@_yes_option
@with_config()
async def restart(config: Config, name: str, yes: bool) -> int:
    """Have every row handed over again. It does not wait for those rows."""
    if not (yes or agrees(f"If the delivery {name} has an on_reset, its receiver is emptied first. Go on?")):
        return 1
    await Materializer(config).restart_delivery(name)
    click.echo(f"The delivery {name} starts again from the beginning. `materializer status` shows how far it is.")
    return 0


@delivery.command()
@_name_argument
@_yes_option
@with_config()
async def remove(config: Config, name: str, yes: bool) -> int:
    """Stop a delivery wherever it runs, and remove its consumer and its state."""
    if not (yes or agrees(f"The receiver of the delivery {name} will get no more changes. Go on?")):
        return 1
    await Materializer(config).remove_delivery(name)
    click.echo(f"The delivery {name} is removed. A process that starts with it in its code makes it anew.")
    return 0


COMMANDS = (delivery,)
