"""The commands that turn definitions into YQL and tables: sql and setup."""

import click

from materializer import Config, Materializer, MaterializerError
from materializer.cli.options import with_config


@click.command()
@with_config()
async def sql(config: Config) -> None:
    """Print the missing DDL, and the queries that will run."""
    click.echo(await Materializer(config).generate(), nl=False)


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the statements, and run none.")
@click.option(
    "--replica", "replicas", metavar="VIEW", multiple=True, help="Also give it a feed for replicas to follow."
)
@with_config()
async def setup(config: Config, dry_run: bool, replicas: tuple[str, ...]) -> None:
    """Create the missing tables, indexes, feeds and consumers.

    It drops nothing, is safe to repeat, and prints the statements that it ran.
    """
    engine = Materializer(config)
    statements: list[str] = []
    if config.has_definitions or not replicas:
        statements += await engine.setup(dry_run=dry_run)
    try:
        for name in dict.fromkeys(replicas):
            statements += await engine.setup_replica(name, dry_run=dry_run)
    except MaterializerError:
        if statements:
            click.echo("\n".join(statements))
        raise
    click.echo("\n".join(statements) or "-- Nothing is left to set up.")


COMMANDS = (sql, setup)
