"""What all commands share: the options that name a database, logging, signals, and errors without tracebacks."""

import asyncio
import contextlib
import functools
import json
import logging
import math
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NoReturn

import attrs
import click

from materializer import Config, MaterializerError
from materializer.errors import DefinitionError

Command = Callable[..., Awaitable[int | None]]
"""It returns the exit status."""

_INTERRUPTED = 130


def start_logging(level: int) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s", stream=sys.stderr)
    logging.getLogger("materializer").setLevel(level)
    logging.getLogger("ydb").setLevel(logging.CRITICAL)  # Its failures reach us as errors, and are logged once.
    # gRPC's core writes notes such as "Got goaway" straight to stderr. It reads this when the first channel opens.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


async def exit_status(work: Callable[[], Awaitable[int | None]]) -> int:
    """Our own errors are printed, with no traceback."""
    try:
        return int(await work() or 0)
    except MaterializerError as error:
        click.echo(error if isinstance(error, DefinitionError) else f"error: {error}", err=True)
        return 1


async def for_each(names: Iterable[str], work: Callable[[str], Awaitable[int | None]]) -> int:
    """One that fails does not hold back the others."""
    return any([await exit_status(functools.partial(work, name)) for name in names])


def execute(work: Callable[[], Awaitable[int | None]], *, daemon: bool = False) -> NoReturn:
    """Runs `work` and exits. SIGTERM and Ctrl-C cancel it, which is a success only for a `daemon`."""

    async def run() -> int:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(NotImplementedError):  # On Windows, asyncio itself handles Ctrl-C.
                loop.add_signal_handler(number, task.cancel)
        try:
            return await exit_status(work)
        except asyncio.CancelledError:
            return 0 if daemon else _INTERRUPTED

    sys.exit(asyncio.run(run()))


def _not_empty(text: str) -> str:
    """An unset shell variable must not lead to another database or to other definitions."""
    if not text.strip():
        raise ValueError("it is empty")
    return text


def seconds(text: str) -> float:
    """An option's type. `click.FloatRange` lets nan through."""
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise ValueError("give a number of seconds, such as 10 or 0.5")


def with_config(*, daemon: bool = False) -> Callable[[Command], Callable[..., None]]:
    """Makes an async function, whose first argument is a `Config`, into the body of a command."""

    def decorate(command: Command) -> Callable[..., None]:
        @click.option("-c", "--config", "file", type=_not_empty, metavar="CONFIG", help="Java XML properties or TOML.")
        @click.option(
            "--url", type=_not_empty, metavar="URL", help="The database, such as grpc://localhost:2136/local."
        )
        @click.option("--definitions", type=_not_empty, metavar="FILE", help="The views and handlers.")
        @click.option("-v", "--verbose", is_flag=True, help="Log more.")
        @functools.wraps(command)
        def body(file: str | None, url: str | None, definitions: str | None, verbose: bool, **options: Any) -> None:
            if not (file or url or definitions):
                raise click.UsageError("Pass -c CONFIG, or --url and, if the command needs them, --definitions.")
            start_logging(logging.DEBUG if verbose else logging.INFO if daemon else logging.WARNING)

            async def work() -> int | None:
                config = (Config.load(file) if file else Config()).replace(url, definitions_file=definitions)
                return await command(config, **options)

            execute(work, daemon=daemon)

        return body

    return decorate


def print_json(value: Any) -> None:
    """Values that JSON lacks are given as text; bytes in hex."""

    def plain(item: Any) -> Any:
        if attrs.has(type(item)):
            extra = {"ok": item.ok} if hasattr(item, "ok") else {}
            names = [field.name for field in attrs.fields(type(item)) if not field.name.startswith("_")]
            return extra | {name: plain(getattr(item, name)) for name in names}
        match item:
            case dict():
                return {name: plain(each) for name, each in item.items()}
            case list() | tuple():
                return [plain(each) for each in item]
            case bytes():
                return f"0x{item.hex()}"
            case float() if item - item != 0:
                return str(item)
        return item

    click.echo(json.dumps(plain(value), indent=2, default=str, ensure_ascii=False))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"
