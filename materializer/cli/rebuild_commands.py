"""The commands that start and steer rebuilds: `materializer rebuild ...`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import click

from materializer import Config, Materializer, MaterializerError, RebuildPlan
from materializer.cli.formatting import echo
from materializer.cli.options import with_config
from materializer.cli.progress import progress_bar
from materializer.cli.status_display import rebuild_summary
from materializer.errors import counted
from materializer.store.rebuild_status import RebuildStatus
from materializer.tasks import gather

_views_argument = click.argument("views", nargs=-1, required=True, metavar="VIEW...")
_rate_option = click.option("--rate", type=click.IntRange(1), metavar="N", help="Rows a second.")
_feeds_option = click.option(
    "--recreate-feeds", is_flag=True, help="Drop the view's changefeeds for the swap, and add them again."
)


def _schedule_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--window", metavar="TIMES", help="Work only then: 01:00-05:00 (UTC), '22:00-06:00 Europe/Berlin'."
        ),
        click.option("--duration", metavar="TIME", help="Stop after this long, such as 2h, until `rebuild resume`."),
        _rate_option,
        click.option("--priority", type=int, metavar="N", help="Higher ones leave the queue first."),
    ):
        command = option(command)
    return command


async def _run_with_progress(views: Sequence[str], call: Callable[..., Awaitable[RebuildStatus]]) -> int:
    """Makes the call for all the views at once, and returns the exit status. A failure stops no other call."""
    last_waiting: dict[str, str | None] = {}
    with progress_bar("Rebuilding") as bar:

        def progress(status: RebuildStatus) -> None:
            waiting = None if status.rate else status.waiting
            if waiting and waiting != last_waiting.get(status.view):
                echo(f"{status.view}: {waiting}", err=True)
            last_waiting[status.view] = waiting
            if status.rows_total and (status.rate or len(views) == 1):
                bar.show(status.rows_done, status.rows_total, status.eta_seconds, f"{status.view}: {status.phase}")

        async def outcome(view: str) -> RebuildStatus | MaterializerError:
            try:
                return await call(view, progress=progress)
            except MaterializerError as error:
                return error

        try:
            outcomes = await gather(map(outcome, views))
        except asyncio.CancelledError:
            click.echo("The rebuild is not given up: see `rebuild resume` and `rebuild cancel`.", err=True)
            raise
    for each in outcomes:
        if isinstance(each, RebuildStatus):
            echo(f"{each.view}: {rebuild_summary(each)}")
        else:
            echo(f"error: {each}", err=True)
    succeeded = all(isinstance(each, RebuildStatus) and each.phase != "cancelled" for each in outcomes)
    return 0 if succeeded else 1


def _plan_text(plan: RebuildPlan) -> str:
    """The plan's statements, after comments on what would change and on the space needed."""
    changes = plan.changes or ["nothing changes but the table"]
    warnings = [f"warning: {each}" for each in plan.warnings]
    space = f"{plan.extra_bytes / 2**20:,.1f} MiB for a second copy of about {counted(plan.estimated_rows, 'row')}"
    comments = [f"-- {plan.view}: {' '.join(line.split())}" for line in (*changes, *warnings, f"extra space: {space}")]
    return "\n".join([*comments, *plan.statements])


@click.group()
def rebuild() -> None:
    """Change a view's definition, key or partitioning with no gap for its readers."""


@rebuild.command()
@_views_argument
@_schedule_options
@click.option("--hold", is_flag=True, help="Stop before the swap, until `rebuild swap`.")
@_feeds_option
@click.option("--detach", is_flag=True, help="Return once it is queued.")
@click.option("--dry-run", is_flag=True, help="Show what would change, the DDL and the space needed.")
@with_config()
async def start(config: Config, views: tuple[str, ...], detach: bool, dry_run: bool, **options: Any) -> int:
    """Build these views anew from the configured definitions, and swap them in."""
    engine = Materializer(config)
    if dry_run:
        plans = [await engine.plan_rebuild(view, recreate_feeds=options["recreate_feeds"]) for view in views]
        for plan in plans:
            echo(_plan_text(plan))
        return 0
    for view in views:
        status = await engine.rebuild(view, wait=False, **options)
        if detach:
            echo(f"{view}: {rebuild_summary(status)}")
    return 0 if detach else await _run_with_progress(views, engine.wait_for_rebuild)


@rebuild.command()
@_views_argument
@_schedule_options
@with_config()
async def resume(config: Config, views: tuple[str, ...], **options: Any) -> int:
    """Go on after a pause or a duration, or change a rebuild's schedule."""
    engine = Materializer(config)
    return await _run_with_progress(
        views, lambda view, progress: engine.resume_rebuild(view, progress=progress, **options)
    )


@rebuild.command()
@_views_argument
@_rate_option
@_feeds_option
@with_config()
async def rollback(config: Config, views: tuple[str, ...], **options: Any) -> int:
    """Catch the old table up, and swap it back."""
    engine = Materializer(config)
    return await _run_with_progress(
        views, lambda view, progress: engine.rollback_rebuild(view, progress=progress, **options)
    )


def _add_command(
    name: str, summary: str, call: Callable[[Materializer, str], Awaitable[RebuildStatus]], unwanted: str = ""
) -> None:
    """Adds a command that makes one call for each view.

    It fails if a rebuild ends in the `unwanted` phase, because another command came first.
    """

    @rebuild.command(name, help=summary)
    @_views_argument
    @with_config()
    async def command(config: Config, views: tuple[str, ...]) -> int:
        engine = Materializer(config)
        phases: set[str] = set()
        for view in views:
            status = await call(engine, view)
            echo(f"{view}: {rebuild_summary(status)}")
            phases.add(status.phase)
        return 1 if unwanted in phases else 0


_add_command("pause", "Stop the copying and the verifying, and keep the place.", Materializer.pause_rebuild)
_add_command("cancel", "Give up, and drop the new table.", Materializer.cancel_rebuild, unwanted="done")
_add_command("swap", "Swap in a table that --hold has kept waiting.", Materializer.swap_rebuild, unwanted="cancelled")


@rebuild.command("drop-old")
@_views_argument
@with_config()
async def drop_old(config: Config, views: tuple[str, ...]) -> None:
    """Drop the tables that swaps have put aside."""
    engine = Materializer(config)
    for view in views:
        click.echo(f"{view}: dropped {', '.join(await engine.drop_old_tables(view)) or 'nothing'}")


COMMANDS = (rebuild,)
