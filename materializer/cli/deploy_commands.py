"""The commands that deploy a file: plan and apply."""

import attrs
import click

from materializer import Config, Materializer
from materializer.cli.formatting import print_json
from materializer.cli.options import json_option, with_config

_rollback_option = click.option("--allow-rollback", is_flag=True, help="Go back to this file even if it is retired.")


@click.command()
@click.option("--check", is_flag=True, help="Exit with 1 if anything would change.")
@_rollback_option
@json_option
@with_config()
async def plan(config: Config, check: bool, allow_rollback: bool, as_json: bool) -> int:
    """Show what `apply` would do to each view, and why. It changes nothing."""
    found = await Materializer(config).plan(allow_rollback=allow_rollback)
    if as_json:
        print_json({"has_changes": found.has_changes, **attrs.asdict(found, recurse=False)})
    else:
        click.echo(found)
    return 1 if check and found.has_changes else 0


COMMANDS = (plan,)
