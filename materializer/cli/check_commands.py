"""The commands that examine definitions and change nothing: check and explain.

They import `testing` late, because other commands should not pay for loading the local server.
"""

import click

from materializer import Config, ConfigError, DefinitionError, Materializer, Report
from materializer.cli.formatting import echo, format_duration, print_json
from materializer.cli.key_option import Key, KeyCommand, key_options
from materializer.cli.options import json_option
from materializer.cli.schema_option import SchemaCommand, with_config_or_schema
from materializer.errors import counted
from materializer.operations.explain import ExplainStyle
from materializer.operations.java_migration import Migration
from materializer.operations.report import waivers


def _checked_waivers(_: click.Context, __: click.Parameter, codes: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(waivers(codes))
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


@click.command(cls=SchemaCommand, short_help="Check the definitions against a database or migration files.")
@click.option("--strict", is_flag=True, help="Fail on the warnings under which a view may stay wrong.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE[:VIEW]",
    callback=_checked_waivers,
    help="Leave out a warning or a note, in every view or in one. May be repeated.",
)
@click.option("--migration", is_flag=True, help="Report on a move from ydb-materializer (Java), or back.")
@json_option
@click.option("--github", is_flag=True, help="Also print annotations for GitHub Actions.")
@with_config_or_schema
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
        return await _check_migration(config, as_json)
    report = (await _report(config, schema)).judged(strict=strict, ignore=ignore)
    if as_json:
        print_json(report)
    else:
        annotations = report.annotations() if github else ()
        echo("\n".join([*annotations, str(report)]))
    return 0 if report.ok else 1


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


async def _check_migration(config: Config, as_json: bool) -> int:
    migration = await Materializer(config).check_migration()
    if as_json:
        print_json(migration)
    else:
        _print_migration(migration)
    return 0 if migration.ok else 1


def _print_migration(migration: Migration) -> None:
    for view in migration.views:
        click.echo(f"View {view.name}: about {counted(view.estimated_rows, 'row')}")
        _print_section(f"Scans, of at least {format_duration(view.sweep_seconds)} each", view.sweeps, "  ")
        _print_section("Missing indexes", view.missing_indexes, "  ")
        _print_section("Steps to a better feed", view.feed_steps, "  ")
    _print_section("Jobs that would stop, since should_run is false", migration.jobs_to_stop)
    _print_section("Errors", migration.errors)
    _print_section("To clear before going back to the Java tool", migration.outstanding)


def _print_section(title: str, items: tuple[object, ...], indent: str = "") -> None:
    click.echo(f"{indent}{title}:{'' if items else ' none'}")
    for item in items:
        echo(f"{indent}  " + str(item).replace("\n", f"\n{indent}  "))


@click.command(cls=KeyCommand, short_help="Show how a view is maintained, or why a row is missing or wrong.")
@click.argument("view")
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart, not a tree.")
@key_options("Follow")
@with_config_or_schema
async def explain(config: Config, view: str, schema: tuple[str, ...], mermaid: bool, key: Key, of: str | None) -> None:
    """Show a view's joins, how each change finds its rows, and how the work is shared out.

    With --key, show why a row is missing or wrong: its source rows, the join or condition that leaves it out, what the
    query gives, what the view holds, and whether it is parked or waiting. Nothing is changed.
    """
    style: ExplainStyle = "mermaid" if mermaid else "tree"
    if schema:
        from materializer import testing

        click.echo(await testing.explain(config, view, schema=schema, style=style), nl=False)
    else:
        click.echo(await Materializer(config).explain(view, style=style, key=key, of=of), nl=False)


COMMANDS = (check, explain)
