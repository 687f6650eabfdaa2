"""The Scheme service."""

from materializer.localdb.namespace import Kind
from materializer.localdb.protos import scheme_pb
from materializer.localdb.rights import Right
from materializer.localdb.rpc import Caller
from materializer.localdb.tables import permissions
from materializer.localdb.tables.catalog import Catalog

_DIRECTORIES = (Kind.DATABASE, Kind.DIRECTORY)


class SchemeService:
    """The methods of `Ydb.Scheme.V1.SchemeService`: directories, paths and permissions."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._namespace = catalog.namespace

    async def make_directory(self, request: scheme_pb.MakeDirectoryRequest, caller: Caller) -> None:
        self._namespace.require_to_create(request.path, Right.CREATE_DIRECTORY)
        existing = self._namespace.find(request.path)
        if existing is None or existing.kind not in _DIRECTORIES:
            self._namespace.create(request.path, Kind.DIRECTORY, caller.user)

    async def remove_directory(self, request: scheme_pb.RemoveDirectoryRequest, caller: Caller) -> None:
        entry = self._namespace.get(request.path, Kind.DIRECTORY)
        self._namespace.require(entry, Right.REMOVE_SCHEMA)
        self._namespace.remove(entry.path)

    async def list_directory(
        self, request: scheme_pb.ListDirectoryRequest, caller: Caller
    ) -> scheme_pb.ListDirectoryResult:
        entry = self._namespace.get_to_describe(request.path)
        result = scheme_pb.ListDirectoryResult(
            children=map(self._catalog.describe, self._namespace.children(entry.path))
        )
        result.self.CopyFrom(self._catalog.describe(entry))
        return result

    async def describe_path(
        self, request: scheme_pb.DescribePathRequest, caller: Caller
    ) -> scheme_pb.DescribePathResult:
        result = scheme_pb.DescribePathResult()
        result.self.CopyFrom(self._catalog.describe(self._namespace.get_to_describe(request.path)))
        return result

    async def modify_permissions(self, request: scheme_pb.ModifyPermissionsRequest, caller: Caller) -> None:
        permissions.modify(self._namespace, request)
