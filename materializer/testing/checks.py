"""`check` and `explain` against a throwaway server that has the schema of some migration files."""

import contextlib
from collections.abc import AsyncIterator, Iterable

import attrs

from materializer.definitions.source import parse_file
from materializer.errors import DefinitionError, Problem
from materializer.jobs.resources import Resources
from materializer.operations.explain import ExplainStyle, explain_view
from materializer.operations.report import Report, report_of
from materializer.operations.validate import validate
from materializer.testing.files import Paths
from materializer.testing.offline_server import (
    ConfigOrFile,
    OfflineServer,
    migrations_of,
    offline_config,
    offline_server,
    without_local_paths,
)
from materializer.testing.uses import Use, meet_unknowns


async def check(
    config: ConfigOrFile, *, schema: Paths, strict: bool = False, ignore: str | Iterable[str] = ()
) -> Report:
    """Checks definitions against migrations, with no database.

    It finds what `Materializer.validate` would, once the migrations and `setup` have run.

    Args:
        config: A `Config`, or the path of a configuration file.
        schema: The path of a migration file or folder, or several.
        strict: Make errors of the warnings under which a view may stay wrong.
        ignore: The warnings and notes to leave out, each as `CODE`, or as `CODE:VIEW` for one view.

    Returns:
        The problems, and whether anything was left unchecked.

    Raises:
        ConfigError: A path cannot be read, or a code is unknown.
    """
    views = None
    try:
        async with _migrated_server(config, schema) as migrated:
            views = tuple((await migrated.resources.source.read()).views)
            problems = migrated.with_own((await validate(migrated.resources)).problems)
    except DefinitionError as error:
        problems = error.problems
    return report_of(problems, views).judged(strict=strict, ignore=ignore)


async def explain(config: ConfigOrFile, view: str, *, schema: Paths, style: ExplainStyle = "tree") -> str:
    """Gives the text of `Materializer.explain` with no database, as it would be after the migrations and `setup`.

    Args:
        config: A `Config`, or the path of a configuration file.
        view: The view's name.
        schema: The path of a migration file or folder, or several.
        style: `"tree"` for text, or `"mermaid"` for a diagram.

    Raises:
        DefinitionError: The view has an error, or a part that cannot be checked.
    """
    async with _migrated_server(config, schema) as migrated:
        try:
            text = await explain_view(migrated.resources, await migrated.resources.source.read(), view, style)
        except DefinitionError as error:
            raise DefinitionError(migrated.with_own(error.problems)) from None
    return without_local_paths(text)


@attrs.frozen
class _MigratedServer:
    """A local server on which the migrations and `setup` have run. `problems` are theirs."""

    server: OfflineServer
    resources: Resources
    problems: list[Problem]
    uses: list[Use]

    def with_own(self, found: Iterable[Problem]) -> tuple[Problem, ...]:
        return self.server.reported(self.problems, self.uses, found)


@contextlib.asynccontextmanager
async def _migrated_server(given: ConfigOrFile, schema: Paths) -> AsyncIterator[_MigratedServer]:
    config = offline_config(given)
    migrations = migrations_of(config, schema)
    definitions = await parse_file(config)
    async with offline_server(config) as server:
        resources = server.resources(config)
        migrator = server.migrator(resources, definitions)
        await migrator.apply(migrations)
        uses = await meet_unknowns(server.db, definitions)
        yield _MigratedServer(server, resources, migrator.problems + await server.set_up(resources, definitions), uses)
