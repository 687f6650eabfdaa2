"""The options that several commands share, above all those that name the configuration."""

import contextlib
import functools
import logging
import math
import os
from collections.abc import Awaitable, Callable
from typing import Any

import click

from materializer.cli import execution
from materializer.cli.configuration import LOCAL_FILE, URL_VARIABLE, command_config, has_local_file

AsyncCommand = Callable[..., Awaitable[int | None]]
"""A function of a `Config` and a command's options. It returns the exit status, with None for 0."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _not_empty(text: str) -> str:
    """Refuses empty text: an unset shell variable must not lead to another database or to other definitions."""
    if not text.strip():
        raise ValueError("it is empty")
    return text


def parse_seconds(text: str) -> float:
    """The value of an option in seconds. `click.FloatRange` would let nan through."""
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise ValueError("give a number of seconds, such as 10 or 0.5")


def with_config(*, daemon: bool = False) -> Callable[[AsyncCommand], Callable[..., None]]:
    """Makes an async function, whose first argument is a `Config`, into the body of a command."""

    def decorate(command: AsyncCommand) -> Callable[..., None]:
        @click.option(
            "-c",
            "--config",
            "file",
            type=_not_empty,
            metavar="CONFIG",
            help=f"The settings, in TOML or XML; by default ./{LOCAL_FILE}.",
        )
        @click.option(
            "--url",
            type=_not_empty,
            metavar="URL",
            help=f"The database, such as grpc://localhost:2136/local. Or set {URL_VARIABLE}.",
        )
        @click.option(
            "--definitions",
            type=_not_empty,
            metavar="PATH",
            help="The views and handlers: a file, or a folder of .sql files.",
        )
        @click.option("-v", "--verbose", is_flag=True, help="Log more.")
        @functools.wraps(command)
        def body(file: str | None, url: str | None, definitions: str | None, verbose: bool, **options: Any) -> None:
            if not (file or url or definitions or URL_VARIABLE in os.environ or has_local_file()):
                raise click.UsageError(
                    "Pass -c CONFIG, or --url and, if the command needs them, --definitions. "
                    f"Or put a {LOCAL_FILE} in the working folder, or the URL in the variable {URL_VARIABLE}."
                )
            usual_level = logging.INFO if daemon else logging.WARNING
            execution.start_logging(logging.DEBUG if verbose else usual_level)

            async def work() -> int | None:
                return await command(command_config(file, url, definitions), **options)

            execution.execute(work, daemon=daemon)

        return body

    return decorate
