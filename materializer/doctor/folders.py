"""Where scratch folders are, and how they are removed."""

import functools
import posixpath
import re
import secrets
from collections.abc import Sequence

import anyio

from materializer.database import BRIEFLY, Database, RetryPolicy, TransientError, retry
from materializer.database.scheme import PathKind
from materializer.doctor.limits import DoctorLimits
from materializer.errors import DatabaseError
from materializer.planning import helper_tables
from materializer.planning.yql import quote
from materializer.tasks import gather

_PREFIX = "ydbmv_doctor_"
_NAME = re.compile(rf"{_PREFIX}[0-9a-f]{{16}}")


def new_folder(parent: str) -> str:
    return f"{parent}/{_PREFIX}{secrets.token_hex(8)}"


def is_in_scratch_folder(path: str) -> bool:
    return any(map(_NAME.fullmatch, path.split("/")[:-1]))


def path_and_parents(db: Database, name: str) -> list[str]:
    """The path itself, and then each folder above it, as far as the database."""
    paths = [db.path(name)]
    while paths[-1].startswith(f"{db.name}/"):
        paths.append(posixpath.dirname(paths[-1]))
    return paths


async def existing_folders(db: Database, name: str) -> dict[str, dict[str, PathKind]]:
    """The listings of a folder and those above it, nearest first, as far as they exist and we may list them."""
    listings = {}
    for path in path_and_parents(db, name):
        try:
            listing = await retry(functools.partial(db.list_folder, path), BRIEFLY)
        except DatabaseError as error:
            if error.status != "UNAUTHORIZED":
                raise
        else:
            if listing is not None:
                listings[path] = listing
    return listings


def scratch_folders(listing: dict[str, PathKind]) -> list[str]:
    return [
        path for path, kind in listing.items() if kind is PathKind.FOLDER and _NAME.fullmatch(posixpath.basename(path))
    ]


async def is_abandoned(db: Database, other: str, ours: str, limits: DoctorLimits) -> bool:
    """Whether another scratch folder is so much older than ours that its run must be over.

    Both times are the server's, so that a wrong clock here cannot take a live run's folder away.
    """
    old = await retry(lambda: db.describe_path(other), BRIEFLY)
    new = await retry(lambda: db.describe_path(ours), BRIEFLY)
    return bool(old and new and old.created_at and new.created_at - old.created_at > limits.abandoned_seconds)


async def remove_scratch_folder(db: Database, folder: str, limits: DoctorLimits) -> str | None:
    """Removes a scratch folder with all that is in it. If some of it stays, this returns why."""
    obstacle = f"the server did not remove it within {limits.removal_seconds:g} s"
    slots = anyio.Semaphore(limits.at_once)
    with anyio.move_on_after(limits.removal_seconds):
        while True:
            try:
                await retry(lambda: _remove_once(db, folder, slots), RetryPolicy(seconds=limits.wait_seconds))
                return None
            except DatabaseError as error:
                obstacle = str(error)
                if error.status != "OVERLOADED":  # A quota of schema changes is worth a longer wait than an outage.
                    break
    return obstacle


async def _remove_once(db: Database, folder: str, slots: anyio.Semaphore) -> None:
    async def drop(path: str, kind: PathKind) -> DatabaseError | None:
        """Drops one entry. An error is returned, so that the others are still dropped."""
        try:
            if kind is PathKind.FOLDER and posixpath.basename(path) == helper_tables.FOLDER:
                await _remove_once(db, path, slots)
            async with slots:
                if kind is PathKind.TABLE:
                    await db.ddl(f"DROP TABLE {quote(path)};")
                elif kind is PathKind.COORDINATION_NODE:
                    await db.drop_coordination_node(path)
        except DatabaseError as error:
            return error
        return None

    listing = await db.list_folder(folder)
    while listing:
        errors = [error for error in await gather(drop(*each) for each in listing.items()) if error]
        before = listing
        listing = await db.list_folder(folder)
        if listing == before:
            raise _why_not_emptied(before, errors)
    if listing is not None:
        await db.remove_folder(folder)


def _why_not_emptied(listing: dict[str, PathKind], errors: Sequence[DatabaseError]) -> DatabaseError:
    """The error for a folder from which nothing could be dropped. One that is worth another attempt comes first."""
    for error in errors:
        if isinstance(error, TransientError):
            return error
    if errors:
        return errors[0]
    return DatabaseError(f"{next(iter(listing))} is neither a table nor a coordination node")
