"""The rights that each command needs, and those that a path's permissions give. Sources: YDB's `aclib.h`."""

import enum
from collections.abc import Mapping

from materializer.database.scheme import PathEntry, User


class Right(enum.Flag):
    """A set of the things that YDB may allow a user on a path."""

    DESCRIBE_SCHEMA = enum.auto()
    SELECT_ROW = enum.auto()
    UPDATE_ROW = enum.auto()
    ERASE_ROW = enum.auto()
    CREATE_TABLE = enum.auto()
    ALTER_SCHEMA = enum.auto()
    REMOVE_SCHEMA = enum.auto()
    SET_ATTRIBUTES = enum.auto()
    GRANT = enum.auto()

    @property
    def permission(self) -> str:
        """The narrowest permission that gives this one right."""
        if self is Right.SET_ATTRIBUTES:
            return "ydb.generic.write"  # `write_attributes`, despite its name, is another right.
        if self is Right.GRANT:
            return "ydb.access.grant"
        return f"ydb.granular.{str(self.name).lower()}"


NO_RIGHTS = Right(0)
ALL_RIGHTS = ~NO_RIGHTS
_READ = Right.DESCRIBE_SCHEMA | Right.SELECT_ROW
_WRITE = _READ | Right.UPDATE_ROW | Right.ERASE_ROW

_GIVEN_BY = {
    **{right.permission: right for right in Right},
    "ydb.tables.read": Right.SELECT_ROW,
    "ydb.tables.modify": Right.UPDATE_ROW | Right.ERASE_ROW,
    "ydb.generic.list": Right.DESCRIBE_SCHEMA,
    "ydb.generic.read": _READ,
    "ydb.generic.write": ALL_RIGHTS & ~(_READ | Right.GRANT),
    **{f"ydb.generic.{name}": ALL_RIGHTS for name in ("use", "use_legacy", "full", "full_legacy")},
}


def granted(user: User, entry: PathEntry) -> Right:
    """The rights that permissions give a user and their groups. Only these pass on to what is made in a folder."""
    rights = NO_RIGHTS
    for subject in (user.name, *user.groups):
        for name in entry.permissions.get(subject, ()):
            rights |= _GIVEN_BY.get(name.replace("ydb.deprecated.", "ydb.granular."), NO_RIGHTS)
    return rights


def held(user: User, entry: PathEntry) -> Right:
    """The rights that a user has on a path, as its owner or by permissions."""
    return ALL_RIGHTS if entry.owner in (user.name, *user.groups) else granted(user, entry)


class Role(enum.Enum):
    """What a path is to the engine."""

    SOURCE = enum.auto()
    VIEW = enum.auto()
    VIEW_FOLDER = enum.auto()
    CONTROL_TABLE = enum.auto()
    HELPER_FOLDER = enum.auto()
    COORDINATION_NODE = enum.auto()
    JOB_TABLE = enum.auto()
    DEFINITIONS_TABLE = enum.auto()


CREATED_BY_SETUP = (Role.VIEW, Role.CONTROL_TABLE, Role.HELPER_FOLDER, Role.COORDINATION_NODE, Role.JOB_TABLE)

_LOOKING = {Role.SOURCE: _READ, Role.CONTROL_TABLE: _READ, Role.DEFINITIONS_TABLE: _READ}
_CONTROLLING = {Role.CONTROL_TABLE: _WRITE, Role.COORDINATION_NODE: _READ}
_RUNNING = {
    **_LOOKING,
    **_CONTROLLING,
    Role.VIEW: _WRITE,
    Role.HELPER_FOLDER: _WRITE,
    Role.COORDINATION_NODE: _READ | Right.UPDATE_ROW,
}

TENDING_HELPERS = Right.CREATE_TABLE | Right.REMOVE_SCHEMA
"""What an owner takes, on their folder, to make the helper tables that a view lacks and to drop unused ones."""

NEEDS: Mapping[str, Mapping[Role, Right]] = {
    "check": {**_LOOKING, **dict.fromkeys((Role.SOURCE, Role.VIEW, Role.HELPER_FOLDER), Right.DESCRIBE_SCHEMA)},
    "setup": {
        **_RUNNING,
        Role.SOURCE: Right.DESCRIBE_SCHEMA | Right.ALTER_SCHEMA,
        Role.VIEW: _READ | Right.ALTER_SCHEMA,
        Role.HELPER_FOLDER: _READ | Right.CREATE_TABLE | Right.ALTER_SCHEMA,
    },
    "run, scan": _RUNNING,
    "verify": {**_LOOKING, **_CONTROLLING, Role.VIEW: _READ, Role.HELPER_FOLDER: _READ},
    "status, parked": {**_LOOKING, Role.COORDINATION_NODE: _READ},
    "pause, resume": _CONTROLLING,
    "jobs": {**_RUNNING, Role.JOB_TABLE: _WRITE},
    # The new table gets the old one's owner and permissions before it is finished, so those must suffice.
    "rebuild": {
        **_RUNNING,
        Role.VIEW: ALL_RIGHTS & ~Right.CREATE_TABLE,
        Role.VIEW_FOLDER: Right.CREATE_TABLE,
        Role.HELPER_FOLDER: _WRITE | TENDING_HELPERS,
    },
    "replicas": {Role.VIEW: _READ},
    "deliveries": {**_CONTROLLING, Role.VIEW: _READ, Role.COORDINATION_NODE: _READ | Right.UPDATE_ROW},
}
"""The rights of each command, as the manual lists them. `setup` also needs to create whatever is missing."""
