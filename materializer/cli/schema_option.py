"""The option `--schema`, with which a command works on migration files and needs no database."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import click

from materializer.cli import execution
from materializer.cli.configuration import LOCAL_FILE, command_config, has_local_file
from materializer.cli.options import AsyncCommand, with_config


class SchemaCommand(click.Command):
    """A command for which `--schema A B` means `--schema A --schema B`, which is all that click knows."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, spread("--schema", args))
        except click.MissingParameter as missing:
            greedy = [each for each in ("--schema", "--key") if any(arg.partition("=")[0] == each for arg in args)]
            if not greedy or not isinstance(missing.param, click.Argument):
                raise
            name = missing.param.human_readable_name
            advice = (
                f"{greedy[0]} takes all the values that follow it, so write `{ctx.command_path} {name} {greedy[0]} ...`"
            )
            raise click.UsageError(f"Missing argument '{name}'. {advice}.", ctx) from None


def spread(option: str, arguments: list[str]) -> list[str]:
    """The arguments, with the option before each further value that follows it. A negative number is a value."""
    found: list[str] = []
    for argument in arguments:
        follows_a_value = found[-2:-1] == [option] or (bool(found) and found[-1].startswith(f"{option}="))
        if follows_a_value and (not argument.startswith("-") or argument[1:2].isdigit()):
            found.append(option)
        found.append(argument)
    return found


def with_config_or_schema(command: AsyncCommand) -> Callable[..., None]:
    """Like `with_config`, and adds `--schema`, with which the configuration's credentials are not even read."""
    connected = with_config()(command)

    @click.option(
        "--schema",
        multiple=True,
        is_eager=True,
        metavar="PATH...",
        help="Migration files or folders; needs no database.",
    )
    @functools.wraps(connected)
    def body(file: str | None, url: str | None, definitions: str | None, verbose: bool, **options: Any) -> None:
        if not options["schema"]:
            connected(file, url, definitions, verbose, **options)
            return
        if not (file or definitions or has_local_file()):
            raise click.UsageError(
                f"With --schema, pass --definitions FILE or -c CONFIG, or put a {LOCAL_FILE} in the working folder."
            )
        if options.get("migration"):
            raise click.UsageError("--migration needs the real database, so it does not go with --schema.")

        async def work() -> int | None:
            config = command_config(file, url, definitions, offline=True)
            for warning in config.warnings:
                logging.getLogger("materializer").warning("%s", warning)
            return await command(config, **options)

        execution.start_logging(logging.DEBUG if verbose else logging.WARNING)
        execution.execute(work)

    return body
