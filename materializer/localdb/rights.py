"""Access rights, and the permission names that grant them. Sources: YDB's `aclib.h` and `ydb_convert.cpp`."""

import enum
from collections.abc import Iterable
from contextvars import ContextVar

restricted_user: ContextVar[str | None] = ContextVar("restricted_user", default=None)
"""Who makes the current call, unless the caller may do anything: an administrator, or anybody if rights are off."""


class Right(enum.Flag):
    """A set of YDB's access rights."""

    SELECT_ROW = enum.auto()
    UPDATE_ROW = enum.auto()
    ERASE_ROW = enum.auto()
    READ_ATTRIBUTES = enum.auto()
    WRITE_ATTRIBUTES = enum.auto()  # despite its name, it does not let one set a table's attributes
    WRITE_USER_ATTRIBUTES = enum.auto()  # this does, and only generic permissions hold it
    CREATE_DIRECTORY = enum.auto()
    CREATE_TABLE = enum.auto()
    CREATE_QUEUE = enum.auto()
    REMOVE_SCHEMA = enum.auto()
    DESCRIBE_SCHEMA = enum.auto()
    ALTER_SCHEMA = enum.auto()
    CREATE_DATABASE = enum.auto()
    DROP_DATABASE = enum.auto()
    GRANT = enum.auto()
    CONNECT = enum.auto()


NO_RIGHTS = Right(0)
ALL_RIGHTS = ~NO_RIGHTS

_LIST = Right.READ_ATTRIBUTES | Right.DESCRIBE_SCHEMA
_READ = _LIST | Right.SELECT_ROW
_MANAGE = Right.CREATE_DATABASE | Right.DROP_DATABASE
_USE = ALL_RIGHTS & ~_MANAGE

_RIGHTS_BY_NAME = {
    "ydb.database.connect": Right.CONNECT,
    "ydb.database.create": Right.CREATE_DATABASE,
    "ydb.database.drop": Right.DROP_DATABASE,
    "ydb.access.grant": Right.GRANT,
    "ydb.tables.modify": Right.UPDATE_ROW | Right.ERASE_ROW,
    "ydb.tables.read": Right.SELECT_ROW | Right.READ_ATTRIBUTES,
    "ydb.generic.list": _LIST,
    "ydb.generic.read": _READ,
    "ydb.generic.write": _USE & ~(_READ | Right.GRANT | Right.CONNECT),
    "ydb.generic.use": _USE,
    "ydb.generic.use_legacy": _USE & ~Right.CONNECT,
    "ydb.generic.manage": _MANAGE,
    "ydb.generic.full": ALL_RIGHTS,
    "ydb.generic.full_legacy": ALL_RIGHTS & ~Right.CONNECT,
    "ydb.granular.select_row": Right.SELECT_ROW,
    "ydb.granular.update_row": Right.UPDATE_ROW,
    "ydb.granular.erase_row": Right.ERASE_ROW,
    "ydb.granular.read_attributes": Right.READ_ATTRIBUTES,
    "ydb.granular.write_attributes": Right.WRITE_ATTRIBUTES,
    "ydb.granular.create_directory": Right.CREATE_DIRECTORY,
    "ydb.granular.create_table": Right.CREATE_TABLE,
    "ydb.granular.create_queue": Right.CREATE_QUEUE,
    "ydb.granular.remove_schema": Right.REMOVE_SCHEMA,
    "ydb.granular.describe_schema": Right.DESCRIBE_SCHEMA,
    "ydb.granular.alter_schema": Right.ALTER_SCHEMA,
}


def granted_by(names: Iterable[str]) -> Right:
    rights = NO_RIGHTS
    for name in names:
        rights |= _RIGHTS_BY_NAME[name]
    return rights
