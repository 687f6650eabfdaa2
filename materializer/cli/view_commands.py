"""The commands that check and mend a view's rows: verify, scan and parked."""

import math
from typing import Any

import click

from materializer import Config, Materializer, Verification
from materializer.cli.execution import for_each
from materializer.cli.formatting import echo, print_json
from materializer.cli.key_option import KeyCommand, key_options
from materializer.cli.options import json_option, parse_seconds, with_config
from materializer.cli.progress import progress_bar
from materializer.errors import counted
from materializer.store.deliveries import NAME_PREFIX
from materializer.store.parked import ParkedKey

_PARKED_LISTED = 1000
"""The most keys of a view that `Materializer.parked` and `retry_parked` give by default."""

_rate_option = click.option("--rate", type=click.IntRange(1), metavar="N", help="At most this many keys a second.")


def _parse_sample(text: str) -> float | None:
    """The value of `--sample`: a share of the keys, a number of them, or None for every key."""
    refusal = ValueError("give a share such as 0.05 or 5%, or a number of rows")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise refusal from None
    if not 0 < number < math.inf:
        raise refusal
    if not text.endswith("%"):
        return number
    if number > 100:
        raise refusal
    return None if number == 100 else number / 100


@click.command(cls=KeyCommand)
@click.argument("views", nargs=-1, metavar="[VIEW]...")
@click.option("--repair", is_flag=True, help="Mend the rows that differ.")
@_rate_option
@click.option(
    "--sample",
    type=_parse_sample,
    metavar="SHARE",
    help="Check a share of the keys (0.05, 5%), or about so many (1000).",
)
@click.option("--from", "start", metavar="VALUE", help="Begin at this value of the main key's first column.")
@click.option("--to", "end", metavar="VALUE", help="End before this one.")
@key_options("Check only")
@click.option("--restart", is_flag=True, help="Do not resume an interrupted run.")
@click.option(
    "--timeout",
    type=parse_seconds,
    metavar="SECONDS",
    default=600,
    show_default=True,
    help="For each wait on the handler.",
)
@json_option
@with_config()
async def verify(config: Config, views: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Compare these views, or all, with their queries. The status is 1 if any row is left wrong.

    A key or a range that has no row, either in the view or in its query, is an error.
    """
    engine = Materializer(config)
    results: list[Verification] = []

    async def verify_one(view: str) -> int:
        with progress_bar(f"Verifying {view}") as bar:
            result = await engine.verify(view, progress=bar.show, **options)
        results.append(result)
        if not as_json:
            _print_verification(result)
        return 0 if result.ok else 1

    status = await for_each(views or (await engine.status()).views, verify_one)
    if as_json and (results or not status):
        print_json(results)
    return status


def _print_verification(result: Verification) -> None:
    counts = {kind: getattr(result, kind) for kind in ("missing", "stale", "extra", "failed", "repaired")}
    found = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "no differences"
    resumed = " (resumed)" if result.resumed else ""
    click.echo(f"{result.view}: {counted(result.checked, 'row')} checked{resumed}, {found}")
    for example in result.examples:
        click.echo(f"  {example}")
    for note in result.notes:
        echo(f"  note: {note}")


@click.command()
@click.argument("view")
@_rate_option
@click.option("--detach", is_flag=True, help="Return once the scan is stored.")
@click.option("--stop", is_flag=True, help="Stop the view's scan.")
@click.option("--set-rate", type=click.IntRange(1), metavar="N", help="Change the rate of the view's scan.")
@with_config()
async def scan(config: Config, view: str, rate: int | None, detach: bool, stop: bool, set_rate: int | None) -> int:
    """Recompute every row of a view. If nobody runs its handler, this command does meanwhile."""
    engine = Materializer(config)
    starts = bool(rate or detach)
    if (stop and set_rate) or (starts and (stop or set_rate)):
        raise click.UsageError("--stop and --set-rate each stand alone.")
    if stop:
        found = await engine.stop_scan(view)
        click.echo(f"{view}: {'stopped' if found else 'no scan is under way'}")
        return 0
    if set_rate:
        found = await engine.set_scan_rate(view, set_rate)
        click.echo(f"{view}: {'the rate is changed' if found else 'no scan is under way'}")
        return 0 if found else 1
    return await _start_scan(engine, view, rate, detach)


async def _start_scan(engine: Materializer, view: str, rate: int | None, detach: bool) -> int:
    with progress_bar(f"Scanning {view}") as bar:
        await engine.scan(
            view, rate=rate, wait=not detach, progress=lambda now: bar.show(now.done, now.total, now.eta_seconds)
        )
    if detach:
        click.echo(f"{view}: the scan is stored")
        return 0
    keys = await engine.parked(view)
    if not keys:
        click.echo(f"{view}: the scan has finished")
        return 0
    count = counted(len(keys), "key")
    if len(keys) >= _PARKED_LISTED:
        count = f"at least {count}"
    click.echo(f"{view}: the scan has finished, but left {count} parked: see `materializer parked`")
    return 1


@click.command()
@click.argument("views", nargs=-1, metavar="[VIEW]...")
@click.option("--retry", is_flag=True, help="Try them again first.")
@json_option
@with_config()
async def parked(config: Config, views: tuple[str, ...], retry: bool, as_json: bool) -> int:
    """List the keys whose rows cannot be written. The status is 1 if there are any.

    For the keys that a receiver refuses, give delivery:NAME in place of a view. By default it lists both kinds.
    """
    engine = Materializer(config)
    keys: list[ParkedKey] = []
    for view in views or await _views_with_parked_keys(engine):
        found = await (engine.retry_parked(view) if retry else engine.parked(view))
        keys += found
        if len(found) >= _PARKED_LISTED:
            note = f"at most {_PARKED_LISTED:,} keys are listed; `materializer status` counts all"
            click.echo(f"{view}: {note}", err=True)
    if as_json:
        print_json(keys)
    else:
        click.echo("\n".join(f"{_holder(key)} {key}" for key in keys) or "No key is parked.")
    return 1 if keys else 0


async def _views_with_parked_keys(engine: Materializer) -> list[str]:
    return list(dict.fromkeys(map(_holder, await engine.parked(limit=1))))


def _holder(key: ParkedKey) -> str:
    return f"{NAME_PREFIX}{key.delivery}" if key.delivery else key.view


COMMANDS = (verify, scan, parked)
