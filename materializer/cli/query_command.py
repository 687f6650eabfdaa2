"""The command that runs YQL: query.

It imports `script` late, since that loads `testing` and so the local server, which other commands should not pay for.
"""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.lowlevel
import click

from materializer import Config, ConfigError, DatabaseError
from materializer.cli.options import json_option, with_config
from materializer.cli.questions import can_ask
from materializer.cli.result_display import json_lines, table_lines
from materializer.config.files import MAX_DEFINITIONS_BYTES, decode_text, read_bytes
from materializer.database import (
    BRIEFLY,
    DDL_SECONDS,
    Database,
    ResultTooLarge,
    RetryPolicy,
    Rows,
    open_database,
    retry,
)
from materializer.errors import printable
from materializer.planning.yql import Query
from materializer.tuning import DatabaseTuning

if TYPE_CHECKING:
    from materializer.cli.script import Request

_TUNING = DatabaseTuning(result_bytes=256 * 2**20)


def _check_one_source(context: click.Context, _: click.Parameter, yql: str | None) -> str | None:
    path = context.params.get("path")
    if yql is not None and path is not None:
        raise click.UsageError("Give the YQL or -f FILE, not both.")
    if yql is None and path is None and can_ask():
        raise click.UsageError("Give the YQL as an argument, with -f FILE, or on standard input.")
    if yql and len(yql.split()) == 1 and yql.lower().endswith((".sql", ".yql")):
        raise click.UsageError(f"To run a file, write -f {printable(yql)}.")
    return yql


@click.command()
@click.argument("yql", required=False, callback=_check_one_source)
@click.option("-f", "--file", "path", is_eager=True, metavar="FILE", help="Read the YQL from this file.")
@json_option
@with_config()
async def query(config: Config, yql: str | None, path: str | None, as_json: bool) -> None:
    """Run YQL from the argument, a file or standard input, and print its results. It needs no definitions.

    Each change of the schema runs by itself, and the statements between two of them are one transaction. The first
    error stops the rest, with status 1. A write whose outcome is unknown is not sent again.
    """
    from materializer.cli.script import requests_of

    requests = requests_of(*_read_script(yql, path))
    async with open_database(config.connection, tuning=_TUNING) as db:
        if as_json:
            await _print(json_lines([result async for result in _results(db, requests)]))
            return
        gap: list[str] = []
        async for result in _results(db, requests):
            await _print(gap)
            await _print(table_lines(result))
            gap = [""]


def _read_script(yql: str | None, path: str | None) -> tuple[str, str]:
    """The YQL, and the name of its source for messages."""
    if yql is not None and yql != "-":
        source, data = "<argument>", os.fsencode(yql)
    elif path is not None and path != "-":
        source, data = path, read_bytes(Path(path), "YQL", MAX_DEFINITIONS_BYTES)
    elif sys.stdin is None:
        raise ConfigError("Standard input is closed")
    else:
        source, data = "<stdin>", sys.stdin.buffer.read(MAX_DEFINITIONS_BYTES + 1)
        if len(data) > MAX_DEFINITIONS_BYTES:
            raise ConfigError(f"{source}: the YQL may be at most {MAX_DEFINITIONS_BYTES >> 20} MiB")
    return decode_text(data, Path(source)), source


async def _results(db: Database, requests: Sequence[Request]) -> AsyncIterator[Rows]:
    for request in requests:
        try:
            results = await _send(db, request)
        except DatabaseError as error:
            raise DatabaseError(_failure(error, request, requests), error.status) from None
        for result in results:
            yield result


async def _send(db: Database, request: Request) -> list[Rows]:
    """A request that may be repeated names its transaction, so that the server holds it to what it is taken for."""
    send = db.read if request.only_reads else db.write if request.is_atomic else db.run
    # Giving up on a write's large result would leave its outcome unknown.
    whole = Query(request.text, is_bounded=request.only_reads)
    return await retry(lambda: send(whole, timeout=DDL_SECONDS), RetryPolicy(BRIEFLY.seconds, request.may_repeat_after))


def _failure(error: DatabaseError, request: Request, requests: Sequence[Request]) -> str:
    """The server's words, and what has and has not been done."""
    lines = [printable(str(error))]
    if isinstance(error, ResultTooLarge):
        lines.append("Select fewer rows or columns, as with LIMIT.")
    if request.leaves_doubt(error):
        lines.append("It may or may not have taken effect, so it was not sent again. Look before you repeat it.")
    if len(requests) > 1:
        before = "Nothing ran before that" if request is requests[0] else "All before that has taken effect"
        lines.append(f"It stopped in the request that begins at {request.start}. {before}.")
    return "\n".join(lines)


async def _print(lines: Iterable[str]) -> None:
    for number, line in enumerate(lines, 1):
        sys.stdout.write(f"{line}\n")
        if number % 1000 == 0:
            await anyio.lowlevel.checkpoint()  # Ctrl-C acts only at an await.
    sys.stdout.flush()


COMMANDS = (query,)
