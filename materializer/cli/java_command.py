"""The command in the Java tool's form: `materializer CONFIG.xml MODE`."""

import logging
import os
from collections.abc import Sequence

import attrs
import click

from materializer import DefinitionError, Materializer, Report
from materializer.cli import execution
from materializer.cli.configuration import command_config
from materializer.cli.daemon import run_daemon
from materializer.cli.health_server import HEALTH_VARIABLE
from materializer.errors import Problem
from materializer.language.syntax import Definitions
from materializer.planning.findings import APPLY_OR

log = logging.getLogger("materializer")

_MODES = ("CHECK", "SQL", "SQL_DEBUG", "STREAMS", "LOCAL", "JOB")
USAGE = f"CONFIG.xml {'|'.join(_MODES)}"
_ADVICE_THAT_SETUP_MEETS = (APPLY_OR, "run `apply`", "before `apply`")


def is_java_form(arguments: Sequence[str]) -> bool:
    """Whether the arguments start with a file, or are two of which the second is a mode."""
    first = arguments[0]
    if first.startswith("-"):
        return False
    is_file = first.lower().endswith((".xml", ".toml")) or os.path.isfile(first)
    return is_file or (len(arguments) == 2 and arguments[1].upper() in _MODES)


@click.command(options_metavar="")
@click.argument("file", metavar="CONFIG.xml")
@click.argument("mode", type=str.upper, default="", metavar="MODE")
def java_form(file: str, mode: str) -> None:
    """The Java tool's form. MODE is CHECK, SQL, SQL_DEBUG, STREAMS, LOCAL or JOB."""
    if mode not in _MODES:
        others = f"For the other commands, write `materializer COMMAND -c {file}`."
        raise click.UsageError(f"MODE is one of {', '.join(_MODES)}. {others}")

    async def work() -> int:
        try:
            return await run_mode()
        except DefinitionError as error:
            raise DefinitionError(map(_advising_setup, error.problems)) from None

    async def run_mode() -> int:
        config = command_config(file)
        match mode:
            case "CHECK":
                return await _check(Materializer(config))
            case "SQL" | "SQL_DEBUG":
                click.echo(await Materializer(config).generate(style="SQL" if mode == "SQL" else "SQL_DEBUG"), nl=False)
            case "STREAMS":
                await _set_up_feeds(Materializer(config))
            case _:
                await run_daemon(config, os.environ.get(HEALTH_VARIABLE), cluster=mode == "JOB")
        return 0

    execution.start_logging(logging.INFO)
    execution.execute(work, daemon=mode in ("LOCAL", "JOB"))


def _advising_setup(problem: Problem) -> Problem:
    """Those who use this form create what is missing with `setup`, which starts no fill or rebuild."""
    fix = problem.fix
    for advice in _ADVICE_THAT_SETUP_MEETS:
        fix = fix and fix.replace(advice, advice.replace("apply", "setup"))
    return attrs.evolve(problem, fix=fix)


async def _check(engine: Materializer) -> int:
    try:
        definitions = await engine.parse()
        report = await engine.validate()
    except DefinitionError as error:
        definitions = Definitions({}, {})
        report = Report(error.problems)
    _print_report(definitions, report)
    return 0 if report.ok else 1


def _print_report(definitions: Definitions, report: Report) -> None:
    """Prints the report in the Java tool's layout, which has no notes."""
    inputs = [item for handler in definitions.handlers.values() for item in handler.inputs]
    batch = [item for item in inputs if item.batch]
    shown = [_advising_setup(problem) for problem in report.problems if problem.severity != "note"]
    errors = [problem for problem in shown if problem.severity == "error"]
    click.echo(f"Begin context status: {'VALID' if report.ok else 'INVALID'}")
    click.echo(f"  Roots:    {len(definitions.views)} views(s) and {len(definitions.handlers)} handler(s).")
    click.echo(f"  Inputs:   {len(inputs) - len(batch)} streaming, {len(batch)} batch.")
    click.echo(f"  Messages: {len(errors)} errors, {len(shown) - len(errors)} warnings.")
    for problem in shown:
        # The Java tool counts columns from 0.
        place = f" at position [{problem.position.line}:{problem.position.column - 1}]" if problem.position else ""
        fix = f" Fix: {' '.join(problem.fix.split())}" if problem.fix else ""
        click.echo(f"\t{problem.severity.upper()}: {problem.message}{place} [{problem.code}]{fix}")
    click.echo("End context status")


async def _set_up_feeds(engine: Materializer) -> None:
    create = engine.config.job.streams_create
    statements = await engine.setup(dry_run=not create, feeds_only=True)
    click.echo("\n".join(statements) or "-- Every feed and consumer exists.")
    if statements and not create:
        log.warning("nothing was created, because job.streams.create is false")
