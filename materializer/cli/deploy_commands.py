"""The commands that deploy a file: plan and apply."""

import asyncio

import attrs
import click

from materializer import Config, Materializer
from materializer.cli.formatting import print_json
from materializer.cli.options import json_option, with_config
from materializer.cli.progress import progress_bar
from materializer.cli.questions import agrees, can_ask
from materializer.operations.apply_wait import ApplyProgress
from materializer.operations.plan_model import Action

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


@click.command()
@click.option("--prune", is_flag=True, help="Also drop the views that are left over, with their tables.")
@_rollback_option
@click.option("--detach", is_flag=True, help="Leave the fills and rebuilds to the handlers' owners.")
@click.option("--yes", is_flag=True, help="Prune without asking.")
@with_config()
async def apply(config: Config, prune: bool, allow_rollback: bool, detach: bool, yes: bool) -> int:
    """Deploy the definitions: create, change, rebuild and move views as `plan` says.

    It is safe to repeat, also after a kill. A retired file changes nothing.
    """
    engine = Materializer(config)
    if prune and not yes:
        if not can_ask():
            click.echo("error: --prune drops tables, and there is no terminal to ask on: pass --yes", err=True)
            return 2
        left_over = (await engine.plan(allow_rollback=allow_rollback)).left_over
        if left_over and not agrees(f"Drop {', '.join(left_over)}, with all their rows?"):
            click.echo("Nothing was changed.", err=True)
            return 1
        prune = bool(left_over)
    with progress_bar("Applying") as bar:

        def progress(report: ApplyProgress) -> None:
            if report.rows_total:
                bar.show(report.rows_done, report.rows_total, report.eta_seconds, f"{report.view}: {report.phase}")

        try:
            done = await engine.apply(wait=not detach, prune=prune, allow_rollback=allow_rollback, progress=progress)
        except asyncio.CancelledError:
            click.echo("What was deployed stays so: run `materializer apply` again to finish.", err=True)
            raise
    click.echo(done)
    if prune and done.left_over:
        click.echo(f"Dropped {', '.join(done.left_over)}.")
    if done.handlers or any(each.action not in (Action.NOTHING, Action.LEFT_OVER) for each in done.changes):
        click.echo("Deployed. Fills and rebuilds are left to the handlers' owners." if detach else "Deployed.")
    return 0


COMMANDS = (plan, apply)
