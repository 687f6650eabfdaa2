"""Changes to tables that take a call of their own and not DDL: names, attributes and permissions.

YDB refuses a request that changes nothing, so these functions send none.
"""

from collections.abc import Mapping, Sequence

from google.protobuf.empty_pb2 import Empty

from materializer.database import sdk
from materializer.database.describe import fetch_description
from materializer.database.sdk import ydb_scheme_pb2, ydb_table_pb2
from materializer.database.transport import Transport
from materializer.errors import DatabaseError


async def rename_tables(transport: Transport, moves: Sequence[tuple[str, str]], timeout: float) -> None:
    request = ydb_table_pb2.RenameTablesRequest()
    for source, destination in moves:
        request.tables.add(source_path=transport.path(source), destination_path=transport.path(destination))
    if moves:
        await transport.operation(sdk.TableServiceStub, "RenameTables", request, Empty(), timeout)


async def set_attributes(transport: Transport, name: str, attributes: Mapping[str, str], timeout: float) -> None:
    if attributes:
        request = ydb_table_pb2.AlterTableRequest(path=transport.path(name), alter_attributes=dict(attributes))
        await transport.operation(sdk.TableServiceStub, "AlterTable", request, Empty(), timeout)


async def copy_access(transport: Transport, source: str, target: str, timeout: float) -> None:
    present = await _table_entry(transport, target, timeout)
    wanted = await _table_entry(transport, source, timeout)
    request = _access_changes(present, wanted)
    if request.ListFields():
        request.path = transport.path(target)
        await transport.operation(sdk.SchemeServiceStub, "ModifyPermissions", request, Empty(), timeout)


async def _table_entry(transport: Transport, name: str, timeout: float) -> ydb_scheme_pb2.Entry:
    description = await fetch_description(transport, name, timeout)
    if description is None:
        raise DatabaseError(f"SCHEME_ERROR: there is no table `{name}`", "SCHEME_ERROR")
    entry: ydb_scheme_pb2.Entry = description.self
    return entry


def _access_changes(
    present: ydb_scheme_pb2.Entry, wanted: ydb_scheme_pb2.Entry
) -> ydb_scheme_pb2.ModifyPermissionsRequest:
    """A request without a path, which is empty if the two entries give the same access."""
    request = ydb_scheme_pb2.ModifyPermissionsRequest()
    if _rights(present.permissions) != _rights(wanted.permissions):
        request.clear_permissions = True
        for each in wanted.permissions:
            request.actions.add(grant=each)
    if present.owner != wanted.owner:
        request.actions.add(change_owner=wanted.owner)
    # A server that does not describe the flag shows it all the same: the folder's rights are missing.
    inherited = _rights(present.effective_permissions) - _rights(present.permissions)
    is_cut_off = wanted.interrupt_permission_inheritance or not inherited <= _rights(wanted.effective_permissions)
    if present.interrupt_permission_inheritance != is_cut_off:
        request.interrupt_inheritance = is_cut_off
    return request


def _rights(entries: Sequence[ydb_scheme_pb2.Permissions]) -> set[tuple[str, str]]:
    return {(entry.subject, name) for entry in entries for name in entry.permission_names}
