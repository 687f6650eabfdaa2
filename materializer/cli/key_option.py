"""The options `--key` and `--of`, which name some rows for `explain` and `verify`."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from materializer.cli.schema_option import SchemaCommand, spread
from materializer.trace.keys import NULL, QUOTED_NULL

Key = tuple[str | None, ...] | None

_NOT_WITH_A_KEY = {"schema": "--schema", "mermaid": "--mermaid", "sample": "--sample", "start": "--from", "end": "--to"}


class KeyCommand(SchemaCommand):
    """A command for which `--key A B` means `--key A --key B`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, spread("--key", args))
        given = {name for name in ctx.params if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}
        if "of" in given and "key" not in given:
            raise click.UsageError("--of says whose key --key is, so give that too.", ctx)
        if "key" in given and (others := [option for name, option in _NOT_WITH_A_KEY.items() if name in given]):
            raise click.UsageError(f"--key does not go with {others[0]}.", ctx)
        if "key" in given and "views" in ctx.params and len(ctx.params["views"]) != 1:
            raise click.UsageError("--key is the key of one view: name that view before it.", ctx)
        return rest


def _values(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Key:
    return tuple({NULL: None, QUOTED_NULL: NULL}.get(text, text) for text in texts) or None


def key_options(purpose: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    key = click.option(
        "--key",
        multiple=True,
        callback=_values,
        metavar="VALUE...",
        help=f"{purpose} the row with this primary key of the view, or the rows with its first values. NULL is NULL.",
    )
    of = click.option("--of", metavar="TABLE", help="--key is the primary key of this source table, not of the view.")
    return lambda command: key(of(command))
