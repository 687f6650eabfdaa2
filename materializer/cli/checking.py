"""The commands that judge definitions and change nothing.

They import `testing` late, because other commands should not pay for loading the local server.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any

import click

from materializer import Config, ConfigError, DefinitionError, Materializer, Report
from materializer.cli import shell
from materializer.cli.shell import duration, print_json, with_config
from materializer.errors import counted
from materializer.operations.explain import Style
from materializer.operations.java_migration import Migration
from materializer.operations.validate import waivers


class _TakesPaths(click.Command):
    """Lets `--schema A B` mean `--schema A --schema B`, which is all that click knows."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            follows_path = spread[-2:-1] == ["--schema"] or "".join(spread[-1:]).startswith("--schema=")
            spread += ["--schema", argument] if follows_path and not argument.startswith("-") else [argument]
        return super().parse_args(ctx, spread)


def _with_config_or_schema(command: shell.Command) -> Callable[..., None]:
    """With `--schema`, the configuration's credentials are not even read."""
    connected = with_config()(command)

    @click.option("--schema", multiple=True, metavar="PATH...", help="Migration files or folders; needs no database.")
    @functools.wraps(connected)
    def body(file: str | None, url: str | None, definitions: str | None, verbose: bool, **options: Any) -> None:
        if not options["schema"]:
            connected(file, url, definitions, verbose, **options)
            return
        if not (file or definitions):
            raise click.UsageError("With --schema, pass --definitions FILE or -c CONFIG.")
        if options.get("migration"):
            raise click.UsageError("--migration needs the real database, so it does not go with --schema.")

        async def work() -> int | None:
            config = (Config.load(file, secrets=False) if file else Config()).replace(url, definitions_file=definitions)
            for warning in config.warnings:
                logging.getLogger("materializer").warning("%s", warning)
            return await command(config, **options)

        shell.start_logging(logging.DEBUG if verbose else logging.WARNING)
        shell.execute(work)

    return body


def _waivable(_: click.Context, __: click.Parameter, codes: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(waivers(codes))
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


@click.command(cls=_TakesPaths, short_help="Check the definitions against a database or migration files.")
@click.option("--strict", is_flag=True, help="Fail on the warnings under which a view may stay wrong.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE[:VIEW]",
    callback=_waivable,
    help="Leave out a warning or a note, in every view or in one. May be repeated.",
)
@click.option("--migration", is_flag=True, help="Report on a move from the Java tool, or back to it.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--github", is_flag=True, help="Also print annotations for GitHub Actions.")
@_with_config_or_schema
async def check(
    config: Config,
    schema: tuple[str, ...],
    strict: bool,
    ignore: tuple[str, ...],
    migration: bool,
    as_json: bool,
    github: bool,
) -> int:
    """Check the definitions against the database, or against migration files. Nothing is changed."""
    if github and as_json:
        raise click.UsageError("--github and --json both write to standard output: choose one.")
    if migration:
        if strict or ignore or github:
            raise click.UsageError("--strict, --ignore and --github do not go with --migration.")
        found = await Materializer(config).check_migration()
        print_json(found) if as_json else _print_migration(found)
        return not found.ok
    report = (await _report(config, schema)).judged(strict=strict, ignore=ignore)
    if as_json:
        print_json(report)
    else:
        click.echo("\n".join([*(report.annotations() if github else ()), str(report)]))
    return not report.ok


async def _report(config: Config, schema: tuple[str, ...]) -> Report:
    if schema:
        from materializer import testing

        return await testing.check(config, schema=schema)
    engine = Materializer(config)
    try:
        await engine.parse()  # A syntax error is worth telling even if no database is at hand.
    except DefinitionError as error:
        return Report(error.problems)
    return await engine.validate()


def _print_migration(migration: Migration) -> None:
    def section(title: str, items: tuple[object, ...], indent: str = "") -> None:
        click.echo(f"{indent}{title}:{'' if items else ' none'}")
        for item in items:
            click.echo(f"{indent}  " + str(item).replace("\n", f"\n{indent}  "))

    for view in migration.views:
        click.echo(f"View {view.name}: about {counted(view.estimated_rows, 'row')}")
        section(f"Sweeps, of at least {duration(view.sweep_seconds)} each", view.sweeps, "  ")
        section("Missing indexes", view.missing_indexes, "  ")
        section("Steps to a better feed", view.feed_steps, "  ")
    section("Jobs that would stop, since should_run is false", migration.jobs_to_stop)
    section("Errors", migration.errors)
    section("To clear before going back to the Java tool", migration.outstanding)


@click.command(cls=_TakesPaths, short_help="Show how a view is maintained.")
@click.argument("view")
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart, not a tree.")
@_with_config_or_schema
async def explain(config: Config, view: str, schema: tuple[str, ...], mermaid: bool) -> None:
    """Show a view's joins, how each change finds its rows, its ownership case and its lanes."""
    style: Style = "mermaid" if mermaid else "tree"
    if schema:
        from materializer import testing

        click.echo(await testing.explain(config, view, schema=schema, style=style), nl=False)
    else:
        click.echo(await Materializer(config).explain(view, style=style), nl=False)


COMMANDS = (check, explain)
