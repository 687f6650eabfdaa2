"""`SchemaObject`: the name of a table, an index, a feed or a consumer, and the DDL that creates and drops one."""

import enum
import re

import attrs

from materializer.planning.yql import quote


class Kind(enum.StrEnum):
    """What a schema object is. The values are stored."""

    TABLE = "table"
    INDEX = "index"
    FEED = "feed"
    CONSUMER = "consumer"


def _normal_destination(name: str | None) -> str | None:
    return name.strip().lower() if name else None


@attrs.frozen
class SchemaObject:
    """An object of the table with the absolute path `table`. `name` is that of an index or a feed."""

    kind: Kind
    table: str
    name: str = ""
    consumer: str = ""
    destination: str | None = attrs.field(default=None, converter=_normal_destination)

    def goes_with(self, other: "SchemaObject") -> bool:
        """Whether dropping the other object drops this one."""
        if (self.destination, self.table) != (other.destination, other.table):
            return False
        is_its_consumer = (self.kind, other.kind) == (Kind.CONSUMER, Kind.FEED) and self.name == other.name
        return self == other or other.kind is Kind.TABLE or is_its_consumer

    @property
    def drop_statement(self) -> str:
        match self.kind:
            case Kind.TABLE:
                return f"DROP TABLE {quote(self.table)};"
            case Kind.INDEX:
                return f"ALTER TABLE {quote(self.table)} DROP INDEX {quote(self.name)};"
            case Kind.FEED:
                return f"ALTER TABLE {quote(self.table)} DROP CHANGEFEED {quote(self.name)};"
            case Kind.CONSUMER:
                return f"ALTER TOPIC {quote(f'{self.table}/{self.name}')} DROP CONSUMER {quote(self.consumer)};"


_NAME = r"`((?:[^`\\]|\\.)*)`"
_CREATIONS = {
    Kind.TABLE: re.compile(f"CREATE TABLE {_NAME}"),
    Kind.INDEX: re.compile(f"ALTER TABLE {_NAME} ADD INDEX {_NAME}"),
    Kind.FEED: re.compile(f"ALTER TABLE {_NAME} ADD CHANGEFEED {_NAME}"),
    Kind.CONSUMER: re.compile(f"ALTER TOPIC {_NAME} ADD CONSUMER {_NAME}"),
}


def _unescaped(name: str) -> str:
    return re.sub(r"\\(?:x([0-9a-fA-F]{2})|(.))", lambda match: match[2] or chr(int(match[1], 16)), name)


def created_by(statement: str, destination: str | None = None) -> SchemaObject | None:
    """The object that a statement from `planning.ddl` creates, if it creates one."""
    for kind, pattern in _CREATIONS.items():
        if match := pattern.match(statement):
            path, *names = map(_unescaped, match.groups())
            if kind is Kind.CONSUMER:
                path, _, feed = path.rpartition("/")
                return SchemaObject(kind, path, feed, names[0], destination)
            return SchemaObject(kind, path, names[0] if names else "", destination=destination)
    return None
