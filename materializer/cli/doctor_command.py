"""The command that tries the user's own server: doctor."""

import collections
import sys

import click

from materializer import Config, DoctorReport, Materializer
from materializer.cli.formatting import plain_table, print_json, wide_console
from materializer.cli.options import json_option, with_config


@click.command()
@json_option
@with_config()
async def doctor(config: Config, as_json: bool) -> int:
    """Try on your server all that the guarantees rest on.

    It takes about a minute, works in a scratch folder that it removes, and changes nothing else.
    """
    if sys.stderr.isatty():
        click.echo("Trying the server, which takes about a minute...", err=True)
    report = await Materializer(config).doctor()
    if as_json:
        print_json(report)
    else:
        _print_table(report)
    return 0 if report.ok else 1


def _print_table(report: DoctorReport) -> None:
    click.echo(f"Server version: {report.version or 'unknown'}\n")
    rows = [[probe.name, probe.outcome, probe.detail] for probe in report.probes]
    wide_console().print(plain_table(["Probe", "Outcome", "Detail"], rows))
    counts = collections.Counter(probe.outcome for probe in report.probes)
    click.echo("\n" + ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))


COMMANDS = (doctor,)
