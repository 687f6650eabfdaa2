"""Running a command's work: logging, signals, exit statuses, and errors without tracebacks."""

import asyncio
import contextlib
import functools
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

from materializer import MaterializerError
from materializer.cli.formatting import echo
from materializer.errors import DefinitionError, printable_lines

Work = Callable[[], Awaitable[int | None]]
"""What a command does. It returns the exit status, with None for 0."""

_INTERRUPTED = 130


class _PrintableFormatter(logging.Formatter):
    """The form of the log, whose messages may quote the server and so stored text."""

    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def start_logging(level: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("materializer").setLevel(level)
    logging.getLogger("ydb").setLevel(logging.CRITICAL)  # Its failures reach us as errors, and are logged once.
    # gRPC's core writes notes such as "Got goaway" straight to stderr. It reads this when the first channel opens.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


async def exit_status(work: Work) -> int:
    """Runs the work and returns its exit status. Our own errors are printed, with no traceback."""
    try:
        return int(await work() or 0)
    except MaterializerError as error:
        echo(error if isinstance(error, DefinitionError) else f"error: {error}", err=True)
        return 1


async def for_each(names: Iterable[str], work: Callable[[str], Awaitable[int | None]]) -> int:
    """Runs the work for each name in turn, and returns the exit status. One that fails does not stop the others."""
    statuses = [await exit_status(functools.partial(work, name)) for name in names]
    return 1 if any(statuses) else 0


def execute(work: Work, *, daemon: bool = False) -> NoReturn:
    """Runs `work` and exits. SIGTERM and Ctrl-C cancel it, which is a success only for a `daemon`."""

    async def run() -> int:
        loop = asyncio.get_running_loop()
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(NotImplementedError):  # On Windows, asyncio itself handles Ctrl-C.
                loop.add_signal_handler(number, task.cancel)
        try:
            return await exit_status(work)
        except asyncio.CancelledError:
            return 0 if daemon else _INTERRUPTED

    sys.exit(asyncio.run(run()))
