"""The commands that choose what a cluster runs: `materializer jobs ...`."""

import functools
from collections.abc import Awaitable, Callable, Iterable

import click

from materializer import Config, ConfigError, Materializer
from materializer.cli.execution import for_each
from materializer.cli.formatting import echo, print_json, wide_console
from materializer.cli.options import json_option, with_config
from materializer.cli.status_display import render_cluster
from materializer.cluster.settings import as_object
from materializer.cluster.status import Cluster, JobStatus

_no_wait_option = click.option("--no-wait", is_flag=True, help="Return once the request is stored.")


async def _change_each(names: Iterable[str], change: Callable[[str], Awaitable[JobStatus]], prefix: str = "") -> int:
    """Changes each job and prints its new state, after `prefix`. Returns the exit status."""

    async def change_one(name: str) -> None:
        job = await change(name)
        place = f" on {', '.join(job.runners)}" if job.runners else ""
        detail = f": {job.detail}" if job.detail else ""
        echo(f"{job.name} is {prefix}{job.state}{place}{detail}")

    return await for_each(names, change_one)


@click.group()
def jobs() -> None:
    """Choose what the processes of `run --cluster` run."""


@jobs.command("list")
@json_option
@with_config()
async def list_jobs(config: Config, as_json: bool) -> None:
    """Show the jobs, the runners, and which runs where."""
    cluster = await Materializer(config).jobs()
    if as_json:
        print_json(cluster)
    else:
        wide_console().print("There are no jobs and no runners." if cluster == Cluster() else render_cluster(cluster))


@jobs.command()
@click.argument("names", nargs=-1, metavar="[JOB]...")
@click.option("--settings", metavar="JSON", help="""Replace its own settings, as in '{"applyThreads": 8}'.""")
@click.option("--copies", type=click.IntRange(1), metavar="N", help="Share its work among N runners.")
@_no_wait_option
@with_config()
async def start(config: Config, names: tuple[str, ...], settings: str | None, copies: int | None, no_wait: bool) -> int:
    """Have the cluster run these handlers, or else all."""
    engine = Materializer(config)
    fields = None if settings is None else as_object(settings, "--settings")
    if not names and not config.has_definitions:
        raise ConfigError("Name the jobs, or pass --definitions to start every handler")
    change = functools.partial(engine.start_job, settings=fields, copies=copies, wait=not no_wait)
    return await _change_each(names or (await engine.parse()).handlers, change)


@jobs.command()
@click.argument("names", nargs=-1, required=True, metavar="JOB...")
@_no_wait_option
@with_config()
async def stop(config: Config, names: tuple[str, ...], no_wait: bool) -> int:
    """Stop jobs, and keep their settings."""
    return await _change_each(names, functools.partial(Materializer(config).stop_job, wait=not no_wait))


@jobs.command()
@click.argument("names", nargs=-1, required=True, metavar="JOB...")
@_no_wait_option
@with_config()
async def remove(config: Config, names: tuple[str, ...], no_wait: bool) -> int:
    """Stop jobs and forget them. Their views and consumers stay."""
    change = functools.partial(Materializer(config).remove_job, wait=not no_wait)
    return await _change_each(names, change, "removed, and ")


COMMANDS = (jobs,)
