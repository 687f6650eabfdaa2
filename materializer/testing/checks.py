"""`check` and `explain` against a throwaway server that has the schema of some migration files."""

import contextlib
import functools
import os
import re
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import attrs

from materializer.config import Config
from materializer.database import TransientError, open_database
from materializer.definitions.source import parse_file
from materializer.errors import ConfigError, DatabaseError, DefinitionError, Problem
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions
from materializer.localdb import LocalServer
from materializer.metrics import Metrics
from materializer.operations.explain import ExplainStyle, explain_view
from materializer.operations.report import Report, report_of
from materializer.operations.validate import validate
from materializer.testing.files import Paths, find_migrations
from materializer.testing.migrations import Migrator
from materializer.testing.offline_database import OfflineDatabase, OfflineDatabases
from materializer.testing.refusals import refusal_of
from materializer.testing.tokens import name_of, tokens_of
from materializer.testing.unknowns import Unknown, Unknowns
from materializer.testing.uses import Use, meet_unknowns, not_checked, tables_used
from materializer.tuning import Tuning

ConfigOrFile = Config | str | os.PathLike[str]


async def check(
    config: ConfigOrFile, *, schema: Paths, strict: bool = False, ignore: str | Iterable[str] = ()
) -> Report:
    """What `Materializer.validate` would find once these migrations and `setup` have run. It connects to no database.

    Args:
        config: The settings and definitions, or the path of a configuration file.
        schema: Migration files or their folders.
        strict: Make errors of the warnings under which a view may stay wrong.
        ignore: The codes of warnings and notes to leave out.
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
    """What `Materializer.explain` would give once these migrations and `setup` have run."""
    async with _migrated_server(config, schema) as migrated:
        try:
            return await explain_view(migrated.resources, await migrated.resources.source.read(), view, style)
        except DefinitionError as error:
            raise DefinitionError(migrated.with_own(error.problems)) from None


@attrs.frozen
class _MigratedServer:
    """A local server on which the migrations and `setup` have run. `problems` are theirs."""

    resources: Resources
    problems: list[Problem]
    unknowns: Unknowns
    uses: list[Use]

    def with_own(self, found: Iterable[Problem]) -> tuple[Problem, ...]:
        """All there is to report, given what was found on the local server."""
        sound = (problem for problem in found if not any(use.excuses(problem) for use in self.uses))
        skipped = (unknown.problem for unknown in self.unknowns.met if unknown.problem)
        problems = (*self.problems, *skipped, *map(not_checked, self.uses), *sound)
        return tuple(dict.fromkeys(map(_without_local_paths, problems)))


@contextlib.asynccontextmanager
async def _migrated_server(given: ConfigOrFile, schema: Paths) -> AsyncIterator[_MigratedServer]:
    config = given if isinstance(given, Config) else Config.load(given, secrets=False)
    if config.definitions_table:
        raise ConfigError(f"The definitions are in the table {config.definitions_table}: pass --definitions instead")
    migrations = find_migrations(schema, Path(config.read_definitions()[1]).resolve())
    definitions = await parse_file(config)
    async with LocalServer() as server, open_database(Config(server.url).connection) as local:
        db = OfflineDatabase(local, _database_in(config.url))
        elsewhere = OfflineDatabase(local, None)
        resources = Resources.of(config, OfflineDatabases(db, elsewhere), Metrics(None), Tuning())
        for view in definitions.views.values():
            if view.destination:
                why = f"the migrations do not describe the DESTINATION {view.destination}"
                elsewhere.unknowns.add(elsewhere.path(view.name), Unknown(why))
        views = {db.path(view.name) for view in definitions.views.values() if not view.destination}
        used = tables_used(definitions, db.path)
        migrator = Migrator(db, functools.partial(_set_up, resources, db, definitions), views, used)
        await migrator.apply(migrations)
        uses = await meet_unknowns(db, definitions)
        yield _MigratedServer(
            resources, migrator.problems + await _set_up(resources, db, definitions), db.unknowns, uses
        )


def _database_in(url: str | None) -> str | None:
    if url is None:
        return None
    parts = urlsplit(url if "://" in url else f"grpc://{url}")
    return "/" + parse_qs(parts.query).get("database", [unquote(parts.path)])[0].strip("/")


async def _set_up(
    resources: Resources, db: OfflineDatabase, definitions: Definitions, table: str = ""
) -> list[Problem]:
    """Unlike `setup`, it does all that it can in spite of errors, for one table or all. Returns the DDL's problems."""
    tried: set[str] = set()
    problems: list[Problem] = []
    while True:
        findings = (await resources.inspector().inspect(definitions)).findings
        steps = {
            each: found.problem.position
            for found in findings
            for each in found.ddl
            if each not in tried and f"{_subject(each)}/".startswith(f"{table}/")
        }
        if not steps:
            return problems
        tried.update(steps)
        for statement, position in steps.items():
            try:
                await db.ddl(statement, timeout=600)
            except TransientError:
                raise
            except DatabaseError as error:
                if error.status == "UNSUPPORTED":
                    db.unknowns.add(_subject(statement), Unknown(refusal_of(error, ()).reason))
                else:
                    message = f"the server refuses what `setup` would run: {error}\n{statement}"
                    problems.append(Problem("query-refused", "error", position, message))


def _subject(statement: str) -> str:
    return name_of(tokens_of(statement)[2])


def _without_local_paths(problem: Problem) -> Problem:
    """The local server's own name would mean nothing to the reader, and would make the DDL wrong."""

    def plain(text: str) -> str:
        return re.sub(r"(?<![\w/])/local/", "", text).replace(" in /local.", " in the migrations.")

    return attrs.evolve(problem, message=plain(problem.message), fix=problem.fix and plain(problem.fix))
