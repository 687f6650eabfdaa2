"""The commands for whoever is on call: status, pause, resume and parked."""

import contextlib
import time
from collections.abc import Iterator

import anyio
import attrs
import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from materializer import Config, DatabaseError, Materializer, Status
from materializer.cli.jobs import render_cluster
from materializer.cli.rebuilding import described
from materializer.cli.shell import duration, print_json, with_config
from materializer.cli.tables import plain_table, wide_console
from materializer.operations.status import HandlerStatus, ViewStatus

PARKED_LISTED = 1000
"""The most keys of a view that `Materializer.parked` and `retry_parked` give by default."""

_WATCH_SECONDS = 1
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _scan(view: ViewStatus) -> str | None:
    if (scan := view.scan) is None:
        return None
    return f"{scan.done:,}/{scan.total:,}, ETA {duration(scan.eta_seconds)}" if scan.state == "running" else scan.state


def _view_row(view: ViewStatus) -> list[object]:
    if view.filled is None:
        return [view.name, *["unknown"] * 4]
    verified = f"{duration(time.time() - view.verified_at)} ago" if view.verified_at else "never"
    if view.verify_failed_at:
        verified = f"FAILED {duration(time.time() - view.verify_failed_at)} ago"
    return [view.name, "yes" if view.filled else "no", verified, _scan(view), view.parked]


def _remarks(handler: HandlerStatus) -> Iterator[str]:
    if handler.detail:
        yield f"{handler.name}: {handler.detail}"
    if handler.last_error and handler.last_error not in (handler.detail or ""):
        age = duration(time.time() - (handler.last_error_at or 0))
        yield f"{handler.name}: last error, {age} ago: {handler.last_error}"
    yield from (f"{handler.name}: {text}" for each in handler.inputs for text in (each.error, each.warning) if text)
    for view in handler.views.values():
        waiting = view.scan and view.scan.state == "waiting" and f"a sweep waits, because {view.scan.reason}"
        rebuild = view.rebuild and described(view.rebuild)
        yield from (f"{view.name}: {text}" for text in (view.pending, view.advice, waiting, rebuild) if text)
        yield from (f"{view.name}: parked {each}" for each in view.parked_examples)


def render(status: Status) -> RenderableType:
    if status.error and not status.handlers:
        return Text(f"error: {status.error}")
    handlers = status.handlers.values()
    tables: dict[tuple[str, ...], list[list[object]]] = {
        ("HANDLER", "STATE", "OWNER", "LAG", "TREND", "CAUSE"): [
            [h.name, h.state, h.owner, duration(h.lag_seconds), h.trend, h.cause] for h in handlers
        ],
        ("HANDLER", "INPUT", "LAG", "RECORDS", "RETENTION LEFT"): [
            [h.name, f"{i.table}/{i.feed}", duration(i.lag_seconds), i.records, duration(i.headroom_seconds)]
            for h in handlers
            for i in h.inputs
        ],
        ("VIEW", "FILLED", "VERIFIED", "SCAN", "PARKED"): [_view_row(view) for view in status.views.values()],
    }
    parts: list[RenderableType] = [part for names, rows in tables.items() for part in (plain_table([*names], rows), "")]
    parts.append(render_cluster(status.cluster))
    return Group(*parts, *(Text(line) for handler in handlers for line in _remarks(handler)))


@click.command()
@_JSON
@click.option("--watch", is_flag=True, help="Keep the display up to date until Ctrl-C.")
@with_config()
async def status(config: Config, as_json: bool, watch: bool) -> None:
    """Show each handler's owner and lag, and its views' state."""
    engine, console = Materializer(config), wide_console()

    def show(found: Status) -> None:
        print_json(found) if as_json else console.print(render(found))

    found = await engine.status()
    if not watch:
        return show(found)
    on_screen = console.is_terminal and not as_json
    with Live(console=console, auto_refresh=False) if on_screen else contextlib.nullcontext() as live:
        while True:
            if live:
                live.update(render(found), refresh=True)
            else:
                show(found)
            await anyio.sleep(_WATCH_SECONDS)
            try:
                found = await engine.status()
            except DatabaseError as error:
                found = attrs.evolve(found, handlers={}, error=str(error))


@click.command()
@click.argument("handler")
@with_config()
async def pause(config: Config, handler: str) -> None:
    """Stop a handler's work, wherever it runs and across restarts."""
    await Materializer(config).pause(handler)
    click.echo(f"{handler} is paused")


@click.command()
@click.argument("handler")
@with_config()
async def resume(config: Config, handler: str) -> None:
    """Let a paused handler go on."""
    await Materializer(config).resume(handler)
    click.echo(f"{handler} is resumed")


@click.command()
@click.argument("views", nargs=-1, metavar="[VIEW]...")
@click.option("--retry", is_flag=True, help="Try them again first.")
@_JSON
@with_config()
async def parked(config: Config, views: tuple[str, ...], retry: bool, as_json: bool) -> int:
    """List the keys whose rows cannot be written. The status is 1 if there are any."""
    engine, keys = Materializer(config), []
    for view in views or dict.fromkeys(key.view for key in await engine.parked(limit=1)):
        keys += (found := await (engine.retry_parked(view) if retry else engine.parked(view)))
        if len(found) >= PARKED_LISTED:
            click.echo(f"{view}: at most {PARKED_LISTED:,} keys are listed; `materializer status` counts all", err=True)
    if as_json:
        print_json(keys)
    else:
        click.echo("\n".join(f"{key.view} {key}" for key in keys) or "No key is parked.")
    return bool(keys)


COMMANDS = (status, pause, resume, parked)
