"""Changes to the owner and the permissions of a path."""

from collections.abc import Iterable, Mapping, Sequence

from materializer.localdb.namespace import Entry, Namespace, access_denied
from materializer.localdb.protos import scheme_pb
from materializer.localdb.rights import Right, granted_by, restricted_user
from materializer.localdb.status import Status, YdbError

NAMES_BY_KEYWORD = {
    "CONNECT": "ydb.database.connect",
    "CREATE": "ydb.database.create",
    "DROP": "ydb.database.drop",
    "GRANT": "ydb.access.grant",
    "MODIFY TABLES": "ydb.tables.modify",
    "SELECT TABLES": "ydb.tables.read",
    "LIST": "ydb.generic.list",
    "SELECT": "ydb.generic.read",
    "INSERT": "ydb.generic.write",
    "USE": "ydb.generic.use",
    "USE LEGACY": "ydb.generic.use_legacy",
    "MANAGE": "ydb.generic.manage",
    "FULL": "ydb.generic.full",
    "FULL LEGACY": "ydb.generic.full_legacy",
    "ALL": "ydb.generic.full",
    "ALL PRIVILEGES": "ydb.generic.full",
    "SELECT ROW": "ydb.granular.select_row",
    "UPDATE ROW": "ydb.granular.update_row",
    "ERASE ROW": "ydb.granular.erase_row",
    "SELECT ATTRIBUTES": "ydb.granular.read_attributes",
    "MODIFY ATTRIBUTES": "ydb.granular.write_attributes",
    "CREATE DIRECTORY": "ydb.granular.create_directory",
    "CREATE TABLE": "ydb.granular.create_table",
    "CREATE QUEUE": "ydb.granular.create_queue",
    "REMOVE SCHEMA": "ydb.granular.remove_schema",
    "DESCRIBE SCHEMA": "ydb.granular.describe_schema",
    "ALTER SCHEMA": "ydb.granular.alter_schema",
}


def _known(names: Iterable[str]) -> list[str]:
    for name in names:
        if name not in NAMES_BY_KEYWORD.values():
            raise YdbError(Status.BAD_REQUEST, f"Unknown permission name: {name}")
    return list(names)


def _changed_rights(entry: Entry, new: Mapping[str, Sequence[str]]) -> Right:
    """The rights that anybody gains or loses. A caller can grant and revoke only rights that it has."""
    old = entry.permissions
    return granted_by(name for who in {*old, *new} for name in {*old.get(who, ())} ^ {*new.get(who, ())})


def modify(namespace: Namespace, request: scheme_pb.ModifyPermissionsRequest) -> None:
    entry = namespace.get(request.path)
    namespace.require(entry, Right.GRANT)
    owner = entry.owner
    rights = {} if request.clear_permissions else dict(entry.permissions)
    for action in request.actions:
        kind = action.WhichOneof("action")
        if kind is None:
            raise YdbError(Status.BAD_REQUEST, "A permissions action is empty")
        if kind == "change_owner":
            if restricted_user.get() not in (None, entry.owner):
                raise access_denied(entry)
            owner = action.change_owner
            continue
        change = getattr(action, kind)
        names = _known(change.permission_names)
        held = rights.get(change.subject, [])
        if kind == "revoke":
            rights[change.subject] = [name for name in held if name not in names]
        else:
            rights[change.subject] = list(dict.fromkeys(held + names if kind == "grant" else names))
    namespace.require(entry, _changed_rights(entry, rights))
    entry.owner = owner
    entry.permissions = {subject: names for subject, names in rights.items() if names}
    if request.HasField("interrupt_inheritance"):
        entry.inherits_permissions = not request.interrupt_inheritance
    namespace.save(entry)
