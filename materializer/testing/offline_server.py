"""`OfflineServer`: a throwaway local server in the place of a configuration's databases."""

import contextlib
import functools
import os
import re
from collections.abc import AsyncIterator, Iterable
from urllib.parse import parse_qs, unquote, urlsplit

import attrs

from materializer.config import Config, definition_paths
from materializer.database import TransientError, open_database
from materializer.errors import ConfigError, DatabaseError, Problem
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions
from materializer.localdb import LocalServer
from materializer.metrics import Metrics
from materializer.testing.files import MigrationFiles, Paths, find_migrations
from materializer.testing.migrations import Migrator
from materializer.testing.offline_database import OfflineDatabase, OfflineDatabases
from materializer.testing.refusals import refusal_of
from materializer.testing.tokens import name_of, tokens_of
from materializer.testing.unknowns import Unknown
from materializer.testing.uses import Use, not_checked, tables_used
from materializer.tuning import Tuning

ConfigOrFile = Config | str | os.PathLike[str]

_HELPER_TAGS = re.compile(r"(?<=_)[0-9a-f]{8}_0(?=_[0-9a-f]{8}_(?:members|deltas|totals|notices)\d)")
"""The part of a helper table's name that follows from the database's name, and from past rebuilds."""


def offline_config(given: ConfigOrFile) -> Config:
    config = given if isinstance(given, Config) else Config.load(given, secrets=False)
    if config.definitions_table:
        raise ConfigError(f"The definitions are in the table {config.definitions_table}: pass --definitions instead")
    return config


def migrations_of(config: Config, schema: Paths, previous: Config | None = None) -> MigrationFiles:
    """The migrations, without the files of the present and the `previous` definitions, which may lie among them."""
    return find_migrations(schema, *definition_paths(config), *(definition_paths(previous) if previous else ()))


@attrs.frozen
class OfflineServer:
    """The main database, and `elsewhere`, which answers for every DESTINATION."""

    db: OfflineDatabase
    elsewhere: OfflineDatabase

    def resources(self, config: Config) -> Resources:
        return Resources.of(config, OfflineDatabases(self.db, self.elsewhere), Metrics(None), Tuning())

    def migrator(self, resources: Resources, definitions: Definitions, also_used: Iterable[str] = ()) -> Migrator:
        """One that takes these definitions for the deployed ones. `also_used` are the paths of other tables."""
        db = self.db
        for view in definitions.views.values():
            if view.destination:
                why = f"the migrations do not describe the DESTINATION {view.destination}"
                self.elsewhere.unknowns.add(self.elsewhere.path(view.name), Unknown(why))
        views = {db.path(view.name) for view in definitions.views.values() if not view.destination}
        used = [*tables_used(definitions, db.path), *also_used]
        return Migrator(db, functools.partial(self.set_up, resources, definitions), views, used)

    async def set_up(self, resources: Resources, definitions: Definitions, table: str = "") -> list[Problem]:
        """Unlike `setup`, it does all that it can in spite of errors, for one table or all. It gives the refusals."""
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
                    await self.db.ddl(statement, timeout=600)
                except TransientError:
                    raise
                except DatabaseError as error:
                    if error.status == "UNSUPPORTED":
                        self.db.unknowns.add(_subject(statement), Unknown(refusal_of(error, ()).reason))
                    else:
                        message = f"the server refuses what `setup` would run: {error}\n{statement}"
                        problems.append(Problem("query-refused", "error", position, message))

    def reported(self, own: Iterable[Problem], uses: Iterable[Use], found: Iterable[Problem]) -> tuple[Problem, ...]:
        """All there is to report: the migrations' `own` problems, what was not checked, and what was `found` here."""
        uses = list(uses)
        sound = (problem for problem in found if not any(use.excuses(problem) for use in uses))
        skipped = (unknown.problem for unknown in self.db.unknowns.met if unknown.problem)
        problems = (*own, *skipped, *map(not_checked, uses), *sound)
        return tuple(dict.fromkeys(map(_problem_without_local_paths, problems)))


@contextlib.asynccontextmanager
async def offline_server(config: Config) -> AsyncIterator[OfflineServer]:
    async with LocalServer() as server, open_database(Config(server.url).connection) as local:
        yield OfflineServer(OfflineDatabase(local, _database_in(config.url)), OfflineDatabase(local, None))


def _database_in(url: str | None) -> str | None:
    if url is None:
        return None
    parts = urlsplit(url if "://" in url else f"grpc://{url}")
    return "/" + parse_qs(parts.query).get("database", [unquote(parts.path)])[0].strip("/")


def _subject(statement: str) -> str:
    return name_of(tokens_of(statement)[2])


def without_local_paths(text: str) -> str:
    """The local server's own name would mean nothing to the reader, and would make the DDL wrong."""
    text = _HELPER_TAGS.sub("*", text)
    return re.sub(r"(?<![\w/])/local/", "", text).replace(" in /local.", " in the migrations.")


def _problem_without_local_paths(problem: Problem) -> Problem:
    fix = problem.fix and without_local_paths(problem.fix)
    return attrs.evolve(problem, message=without_local_paths(problem.message), fix=fix)
