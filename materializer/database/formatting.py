"""Keys and rows as users know them, for results and messages."""

from collections.abc import Iterable
from typing import Any

from materializer.database.values import to_python
from materializer.planning.schema import Column, Key


def python_values(columns: Iterable[Column], values: Key) -> tuple[Any, ...]:
    """A row's values as Python ones. A date outside Python's years stays the number that YDB stores."""

    def value_of(column: Column, value: Any) -> Any:
        try:
            return to_python(column.type, value)
        except ValueError:
            return value

    return tuple(map(value_of, columns, values))


def value_text(value: Any) -> str:
    """A value for a message. Text is quoted and escaped, so that it cannot pass for a part of the message."""
    if value is None:
        return "NULL"
    return repr(value) if isinstance(value, str | bytes) else str(value)


def key_text(key: Iterable[Any]) -> str:
    """A key for a message, from the values that `python_values` gave."""
    return f"[{', '.join(map(value_text, key))}]"
