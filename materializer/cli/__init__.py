"""The command line: a thin layer over `Materializer`."""

import os
import sys

import click

from materializer.cli import (
    check_commands,
    delivery_commands,
    demo_command,
    deploy_commands,
    doctor_command,
    drop_command,
    handler_commands,
    java_command,
    job_commands,
    query_command,
    rebuild_commands,
    run_commands,
    setup_commands,
    status_command,
    view_commands,
)
from materializer.cli.stdout import guarded_output

_COMMANDS = (
    *check_commands.COMMANDS,
    *delivery_commands.COMMANDS,
    *demo_command.COMMANDS,
    *deploy_commands.COMMANDS,
    *doctor_command.COMMANDS,
    *drop_command.COMMANDS,
    *handler_commands.COMMANDS,
    *job_commands.COMMANDS,
    *query_command.COMMANDS,
    *rebuild_commands.COMMANDS,
    *run_commands.COMMANDS,
    *setup_commands.COMMANDS,
    *status_command.COMMANDS,
    *view_commands.COMMANDS,
)
_CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
_EPILOG = (
    f"\b\nIf you come from ydb-materializer (Java), its command line works too:\n  materializer {java_command.USAGE}"
)


class _MainGroup(click.Group):
    """The group of all commands. If the configuration is named in the wrong place, it says where that goes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and (flag := args[0].partition("=")[0]) in ("-c", "--config", "--url", "--definitions"):
            ctx.fail(f"Put {flag} after the command's name, as in `materializer status -c CONFIG`.")
        if len(args) == 2 and args[1].lower().endswith((".xml", ".toml")) and os.path.isfile(args[1]):
            ctx.fail(f"Write `materializer COMMAND -c {args[1]}`, or the Java tool's `materializer {args[1]} MODE`.")
        return super().parse_args(ctx, args)


@click.group(cls=_MainGroup, commands=_COMMANDS, context_settings=_CONTEXT, epilog=_EPILOG)
@click.version_option(package_name="materializer")
def materializer() -> None:
    """Materialized views for YDB, kept up to date from change feeds."""


def command_for(arguments: list[str]) -> click.Command:
    """The command that reads these arguments: our group, or the Java tool's form."""
    if arguments and arguments[0] not in materializer.commands and java_command.is_java_form(arguments):
        return java_command.java_form
    return materializer


def main() -> None:
    arguments = sys.argv[1:]
    with guarded_output():
        command_for(arguments)(arguments, prog_name="materializer")
