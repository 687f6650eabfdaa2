"""The tree of paths, who may do what in it, and who the server takes us for."""

import enum
from collections.abc import Mapping

import attrs
from google.protobuf.empty_pb2 import Empty

from materializer.database import sdk
from materializer.database.describe import ABSENT, TABLE_KINDS
from materializer.database.sdk import ydb_coordination_pb2, ydb_discovery_pb2, ydb_scheme_pb2
from materializer.database.transport import Transport
from materializer.errors import DatabaseError


class PathKind(enum.Enum):
    """What a path names."""

    FOLDER = enum.auto()
    TABLE = enum.auto()
    COORDINATION_NODE = enum.auto()
    OTHER = enum.auto()


_KINDS = {
    ydb_scheme_pb2.Entry.DIRECTORY: PathKind.FOLDER,
    ydb_scheme_pb2.Entry.DATABASE: PathKind.FOLDER,
    ydb_scheme_pb2.Entry.COORDINATION_NODE: PathKind.COORDINATION_NODE,
    **dict.fromkeys(TABLE_KINDS, PathKind.TABLE),
}


@attrs.frozen
class PathEntry:
    """One path. `permissions` are by subject, with the inherited ones. `created_at` is 0 if the server does not say."""

    owner: str
    permissions: Mapping[str, frozenset[str]]
    created_at: float = 0


@attrs.frozen
class User:
    """An account as the server knows it, with the groups that it is in."""

    name: str
    groups: tuple[str, ...] = ()


async def describe_path(transport: Transport, name: str, timeout: float) -> PathEntry | None:
    request = ydb_scheme_pb2.DescribePathRequest(path=transport.path(name))
    try:
        result = await transport.operation(
            sdk.SchemeServiceStub, "DescribePath", request, ydb_scheme_pb2.DescribePathResult(), timeout
        )
    except DatabaseError as error:
        if error.status in ABSENT:
            return None
        raise
    permissions: dict[str, frozenset[str]] = {}
    for grant in result.self.effective_permissions:
        permissions[grant.subject] = permissions.get(grant.subject, frozenset()).union(grant.permission_names)
    return PathEntry(result.self.owner, permissions, result.self.created_at.plan_step / 1000)


async def list_folder(transport: Transport, name: str, timeout: float) -> dict[str, PathKind] | None:
    path = transport.path(name).rstrip("/")
    request = ydb_scheme_pb2.ListDirectoryRequest(path=path)
    try:
        listing = await transport.operation(
            sdk.SchemeServiceStub, "ListDirectory", request, ydb_scheme_pb2.ListDirectoryResult(), timeout
        )
    except DatabaseError as error:
        if error.status in ABSENT:
            return None
        raise
    return {f"{path}/{child.name}": _KINDS.get(child.type, PathKind.OTHER) for child in listing.children}


async def list_tables(transport: Transport, folder: str, timeout: float) -> list[str]:
    try:
        entries = await list_folder(transport, folder, timeout) or {}
    except DatabaseError as error:
        if error.status == "UNAUTHORIZED":
            return []
        raise
    return sorted(path.rpartition("/")[2] for path, kind in entries.items() if kind is PathKind.TABLE)


async def make_folder(transport: Transport, name: str, timeout: float) -> None:
    request = ydb_scheme_pb2.MakeDirectoryRequest(path=transport.path(name))
    await transport.operation(sdk.SchemeServiceStub, "MakeDirectory", request, Empty(), timeout)


async def remove_folder(transport: Transport, name: str, timeout: float) -> None:
    request = ydb_scheme_pb2.RemoveDirectoryRequest(path=transport.path(name))
    await transport.operation(sdk.SchemeServiceStub, "RemoveDirectory", request, Empty(), timeout)


async def drop_coordination_node(transport: Transport, name: str, timeout: float) -> None:
    request = ydb_coordination_pb2.DropNodeRequest(path=transport.path(name))
    await transport.operation(sdk.CoordinationServiceStub, "DropNode", request, Empty(), timeout)


async def current_user(transport: Transport, timeout: float) -> User | None:
    request = ydb_discovery_pb2.WhoAmIRequest(include_groups=True)
    try:
        result = await transport.operation(
            sdk.DiscoveryServiceStub, "WhoAmI", request, ydb_discovery_pb2.WhoAmIResult(), timeout
        )
    except DatabaseError as error:
        if "No token provided" in str(error):  # YDB's `rpc_whoami.cpp` gives it no status of its own.
            return None
        raise
    return User(result.user, tuple(result.groups)) if result.user else None
