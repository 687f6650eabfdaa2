"""Whether this user may run each command, by the permissions that the server lists on the real paths. It only reads."""

import collections
import functools
import posixpath
from collections.abc import Iterator, Mapping, Sequence

import anyio
import attrs

from materializer.batches import chunks
from materializer.config import Config
from materializer.database import BRIEFLY, Database, retry
from materializer.database.scheme import PathEntry, User
from materializer.definitions.source import DefinitionSource
from materializer.doctor.folders import path_and_parents
from materializer.doctor.limits import DoctorLimits
from materializer.doctor.permissions import (
    ALL_RIGHTS,
    CREATED_BY_SETUP,
    NEEDS,
    NO_RIGHTS,
    TENDING_HELPERS,
    Right,
    Role,
    granted,
    held,
)
from materializer.doctor.report import Outcome, ProbeResult
from materializer.doctor.running import failure
from materializer.errors import DatabaseError, MaterializerError, counted
from materializer.language import tree
from materializer.language.sql.grouping import is_grouped
from materializer.language.syntax import Definitions, View
from materializer.planning import helper_tables
from materializer.planning.clock.comparisons import reads_clock
from materializer.store.databases import Databases
from materializer.store.schema import CONTROL_TABLES, CONTROL_TABLES_BESIDE_VIEWS
from materializer.store.store import Store
from materializer.tasks import gather

_PATHS_NAMED = 4


@attrs.frozen
class _UsedPath:
    """A path that the engine uses, in the main database or a destination."""

    role: Role
    name: str
    destination: str | None = None


@attrs.frozen
class _Access:
    """What the user may do at a used path. If that is missing, `path` is the nearest folder, where one would grant.

    `rights` is None if the server evidently does not go by its list, as for an administrator.
    """

    role: Role
    path: str
    rights: Right | None
    cannot_be_created: bool = False


async def judge_rights(config: Config, connected: Databases, limits: DoctorLimits) -> list[ProbeResult]:
    """Whether this user may run each command, as one result for each."""
    results = []
    with anyio.move_on_after(limits.probe_seconds):
        definitions = None
        try:
            if config.has_definitions:
                definitions = await DefinitionSource(config, Store(connected, config.job)).read(needed=None)
        except MaterializerError as error:
            meaning = "So the rights on their sources and views were not judged. `materializer check` tells more."
            results.append(failure("rights: definitions", f"They cannot be read: {error}", meaning))
        try:
            return results + await _judge(config, connected, definitions, limits)
        except MaterializerError as error:
            return [*results, _not_judged(str(error))]
    return [*results, _not_judged(f"Timed out after {limits.probe_seconds:g} s")]


def _not_judged(why: str) -> ProbeResult:
    return failure("rights", why, "So this user's rights are unknown. Run doctor again when that is mended.")


async def _judge(
    config: Config, connected: Databases, definitions: Definitions | None, limits: DoctorLimits
) -> list[ProbeResult]:
    used_paths = list(dict.fromkeys(_used_paths(config, definitions)))
    databases = {used.destination: await connected.of(used.destination) for used in used_paths}
    users = {destination: await retry(db.current_user, BRIEFLY) for destination, db in databases.items()}
    accesses: list[_Access] = []
    for some in chunks(used_paths, limits.at_once):
        accesses += await gather(_access(databases[p.destination], users[p.destination], p) for p in some)
    who = f"The user {user.name}" if (user := users[None]) else "A client without a token"
    note = "" if definitions else ". Sources and views are judged only if there are definitions"
    verdicts = [_verdict(command, needs, accesses, who, note) for command, needs in NEEDS.items()]
    return verdicts + [_tending_helpers(each, who) for each in accesses if each.role is Role.HELPER_FOLDER]


def _used_paths(config: Config, definitions: Definitions | None) -> Iterator[_UsedPath]:
    settings = config.job
    cluster = config.cluster
    yield _UsedPath(Role.COORDINATION_NODE, settings.coordination_path)
    for name in (*(f"{settings.control_dir}/{each}" for each in CONTROL_TABLES), settings.scan_table):
        yield _UsedPath(Role.CONTROL_TABLE, name)
    yield _UsedPath(Role.CONTROL_TABLE, settings.dict_hist_table)
    for name in (cluster.jobs_table, cluster.scans_table, cluster.runners_table, cluster.runner_jobs_table):
        yield _UsedPath(Role.JOB_TABLE, name)
    yield _UsedPath(Role.JOB_TABLE, cluster.commands_table)
    if config.definitions_table:
        yield _UsedPath(Role.DEFINITIONS_TABLE, config.definitions_table)
    if definitions:
        for view in definitions.views.values():
            yield from _paths_of_view(view, settings.control_dir)


def _paths_of_view(view: View, control_dir: str) -> Iterator[_UsedPath]:
    yield _UsedPath(Role.VIEW, view.name, view.destination)
    yield _UsedPath(Role.VIEW_FOLDER, posixpath.dirname(view.name), view.destination)
    yield from (_UsedPath(Role.SOURCE, table.name) for table in view.tables)
    if view.sql and _may_have_helpers(view.sql):
        yield _UsedPath(Role.HELPER_FOLDER, f"{control_dir}/{helper_tables.FOLDER}")
    if view.destination:
        for name in CONTROL_TABLES_BESIDE_VIEWS:
            yield _UsedPath(Role.CONTROL_TABLE, f"{control_dir}/{name}", view.destination)


def _may_have_helpers(statement: tree.Statement) -> bool:
    """The text tells, so this takes no right to the sources. A subquery counts even if it needs none."""

    def in_expression(node: tree.Expression) -> bool:
        if tree.is_operation(node, *tree.MIRRORED, "BETWEEN"):
            return reads_clock(node) and not statement.is_async
        return isinstance(node, tree.Subquery | tree.Over)

    def within(node: object) -> bool:
        match node:
            case tuple():
                return any(map(within, node))
            case tree.NamedQuery():
                return within(node.query)
            case tree.Query():
                return bool(node.limit) or within((node.named, node.terms))
            case tree.Term():
                return node.operator == "UNION" or within(node.body)
            case tree.Select():
                return bool(node.distinct) or is_grouped(node) or within((node.items, node.joins, node.where))
            case tree.Item():
                return within(node.expression)
            case tree.Join():
                return within((node.source, node.on))
            case tree.Expression():
                return any(map(in_expression, node.nodes()))
        return False

    return not statement.recomputes and within(statement.query)


async def _access(db: Database, user: User | None, used: _UsedPath) -> _Access:
    paths = path_and_parents(db, used.name or db.name)
    if user is None:
        return _Access(used.role, paths[0], ALL_RIGHTS)
    for path in paths:
        try:
            entry = await retry(functools.partial(db.describe_path, path), BRIEFLY)
        except DatabaseError as error:
            if error.status != "UNAUTHORIZED":
                raise
            return _Access(used.role, path, NO_RIGHTS)
        if entry:
            return _access_by(user, entry, used.role, path, exists=path == paths[0])
    return _Access(used.role, paths[-1], NO_RIGHTS)


def _access_by(user: User, entry: PathEntry, role: Role, path: str, *, exists: bool) -> _Access:
    rights = held(user, entry)
    if Right.DESCRIBE_SCHEMA not in rights:  # And yet it was described.
        return _Access(role, path, None)
    if exists:
        return _Access(role, path, rights)
    if Right.CREATE_TABLE in rights:  # Who creates a path owns it.
        return _Access(role, path, ALL_RIGHTS)
    return _Access(role, path, granted(user, entry), cannot_be_created=role in CREATED_BY_SETUP)


def _verdict(
    command: str, needs: Mapping[Role, Right], accesses: Sequence[_Access], who: str, note: str
) -> ProbeResult:
    name = f"rights: {command}"
    concerned = [each for each in accesses if each.role in needs or (command == "setup" and each.cannot_be_created)]
    if not concerned:
        return ProbeResult(name, Outcome.SKIPPED, "It needs rights only on views, and there are no definitions")
    lacking: dict[str, Right] = collections.defaultdict(lambda: NO_RIGHTS)
    for each in concerned:
        needed = needs.get(each.role, NO_RIGHTS)
        if command == "setup" and each.cannot_be_created:
            needed = Right.CREATE_TABLE
        if each.rights is not None and needed not in each.rights:
            lacking[each.path] |= needed & ~each.rights
    if lacking:
        meaning = "The server will refuse this. Have the rights granted, or leave it to another user."
        return failure(name, f"{who} lacks {_listed(lacking)}", meaning)
    if unlisted := next((each.path for each in concerned if each.rights is None), None):
        reason = f"{who} can see {unlisted} with no listed right, as an administrator can, so the list tells nothing"
        return ProbeResult(name, Outcome.SKIPPED, reason)
    return ProbeResult(name, Outcome.PASSED, f"{who} has them{note}")


def _tending_helpers(folder: _Access, who: str) -> ProbeResult:
    """It never fails: a handler runs without these rights, on the tables that `setup` has made."""
    verdict = _verdict("helper tables", {Role.HELPER_FOLDER: TENDING_HELPERS}, [folder], who, "")
    if verdict.outcome is not Outcome.FAILED:
        return verdict
    lacking = _listed({folder.path: TENDING_HELPERS & ~(folder.rights or NO_RIGHTS)})
    meaning = "So this user's handlers may wait for `setup` to make a helper table, or leave unused ones behind."
    return ProbeResult(verdict.name, Outcome.WARNING, f"{who} lacks {lacking}. {meaning}")


def _listed(lacking: Mapping[str, Right]) -> str:
    paths_by_rights = collections.defaultdict(list)
    for path, rights in lacking.items():
        paths_by_rights[rights].append(path)
    clauses = []
    for rights, paths in paths_by_rights.items():
        named = ", ".join(paths[:_PATHS_NAMED])
        if others := len(paths[_PATHS_NAMED:]):
            named += f" and {counted(others, 'other path')}"
        clauses.append(f"{', '.join(right.permission for right in rights)} on {named}")
    return "; ".join(clauses)
