"""The tree of paths: directories, tables, the topics of their feeds, and coordination nodes."""

import enum
import string

import attrs
import msgspec

from materializer.localdb.clock import Clock, VirtualTimestamp
from materializer.localdb.disk import Disk
from materializer.localdb.options import DATABASE
from materializer.localdb.protos import scheme_pb
from materializer.localdb.rights import ALL_RIGHTS, Right, granted_by, restricted_user
from materializer.localdb.status import Status, YdbError

DEFAULT_OWNER = "root@builtin"

_SPACE = "paths"
_NAME_CHARACTERS = frozenset(string.ascii_letters + string.digits + string.punctuation) - {"/"}
_MAX_NAME_LENGTH = 255
_MAX_PATHS = 10_000
_ACCESS_DENIED = 200_000


class Kind(enum.Enum):
    """What a path holds. The names are those of `Ydb.Scheme.Entry.Type`."""

    DATABASE = "database"
    DIRECTORY = "directory"
    TABLE = "table"
    TOPIC = "topic"
    COORDINATION_NODE = "coordination node"


@attrs.define(eq=False)
class Entry:
    """One path. After changing its owner or permissions, call `Namespace.save`."""

    path: str
    kind: Kind
    created_at: VirtualTimestamp
    owner: str
    permissions: dict[str, list[str]] = attrs.Factory(dict)  # permission names by subject
    inherits_permissions: bool = True

    @property
    def id(self) -> int:
        """Never reused, and kept by a move: the key for whatever is stored about the object."""
        return self.created_at.txid

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def absolute(path: str) -> str:
    """Resolve a path against the database, without doubled or trailing slashes."""
    full = path if path.startswith("/") else f"{DATABASE}/{path}"
    return "/" + "/".join(filter(None, full.split("/")))


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


class Namespace:
    """The paths that exist. What they hold is kept elsewhere, by `Entry.id`. A path may be given as relative."""

    def __init__(self, disk: Disk, clock: Clock) -> None:
        self._disk = disk
        self._clock = clock
        self.version = 0  # grows whenever an entry is saved, as when its permissions change
        stored = (msgspec.json.decode(value, type=Entry) for _, value in disk.items(_SPACE))
        self._entries = {entry.path: entry for entry in stored}
        if not self._entries:
            self._add(DATABASE, Kind.DATABASE, DEFAULT_OWNER)

    def find(self, path: str) -> Entry | None:
        return self._entries.get(absolute(path))

    def get(self, path: str, kind: Kind | None = None) -> Entry:
        """The entry at a path, or SCHEME_ERROR if there is none of that kind."""
        entry = self.find(path)
        if entry is None:
            raise YdbError(Status.SCHEME_ERROR, f"Path not found: '{absolute(path)}'")
        if kind is not None and entry.kind is not kind:
            raise YdbError(Status.SCHEME_ERROR, f"Path '{entry.path}' is not a {kind.value}")
        return entry

    def rights(self, entry: Entry) -> Right:
        """What the caller may do with an entry. Its owner may do anything, but ownership is not inherited."""
        user = restricted_user.get()
        if user in (None, entry.owner):
            return ALL_RIGHTS
        grants = (grant for grant in self._effective_permissions(entry) if grant.subject == user)
        return granted_by(name for grant in grants for name in grant.permission_names)

    def require(self, entry: Entry, rights: Right) -> None:
        """Refuse a schema operation, as YDB's `schemereq.cpp` does, unless the caller has all these rights."""
        if rights not in self.rights(entry):
            raise access_denied(entry)

    def require_to_create(self, path: str, rights: Right) -> None:
        """Refuse unless the caller has these rights on the deepest directory above the path that exists.

        None are needed on the directories that are made on the way.
        """
        self.require(self._nearest(parent_of(absolute(path))), rights)

    def get_to_describe(self, path: str, kind: Kind | None = None) -> Entry:
        """As `get`, for a caller who must have the right to see the path, or to see that it is missing."""
        self.require(self._nearest(absolute(path)), Right.DESCRIBE_SCHEMA)
        return self.get(path, kind)

    def entries(self, kind: Kind) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.kind is kind]

    def children(self, path: str) -> list[Entry]:
        """What is directly under a path, by name. The children of a table are its feeds."""
        parent = absolute(path)
        return [self._entries[child] for child in sorted(p for p in self._entries if parent_of(p) == parent)]

    def check_free(self, path: str, kind: Kind) -> None:
        """Raise whatever `create` would, and change nothing."""
        path = absolute(path)
        if path in self._entries:
            raise _refusal(path, "path exist")
        if not path.startswith(f"{DATABASE}/"):
            raise _refusal(path, f"path is outside the database {DATABASE}")
        if len(self._entries) > _MAX_PATHS:
            raise YdbError(Status.PRECONDITION_FAILED, f"paths count limit exceeded, limit: {_MAX_PATHS}")
        ancestor = path
        while ancestor not in self._entries:
            ancestor, _, name = ancestor.rpartition("/")
            if len(name) > _MAX_NAME_LENGTH or name in (".", "..") or not _NAME_CHARACTERS.issuperset(name):
                raise _refusal(path, f"path part '{name}' is not allowed")
        holder = self._entries[ancestor].kind
        is_feed = kind is Kind.TOPIC and holder is Kind.TABLE and ancestor == parent_of(path)
        if holder not in (Kind.DATABASE, Kind.DIRECTORY) and not is_feed:
            raise _refusal(ancestor, "path is not a directory")

    def create(self, path: str, kind: Kind, owner: str = DEFAULT_OWNER) -> Entry:
        """Add a path and any missing directories above it. SCHEME_ERROR if it exists or cannot be there."""
        path = absolute(path)
        self.check_free(path, kind)
        with self._disk.transaction():
            if parent_of(path) not in self._entries:
                self.create(parent_of(path), Kind.DIRECTORY, owner)
            return self._add(path, kind, owner)

    def remove(self, path: str) -> None:
        """Remove a path that has no children."""
        entry = self.get(path)
        if entry.kind is Kind.DATABASE:
            raise _refusal(entry.path, "path is a database")
        if self.children(path):
            raise _refusal(entry.path, "path has children, request doesn't accept it")
        del self._entries[entry.path]
        self._disk.delete(_SPACE, str(entry.id).encode())

    def move(self, source: str, destination: str) -> Entry:
        """Rename a childless entry into an existing directory. It keeps its id, owner and permissions."""
        entry = self.get(source)
        destination = absolute(destination)
        self.check_free(destination, entry.kind)
        self.get(parent_of(destination))
        with self._disk.transaction():
            self.remove(source)
            entry.path = destination
            self._entries[destination] = entry
            self.save(entry)
        return entry

    def save(self, entry: Entry) -> None:
        self.version += 1
        self._disk.put(_SPACE, str(entry.id).encode(), msgspec.json.encode(entry))

    def describe(self, entry: Entry) -> scheme_pb.Entry:
        """The `self` member of a description."""
        described = scheme_pb.Entry(
            name=entry.name,
            owner=entry.owner,
            type=entry.kind.name,
            permissions=_permissions(entry),
            effective_permissions=self._effective_permissions(entry),
            interrupt_permission_inheritance=not entry.inherits_permissions,
        )
        described.created_at.plan_step, described.created_at.tx_id = entry.created_at
        return described

    def _nearest(self, path: str) -> Entry:
        while path and path not in self._entries:
            path = parent_of(path)
        return self._entries[path or DATABASE]

    def _effective_permissions(self, entry: Entry) -> list[scheme_pb.Permissions]:
        parent = self._entries.get(parent_of(entry.path))
        inherited = self._effective_permissions(parent) if parent and entry.inherits_permissions else []
        return inherited + _permissions(entry)

    def _add(self, path: str, kind: Kind, owner: str) -> Entry:
        entry = self._entries[path] = Entry(path, kind, self._clock.tick(), owner)
        self.save(entry)
        return entry


def access_denied(entry: Entry) -> YdbError:
    message = f"Access denied for {restricted_user.get()} on path {entry.path}"
    return YdbError(Status.UNAUTHORIZED, message, issue_code=_ACCESS_DENIED)


def _permissions(entry: Entry) -> list[scheme_pb.Permissions]:
    return [scheme_pb.Permissions(subject=who, permission_names=names) for who, names in entry.permissions.items()]


def _refusal(path: str, reason: str) -> YdbError:
    return YdbError(Status.SCHEME_ERROR, f"Check failed: path: '{path}', error: {reason}")
