"""The commands that deploy a file: plan and apply."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

import attrs
import click

from materializer import Config, Materializer
from materializer.cli.formatting import echo, print_json
from materializer.cli.options import json_option, with_config
from materializer.cli.progress import progress_bar
from materializer.cli.questions import agrees, can_ask
from materializer.cli.schema_option import SchemaCommand, with_config_or_schema
from materializer.operations.apply_wait import ApplyProgress
from materializer.operations.plan_model import Action, plan_text

_rollback_option = click.option("--allow-rollback", is_flag=True, help="Go back to this file even if it was replaced.")


def _in_full_if_verbose(body: Callable[..., None]) -> Callable[..., None]:
    """Passes `-v` on as `in_full`, since `with_config` keeps it for the log."""

    @functools.wraps(body)
    def passing(**options: Any) -> None:
        body(**options, in_full=options["verbose"])

    return passing


def _needs_schema(context: click.Context, option: click.Parameter, value: object) -> object:
    if value not in (None, False) and not context.params.get("schema"):
        raise click.UsageError(f"--{option.name} goes with --schema. A database knows what is deployed in it.")
    return value


def _previous_config(config: Config, previous: str) -> Config:
    """A whole configuration has its own view settings. Definitions alone are read with the present ones."""
    if previous.lower().endswith((".toml", ".xml")):
        return Config.load(previous, secrets=False)
    return config.replace(definitions_file=previous)


@click.command(cls=SchemaCommand)
@click.option("--check", is_flag=True, help="Exit with 1 if anything would change, or the file was replaced.")
@_rollback_option
@click.option("--previous", metavar="PATH", callback=_needs_schema, help="With --schema: the deployed file or folder.")
@click.option(
    "--since",
    metavar="MIGRATION",
    callback=_needs_schema,
    help="With --previous: the first migration since that deploy.",
)
@click.option(
    "--strict",
    is_flag=True,
    callback=_needs_schema,
    help="With --previous: fail if a new migration would block a deployed view.",
)
@json_option
@_in_full_if_verbose
@with_config_or_schema
async def plan(
    config: Config,
    schema: tuple[str, ...],
    check: bool,
    allow_rollback: bool,
    previous: str | None,
    since: str | None,
    strict: bool,
    as_json: bool,
    in_full: bool,
) -> int:
    """Show what `apply` would do to each view, and why. It changes nothing."""
    if strict and not previous:
        raise click.UsageError("--strict goes with --previous, which says what is deployed.")
    if schema:
        from materializer.testing.plans import plan_offline  # Other commands should not pay for the local server.

        deployed = _previous_config(config, previous) if previous else None
        found = await plan_offline(config, schema, deployed, since, strict=strict)
    else:
        found = await Materializer(config).plan(allow_rollback=allow_rollback)
    if as_json:
        fields = attrs.asdict(found, recurse=False, filter=lambda field, _: not field.name.startswith("_"))
        print_json({"ok": found.ok, "has_changes": found.has_changes, **fields})
    else:
        echo(plan_text(found, in_full=in_full))
    differs = found.has_changes or bool(found.retired)
    return 1 if not found.ok or (check and differs) else 0


@click.command()
@click.option("--prune", is_flag=True, help="Also drop the views that are left over, with their tables.")
@_rollback_option
@click.option("--detach", is_flag=True, help="Leave the fills and rebuilds to the handlers' owners.")
@click.option("--yes", is_flag=True, help="Prune without asking.")
@_in_full_if_verbose
@with_config()
async def apply(config: Config, prune: bool, allow_rollback: bool, detach: bool, yes: bool, in_full: bool) -> int:
    """Deploy the definitions: create, change, rebuild and move views as `plan` says.

    It is safe to repeat, also after a kill. A file that a later deploy has replaced changes nothing.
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
    echo(plan_text(done, in_full=in_full))
    if prune and done.left_over:
        click.echo(f"Dropped {', '.join(done.left_over)}.")
    if done.handlers or any(each.action not in (Action.NOTHING, Action.LEFT_OVER) for each in done.changes):
        click.echo("Deployed. Fills and rebuilds are left to the handlers' owners." if detach else "Deployed.")
    return 0 if done.ok or detach else 1


COMMANDS = (plan, apply)
