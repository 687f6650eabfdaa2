"""The command line: a thin shell over `Materializer`."""

import os
import sys

import click

from materializer.cli import (
    checking,
    definitions,
    demo,
    doctor,
    java_form,
    jobs,
    operating,
    rebuilding,
    serving,
    verifying,
)
from materializer.cli.streams import guarded_output

_CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
_EPILOG = f"\b\nThe Java tool's form works too:\n  materializer {java_form.USAGE}"


class _Commands(click.Group):
    """Says where the configuration goes, if it is in another place."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and (flag := args[0].partition("=")[0]) in ("-c", "--config", "--url", "--definitions"):
            ctx.fail(f"Put {flag} after the command's name, as in `materializer status -c CONFIG`.")
        if len(args) == 2 and args[1].lower().endswith((".xml", ".toml")) and os.path.isfile(args[1]):
            ctx.fail(f"Write `materializer COMMAND -c {args[1]}`, or the Java tool's `materializer {args[1]} MODE`.")
        return super().parse_args(ctx, args)


@click.group(cls=_Commands, context_settings=_CONTEXT, epilog=_EPILOG)
@click.version_option(package_name="materializer")
def materializer() -> None:
    """Materialized views for YDB, kept up to date from change feeds."""


for _module in (demo, serving, checking, doctor, definitions, verifying, operating, rebuilding, jobs):
    for _command in _module.COMMANDS:
        materializer.add_command(_command)


def main() -> None:
    arguments = sys.argv[1:]
    is_java_form = arguments and arguments[0] not in materializer.commands and java_form.recognises(arguments)
    with guarded_output():
        (java_form.java_form if is_java_form else materializer)(arguments, prog_name="materializer")
