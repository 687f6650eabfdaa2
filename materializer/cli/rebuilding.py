"""`materializer rebuild ...`"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import click

from materializer import Config, Materializer, MaterializerError
from materializer.cli.progress import progress_bar
from materializer.cli.shell import duration, with_config
from materializer.errors import counted
from materializer.store.rebuild_status import RebuildStatus
from materializer.tasks import gather

_VIEWS = click.argument("views", nargs=-1, required=True, metavar="VIEW...")
_RATE = click.option("--rate", type=click.IntRange(1), metavar="N", help="Rows a second.")
_FEEDS = click.option(
    "--recreate-feeds", is_flag=True, help="Drop the view's changefeeds for the swap, and add them again."
)


def _scheduling(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--window", metavar="TIMES", help="Work only then: 01:00-05:00 (UTC), '22:00-06:00 Europe/Berlin'."
        ),
        click.option("--duration", metavar="TIME", help="Stop after this long, such as 2h, until `rebuild resume`."),
        _RATE,
        click.option("--priority", type=int, metavar="N", help="Higher ones leave the queue first."),
    ):
        command = option(command)
    return command


def described(status: RebuildStatus) -> str:
    parts = [f"rebuild {status.phase}"]
    if status.is_active and status.rows_total:
        parts.append(f"{status.rows_done:,} of about {status.rows_total:,} rows")
    if status.rate:
        parts.append(f"{status.rate:,.0f} a second, ETA {duration(status.eta_seconds)}")
    if status.old_tables and not status.is_active:
        parts.append(f"{' and '.join(status.old_tables)} kept until `rebuild drop-old`")
    return ", ".join(filter(None, [*parts, status.waiting, status.error]))


async def _follow(views: Sequence[str], call: Callable[..., Awaitable[RebuildStatus]]) -> int:
    """Makes the call for all the views at once. One that fails does not stop the others."""
    told: dict[str, str | None] = {}
    with progress_bar("Rebuilding") as show:

        def progress(status: RebuildStatus) -> None:
            waiting = None if status.rate else status.waiting
            if waiting and waiting != told.get(status.view):
                click.echo(f"{status.view}: {waiting}", err=True)
            told[status.view] = waiting
            if status.rows_total and (status.rate or len(views) == 1):
                show(status.rows_done, status.rows_total, status.eta_seconds, f"{status.view}: {status.phase}")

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
            click.echo(f"{each.view}: {described(each)}")
        else:
            click.echo(f"error: {each}", err=True)
    return not all(isinstance(each, RebuildStatus) and each.phase != "cancelled" for each in outcomes)


@click.group()
def rebuild() -> None:
    """Change a view's definition, key or partitioning with no gap for its readers."""


@rebuild.command()
@_VIEWS
@_scheduling
@click.option("--hold", is_flag=True, help="Stop before the swap, until `rebuild swap`.")
@_FEEDS
@click.option("--detach", is_flag=True, help="Return once it is queued.")
@click.option("--dry-run", is_flag=True, help="Show what would change, the DDL and the space needed.")
@with_config()
async def start(config: Config, views: tuple[str, ...], detach: bool, dry_run: bool, **options: Any) -> int:
    """Build these views anew from the configured definitions, and swap them in."""
    engine = Materializer(config)
    for plan in [
        await engine.plan_rebuild(view, recreate_feeds=options["recreate_feeds"]) for view in views if dry_run
    ]:
        lines = [*(plan.changes or ["nothing changes but the table"]), *(f"warning: {each}" for each in plan.warnings)]
        space = f"{plan.extra_bytes / 2**20:,.1f} MiB for a second copy of about {counted(plan.estimated_rows, 'row')}"
        comments = [f"-- {plan.view}: {' '.join(line.split())}" for line in (*lines, f"extra space: {space}")]
        click.echo("\n".join([*comments, *plan.statements]))
    if dry_run:
        return 0
    for view in views:
        status = await engine.rebuild(view, wait=False, **options)
        if detach:
            click.echo(f"{view}: {described(status)}")
    return 0 if detach else await _follow(views, engine.wait_for_rebuild)


@rebuild.command()
@_VIEWS
@_scheduling
@with_config()
async def resume(config: Config, views: tuple[str, ...], **options: Any) -> int:
    """Go on after a pause or a duration, or change a rebuild's schedule."""
    engine = Materializer(config)
    return await _follow(views, lambda view, progress: engine.resume_rebuild(view, progress=progress, **options))


@rebuild.command()
@_VIEWS
@_RATE
@_FEEDS
@with_config()
async def rollback(config: Config, views: tuple[str, ...], **options: Any) -> int:
    """Catch the old table up, and swap it back."""
    engine = Materializer(config)
    return await _follow(views, lambda view, progress: engine.rollback_rebuild(view, progress=progress, **options))


def _simple(
    name: str, summary: str, call: Callable[[Materializer, str], Awaitable[RebuildStatus]], unwanted: str = ""
) -> None:
    """The command fails if a rebuild ends in the `unwanted` phase, because another command came first."""

    @rebuild.command(name, help=summary)
    @_VIEWS
    @with_config()
    async def command(config: Config, views: tuple[str, ...]) -> int:
        engine, phases = Materializer(config), set()
        for view in views:
            status = await call(engine, view)
            click.echo(f"{view}: {described(status)}")
            phases.add(status.phase)
        return unwanted in phases


_simple("pause", "Stop the copying and the verifying, and keep the place.", Materializer.pause_rebuild)
_simple("cancel", "Give up, and drop the new table.", Materializer.cancel_rebuild, "done")
_simple("swap", "Swap in a table that --hold has kept waiting.", Materializer.swap_rebuild, "cancelled")


@rebuild.command("drop-old")
@_VIEWS
@with_config()
async def drop_old(config: Config, views: tuple[str, ...]) -> None:
    """Drop the tables that swaps have put aside."""
    engine = Materializer(config)
    for view in views:
        click.echo(f"{view}: dropped {', '.join(await engine.drop_old_tables(view)) or 'nothing'}")


COMMANDS = (rebuild,)
