"""The command that removes views: drop."""

import click

from materializer import Config, Materializer
from materializer.cli.formatting import echo
from materializer.cli.options import with_config
from materializer.cli.questions import agrees, can_ask


def _check_can_ask(context: click.Context, _: click.Parameter, yes: bool) -> bool:
    if not (yes or context.params.get("dry_run") or can_ask()):
        raise click.UsageError("There is no terminal to ask on: pass --yes, or --dry-run to see what would be removed.")
    return yes


@click.command()
@click.argument("views", metavar="VIEW...", nargs=-1, required=True)
@click.option("--keep-table", is_flag=True, help="Leave the view's table, which nobody then keeps up to date.")
@click.option("--dry-run", is_flag=True, is_eager=True, help="Print what would be removed, and remove nothing.")
@click.option("--yes", is_flag=True, callback=_check_can_ask, help="Do not ask.")
@with_config()
async def drop(config: Config, views: tuple[str, ...], keep_table: bool, dry_run: bool, yes: bool) -> int:
    """Remove views, with their tables and what was made only for them.

    It shows what it will do, and asks first. After a kill, the same command finishes the work.
    """
    engine = Materializer(config)
    if not (yes or dry_run):
        planned = await engine.drop(views, keep_table=keep_table, dry_run=True)
        echo(planned, err=bool(planned.views))
        if not planned.views:
            return 0
        if not agrees("Go on?"):
            click.echo("Nothing was dropped.", err=True)
            return 1
    echo(await engine.drop(views, keep_table=keep_table, dry_run=dry_run))
    return 0


COMMANDS = (drop,)
