"""Keys as users give them."""

from collections.abc import Iterable

from materializer.database.values import from_python
from materializer.errors import ConfigError
from materializer.planning.schema import Key, Table


def wire_keys(table: Table, keys: Iterable[object]) -> list[Key]:
    """The keys in their wire form. A key of one column may be given without its tuple."""
    converted = []
    for key in keys:
        values = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(values) != len(table.key):
            raise ConfigError(f"{key!r} is not a key of {table.path}, whose key is ({', '.join(table.key)})")
        try:
            converted.append(tuple(from_python(c.type, v) for c, v in zip(table.key_columns, values, strict=True)))
        except ValueError as error:
            raise ConfigError(f"{key!r} is not a key of {table.path}: {error}") from None
    return converted
