"""Standard output that any locale can write to, and whose failure is a message."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator

import click

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def guarded_output() -> Iterator[None]:
    """Sets the encoding of standard output, and turns a full disk into a message.

    Files and pipes get UTF-8, which JSON and YQL must be. A closed pipe is left to click, which exits quietly.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        click.echo(f"error: cannot write the output: {error.strerror}", err=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python tries again as it exits.
        sys.exit(1)
