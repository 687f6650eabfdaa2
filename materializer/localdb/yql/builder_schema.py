"""The syntax nodes of schema statements."""

from typing import Any

import attrs
from lark import Token, Transformer, v_args

from materializer.localdb.status import invalid
from materializer.localdb.values import types
from materializer.localdb.values.types import Type
from materializer.localdb.yql import lexer
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.syntax import Clause, SchemeChange

_SERIALS = {
    "smallserial": "Int16",
    "serial2": "Int16",
    "serial": "Int32",
    "serial4": "Int32",
    "bigserial": "Int64",
    "serial8": "Int64",
}
Names = tuple[str, ...]
Settings = tuple[s.Setting, ...]


def _settings(given: Settings | s.Setting | None) -> Settings:
    return (given,) if isinstance(given, s.Setting) else given or ()


@v_args(inline=True)
class SchemaRules(Transformer[Token, Any]):
    """The grammar's rules for CREATE, ALTER, DROP, GRANT and REVOKE."""

    def create_table(
        self, lenient: str | None, path: Token, entries: Any, partition_by: Clause | None, settings: Settings | None
    ) -> SchemeChange:
        entries = (*entries, partition_by) if partition_by else entries
        return SchemeChange("CREATE TABLE", str(path), entries, settings or (), bool(lenient))

    def drop_table(self, lenient: str | None, path: Token) -> SchemeChange:
        return SchemeChange("DROP TABLE", str(path), lenient=bool(lenient))

    def truncate_table(self, path: Token) -> SchemeChange:
        return SchemeChange("TRUNCATE TABLE", str(path))

    def alter_table(self, path: Token, *actions: s.Entry) -> SchemeChange:
        return SchemeChange("ALTER TABLE", str(path), actions)

    def create_topic(self, lenient: str | None, path: Token, consumers: Any, settings: Settings | None) -> SchemeChange:
        return SchemeChange("CREATE TOPIC", str(path), consumers or (), settings or (), bool(lenient))

    def drop_topic(self, lenient: str | None, path: Token) -> SchemeChange:
        return SchemeChange("DROP TOPIC", str(path), lenient=bool(lenient))

    def alter_topic(self, lenient: str | None, path: Token, *actions: Clause) -> SchemeChange:
        return SchemeChange("ALTER TOPIC", str(path), actions, lenient=bool(lenient))

    def optional_column_type(self, item: Token | Type) -> Type:
        return types.optional_of(item if isinstance(item, Type) else types.primitive(item))

    def column(self, name: Token, declared: Token | Type, *options: Any) -> s.ColumnDefinition:
        if isinstance(declared, Type):
            column = s.ColumnDefinition(str(name), declared)
        elif declared.lower() in _SERIALS:
            column = s.ColumnDefinition(str(name), Type(_SERIALS[declared.lower()]), serial=True, not_null=True)
        else:
            column = s.ColumnDefinition(str(name), types.primitive(declared))
        for option in options:
            if isinstance(option, Clause):
                column = attrs.evolve(column, family=option.name)
            elif isinstance(option, s.Expression):
                column = attrs.evolve(column, default=option)
            elif option == "NOT NULL":
                column = attrs.evolve(column, not_null=True)
        return column

    def column_family(self, name: Token) -> Clause:
        return Clause("FAMILY", str(name))

    def index(self, name: Token, kind: str, columns: Names, cover: Names | None) -> s.IndexDefinition:
        if "UNIQUE" in kind and "ASYNC" in kind:
            raise invalid("A unique index cannot be asynchronous")
        return s.IndexDefinition(str(name), columns, cover or (), "UNIQUE" in kind, "ASYNC" in kind)

    def family(self, name: Token, settings: Settings) -> Clause:
        return Clause("ADD FAMILY", str(name), settings=settings)

    def primary_key(self, columns: Names) -> Clause:
        return Clause("PRIMARY KEY", names=columns)

    def partition_by(self, columns: Names) -> Clause:
        return Clause("PARTITION BY", names=columns)

    def setting(self, name: Token, value: s.Expression, ttl: tuple[Token, Token | None] | None) -> s.Setting:
        if ttl is None:
            return s.Setting(name.upper(), value)
        column, unit = ttl
        return s.Setting(name.upper(), value, str(column), unit.upper() if unit else None)

    def drop_column(self, name: Token) -> Clause:
        return Clause("DROP COLUMN", str(name))

    def drop_index(self, name: Token) -> Clause:
        return Clause("DROP INDEX", str(name))

    def rename_index(self, name: Token, new_name: Token) -> Clause:
        return Clause("RENAME INDEX", str(name), (str(new_name),))

    def rename_table(self, path: Token) -> Clause:
        return Clause("RENAME TO", str(path))

    def add_changefeed(self, name: Token, settings: Settings) -> Clause:
        return Clause("ADD CHANGEFEED", str(name), settings=settings)

    def drop_changefeed(self, name: Token) -> Clause:
        return Clause("DROP CHANGEFEED", str(name))

    def alter_changefeed(self, name: Token, settings: Settings) -> Clause:
        raise invalid(f"Changefeed {name}: {settings[0].name if settings else 'settings'} alter is not supported")

    def set_family(self, column: Token, family: Token) -> Clause:
        return Clause("SET FAMILY", str(column), (str(family),))

    def drop_not_null(self, column: Token) -> Clause:
        return Clause("DROP NOT NULL", str(column))

    def alter_family(self, name: Token, setting: s.Setting) -> Clause:
        return Clause("ALTER FAMILY", str(name), settings=(setting,))

    def alter_index(self, name: Token, settings: Settings | s.Setting) -> Clause:
        return Clause("ALTER INDEX", str(name), settings=_settings(settings))

    def set_settings(self, settings: Settings | s.Setting) -> Clause:
        return Clause("SET", settings=_settings(settings))

    def reset_settings(self, names: Names) -> Clause:
        return Clause("RESET", names=tuple(name.upper() for name in names))

    def consumer(self, name: Token, settings: Settings | None) -> Clause:
        return Clause("ADD CONSUMER", str(name), settings=settings or ())

    def drop_consumer(self, name: Token) -> Clause:
        return Clause("DROP CONSUMER", str(name))

    def alter_consumer(self, name: Token, settings: Settings) -> Clause:
        return Clause("ALTER CONSUMER", str(name), settings=settings)

    def permission(self, *words: Token) -> str:
        if words[0].type == "STRING":
            return lexer.string_literal(words[0])[0].decode(errors="replace")
        return " ".join(words).upper()

    def grant(self, permissions: Names, paths: Names, subjects: Names, with_grant: str | None) -> s.Grant:
        return s.Grant((*permissions, "GRANT") if with_grant else permissions, paths, subjects, revoke=False)

    def revoke(self, permissions: Names, paths: Names, subjects: Names) -> s.Grant:
        if permissions[0].startswith("GRANT OPTION FOR "):
            permissions = (permissions[0].removeprefix("GRANT OPTION FOR "), *permissions[1:], "GRANT")
        return s.Grant(permissions, paths, subjects, revoke=True)
